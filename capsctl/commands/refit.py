"""`capsctl refit-decoder`, and the same at the end of a training."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from capsctl.commands.views import view_of
from capsctl.data.batches import plain_batches
from capsctl.errors import UserError
from capsctl.progress import track
from capsctl.run import pretrained
from capsctl.run.checkpoint import plain_tensors, save_checkpoint
from capsctl.run.folder import Run
from capsctl.run.trained import TrainedRun, open_run
from capsctl.tasks.explained_variance import ExplainedVariance
from capsctl.tasks.scoring import default_batch_size
from capsctl.training.refit import refit_decoder


def add_refitted(run: TrainedRun, steps: int) -> None:
    """Fit a new decoder, and add it to the network and its checkpoint, beside the old one."""
    run.network.refitted = refit_decoder(run.network, run.split("train"), steps)
    weights = plain_tensors(run.network.refitted.state_dict())
    run.checkpoint = replace(run.checkpoint, refitted=weights)
    save_checkpoint(run.checkpoint, run.checkpoint.path)


def _explained_variance(run: TrainedRun) -> float | None:
    """Measure the share of the test images' variance that the decoder explains."""
    if not run.network.can_draw:
        return None
    variance = ExplainedVariance(run.task, run.network)
    split = run.split("test")
    with torch.no_grad(), track("Evaluating", len(split)) as advance:
        for batch in plain_batches(split, run.network.spec, default_batch_size(run.config)):
            variance.add(batch, run.network.classify(batch.images))
            advance(len(batch.images))
    return variance.share()


def refit(path: Path, steps: int, settings: Sequence[str]) -> str:
    """Refit a run's decoder, and say how much it explains of the test images, before and after."""
    if pretrained.find(path):
        raise UserError(f"{path} is part of capsctl, and its decoder is already refitted.")
    folder = Run(path) if path.is_dir() else Run.around(path)
    lock = folder.locked() if folder and folder.is_planned else nullcontext()
    with lock:
        run = open_run(path, settings)
        run.network.new_refitted()  # which refuses a model that cannot have one
        before = _explained_variance(run)
        add_refitted(run, steps)
        after = _explained_variance(run)
        if folder and folder.results.get("checkpoint") == run.checkpoint.path.name:
            folder.write_results(folder.results | {"explained_variance": after})
    moments = {"Before": before, "Now": after}
    verdicts = [
        f"{moment}: {view_of(run).decoder_verdict(share)}"
        for moment, share in moments.items()
        if share is not None
    ]
    return "\n".join(verdicts) or "The decoder is refitted."
