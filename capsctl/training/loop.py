"""The one training loop.

The samples, their augmentation, the dropout masks and the learning rate are all functions of the
seed and the step. So a checkpoint needs no generator's state, and a resumed run is the same run.
"""

import logging
import math
import signal
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from capsctl.data.batches import Sampler, plain_batch
from capsctl.data.kinds import kind_of
from capsctl.data.split import Dataset, Split
from capsctl.errors import Stopped
from capsctl.metrics import METRICS, Metric
from capsctl.models import Network
from capsctl.progress import track
from capsctl.run.checkpoint import plain_tensors
from capsctl.runtime.devices import Runtime
from capsctl.runtime.distributed import ProcessGroup
from capsctl.runtime.signals import StopRequest, run_stoppable
from capsctl.tasks.scoring import default_batch_size
from capsctl.training.acceleration import Accelerated, accelerate
from capsctl.training.autotuning import Timings
from capsctl.training.averaging import MovingAverage
from capsctl.training.cadence import Cadence
from capsctl.training.health import HealthCheck, check_weights, diverged
from capsctl.training.recorder import Recorder
from capsctl.training.stages import Stages
from capsctl.training.step import TrainingStep
from capsctl.training.validation import Selection, validate
from capsctl.training.window import Window

log = logging.getLogger(__name__)

_DIAGNOSED_IMAGES = 64


