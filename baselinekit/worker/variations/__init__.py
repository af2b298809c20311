"""Writing down the calls that a test makes, and running variations of them."""
