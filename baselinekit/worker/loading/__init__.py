"""The imports of a key, and the points among them at which a process may be shared."""