class Trainer:
    """Trains a network step by step, and validates, logs and saves it along the way."""

    def __init__(
        self, network: Network, dataset: Dataset, runtime: Runtime, processes: ProcessGroup
    ) -> None:
        self.network, self.runtime, self.processes = network, runtime, processes
        self.config, self.task = network.config, network.task
        settings = self.config.train

        # A split that would take over a quarter of a GPU's memory stays on the host.
        room = runtime.memory() / 4 if runtime.device.type != "cpu" else math.inf
        self.train = dataset.splits["train"].to(runtime.device, room)
        self.val: Split | None = None
        if "val" in dataset.splits:
            self.val = dataset.splits["val"].to(runtime.device, room)
        self.contents = dataset.contents
        balanced = self.config.data.balance == "sampling"
        self.sampler = Sampler(self.train, settings.batch_size, self.config.seed, balanced)

        decay = settings.average_decay
        self.average = MovingAverage(network, decay) if decay else None
        # The evaluated model, which is validated, shown and saved: the EMA, if there is one.
        self.evaluated_model = self.average.network if self.average else network
        networks = [network, self.evaluated_model] if self.average else [network]
        self.stages = Stages(networks, self.sampler.steps_per_epoch)
        self.total = self.stages.total
        self.training_step = TrainingStep(network, self.train, runtime, processes)
        self.run_step: Callable[[Tensor, Tensor], Tensor] = self.training_step

        self.health = HealthCheck(self.task, dataset.splits["train"], self.total)
        self.selecting = self.task.selecting(balanced=self.config.data.balance != "none")

        self.step = 0  # steps done
        self.seconds = 0.0  # spent in `run`, over all of this run's starts
        self.selection = Selection()
        self.timings = Timings()
        self.window = Window(runtime.device, [])  # the steps since the last log line
        self._closed: Window | None = None  # on CUDA, the window before, until it is logged
        self._status = ""  # beside the progress bar

    @property
    def finished(self) -> bool:
        """Say whether the last step is done, or validation has ended the training early."""
        return self.step >= self.total or self._reason_to_stop() is not None

    def _reason_to_stop(self) -> str | None:
        return self.stages.reason_to_stop(self.step, self.selection)

    def accelerate(self) -> Accelerated:
        """Speed up the step of the current stage, and say how."""
        self.network.train()
        self._enter_stage()
        stage_end = self.stages.first if self.step < self.stages.first else self.total
        self.run_step = self.training_step  # which frees an earlier stage's graph
        faster = accelerate(
            self.training_step, *self.sampler(0), stage_end - self.step, self.timings
        )
        self.run_step, self.timings = faster.run, faster.timings
        return faster

    def run(self, recorder: Recorder) -> None:
        """Train until the end. If a signal comes first, save the run and raise `Stopped`."""

        def work(stop: StopRequest) -> None:
            if self.runtime.device.type == "cuda":  # each thread has a current device of its own
                torch.cuda.set_device(self.runtime.device)
            try:
                self._loop(recorder, stop)
            except KeyboardInterrupt:  # raised by code that the loop calls, such as a debugger
                stop.signal_number = signal.SIGINT
                self._save(recorder, "last")
            if stop.signal_number:
                raise Stopped(stop.signal_number, f"Stopped and saved at step {self.step}.")

        run_stoppable(work, impatient=self.processes.size == 1)
        if reason := self._reason_to_stop():
            log.info(f"Stopped early at step {self.step}: {reason}.")
        if verdict := self.stages.verdict(self.step, self.selection):
            log.info(verdict)

    def _loop(self, recorder: Recorder, stop: StopRequest) -> None:
        """Take steps until the training is finished or asked to stop."""
        cadence = Cadence(
            self.config.train,
            self.sampler.steps_per_epoch,
            train_images=len(self.train),
            val_images=len(self.val or ()),
            on_cuda=self.runtime.device.type == "cuda",
        )
        started = time.perf_counter() - self.seconds
        self.network.train()
        if self.finished:  # it was killed after its final `best`, and perhaps before its `last`
            self._save(recorder, "last")
            return
        self._enter_stage()
        self.stages.read_features(filter(None, [self.train, self.val]), stop)

        with track("Training", self.total, self.step) as advance:
            while not self.finished:
                self._train_one_step()

                is_best = self._log_and_validate(recorder, cadence)
                if self.finished or cadence.diagnostics_are_due(self.step):
                    self._log_diagnostics(recorder)
                    cadence.note_diagnostics()
                advance(1, self._status)
                self.seconds = time.perf_counter() - started

                # If any process got a signal, all of them stop after this same step.
                signal_number = self.processes.largest(stop.signal_number)
                if is_best:
                    self._save(recorder, "best")
                if self.finished or signal_number or cadence.checkpoint_is_due(self.step):
                    self._save(recorder, "last")
                    cadence.note_checkpoint()
                if signal_number:
                    stop.signal_number = signal_number
                    return

    def _enter_stage(self) -> None:
        """Freeze or unfreeze a staged backbone. While it is frozen, nothing is augmented."""
        self.stages.enter(self.step)
        self.training_step.augmenting = not self.stages.is_frozen(self.step)

    def _train_one_step(self) -> None:
        """Set the learning rate, update the weights on the next batch, and then update the EMA."""
        if self.step == self.stages.first:  # the backbone thaws, so the CUDA graph is out of date
            self.accelerate()
        self.window.begin_step()
        lr = self.stages.learning_rate(self.step)
        self.training_step.set_schedule(lr, self.step / self.total)
        _seed_dropout(self.runtime.device, self.config.seed, self.step, self.processes.rank)
        indices, keys = self.sampler(self.step)
        sums = self.run_step(indices, keys)
        self.step += 1
        if self.average:
            self.average.update(self.step)
        self.window.end_step(sums, len(indices), self.step, lr)

    def _log_and_validate(self, recorder: Recorder, cadence: Cadence) -> bool:
        """Write a log line and validate, if either is due. Say whether this step is a new best."""
        ends_stage = self.step in (self.stages.first, self.total)
        validating = self.val is not None and (ends_stage or cadence.validation_is_due(self.step))
        needed_now = ends_stage or validating
        if not needed_now and not cadence.log_is_due(self.step):
            return False
        self._close_window(recorder)
        if cadence.on_cuda and not needed_now:
            return False  # reading it would leave the GPU idle, so it is logged with the next one
        return self._log_closed_window(recorder, validating)

    def _close_window(self, recorder: Recorder) -> None:
        """Close the window of steps, and log the one before it while the device catches up."""
        self.window.close()
        self._log_closed_window(recorder)
        self._closed, self.window = self.window, Window(self.runtime.device, [])

    def _log_closed_window(self, recorder: Recorder, validating: bool = False) -> bool:
        """Log the closed window, if there is one, and say whether validation found a new best."""
        window, self._closed = self._closed, None
        if window is None:
            return False
        record, is_best = self._means_of(window), False
        if validating:
            figures = self._validate()
            metric = self.selecting if self.stages.may_be_best(self.step) else None
            is_best = self.selection.observe(figures, metric, self.task.validated_loss, self.step)
            record |= figures
        recorder.metrics(window.last_step, record)
        status = _status(record, self.selection.latest, self.task.headline)
        self._status = kind_of(self.network.spec).reworded(status)
        return is_best

    def _means_of(self, window: Window) -> dict[str, float]:
        """Turn a closed window into a line of the log, and let the health check see it."""
        (*sums, images), speed = window.read()
        names = self.training_step.measures[:-1]
        means = {name: value / images for name, value in zip(names, sums, strict=True)}
        self.health.observe(window.last_step, means | {"images": images})
        if self.network.decoder is None:
            means.pop("reconstruction_error", None)
        epoch = round(window.last_step / self.sampler.steps_per_epoch, 4)
        return {"epoch": epoch, **means, "images_per_second": round(speed, 1), "lr": window.lr}

    def _validate(self) -> dict[str, float]:
        """Score the evaluated model on the validation images."""
        assert self.val is not None
        results = validate(self.evaluated_model.eval(), self.val, self.processes)
        self.evaluated_model.train()
        if not all(math.isfinite(value) for name, value in results.items() if "loss" in name):
            raise diverged("The validation loss is not finite", self.step)
        return results

    def _log_diagnostics(self, recorder: Recorder) -> None:
        """Give TensorBoard reconstructions and routing statistics, always of the same images."""
        split = self.val or self.train
        count = min(_DIAGNOSED_IMAGES, len(split), default_batch_size(self.config))
        indices = torch.linspace(0, len(split) - 1, count).long()
        self.evaluated_model.eval()
        recorder.diagnostics(self.step, plain_batch(split, indices, self.network.spec))
        self.evaluated_model.train()

    def _save(self, recorder: Recorder, name: str) -> None:
        """Write the checkpoint "best" or "last", unless the training has diverged."""
        self._log_closed_window(recorder)
        self.window.require_finite(self.step)
        check_weights(self.network, self.step)
        recorder.checkpoint(name, self.step, self.state_dict())

    def state_dict(self) -> dict[str, Any]:
        """Gather what a checkpoint needs for resuming, besides the evaluated model's weights."""
        live = {"live_weights": plain_tensors(self.network.state_dict())} if self.average else {}
        return live | {
            "optimizer": plain_tensors(self.training_step.optimizer.state_dict()),
            "scaler": self.training_step.scaler.state_dict(),
            "selection": asdict(self.selection),
            "window": [measures.cpu() for measures in self.window.steps],
            "timings": self.timings.model_dump(),
            "seconds": self.seconds,
            "total_steps": self.total,
            "contents": self.contents,
        }

    def load_state_dict(self, step: int, state: dict[str, Any]) -> None:
        """Go on from `step`. The network must have been built from the same checkpoint."""
        if self.average:
            self.network.load_state_dict(state["live_weights"])
        self.training_step.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.training_step.scaler.load_state_dict(state["scaler"])
        self.step, self.seconds = step, float(state["seconds"])
        self.selection = Selection(**state["selection"])
        self.window.steps = [measures.to(self.runtime.device) for measures in state["window"]]
        self.timings = Timings(**state.get("timings", {}))


def _seed_dropout(device: torch.device, seed: int, step: int, rank: int) -> None:
    """Seed the device's generator for one step, so that a resumed run drops the same units."""
    value = hash((seed, step, rank)) % 2**32  # Python's hash of integers is the same in every run
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(value)
    elif device.type == "mps":
        torch.mps.manual_seed(value)
    else:
        torch.default_generator.manual_seed(value)


def _status(record: dict[str, float], validation: dict[str, float], headline: Metric) -> str:
    """Write the line beside the progress bar, from the latest training and validation figures."""
    parts = [f"epoch {record['epoch']:.1f}", f"loss {record['loss']:.4f}"]
    for metric in METRICS.values():
        if metric.name in record:
            parts.append(f"{metric.title} {metric.format(record[metric.name])}")
    if (value := validation.get(f"val_{headline.name}")) is not None:
        name = "val" if headline.name in record else f"val {headline.title}"
        parts.append(f"{name} {headline.format(value)}")
    return "  ".join([*parts, f"{record['images_per_second']:,.0f} images/s"])
