"""A run's length, and the learning rate as a function of the step."""

import math

from capsctl.config.schema import TrainConfig

DEFAULT_EPOCHS = 10


def total_steps(config: TrainConfig, steps_per_epoch: int) -> int:
    """Count a run's steps. Of `epochs` and `max_steps`, the first limit reached ends it.

    `min_steps` gives small data sets more epochs.
    """
    if config.epochs is None and config.max_steps is not None:
        return config.max_steps
    by_epochs = max((config.epochs or DEFAULT_EPOCHS) * steps_per_epoch, config.min_steps or 0)
    return min(by_epochs, config.max_steps or by_epochs)


def learning_rate(config: TrainConfig, step: int, total: int) -> float:
    """Give the learning rate at a step, counted from 0, of a run of `total` steps."""
    if config.schedule == "exponential":
        decayed = config.lr * config.decay_rate ** (step / config.decay_steps)
        floor = min(config.min_lr, config.lr)
        return max(decayed, floor)
    if config.schedule == "constant":
        return config.lr

    # The other two warm up along a line, and then fall to 0 along a line or a cosine.
    warmup_steps = config.warmup * total
    if step + 1 < warmup_steps:
        return config.lr * (step + 1) / warmup_steps
    falling_steps = total - warmup_steps
    if config.schedule == "triangle":
        return config.lr * min(1, (total - step) / falling_steps)
    angle = math.pi * max(0, step - warmup_steps) / falling_steps
    return config.lr * (1 + math.cos(angle)) / 2
