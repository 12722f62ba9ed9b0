"""Routing by agreement with max-min normalisation in place of the softmax (Zhao et al. 2019)."""

from torch import Tensor

from capsctl.nn.routers.agreement import AgreementRouter

_TIE = 1e-12  # a child whose logits are all equal keeps the highest coupling, as at the start


class MaxMinRouter(AgreementRouter):
    """A router that stretches each child's logits linearly, to couplings from `lowest` to 1."""

    def __init__(self, lowest: float) -> None:
        super().__init__()
        self.lowest = lowest

    def vote_amplification(self, parents: int) -> float:
        """Return J, as the first couplings are 1 here, and not 1/J."""
        return parents

    def first_coupling(self, children: int) -> float:
        return 1

    def couple(self, logits: Tensor) -> Tensor:
        """Give a child's highest logit a coupling of 1, and its lowest one of `lowest`."""
        gaps = logits.amax(2, keepdim=True) - logits
        return 1 - (1 - self.lowest) * gaps / gaps.amax(2, keepdim=True).clamp_min(_TIE)
