"""What each command does. Each takes and returns plain values, and prints nothing."""
