"""A run's length, and the learning rate as a function of the step."""

import math

from capsctl.config.schema import TrainConfig

DEFAULT_EPOCHS = 10


def total_steps(config: TrainConfig, steps_per_epoch: int) -> int:
    """The first limit reached ends the run. `min_steps` gives small data sets more epochs."""
    if config.epochs is None and config.max_steps is not None:
        return config.max_steps
    by_epochs = max((config.epochs or DEFAULT_EPOCHS) * steps_per_epoch, config.min_steps or 0)
    return min(by_epochs, config.max_steps or by_epochs)


def learning_rate(config: TrainConfig, step: int, total: int) -> float:
    """For a step counted from 0."""
    if config.schedule == "exponential":
        decayed = config.lr * config.decay_rate ** (step / config.decay_steps)
        return max(decayed, min(config.min_lr, config.lr))
    if config.schedule == "constant":
        return config.lr
    rising = config.warmup * total
    if step + 1 < rising:
        return config.lr * (step + 1) / rising
    if config.schedule == "triangle":
        return config.lr * min(1, (total - step) / (total - rising))
    return config.lr * (1 + math.cos(math.pi * max(0, step - rising) / (total - rising))) / 2
