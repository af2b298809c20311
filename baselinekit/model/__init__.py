"""Immutable values, with no input or output. Those that every hook loads are named tuples, which import faster."""
