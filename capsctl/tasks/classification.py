"""Figures from scores, as the JSON of `capsctl eval`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support, roc_auc_score
from torch import Tensor

from capsctl.tasks.scoring import Scored, hits


def accuracy_of(scored: Scored) -> dict[str, Any]:
    """With several objects in an image, all must be right; half credit counts them one by one."""
    found = hits(*scored)
    correct, total = int(found.all(1).sum()), len(found)
    interval = binomtest(correct, total).proportion_ci(0.95, method="wilson")
    figures = {
        "accuracy": correct / total,
        "correct": correct,
        "total": total,
        "interval_95": [float(interval.low), float(interval.high)],
    }
    if found.shape[1] > 1:
        figures["half_credit_accuracy"] = int(found.sum()) / found.numel()
    return figures


def matched_predictions(scored: Scored) -> Tensor:
    """[n,K]: the prediction that answers each label. Of a pair, a right one meets its own label."""
    top = scored.scores.topk(scored.labels.shape[1]).indices
    crossed = (top.flip(1) == scored.labels).any(1, keepdim=True)
    return torch.where(crossed, top.flip(1), top)


def full_report(scored: Scored, classes: Sequence[str]) -> dict[str, Any]:
    """The confusion matrix has a row for each true class. Means are over the classes present."""
    true, predicted = scored.labels.flatten().numpy(), matched_predictions(scored).flatten().numpy()
    numbers = np.arange(len(classes))
    confusion = confusion_matrix(true, predicted, labels=numbers)
    precision, recall, f1, totals = precision_recall_fscore_support(
        true, predicted, labels=numbers, zero_division=0
    )
    present = totals > 0
    per_class = [
        {
            "class": name,
            "accuracy": float(recall[j]) if present[j] else None,
            "correct": int(confusion[j, j]),
            "total": int(totals[j]),
            "precision": float(precision[j]),
            "f1": float(f1[j]),
        }
        for j, name in enumerate(classes)
    ]
    return accuracy_of(scored) | {
        "balanced_accuracy": float(recall[present].mean()),
        "macro_f1": float(f1[present].mean()),
        "auc": _macro_auc(scored),
        "classes": list(classes),
        "per_class": per_class,
        "confusion": confusion.tolist(),
    }


def _macro_auc(scored: Scored) -> float | None:
    """Each class against the rest, ranked by its own score."""
    areas = []
    for number, scores in enumerate(scored.scores.T):
        is_present = (scored.labels == number).any(1)
        if is_present.any() and not is_present.all():
            areas.append(roc_auc_score(is_present.numpy(), scores.numpy()))
    return float(np.mean(areas)) if areas else None


def worst_mistakes(scored: Scored, count: int) -> Tensor:
    """The wrong images in which a wrong class leads a true one by the most."""
    true = scored.scores.gather(1, scored.labels).amin(1)
    lead = scored.scores.scatter(1, scored.labels, -1).amax(1) - true
    wrong = (~hits(*scored).all(1)).nonzero()[:, 0]
    return wrong[lead[wrong].argsort(descending=True)[:count]]
