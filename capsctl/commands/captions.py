"""The true and predicted labels that go with pictures."""

from torch import Tensor

from capsctl.figures.canvas import short
from capsctl.figures.pictures import Caption
from capsctl.tasks import Scored, Task


def _labelled(prefix: str, task: Task, numbers: list[int]) -> str:
    width = 11 if len(numbers) < 3 else 4
    names = ", ".join(short(task.spec.classes[number], width) for number in numbers) or "none"
    return f"{prefix} {names}" if len(names) <= 7 else f"{prefix}\n{short(names, 24)}"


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
