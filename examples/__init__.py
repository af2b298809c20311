"""Models and a kernel that this repository keeps baselines of."""
