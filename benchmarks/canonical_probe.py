"""What does training add to canonical capsules' features? Probe the same network untrained.

    python benchmarks/canonical_probe.py RUN [val|test]

The untrained network has the run's first weights. Its batch norms get their statistics from the
training shapes, without which it would be a needlessly weak baseline.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch
from torch.optim.swa_utils import update_bn

from capsctl.commands.evaluate.data import Options
from capsctl.commands.evaluate.scoring import evaluate_runs
from capsctl.data.batches import plain_batches
from capsctl.data.holdout import limited
from capsctl.models import Network
from capsctl.run.trained import open_run

FIGURES = ("probe_accuracy", "degrees_apart", "median_degrees_apart", "total")


def untrained_figures(run, split="test"):
    """Score the run's network as it was before the first step, with a probe of its own."""
    torch.manual_seed(run.config.seed)
    network, train = Network(run.config, run.network.spec), run.split("train")
    run.runtime.place(network.requires_grad_(False))
    update_bn(plain_batches(limited(train, 320, 0), network.spec, 32), network)
    network.task.finish(network.eval(), train)
    untrained = replace(run, network=network)
    untrained.dataset = run.dataset
    report = evaluate_runs([untrained], Options(split=split)).report
    return {"name": "untrained"} | {name: report[name] for name in FIGURES}


if __name__ == "__main__":
    print(json.dumps(untrained_figures(open_run(Path(sys.argv[1])), *sys.argv[2:])))
