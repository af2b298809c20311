"""What `init` writes and installs."""
