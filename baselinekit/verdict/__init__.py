"""The rule, sketches, drift and hints: pure functions on arrays."""
