"""The true and predicted labels that go with pictures."""

from collections.abc import Sequence

from torch import Tensor

from capsctl.figures.canvas import short
from capsctl.figures.pictures import Caption
from capsctl.tasks.classification import matched_predictions
from capsctl.tasks.scoring import Scored


def _names(classes: Sequence[str], numbers: Tensor) -> str:
    return ", ".join(short(classes[number], 11) for number in numbers.tolist())


def _labelled(prefix: str, names: str) -> str:
    return f"{prefix} {names}" if len(names) <= 6 else f"{prefix}\n{names}"


def predicted_captions(classes: Sequence[str], scores: Tensor, predicted: Tensor) -> list[Caption]:
    """scores [B,J] and classes [B,K]."""
    lengths = scores.gather(1, predicted).tolist()
    return [
        Caption(
            f"{_labelled('pred', _names(classes, row))}\n{', '.join(f'{x:.2f}' for x in score)}"
        )
        for row, score in zip(predicted, lengths, strict=True)
    ]


def captions(
    classes: Sequence[str], scores: Tensor, labels: Tensor
) -> tuple[list[Caption], list[Caption]]:
    """What goes above and below each image: the truth, and the prediction with its score."""
    predicted = matched_predictions(Scored(scores, labels))
    wrong = (predicted != labels).any(1).tolist()
    above = [Caption(_labelled("true", _names(classes, row))) for row in labels]
    below = predicted_captions(classes, scores, predicted)
    return above, [c._replace(wrong=flag) for c, flag in zip(below, wrong, strict=True)]
