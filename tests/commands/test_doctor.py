import torch

from capsctl.ops.backends import table, winograd

from helpers import cli


def test_it_reports_on_the_machine_and_checks_every_kernel_that_can_run_here():
    report = cli("doctor", "--json").json
    assert (
        torch.__version__.startswith(report["versions"]["torch"])
        and report["extras"]["xlsx"]["openpyxl"]
    )
    assert report["gpus"]["cuda"].startswith("not usable: ")
    assert "compiled tiles" in report["kernels"]["capsnet/mnist"]
    agreeing = {row["kernel"]: row["difference"] for row in report["parity"] if row["agrees"]}
    assert set(agreeing) == {row.name for row in table.BACKENDS if "Triton" not in row.name}
    assert all(difference > 0 for difference in agreeing.values())  # it really ran


def test_a_wrong_kernel_is_named(monkeypatch):
    right = winograd.OPERATOR
    monkeypatch.setattr(winograd, "OPERATOR", lambda *inputs: [1.01 * right(*inputs)[0]])
    result = cli("doctor", status=1)
    assert "tiled convolution: DIFFERS" in result.out and "runtime.kernels=reference" in result.err
