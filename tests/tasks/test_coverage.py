"""Each 95% interval holds the true value about 95 times in 100, on simulated test sets.

The true value is the figure on a very large set of the same kind. With 200 trials, chance alone
moves a coverage of 95% by about 3 points.
"""

from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from capsctl.data.split import Batch
from capsctl.experiments import significance
from capsctl.tasks import Scored, intervals, overlap, task_for
from capsctl.tasks.diagnostic import add_diagnostics, area_under_roc
from capsctl.tasks.regression_evaluators import RegressionEvaluator

from helpers import spec_of

TRIALS = 200
LEAST_COVERAGE = 0.89


def check_coverage(truth, trials):
    """`trials` have an interval for each figure of `truth`. It must hold it, and not by far."""
    for name, true in truth.items():
        low, high = np.array([trial[name] for trial in trials]).T
        coverage = np.mean((low <= true) & (true <= high))
        assert coverage >= LEAST_COVERAGE, f"{name}: {coverage}"
        centres, reaches = (low + high) / 2, (high - low) / 2
        assert np.mean(abs(centres - true) > reaches / 4) > 0.1, f"{name} is needlessly wide"


def noise(random, groups, each, columns=1):
    """Normal noise for `each` image of each group, half of whose variance the group shares."""
    shared, own = (random.normal(size=(groups, size, columns)) for size in (1, each))
    return torch.tensor((shared + own).reshape(-1, columns) / 2**0.5).float()


def group_names(groups, each):
    return [f"p{n}" if each > 1 else None for n in range(groups) for _ in range(each)]


