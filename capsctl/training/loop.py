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
from capsctl.data.split import Dataset
from capsctl.errors import Stopped
from capsctl.metrics import METRICS, Metric
from capsctl.models import Network
from capsctl.progress import track
from capsctl.run.checkpoint import plain_tensors
from capsctl.runtime.devices import Runtime
from capsctl.runtime.distributed import Team
from capsctl.runtime.signals import StopRequest, run_stoppable
from capsctl.tasks.scoring import default_batch_size
from capsctl.training.acceleration import Accelerated, accelerate
from capsctl.training.autotuning import Timings
from capsctl.training.averaging import MovingAverage
from capsctl.training.health import HealthCheck, check_weights, diverged
from capsctl.training.recorder import Recorder
from capsctl.training.stages import Stages
from capsctl.training.step import TrainingStep
from capsctl.training.validation import Selection, validate
from capsctl.training.window import Window

log = logging.getLogger(__name__)

_FEWEST_STEPS_BETWEEN_LOOKS = 50
_FEWEST_SECONDS_BETWEEN_LOOKS_ON_CUDA = 10  # where an epoch can take less time than a look


class Trainer:
    def __init__(self, network: Network, dataset: Dataset, runtime: Runtime, team: Team) -> None:
        self.network, self.runtime, self.team = network, runtime, team
        self.contents = dataset.contents
        self.config, settings = network.config, network.config.train
        room = runtime.memory() / 4 if runtime.device.type != "cpu" else math.inf
        self.train = dataset.splits["train"].to(runtime.device, room)
        self.val = (
            dataset.splits["val"].to(runtime.device, room) if "val" in dataset.splits else None
        )
        balanced = self.config.data.balance == "sampling"
        self.sampler = Sampler(self.train, settings.batch_size, self.config.seed, balanced)
        decay = settings.average_decay
        self.average = MovingAverage(network, decay) if decay else None
        # What is validated, shown and saved as the model.
        self.product = self.average.network if self.average else network
        networks = [network, self.product] if self.average else [network]
        self.stages = Stages(networks, self.sampler.steps_per_epoch)
        self.total = self.stages.total
        self.training_step = TrainingStep(network, self.train, runtime, team)
        self.run_step: Callable[[Tensor, Tensor], Tensor] = self.training_step
        self.task = network.task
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

        run_stoppable(work, impatient=self.team.size == 1)
        if reason := self._reason_to_stop():
            log.info(f"Stopped early at step {self.step}: {reason}.")
        if verdict := self.stages.verdict(self.step, self.selection):
            log.info(verdict)

    def _loop(self, recorder: Recorder, stop: StopRequest) -> None:
        settings = self.config.train
        # Each epoch, or less often if validation would otherwise see more images than training.
        epochs = max(1, len(self.val or ()) // len(self.train))
        validate_every = settings.validate_every or epochs * self.sampler.steps_per_epoch
        look_every = max(self.sampler.steps_per_epoch, _FEWEST_STEPS_BETWEEN_LOOKS)
        on_cuda = self.runtime.device.type == "cuda"
        look_gap = _FEWEST_SECONDS_BETWEEN_LOOKS_ON_CUDA if on_cuda else 0
        origin, saved_at = time.perf_counter() - self.seconds, time.perf_counter()
        looked_at = -math.inf
        self.network.train()
        if self.finished:  # a kill came after its final `best`, and perhaps before its `last`
            return self._save(recorder, "last")
        self._enter_stage()
        self.stages.read_features(filter(None, [self.train, self.val]), stop)
        with track("Training", self.total, self.step) as advance:
            while not self.finished:
                self._train_one_step()
                last = self.step in (self.stages.first, self.total)
                validating = self.val is not None and (last or self.step % validate_every == 0)
                is_best = False
                if last or validating or self.step % settings.log_every == 0:
                    self._close_window(recorder)
                    if last or validating or not on_cuda:
                        is_best = self._log_closed_window(recorder, validating)
                may_look = time.perf_counter() - looked_at >= look_gap
                if self.finished or (self.step % look_every == 0 and may_look):
                    self._look_inside(recorder)
                    looked_at = time.perf_counter()
                advance(1, self._status)

                now = time.perf_counter()
                self.seconds = now - origin
                stopping = self.team.largest(stop.signal_number)
                overdue = now - saved_at > 60 * settings.checkpoint_minutes
                if is_best:
                    self._save(recorder, "best")
                if (
                    self.finished
                    or stopping
                    or overdue
                    or self.step % settings.checkpoint_every == 0
                ):
                    self._save(recorder, "last")
                    saved_at = time.perf_counter()
                if stopping:
                    stop.signal_number = stopping
                    return

    def _enter_stage(self) -> None:
        """Freeze or unfreeze a staged backbone. While it is frozen, nothing is augmented."""
        self.stages.enter(self.step)
        self.training_step.augmenting = not self.stages.is_frozen(self.step)

    def _train_one_step(self) -> None:
        if self.step == self.stages.first:  # the step changes, and a graph of it would not
            self.accelerate()
        self.window.begin_step()
        lr = self.stages.rate(self.step)
        self.training_step.set_schedule(lr, self.step / self.total)
        _seed_dropout(self.runtime.device, self.config.seed, self.step, self.team.rank)
        indices, keys = self.sampler(self.step)
        sums = self.run_step(indices, keys)
        self.step += 1
        if self.average:
            self.average.update(self.step)
        self.window.end_step(sums, len(indices), self.step, lr)

    def _close_window(self, recorder: Recorder) -> None:
        """Close the window of steps, and log the one before it while the device catches up."""
        self.window.close()
        self._log_closed_window(recorder)
        self._closed, self.window = self.window, Window(self.runtime.device, [])

    def _log_closed_window(self, recorder: Recorder, validating: bool = False) -> bool:
        """Log the closed window, if there is one. Tells whether validation found a new best."""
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
        self._status = _status(record, self.selection.latest, self.task.headline)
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
        assert self.val is not None
        results = validate(self.product.eval(), self.val, self.team)
        self.product.train()
        if not all(math.isfinite(value) for name, value in results.items() if "loss" in name):
            raise diverged("The validation loss is not finite", self.step)
        return results

    def _look_inside(self, recorder: Recorder) -> None:
        split = self.val or self.train
        count = min(64, len(split), default_batch_size(self.config))
        indices = torch.linspace(0, len(split) - 1, count).long()
        self.product.eval()
        recorder.look_inside(self.step, plain_batch(split, indices, self.network.spec))
        self.product.train()

    def _save(self, recorder: Recorder, name: str) -> None:
        self._log_closed_window(recorder)
        self.window.require_finite(self.step)
        check_weights(self.network, self.step)
        recorder.checkpoint(name, self.step, self.state_dict())

    def state_dict(self) -> dict[str, Any]:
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
        """The network must have been built from the same checkpoint's weights."""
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
    return "  ".join([*parts, f"{record['images_per_second']:,.0f} img/s"])
