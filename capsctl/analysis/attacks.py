"""White-box attacks on pixels in [0, 1]: FGSM (Goodfellow et al.) and BIM (Kurakin et al.)."""

from collections.abc import Callable

import torch
from torch import Tensor

from capsctl.data.batches import Batch
from capsctl.models import Output
from capsctl.tasks import ClassTask

BIM_STEPS = 10


def _wrongness(output: Output, present: Tensor) -> Tensor:
    """The log odds of the wrong classes, which rise exactly when cross-entropy does.

    The margin loss itself is flat for a confident image, and a saturated softmax is nearly so:
    attacking either would make a model look more robust than it is.
    """
    logs = output.scores.clamp_min(1e-30).log() if output.logits is None else output.logits
    others = logs.masked_fill(present.bool(), -1e30).logsumexp(1)
    return (others - (logs * present).sum(1) / present.sum(1).clamp_min(1)).sum()


def attack(
    model: Callable[[Tensor], Output], task: ClassTask, batch: Batch, method: str, epsilon: float
) -> Tensor:
    """Images within `epsilon` of the batch's in every pixel. BIM takes ten steps of a quarter."""
    steps, size = (1, epsilon) if method == "fgsm" else (BIM_STEPS, epsilon / 4)
    lowest, highest = (batch.images - epsilon).clamp(min=0), (batch.images + epsilon).clamp(max=1)
    images, present = batch.images, task.multi_hot(batch.targets)
    for _ in range(steps if epsilon else 0):
        images = images.detach().requires_grad_()
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(_wrongness(model(images), present), images)
        images = (images.detach() + size * gradient.sign()).clamp(lowest, highest)
    return images
