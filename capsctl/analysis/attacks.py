"""White-box attacks on pixels in [0, 1]: FGSM (Goodfellow et al.) and BIM (Kurakin et al.)."""

from collections.abc import Callable

import torch
from torch import Tensor

from capsctl.data.batches import Batch
from capsctl.models import Output
from capsctl.tasks import ClassTask

BIM_STEPS = 10


def _wrong_log_odds(output: Output, multi_hot: Tensor) -> Tensor:
    """Sum the log odds of the wrong classes, which rise exactly when cross-entropy does.

    The margin loss itself is flat for a confident image, and a saturated softmax is nearly so:
    attacking either would make a model look more robust than it is.
    """
    logs = output.scores.clamp_min(1e-30).log() if output.logits is None else output.logits
    wrong = logs.masked_fill(multi_hot.bool(), -1e30).logsumexp(1)  # [B]
    right = (logs * multi_hot).sum(1) / multi_hot.sum(1).clamp_min(1)  # [B]
    return (wrong - right).sum()


def attack(
    model: Callable[[Tensor], Output], task: ClassTask, batch: Batch, method: str, epsilon: float
) -> Tensor:
    """Make adversarial images [B,C,H,W], within `epsilon` of the batch's in every pixel.

    FGSM takes one step of `epsilon` along the gradient's sign, and BIM ten of a quarter of it.
    """
    images = batch.images
    if epsilon == 0:
        return images
    steps, step_size = (1, epsilon) if method == "fgsm" else (BIM_STEPS, epsilon / 4)
    lowest = (images - epsilon).clamp(min=0)
    highest = (images + epsilon).clamp(max=1)
    multi_hot = task.multi_hot(batch.targets)
    for _ in range(steps):
        images = images.detach().requires_grad_()
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(_wrong_log_odds(model(images), multi_hot), images)
        images = (images.detach() + step_size * gradient.sign()).clamp(lowest, highest)
    return images
