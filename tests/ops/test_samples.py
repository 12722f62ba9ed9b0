import pytest
import torch

from capsctl.ops.backends.table import BACKENDS
from capsctl.ops.samples import cases


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_each_kernel_is_within_its_tolerance(device):
    errors = {case.kernel: case.error() / case.tolerance for case in cases(torch.device(device))}
    assert len(errors) > 5 and max(errors.values()) < 1, errors


def test_every_kernel_of_the_table_has_a_sample():
    pytest.importorskip("triton")
    sampled = {case.kernel for name in ("cpu", "cuda") for case in cases(torch.device(name))}
    assert sampled == {backend.name for backend in BACKENDS}
