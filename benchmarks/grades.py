"""Learns numbered grades as plain classes, as ordered ones and by regression, on one split.

    python benchmarks/grades.py FOLDER data.path=PATH [KEY=VALUE ...]

It trains `custom` into FOLDER, and prints a line of JSON for each run. All three are scored alike:
a predicted number counts as the nearest grade, and the error is in ranks.
"""

import json
import sys
from pathlib import Path

import torch
from sklearn.metrics import cohen_kappa_score

import capsctl
from capsctl.commands.evaluate.data import Options
from capsctl.commands.evaluate.scoring import evaluate_runs
from capsctl.run.trained import open_run

SEEDS = 1


def true_and_predicted(folder: Path, task: str) -> dict[str, list[float]]:
    """Give each test image's true and predicted number, by its name."""
    found = evaluate_runs([open_run(folder)], Options())
    scores, targets = found.scored
    if task == "regression":
        pairs = torch.cat([targets, scores], dim=1)
    else:
        numbers = torch.tensor([float(name) for name in found.task.spec.classes])
        pairs = numbers[torch.stack([targets[:, 0], scores.argmax(1)], dim=1)]
    return dict(zip(found.names, pairs.tolist(), strict=True))


def figures(pairs: torch.Tensor) -> dict[str, float]:
    """Score true and predicted numbers [n,2] by the ranks of their nearest grades."""
    grades = pairs[:, 0].unique()
    true, predicted = (pairs[..., None] - grades).abs().argmin(2).T
    return {
        "kappa": round(cohen_kappa_score(true, predicted, weights="quadratic"), 4),
        "mae": round(float((true - predicted).abs().float().mean()), 4),
        "accuracy": round(float((true == predicted).float().mean()), 4),
        "total": len(pairs),
    }


def main(folder: Path, overrides: list[str]) -> None:
    tested = None
    for seed in range(SEEDS):
        for task in ("classes", "ordinal", "regression"):
            name = f"{task}-{seed}"
            settings = [*overrides, f"data.task={task}", "data.split_seed=0", f"seed={seed}"]
            capsctl.train("custom", settings, run_dir=folder / name)
            found = true_and_predicted(folder / name, task)
            tested = tested or found.keys()
            assert found.keys() == tested, "The tasks cut other splits. Add a column `split`."
            scores = figures(torch.tensor(list(found.values())))
            print(json.dumps({"name": name} | scores), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
