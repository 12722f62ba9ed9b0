"""The one test that ends a training, and what `results.json` says of it."""

import math
import operator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import torch

from capsctl.commands.evaluate import files
from capsctl.commands.evaluate.data import Options
from capsctl.commands.evaluate.scoring import Evaluation, evaluate_runs
from capsctl.commands.refit import add_refitted
from capsctl.commands.unfamiliar import add_familiar
from capsctl.config import Config, config_to_dict, flat_config
from capsctl.config.keys import facts_of
from capsctl.data.batches import plain_batch
from capsctl.data.images import ImageFormat
from capsctl.data.kinds import kind_of
from capsctl.data.loading import fingerprint
from capsctl.data.split import Dataset
from capsctl.metrics import Metric
from capsctl.models.backbones import Memory
from capsctl.run.checkpoint import plain_tensors, save_checkpoint
from capsctl.run.folder import Run
from capsctl.run.outcomes import Outcomes, pack, short_digest
from capsctl.run.provenance import arrays_digest
from capsctl.run.trained import TrainedRun, open_run
from capsctl.tasks.intervals import group_numbers

# What the validation's report would only repeat of the test's.
_SAID_ONCE = (
    *("runs", "data", "split", "classes", "checkpoint", "step"),
    *("aids", "task", "input", "warnings"),
)
_REFIT_STEPS_A_STEP = 4  # at most, so that a trial of a few steps stays quick
_SAMPLES_DRAWN = 16  # for the digest of the test images
_LARGE_DROP = 0.1  # of a metric whose best is 1
_LARGE_RISE = 1.5  # of an error, as a factor


def final_test(run: Run, dataset: Dataset, steps: int, features: Memory) -> dict[str, Any]:
    """Score the best checkpoint on the test and validation splits, and give the results.

    `steps` is the training's length, and `features` are what its frozen backbone has computed.
    """
    run.follow()
    trained = open_run(run.path, dataset=dataset)
    complete(trained, steps, features)
    test = evaluate_runs([trained], Options())
    files.draw_after_training(trained, test)
    validation = None
    if "val" in dataset.splits:
        validation = evaluate_runs([trained], Options(split="val"))
    return results_of(run, trained, test, validation)


def results_of(
    run: Run, trained: TrainedRun, test: Evaluation, validation: Evaluation | None
) -> dict[str, Any]:
    """Give what `results.json` says of these evaluations, and write a fold's predictions."""
    results, cautions = dict(test.report), []
    if test.has_targets:
        results["outcomes"] = _outcomes(trained, test).model_dump(exclude_none=True)
        cautions += test.task.cautions(test.report, trained.dataset.splits["train"])
    if validation is not None:
        results["validation"] = {k: v for k, v in validation.report.items() if k not in _SAID_ONCE}
        if trained.config.data.folds and validation.has_targets:
            files.write_predictions(trained, validation, run.fold_predictions_file)
        if caution := worse_than_validation(test.task.headline, test.report, validation.report):
            cautions.append(caution)
    if arrays := arrays_digest(trained.config.data.path, run):
        results["arrays"] = arrays
    if digests := trained.checkpoint.plugin_digests:
        results["plugin_digests"] = digests
    cautions = list(map(kind_of(trained.network.spec).reworded, cautions))
    return results | {"cautions": cautions, "config": _with_relative_paths(trained.config)}


def complete(trained: TrainedRun, steps: int, features: Memory) -> None:
    """Add to the checkpoint what is fitted after training: a readout, a decoder and the like."""
    if (readout := trained.network.readout) is not None and not trained.checkpoint.readout:
        weights = plain_tensors(readout.state_dict())
        trained.checkpoint = replace(trained.checkpoint, readout=weights)
        save_checkpoint(trained.checkpoint, trained.checkpoint.path)
    if (backbone := trained.network.staged_backbone) is not None:
        backbone.freeze(features)
    if not trained.checkpoint.familiar:
        add_familiar(trained, steps)
    if (refit_steps := trained.config.train.refit_steps) and not trained.checkpoint.refitted:
        add_refitted(trained, min(refit_steps, _REFIT_STEPS_A_STEP * steps))


def _outcomes(trained: TrainedRun, test: Evaluation) -> Outcomes:
    """Record how the run did on each test image, and which images those were."""
    each = test.task.outcomes(test.scored).tolist()
    outcomes = Outcomes.of(test.names, test.scored.targets.tolist(), each)
    if any(test.groups):
        outcomes.groups = pack(group_numbers(test.groups).tolist())

    # A generated data set makes its samples from the stored images, so a few of those count too.
    spec, split = test.task.spec, test.split.to(torch.device("cpu"))
    samples = plain_batch(split, torch.arange(min(len(split), _SAMPLES_DRAWN)), spec).images
    drawn = (255 * samples).round().long().numpy().tobytes()
    outcomes.pixels = short_digest(fingerprint(split).encode() + drawn)
    reading = ImageFormat.of(trained.config.data, spec), spec.size
    outcomes.reading = short_digest(ascii(reading).encode())
    return outcomes


def worse_than_validation(
    metric: Metric, test: dict[str, Any], validation: dict[str, Any]
) -> str | None:
    """Say so if the test's score is far worse than validation's, and by more than chance."""
    tested, validated = test[metric.name], validation[metric.name]
    if tested is None or validated is None:
        return None
    gap = metric.merit(validated) - metric.merit(tested)
    is_large = gap >= _LARGE_DROP if metric.higher_is_better else tested > _LARGE_RISE * validated

    def merits_within_interval(report: dict[str, Any]) -> list[float]:
        ends = report.get(f"{metric.name}_95", report.get("interval_95")) or [report[metric.name]]
        return [metric.merit(end) for end in ends]

    # How far chance may have moved each figure away from the other (Newcombe 1998).
    by_chance = math.hypot(
        max(merits_within_interval(test)) - metric.merit(tested),
        metric.merit(validated) - min(merits_within_interval(validation)),
    )
    if not is_large or gap <= by_chance:
        return None
    side = "below" if metric.higher_is_better else "above"
    return (
        f"The test {metric.title} ({metric.format(tested)}) is far {side} validation's "
        f"({metric.format(validated)}). Either the test images are of another kind or source, or "
        "validation shares patients or photographs with training. Report the test figure."
    )


def _with_relative_paths(config: Config) -> dict[str, Any]:
    """Give the config with paths below the current folder made relative, as results get shared."""
    tree = config_to_dict(config)
    for key, value in flat_config(config).items():
        if value and facts_of(key).path and Path(value).is_relative_to(Path.cwd()):
            *sections, name = key.split(".")
            section = reduce(operator.getitem, sections, tree)
            section[name] = Path(value).relative_to(Path.cwd()).as_posix()
    return tree
