"""A run: its folder, lock, checkpoints, splits and results."""
