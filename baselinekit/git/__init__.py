"""The only package that talks to git. Paths are relative to the repository's root."""
