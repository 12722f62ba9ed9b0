"""A study's data: whether it can be trusted, and how it is split, balanced and judged."""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from capsctl.config import Config
from capsctl.config.layers import Layer, override_layer
from capsctl.config.loading import resolve
from capsctl.data.loading import fingerprint
from capsctl.data.own.subgroups import subgroup_columns
from capsctl.data.split import Dataset
from capsctl.errors import UserError
from capsctl.experiments.trainings import Trainings
from capsctl.metrics import SCALED_MAE, Metric
from capsctl.tasks import task_for

_FOLDS = 5
_FEW_SAMPLES = 500  # outside the test set; of fewer, a tenth is too little to choose by
_FEW_GROUPS = 30
_UNEVEN = 2  # the commonest class has this many times the samples of the rarest
_OWN_VALIDATION = ("data.folds", "data.val_fraction", "data.lists.val")
# Doubts with these words are worth reading, but are neither a leak nor an unclear label.
_HARMLESS = ("come out nearly blank", "no figure covers them")


@dataclass(frozen=True)
class StudyData:
    """What a study has settled about its data, from the training samples alone."""

    layers: list[Layer]  # the preset's, the user's and the study's own settings
    config: Config  # which they give
    dataset: Dataset  # with folds, the first
    metric: Metric
    notes: list[str]  # what the study chose, and why
    doubts: list[str]  # that may spoil the answer

    @property
    def folds(self) -> int:
        return self.config.data.folds or 1

    @property
    def digest(self) -> str:
        """Give what changes if any split's samples or labels do."""
        return " ".join(fingerprint(split) for split in self.dataset.splits.values())


def settle_data(layers: Sequence[Layer], given: Collection[str], trainings: Trainings) -> StudyData:
    """Load the data, and choose those settings of it that are not among the `given` keys."""

    def config_with(settings: list[str]) -> Config:
        return resolve([*layers, override_layer(settings)], "the study")

    config = config_with([])
    dataset, notes = trainings.dataset(config), []
    settings = [f"data.split_seed={config.data.seed_of_splits(config.seed)}"]
    if _is_small(dataset) and not any(key in given for key in _OWN_VALIDATION):
        with suppress(UserError):  # there are too few groups, or this data cannot be cut so
            trainings.dataset(config_with([*settings, f"data.folds={_FOLDS}"]))
            settings.append(f"data.folds={_FOLDS}")
            notes.append(f"There are few samples or groups, so validation is by {_FOLDS} folds.")
    if "data.duplicates" not in given and dataset.duplicates and not _copies_reach_test(dataset):
        settings.append("data.duplicates=drop")
        notes.append("Copies were left out, so that none is both trained and validated on.")

    task, counts = task_for(dataset.spec), dataset.splits["train"].strata.bincount()
    balance_matters = task.selecting(balanced=True) != task.selecting(balanced=False)
    is_uneven = counts.max() >= _UNEVEN * counts[counts > 0].min()
    is_balance_open = config.data.balance == "none" and "data.balance" not in given
    if balance_matters and is_uneven and is_balance_open:
        settings.append("data.balance=sampling")
        notes.append("The classes are uneven, so training draws each equally often.")

    config = config_with(settings)
    dataset = trainings.dataset(config)
    if "val" not in dataset.splits:
        raise UserError("A study chooses on validation data. Set data.val_fraction or data.folds.")
    metric = task.selecting(balanced=bool(is_uneven) or config.data.balance != "none")
    if metric in (None, SCALED_MAE):  # which only a training's log has
        metric = task.headline
    assert metric is not None
    doubts = _serious_doubts(dataset, given)
    return StudyData([*layers, override_layer(settings)], config, dataset, metric, notes, doubts)


def _serious_doubts(dataset: Dataset, given: Collection[str]) -> list[str]:
    """Pick the warnings that stop a study. The report shows the others too."""
    harmless = list(_HARMLESS)
    if "data.duplicates" in given:
        harmless.append("data.duplicates")
    if any(item.group for item in dataset.items):
        # Beside patients, a column with a few values, such as a site, is scored as subgroups.
        harmless += [f"'{name}' looks like a group" for name in subgroup_columns(dataset.items)]
    return [doubt for doubt in dataset.spec.doubts if not any(words in doubt for words in harmless)]


def refuse_doubts(data: StudyData) -> None:
    """Stop a study whose data may leak, or may have been misread."""
    if data.doubts:
        listing = "".join(f"\n- {doubt}" for doubt in data.doubts)
        raise UserError(
            f"This could spoil the study's answer, so nothing was trained:{listing}\n"
            "Add the setting that settles it. Or add --accept-warnings to go on regardless, with "
            "the warning at the top of the report."
        )


def _is_small(dataset: Dataset) -> bool:
    """Say whether the samples outside the test set, or their groups, are few."""
    splits = [split for name, split in dataset.splits.items() if name in ("train", "val")]
    rows = [row for split in splits for row in split.rows.tolist()]
    groups = {dataset.items[row].group for row in rows} - {None}
    return len(rows) < _FEW_SAMPLES or 0 < len(groups) < _FEW_GROUPS


def _copies_reach_test(dataset: Dataset) -> bool:
    """Say whether a test sample has a copy in another split. That is for the user to settle."""
    splits_of_set = defaultdict(set)
    for row in csv.DictReader(io.StringIO(dataset.duplicates)):
        splits_of_set[row["set"]].add(row["split"])
    return any("test" in splits and len(splits) > 1 for splits in splits_of_set.values())
