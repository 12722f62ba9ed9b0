"""The image likelihood of a stacked capsule autoencoder, by the kernel that suits it."""

from torch import Tensor

from capsctl.ops import templates_reference
from capsctl.ops.backends.table import choose
from capsctl.ops.kernels import Kernels, Policy
from capsctl.ops.templates_reference import Layers


def log_likelihood(
    layers: Layers, pictures: Tensor, deviation: float, *, kernels: Kernels | Policy = "auto"
) -> Tensor:
    """Return the log-likelihood [N] of pictures [N,H,W], as `templates_reference` defines it."""
    if tuned := choose("templates", kernels, pictures, *layers):
        return tuned(*layers, pictures, deviation)[0]
    return templates_reference.log_likelihood(layers, pictures, deviation)
