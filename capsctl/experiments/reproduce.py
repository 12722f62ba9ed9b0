"""Collecting the small files of many runs, to take away from the machine that trained them."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from capsctl.errors import UserError
from capsctl.experiments.results import find_entries, group
from capsctl.figures import tables
from capsctl.files import atomic_write, write_json, write_text
from capsctl.run.folder import RunFolder

log = logging.getLogger(__name__)

_CURVE_POINTS = 200


def check_destination(out: Path, run_dir: Path) -> None:
    """Before any training, so that hours of it never end in a refusal."""
    if out.resolve().is_relative_to(run_dir.resolve()):  # a report would count each run twice
        raise UserError(f"--out {out} must lie outside the runs' folder, {run_dir}.")
    if out.exists() and (
        not out.is_dir() or (any(out.iterdir()) and not (out / "status.json").exists())
    ):
        raise UserError(f"{out} holds other files. Choose another --out.")


def gather(runs: Sequence[Path], out: Path, failures: Mapping[str, str]) -> None:
    """Results, curves and pictures, with a table and each run's status. Never a checkpoint."""
    folders = {path.name: RunFolder(path) for path in runs}
    curves = {name: folder.read_metrics() for name, folder in folders.items()}
    status = {
        name: _status(folder, curves[name], failures.get(name)) for name, folder in folders.items()
    }
    write_json(out / "status.json", status)
    write_text(out / "report.md", tables.markdown([row for row, _ in group(find_entries(runs))]))
    for name, folder in folders.items():
        if curve := curves[name]:
            lines = (json.dumps(line) + "\n" for line in _thinned(curve))
            write_text(out / f"{name}-curve.jsonl", "".join(lines))
        if folder.results.exists():
            _copy(folder.results, out / f"{name}.json")
            _draw(folder)
            for picture in sorted(folder.figures.glob("*.png")):
                _copy(picture, out / f"{name}-{picture.name}")
    log.info(f"Gathered the results and pictures in {out}")


def _status(folder: RunFolder, curve: list[dict[str, float]], failure: str | None) -> str:
    if folder.results.exists():
        return "finished"
    if failure is not None:
        return f"failed: {failure}"
    return f"stopped after step {curve[-1]['step']:,}" if curve else "waiting"


def _thinned(curve: list[dict[str, float]]) -> list[dict[str, float]]:
    """Evenly spaced lines of training and of validation, with the last of each."""
    kept: dict[float, dict[str, float]] = {}
    for lines in (curve, [line for line in curve if "val_accuracy" in line]):
        kept |= {line["step"]: line for line in lines[:: -(len(lines) // _CURVE_POINTS + 1)]}
    return [kept[step] for step in sorted(kept)]


def _copy(source: Path, target: Path) -> None:
    with atomic_write(target) as file:
        file.write(source.read_bytes())


def _draw(folder: RunFolder) -> None:
    if (folder.figures / "perturbations.png").exists():
        return
    from capsctl.commands import pictures
    from capsctl.run.trained import open_run

    try:
        run = open_run(folder.path, ["runtime.device=cpu", "runtime.precision=auto"])
        if run.config.has_decoder:
            pictures.reconstruct(run)
            image = pictures.pick_image(run, None, None, None)[0]
            pictures.perturb_dims(run, image, None, pictures.offsets_for(0.25, 0.05), None)
    except UserError as error:  # the other runs' files must still be gathered
        log.warning(f"No pictures of {folder.path.name}: {error}")
