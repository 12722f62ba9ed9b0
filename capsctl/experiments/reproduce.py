"""`capsctl reproduce`: the papers' recipes as a sweep, and their small files in one place."""

import json
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

from capsctl.config import Config
from capsctl.errors import UserError
from capsctl.experiments.results import find_entries
from capsctl.experiments.rows import group
from capsctl.experiments.sweep import sweep
from capsctl.figures import tables
from capsctl.files import write_json, write_text, writing
from capsctl.run.folder import Run

log = logging.getLogger(__name__)

_CURVE_POINTS = 200


def reproduce(
    runs: dict[str, Config], run_dir: Path, out: Path, jobs: int | None, minutes: float | None
) -> dict[str, str]:
    """Train the runs, gather their small files in `out`, and give each failed run's error."""
    _check_destination(out, run_dir)
    failed = sweep(runs, run_dir, jobs, minutes).failed
    _gather(run_dir, out, failed)
    return failed


def _check_destination(out: Path, run_dir: Path) -> None:
    """Refuse an unfit `--out` before any training, so that hours of it never end in a refusal."""
    if out.resolve().is_relative_to(run_dir.resolve()):  # a report would count each run twice
        raise UserError(f"--out {out} must lie outside the runs' folder, {run_dir}.")
    is_empty = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    if not is_empty and not (out / "status.json").exists():
        raise UserError(f"{out} holds other files. Choose another --out.")


def _gather(run_dir: Path, out: Path, failures: Mapping[str, str]) -> None:
    """Copy the results, curves and pictures of every run begun in `run_dir` to `out`."""
    runs = {path.name: Run(path) for path in sorted(run_dir.iterdir()) if Run(path).is_planned}
    statuses = {name: _status(run, failures.get(name)) for name, run in runs.items()}
    write_json(out / "status.json", statuses)
    rows = [row for row, _ in group(find_entries([run_dir]))]
    write_text(out / "report.md", tables.markdown(rows))
    for name, run in runs.items():
        copy = out / f"{name}.json"
        if copy.exists() and json.loads(copy.read_bytes()) == run.results:
            continue
        if curve := run.metrics:
            lines = (json.dumps(line) + "\n" for line in _thinned(curve))
            write_text(out / f"{name}-curve.jsonl", "".join(lines))
        if run.is_finished:
            _draw(run)
            with writing(out):
                for picture in run.figures.glob("*.png"):
                    shutil.copyfile(picture, out / f"{name}-{picture.name}")
            write_json(copy, run.results)  # last, as it marks the run as gathered
    log.info(f"Gathered the results and pictures in {out}")


def _status(run: Run, failure: str | None) -> str:
    """Say in a few words how far a run has come."""
    if run.is_finished:
        return "finished"
    if failure is not None:
        return f"failed: {failure}"
    if curve := run.metrics:
        return f"stopped after step {curve[-1]['step']:,}"
    return "waiting"


def _thinned(curve: list[dict[str, float]]) -> list[dict[str, float]]:
    """Keep evenly spaced lines of training and of validation, with the last of each."""
    kept: dict[float, dict[str, float]] = {}
    validations = [line for line in curve if "val_images" in line]
    for lines in (curve, validations):
        stride = len(lines) // _CURVE_POINTS + 1
        kept |= {line["step"]: line for line in lines[::-stride]}  # counted from the last
    return [kept[step] for step in sorted(kept)]


def _draw(folder: Run) -> None:
    """Draw a finished run's reconstructions and perturbations, if it has a decoder."""
    from capsctl.commands.inputs import ImageChoice
    from capsctl.commands.perturb import Steps
    from capsctl.commands.reconstruct import reconstruct
    from capsctl.commands.views import view_of
    from capsctl.run.trained import open_run

    try:
        run = open_run(folder.path, ["runtime.device=cpu", "runtime.precision=auto"])
        if run.config.has_decoder:
            reconstruct(run)
            view_of(run).perturb_dims(ImageChoice(), Steps(), None, principal=False)
    except UserError as error:  # the other runs' files must still be gathered
        log.warning(f"No pictures of {folder.path.name}: {error}")
