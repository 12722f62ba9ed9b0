"""`capsctl refit-decoder`, and the same at the end of a training."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from capsctl.analysis.reconstruction import ExplainedVariance
from capsctl.errors import UserError
from capsctl.run import pretrained
from capsctl.run.checkpoint import plain_tensors, save_checkpoint
from capsctl.run.folder import Run
from capsctl.run.trained import TrainedRun, open_run
from capsctl.tasks.scoring import default_batch_size, score_split
from capsctl.training.refit import refit_decoder


def add_refitted(run: TrainedRun, steps: int) -> None:
    """To the network and its checkpoint. The decoder that it was trained with stays there too."""
    run.network.refitted = refit_decoder(run.network, run.split("train"), steps)
    weights = plain_tensors(run.network.refitted.state_dict())
    run.checkpoint = replace(run.checkpoint, refitted=weights)
    save_checkpoint(run.checkpoint, run.checkpoint.path)


def _explained(run: TrainedRun) -> float | None:
    if not run.network.can_draw:
        return None
    drawing = ExplainedVariance(run.network)
    score_split(run.network, run.split("test"), default_batch_size(run.config), watch=drawing.add)
    return drawing.share()


def refit(path: Path, steps: int, settings: Sequence[str]) -> tuple[float | None, float | None]:
    """The variance that is explained on the test images, before and after."""
    if pretrained.find(path):
        raise UserError(f"{path} is part of capsctl, and its decoder is already refitted.")
    folder = Run(path) if path.is_dir() else Run.around(path)
    with folder.locked() if folder and folder.is_planned else nullcontext():
        run = open_run(path, settings)
        before = _explained(run)
        add_refitted(run, steps)
        after = _explained(run)
        if folder and folder.results.get("checkpoint") == run.checkpoint.path.name:
            folder.write_results(folder.results | {"explained_variance": after})
    return before, after
