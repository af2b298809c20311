"""Which keys a change touches, and which of those need to run."""
