"""Twelve small architectures, and subtle edits to them."""
