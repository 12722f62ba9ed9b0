"""The one training loop, and all that it needs: optimiser, checkpoints, devices."""
