"""Time each tuned kernel beside its reference, forward and backward, and print the figures as JSON.

python benchmarks/kernels.py [cpu | cuda]
"""

import json
import sys
from functools import partial

from capsctl.ops.kernels import Policy
from capsctl.ops.samples import cases
from capsctl.runtime.devices import choose_device
from capsctl.training.graph import capture_cuda_graph

from timing import median_seconds

device = choose_device(sys.argv[1] if len(sys.argv) > 1 else "auto")
figures = {}
for case in cases(device):
    inputs, seconds = case.inputs(case.operation.real), {}
    for side, policy in (("reference", Policy("reference")), ("tuned", case.policy)):
        work = partial(case.results, inputs, policy)
        if "Triton" in case.kernel:  # or launching would take longer than the kernel
            work = capture_cuda_graph(work)
        seconds[side] = median_seconds(work, 5, device)
    figures[case.kernel] = seconds
print(json.dumps(figures, indent=1))
