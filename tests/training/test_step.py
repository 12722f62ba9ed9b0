import pytest
import torch

from capsctl.config import load_config
from capsctl.config.schema import RuntimeConfig
from capsctl.runtime import devices
from capsctl.training.schedule import learning_rate, total_steps

from helpers import PLAIN_DECODER, TINY, checkpoint, metrics, relative_error, train


def test_the_papers_schedule():
    config = load_config("capsnet/mnist").train
    rates = [learning_rate(config, step, 300_000) for step in (0, 2000, 4000, 10**6)]
    assert rates == pytest.approx([1e-3, 0.96e-3, 0.96**2 * 1e-3, 1e-6])


@pytest.mark.parametrize("total", [1, 2, 100])
def test_one_cycle_stays_positive_and_peaks_at_the_rate(total):
    rates = [
        learning_rate(load_config("demo", ["train.lr=1e-3"]).train, step, total)
        for step in range(total)
    ]
    assert min(rates) > 0 and max(rates) == pytest.approx(1e-3)


def test_the_triangle_rises_and_falls_in_straight_lines():
    config = load_config("demo", ["train.schedule=triangle", "train.warmup=0.2"]).train
    rates = [500 * learning_rate(config, step, 10) for step in range(10)]
    assert rates == pytest.approx([0.5, 1, *(eighths / 8 for eighths in range(8, 0, -1))])


def test_the_first_limit_reached_ends_the_run():
    config = load_config("demo", ["train.epochs=2", "train.max_steps=15"]).train
    assert (total_steps(config, 5), total_steps(config, 10)) == (10, 15)


@pytest.mark.parametrize("change", ["train.accumulate=3", "runtime.kernels=tuned"])
def test_the_same_training_by_other_means(tmp_path, change):
    """Over two epochs, each with a short last batch."""
    shared = [
        *TINY,
        *PLAIN_DECODER,
        "train.epochs=2",
        "train.log_every=1",
        "runtime.kernels=reference",
    ]
    plain, other = train(tmp_path / "a", *shared), train(tmp_path / "b", *shared, change)
    assert [m["loss"] for m in metrics(other)] == pytest.approx(
        [m["loss"] for m in metrics(plain)], rel=1e-3
    )
    for name, weight in checkpoint(plain)["weights"].items():
        assert relative_error(checkpoint(other)["weights"][name], weight) < 1e-2


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_follows_float32(tmp_path, precision):
    shared = [*TINY, "train.max_steps=5", "train.batch_size=4"]
    full, half = (
        train(tmp_path / "a", *shared),
        train(tmp_path / "b", *shared, f"runtime.precision={precision}"),
    )
    assert metrics(half)[-1]["loss"] == pytest.approx(metrics(full)[-1]["loss"], rel=0.05)
    assert bool(checkpoint(half)["training"]["scaler"]) == (precision == "float16")


@pytest.mark.parametrize(
    ("settings", "has_instructions", "dtype"),
    [
        ({"precision": "fastest"}, True, torch.bfloat16),
        ({"precision": "fastest"}, False, torch.float32),
        ({"precision": "fastest", "kernels": "reference"}, True, torch.float32),
        ({}, True, torch.float32),
    ],
)
def test_a_cpu_takes_bfloat16_only_if_asked_and_able(
    monkeypatch, settings, has_instructions, dtype
):
    monkeypatch.setattr(devices, "cpu_has_bfloat16", lambda: has_instructions)
    assert devices.Runtime(RuntimeConfig(**settings), torch.device("cpu")).dtype == dtype
