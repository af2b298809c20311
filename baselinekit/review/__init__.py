"""The review block, and history as the refs tell it."""
