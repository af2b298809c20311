"""Reports are built here as text and printed elsewhere."""
