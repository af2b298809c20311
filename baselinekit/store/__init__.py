"""Objects, refs, footprints and bundles."""
