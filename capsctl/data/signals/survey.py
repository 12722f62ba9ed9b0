"""Reads all of a catalog's recordings, and works out a new run's channels, rate and window."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from capsctl import limits
from capsctl.data.own.catalog import Catalog
from capsctl.data.own.doubts import doubt
from capsctl.data.signals.catalog import source_of
from capsctl.data.signals.recordings import Recording, SignalFormat
from capsctl.data.signals.spec import SignalSpec
from capsctl.data.signals.windows import default_window
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, counted, some_of
from capsctl.progress import track

log = logging.getLogger(__name__)

T = TypeVar("T")
Recordings = dict[str, Recording]  # by the names of a catalog's items

_MOST_PROBLEMS_LISTED = 20


def read_all(catalog: Catalog, reader: SignalFormat) -> Recordings:
    """Read every recording. With `data.skip_unreadable`, the catalog loses those that fail."""

    def read(row: int, place: str) -> Recording:
        return reader.read(source_of(catalog, row), place)

    return _each(catalog, read, reader.config.skip_unreadable)


def _each(catalog: Catalog, read: Callable[[int, str], Recording], may_skip: bool) -> Recordings:
    """Call `read` for each row, and report all the problems together."""
    recordings, problems = {}, {}
    with track("Reading signals", len(catalog.items)) as advance:
        for row, item in enumerate(catalog.items):
            try:
                recordings[item.name] = read(row, catalog.row_of(item))
            except UserError as error:
                problems[item.name] = str(error)
            advance(1)
    if not problems:
        return recordings
    listing = "\n  ".join(list(problems.values())[:_MOST_PROBLEMS_LISTED])
    if len(problems) > _MOST_PROBLEMS_LISTED:
        listing += f"\n  and {len(problems) - _MOST_PROBLEMS_LISTED:,} more"
    if not recordings:
        raise UserError(f"No signal of {catalog.source} can be used:\n  {listing}")
    if not may_skip:
        raise UserError(
            f"{len(problems):,} of the signals of {catalog.source} cannot be used. Mend or remove "
            f"them, or set data.skip_unreadable=true:\n  {listing}"
        )
    log.warning(f"Skipping {counted(len(problems), 'unusable signal')}:\n  {listing}")
    catalog.leave_out(problems, "")
    catalog.skipped |= problems
    return recordings


def survey(catalog: Catalog, reader: SignalFormat) -> tuple[DataSpec, Recordings]:
    """Read a new run's recordings, and give them all the channels and the rate that most have."""
    config, found = reader.config, read_all(catalog, reader)
    channels, names = _commonest((len(r.values), r.names) for r in found.values())
    if channels > limits.CHANNELS:
        raise UserError(
            f"The signals of {catalog.source} have {channels:,} channels, over the limit of "
            f"{limits.CHANNELS:,}. If that axis is time, correct data.channel_axis."
        )
    signals = SignalSpec(
        channel_names=names,
        rate=_commonest(recording.rate for recording in found.values()),
        shortest=1,
        longest=1,
        label_column=catalog.label_column,
    )
    spec = DataSpec(
        task=config.task or "classes",
        input="signals",
        classes=catalog.classes(),
        multi_label=bool(config.multi_label),
        channels=channels,
        stored_size=(1, 1),
        size=(1, 1),
        mean=(0.0,) * channels,
        std=(1.0,) * channels,
        signals=signals,
    )
    conforming = reader.knowing(spec)

    def conformed(row: int, place: str) -> Recording:
        return conforming.conformed(found[catalog.items[row].name], place)

    recordings = _each(catalog, conformed, config.skip_unreadable)
    if left_out := dict.fromkeys(name for r in recordings.values() for name in r.left_out):
        catalog.notes.append(f"not taken for channels: {some_of(left_out, 8)}")

    # Only now are the lengths known, as resampling changes them.
    lengths = [recording.values.shape[1] for recording in recordings.values()]
    size = (1, config.signals.window or default_window(lengths, len(catalog.classes())))
    signals = signals.model_copy(update={"shortest": min(lengths), "longest": max(lengths)})
    facts = {"classes": catalog.classes(), "size": size, "stored_size": size, "signals": signals}
    return spec.model_copy(update=facts), recordings


def _commonest(values: Iterable[T]) -> T:
    return Counter(values).most_common(1)[0][0]


def check_variation(catalog: Catalog, recordings: Mapping[str, Recording]) -> None:
    """Refuse signals that are all constant, and warn of those and of the channels that are."""
    constant = [name for name, recording in recordings.items() if recording.is_constant]
    if len(constant) == len(recordings):
        raise UserError(
            f"Every signal of {catalog.source} is constant, so there is nothing to learn. If the "
            "axes are the wrong way round, set data.channel_axis."
        )
    if constant:
        doubt(
            f"{len(constant):,} of {len(recordings):,} signals are constant, as from a sensor that "
            f"was off: {some_of(constant, 3)}. If they are no samples, add them to data.exclude."
        )
    first = next(iter(recordings.values()))
    flat = [
        first.names[channel] if first.names else channel + 1
        for channel in range(len(first.values))
        if all((r.values[channel] == r.values[channel, 0]).all() for r in recordings.values())
    ]
    if flat:
        doubt(
            f"These channels are constant in every signal: {some_of(flat, 8)}. If they hold an id "
            "or the label, the score will be too good. data.signals.channels chooses the others."
        )