def classified(random, counts, skill, each):
    """Scores for `counts` groups of each class, in which the true class leads by `skill`."""
    labels = torch.arange(len(counts)).repeat_interleave(each * torch.tensor(counts))
    logits = skill * torch.eye(len(counts))[labels] + noise(random, sum(counts), each, len(counts))
    return Scored(logits.sigmoid(), labels[:, None])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("counts", "skill", "each"),
    [
        pytest.param([50, 50], 1.5, 1, id="even classes"),
        pytest.param([100, 100], 3.5, 1, id="hardly any mistakes"),
        pytest.param([100, 1], 1.5, 1, id="a class of one image"),
        pytest.param([60, 30, 10, 5, 2], 2, 1, id="ever rarer classes"),
        pytest.param([2] * 20, 2.5, 1, id="many small classes"),
        pytest.param([10, 10], 1.5, 10, id="twenty patients"),
        pytest.param([30, 3], 1.5, 8, id="a class of three patients"),
    ],
)
def test_a_classifiers_intervals(counts, skill, each):
    random, task = np.random.default_rng(0), task_for(spec_of((8, 8), map(str, range(len(counts)))))

    def figures(counts, each):
        scored, groups = classified(random, counts, skill, each), group_names(sum(counts), each)
        report = task.accuracy_figures(scored, groups)
        report |= {"auc": None, "balanced_accuracy": None, "per_class": [{} for _ in counts]}
        add_diagnostics(report, task, scored, groups)
        rarest = {f"rarest {name}": value for name, value in report["per_class"][-1].items()}
        report |= rarest | {"accuracy_95": report["interval_95"]}
        return {name.removesuffix("_95"): ends for name, ends in report.items() if "_95" in name}

    scores, labels = classified(random, [50_000 // len(counts)] * len(counts), skill, 1)
    labels = labels[:, 0]
    accuracy = float((scores.argmax(1) == labels).float().mean())  # which is every class's
    auc = roc_auc_score(labels == 0, scores[:, 0])
    truth = dict.fromkeys(["accuracy", "balanced_accuracy", "rarest sensitivity"], accuracy)
    truth |= {"auc": auc, "rarest auc": auc}
    truth["rarest specificity"] = 1 - (1 - accuracy) / (len(counts) - 1)
    check_coverage(truth, [figures(counts, each) for _ in range(TRIALS)])


def test_the_mean_auc_of_many_small_classes_lies_in_its_interval():
    """As in Omniglot. Hardly any resample of such images has every class."""
    scored = classified(np.random.default_rng(0), [3] * 136, 2.5, 1)
    report = task_for(spec_of((8, 8), map(str, range(136)))).report(scored, [None] * 408)
    for name in ("auc", "balanced_accuracy"):
        low, high = report[f"{name}_95"]
        assert low < report[name] < high and high - low > 0.005
    assert report["balanced_accuracy_95"] == pytest.approx(report["interval_95"])


def test_several_labels_intervals():
    random, task = np.random.default_rng(0), task_for(spec_of((8, 8), "abc", multi_label=True))

    def report(images):
        present = torch.tensor(random.random((images, 3)) < [0.5, 0.2, 0.06]).long()
        present[0] = 1
        scores = (
            2 * present - 1 + noise(random, images, 1) + noise(random, images, 1, 3)
        ).sigmoid()
        found = {"auc": None, "per_class": [{}, {}, {}]}
        add_diagnostics(found, task, Scored(scores, present), [None] * images)
        return {"auc": found["auc_95"], "sensitivity": found["per_class"][2]["sensitivity_95"]}

    # Scores of the two sides lie 2 apart with a deviation of 1.41, so these follow from the normal.
    check_coverage({"auc": 0.8413, "sensitivity": 0.7602}, [report(80) for _ in range(TRIALS)])


def test_the_auc_is_scikit_learns_with_ties():
    scores, present = torch.randint(9, (99,)) / 9, torch.rand(99) < 0.3
    found = area_under_roc(scores, present, ~present)
    assert found.value == pytest.approx(roc_auc_score(present, scores))


BOOTSTRAPPED = [pytest.param(60, 1, id="sixty images"), pytest.param(12, 5, id="twelve patients")]


@pytest.mark.parametrize(("groups", "each"), BOOTSTRAPPED)
def test_a_regressions_intervals(groups, each, monkeypatch):
    monkeypatch.setattr(intervals, "_RESAMPLES", 400)
    random, spec = np.random.default_rng(0), spec_of((8, 8), ["age"], task="regression")
    task = task_for(spec.model_copy(update={"target_mean": (0.0,), "target_std": (1.0,)}))

    class Given(RegressionEvaluator):
        """Takes a batch's images for the model's answers."""

        def observe(self, batch):
            return {"scores": batch.images}

    def report():
        true = noise(random, groups, each)
        evaluator = Given(task, mock.Mock(can_draw=False))
        evaluator.update(Batch(true + noise(random, groups, each) / 2, true, true))
        found = evaluator.compute(group_names(groups, each))
        return {name: found[f"{name}_95"] for name in truth}

    spearman = 6 / np.pi * np.arcsin(1.25**-0.5 / 2)
    truth = {"mae": (2 / np.pi) ** 0.5 / 2, "rmse": 0.5, "r2": 0.75, "spearman": spearman}
    check_coverage(truth, [report() for _ in range(TRIALS)])


@pytest.mark.parametrize(("groups", "each"), BOOTSTRAPPED)
def test_ordered_classes_intervals(groups, each, monkeypatch):
    monkeypatch.setattr(intervals, "_RESAMPLES", 400)
    monkeypatch.setattr("capsctl.tasks.classes.ClassTask.report", lambda *_: {})  # tested above
    random, task = np.random.default_rng(0), task_for(spec_of((8, 8), "abcd", task="ordinal"))

    def report(groups, each):
        severity, steps = noise(random, groups, each), torch.tensor([0, 0.8, 1.6])
        seen = severity + noise(random, groups, each) / 2
        scores = torch.eye(4)[torch.bucketize(seen[:, 0], steps)]
        scored = Scored(scores, torch.bucketize(severity, steps))
        return task.report(scored, group_names(groups, each))

    large, trials = report(100_001, 1), [report(groups, each) for _ in range(TRIALS)]
    check_coverage({f"{name}_95": large[name] for name in ("kappa", "mae")}, trials)


@pytest.mark.parametrize(("groups", "each"), BOOTSTRAPPED)
def test_masks_intervals(groups, each, monkeypatch):
    """One class is in every image, and another in a third of them."""
    monkeypatch.setattr(intervals, "_RESAMPLES", 400)
    random = np.random.default_rng(0)

    def report(groups, each):
        areas = (500 * (noise(random, groups, each, 3) / 2).exp()).long()
        areas[:, 2] *= noise(random, groups, each)[:, 0] > 0.43
        found = (areas * (1.5 + noise(random, groups, each, 3)).sigmoid()).long()
        counts = torch.stack([found, areas, areas], dim=2)
        return overlap.report(counts, ("none", "common", "rare"), group_names(groups, each))

    large, trials = report(100_001, 1), [report(groups, each) for _ in range(TRIALS)]
    names = ("dice", "iou", "pooled_dice", "pooled_iou")
    check_coverage({f"{name}_95": large[name] for name in names}, trials)


def test_a_bootstrap_of_four_patients_gives_no_interval():
    values, groups = torch.rand(40), intervals.group_numbers(group_names(4, 10))
    means = intervals.resampled(lambda weights: {"mean": weights @ values}, groups)
    assert intervals.interval(means["mean"]) is None


def test_the_differences_between_runs():
    random, trials = np.random.default_rng(0), []
    for _ in range(TRIALS):
        ease = noise(random, 15, 10)[:, 0].numpy()  # of 15 patients' images
        ours, theirs = ease + noise(random, 15, 10)[:, 0].numpy() > -1, ease > 0
        grouped = ours.astype(float) - theirs
        alone = random.choice([1.0, 0, -1], 60, p=[0.08, 0.9, 0.02])
        errors = random.exponential(1.2, 60) - random.exponential(1, 60)
        seeds = random.normal(0.8, 0.02, 3)
        first, second = (list(seeds + random.normal(gain, 0.01, 3)) for gain in (0.01, 0))
        unpaired = list(random.normal(0.8, 0.03, 4))
        found = {
            "McNemar": significance.mcnemar(alone.mean(), alone),
            "images": significance.t_test_over_images(errors.mean(), errors),
            "groups": significance.t_test_over_images(
                grouped.mean(), grouped, np.arange(150) // 10
            ),
            "seeds": significance.t_test_over_runs(first, second, is_paired=True),
            "Welch": significance.t_test_over_runs(first, unpaired, is_paired=False),
        }
        trials.append({name: (test.low, test.high) for name, test in found.items()})
    truth = {"McNemar": 0.06, "images": 0.2, "groups": 0.2602, "seeds": 0.01, "Welch": 0.01}
    check_coverage(truth, trials)
