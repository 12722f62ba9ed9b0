"""Numbers below 1e-38 are slow on Intel's processors, so the command line rounds them to zero."""

import subprocess
import sys

import pytest
import torch

from capsctl.config.schema import RuntimeConfig
from capsctl.runtime.devices import set_up

COUNT_SUBNORMAL_PRODUCTS = """
import torch
from capsctl.config.schema import RuntimeConfig
from capsctl.runtime.allocator import allow_tuning
from capsctl.runtime.devices import set_up

if not torch.set_flush_denormal(False):
    raise SystemExit(print("unsupported"))
allow_tuning()
set_up(RuntimeConfig(device="cpu", threads=2))
print(int((torch.full((1_000_000,), 1e-30) * 1e-10).view(torch.int32).count_nonzero()))
"""


def test_the_command_line_rounds_them_to_zero_in_every_thread():
    command = [sys.executable, "-c", COUNT_SUBNORMAL_PRODUCTS]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    if printed == "unsupported":
        pytest.skip("this processor has no such setting")
    assert printed == "0"


def test_a_program_that_imports_capsctl_keeps_them():
    set_up(RuntimeConfig(device="cpu"))
    assert torch.tensor(1e-30) * 1e-10 > 0
