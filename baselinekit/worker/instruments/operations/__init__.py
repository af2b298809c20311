"""Logging a key's operations, for `explain`."""
