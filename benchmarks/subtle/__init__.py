"""Fourteen small architectures, and subtle edits to them."""
