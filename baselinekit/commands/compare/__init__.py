"""`baselinekit compare`: whether a change computes the same, with no store."""
