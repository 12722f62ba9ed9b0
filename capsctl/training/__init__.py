"""The one training loop, its step, the optimisers, schedules and validation."""
