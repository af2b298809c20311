"""What a key's process does for `explain`."""
