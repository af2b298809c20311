"""Eleven small architectures, and subtle edits to them."""
