"""Choosing the variant of the training step. On CUDA, it is the fastest one that is right.

Elsewhere, and with `runtime.deterministic`, a fixed rule chooses, so that a run repeats exactly.
"""

import hashlib
import json
import logging
from contextlib import suppress
from pathlib import Path

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from capsctl import __version__
from capsctl.errors import RunError, first_line, is_out_of_memory
from capsctl.files import cache_folder, write_json
from capsctl.training.graph import reason_for_no_graph
from capsctl.training.memory import plan_step, skeleton
from capsctl.training.step import TrainingStep
from capsctl.training.variants import Trial, Variant

log = logging.getLogger(__name__)

# Compiling takes about half a minute, and saves a quarter to a half of each step.
_SECONDS_THAT_REPAY_COMPILING = 100


class Timings(BaseModel):
    """What the variants took for one card and shape. The run keeps it, and so does the cache."""

    case: str = ""  # a digest of all that the timings depend on
    seconds: dict[str, float] = {}  # of each variant's forward and backward pass
    chosen: str = ""


class Autotuner:
    """Sets a training step to its best variant. `earlier` are a resumed run's timings."""

    def __init__(self, step: TrainingStep, indices: Tensor, keys: Tensor, earlier: Timings) -> None:
        self.step, self.runtime = step, step.runtime
        own = max(1, len(step.processes.share(indices)))
        pieces = step.pieces_of(step.feed(indices[:own], keys[:own]))
        self.trial, self.pieces = Trial(step, pieces[0]), len(pieces)
        self.timings = earlier
        self._checked: set[Variant] = set()
        self._failed: set[Variant] = set()

    def choose(self, steps_left: int) -> Variant:
        """Select a variant and return it. The trials leave batch norm's statistics as they were."""
        buffers = list(self.step.network.buffers())
        saved = [buffer.clone() for buffer in buffers]
        is_timed = self.runtime.device.type == "cuda" and self.runtime.tuned
        if is_timed and not self.runtime.config.deterministic:
            variant = self.fastest(steps_left)
        else:
            variant = Variant(compiled=self.runtime.config.compile is True)
            variant = variant if self._is_right(variant) else Variant()
        self.trial.select(variant)
        for buffer, before in zip(buffers, saved, strict=True):
            buffer.copy_(before)
        return variant

    def kernels_of(self, variant: Variant) -> list[str]:
        """Name the tuned kernels that a variant would run in this network."""
        network = skeleton(self.step.config, self.step.network.spec)
        policy = variant.policy(self.runtime)
        return plan_step(network, self.runtime, self.step.processes.size, policy).kernels

    def fastest(self, steps_left: int) -> Variant:
        """Time the variants that have no timing yet, and return the fastest that is right."""
        self._recall_timings()
        ranked = self._ranked(self._uncompiled_variants()) or [Variant()]
        asked = self.runtime.config.compile
        # Plain PyTorch gains the most from the compiler, so it gets a try beside the fastest.
        kernels = [ranked[0].kernels, *(v.kernels for v in ranked if v.kernels == "plain")]
        for variant in (Variant(name, compiled=True) for name in dict.fromkeys(kernels)):
            run_seconds = steps_left * self.pieces * self.timings.seconds.get(str(ranked[0]), 0)
            repays = run_seconds >= _SECONDS_THAT_REPAY_COMPILING
            if asked is True and not ranked[0].compiled:
                ranked = self._ranked([variant]) + ranked
            elif asked and repays:
                ranked = self._ranked([*ranked, variant])
        best = next((variant for variant in ranked if self._is_right(variant)), Variant())
        self.timings.chosen = str(best)
        with suppress(OSError, RunError):  # without the cache, the next run times them again
            write_json(_cache_file(self.timings.case), self.timings.model_dump())
        return best

    def _uncompiled_variants(self) -> list[Variant]:
        """List those that the config allows, less any that would run the same kernels."""
        variants = [Variant("factored")]
        if self.runtime.config.triton:
            variants.append(Variant("Triton"))
        if self.runtime.config.kernels == "auto" and not self.runtime.lean:
            variants.insert(0, Variant("plain"))
        distinct: dict[tuple[str, ...], Variant] = {}
        for variant in variants:
            distinct.setdefault(tuple(self.kernels_of(variant)), variant)
        return list(distinct.values())

    def _ranked(self, variants: list[Variant]) -> list[Variant]:
        """Sort variants by their time, leaving out those that fail."""
        seconds = self.timings.seconds
        for variant in variants:
            if str(variant) in seconds or not self._is_right(variant):
                continue
            try:
                seconds[str(variant)] = self.trial.seconds(variant)
            except RunError:
                raise
            except Exception as error:  # such as too little memory for a graph of it
                self._drop(variant, error)
        timed = [variant for variant in variants if str(variant) in seconds]
        return sorted(timed, key=lambda variant: seconds[str(variant)])

    def _is_right(self, variant: Variant) -> bool:
        """Check a variant once, and warn if it fails."""
        if variant not in self._checked:
            self._checked.add(variant)
            if variant.compiled:
                log.info(f"Compiling the {variant.kernels} step. runtime.compile=false skips this.")
                torch.compiler.reset()  # it compiles one function only a few times in a process
            try:
                self.trial.check(variant)
            except Exception as error:  # compilers and drivers fail in many ways
                self._drop(variant, error)
        return variant not in self._failed

    def _drop(self, variant: Variant, error: Exception) -> None:
        """Rule out a variant that failed, and say why."""
        self._failed.add(variant)
        if not is_out_of_memory(error):  # which only means that it needs more room than the others
            log.warning(f"Not using the {variant} step: {first_line(error)}.")

    def _recall_timings(self) -> None:
        """Keep the run's own timings if they are of this case, or else take the cache's."""
        case = self._case()
        if self.timings.case != case:
            self.timings = Timings(case=case)
            with suppress(OSError, ValidationError):
                self.timings = Timings.model_validate_json(_cache_file(case).read_bytes())

    def _case(self) -> str:
        """Digest the card, the versions, the network and the batch."""
        step = self.step
        facts = [
            torch.cuda.get_device_name(self.runtime.device),
            (torch.__version__, __version__, self.runtime.dtype, self.runtime.policy),
            (step.config.model, step.config.data.augment, step.augmenting),
            [weight.shape for weight in step.network.parameters()],
            (self.trial.samples.images.shape, step.network.spec.size, reason_for_no_graph(step)),
        ]
        return hashlib.sha256(json.dumps(facts, default=str).encode()).hexdigest()[:16]


def _cache_file(case: str) -> Path:
    return cache_folder() / "timings" / f"{case}.json"
