"""The file names and the true and predicted labels that go with pictures."""

from collections.abc import Sequence

from torch import Tensor

from capsctl.figures.names import distinct, folded
from capsctl.figures.pictures import Caption
from capsctl.tasks import Scored, Task

_WIDTH = 14  # characters in a line
_MOST_LABELS = 3


def file_captions(names: Sequence[str]) -> list[Caption]:
    return [Caption(folded(name, _WIDTH)) for name in distinct(names, 2 * _WIDTH)]


def _labelled(prefix: str, task: Task, numbers: list[int]) -> str:
    known = distinct(task.spec.classes, _WIDTH * (2 if len(numbers) == 1 else 1))
    names = [known[number] for number in numbers[:_MOST_LABELS]] or ["none"]
    names += [f"{len(numbers) - _MOST_LABELS} more"] * (len(numbers) > _MOST_LABELS)
    if len(line := f"{prefix} {', '.join(names)}") <= _WIDTH:
        return line
    return "\n".join([prefix, *(folded(name, _WIDTH) for name in names)])


def class_caption(task: Task, number: int, score: float) -> Caption:
    return Caption(f"{_labelled('for', task, [number])}\n{score:.2f}")


def predicted_captions(task: Task, scores: Tensor, labels: Tensor | None = None) -> list[Caption]:
    """scores [B,J]. With `labels`, the wrong ones are marked."""
    right = (
        [True] * len(scores) if labels is None else task.correct(Scored(scores, labels)).tolist()
    )
    return [
        Caption(
            f"{_labelled('pred', task, row)}\n{', '.join(f'{own[j]:.2f}' for j in row[:3])}", not ok
        )
        for row, own, ok in zip(task.answers(scores, labels), scores.tolist(), right, strict=True)
    ]


def captions(task: Task, scores: Tensor, labels: Tensor) -> tuple[list[Caption], list[Caption]]:
    """What goes above and below each image: the truth, and the prediction with its score."""
    above = [Caption(_labelled("true", task, row)) for row in task.truths(labels)]
    return above, predicted_captions(task, scores, labels)
