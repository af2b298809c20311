"""The instruments that only watch a key's run."""
