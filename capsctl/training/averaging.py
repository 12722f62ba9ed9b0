"""An exponential moving average of a network's weights and batch-norm statistics."""

import copy

from torch.optim.swa_utils import get_ema_multi_avg_fn

from capsctl.models import Network

_WARMUP = 10


class MovingAverage:
    """Keeps a copy of a network that follows it slowly (an EMA), and so is less noisy."""

    def __init__(self, live: Network, decay: float) -> None:
        self.decay = decay
        self.network = copy.deepcopy(live).requires_grad_(False)
        pairs = zip(self.network.state_dict().values(), live.state_dict().values(), strict=True)
        floats = [(ours, theirs) for ours, theirs in pairs if ours.is_floating_point()]
        self._averages, self._sources = (list(column) for column in zip(*floats, strict=True))

    def update(self, step: int) -> None:
        """Move the copy towards the live network, which has taken `step` steps.

        The decay starts low, so that the random initial weights are soon forgotten.
        """
        decay = min(self.decay, step / (step + _WARMUP))
        get_ema_multi_avg_fn(decay)(self._averages, self._sources, step)
