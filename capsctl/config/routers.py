"""The keys under `model.router`, for the built-in routers that have any."""

from capsctl.config.section import Section, Share, key


class MaxMinOptions(Section):
    """The options of `model.routing=max-min`."""

    lowest: Share = key(0.01, "The coupling to a child's least agreeing parent; the highest is 1")


class AdaptiveOptions(Section):
    """The options of `model.routing=adaptive`."""

    gain: float = key(3, "Times the sum of the votes", gt=0)


class FanInOptions(Section):
    """The options of `model.routing=fan-in`."""

    start_with_sum: bool = key(False, "The first iteration adds the votes, and does not average")
