"""pytest's tests as fixtures."""
