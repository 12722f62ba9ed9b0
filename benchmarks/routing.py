"""Time dynamic routing alone, forward and backward, and print the figures as JSON.

python benchmarks/routing.py BATCH CHILDREN CLASSES
"""

import json
import sys

import torch

from capsctl import ops
from capsctl.runtime.allocator import allow_tuning, keep_freed_memory

from timing import median_seconds, peak_memory

batch, children, classes = map(int, sys.argv[1:])
allow_tuning()
keep_freed_memory()
u = torch.empty(batch, children, 8).normal_(std=0.3).requires_grad_()
weight = torch.empty(children, classes, 8, 16).normal_(std=0.01).requires_grad_()
ops.dynamic_routing(u[:8, :512], weight[:512, :10], 3).sum().item()  # loads the kernels
before = peak_memory()
seconds = median_seconds(
    lambda: torch.autograd.grad(ops.dynamic_routing(u, weight, 3).sum(), [u, weight]), 3
)
print(json.dumps({"seconds": seconds, "memory": peak_memory() - before - weight.nbytes}))
