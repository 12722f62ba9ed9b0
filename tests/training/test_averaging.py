import pytest
import torch

from helpers import TINY_FAST, checkpoint, cli, metrics, refused, results, train

RUN = [*TINY_FAST, "train.schedule=constant", "data.val_fraction=0.05", "train.validate_every=99"]


@pytest.mark.slow
def test_the_saved_model_is_the_average_and_training_is_undisturbed(tmp_path):
    plain = [
        checkpoint(train(tmp_path / str(steps), *RUN, f"train.max_steps={steps}"))["weights"]
        for steps in (3, 4)
    ]
    averaged = train(tmp_path / "run", *RUN, "train.max_steps=3", "train.average_decay=0.25")
    before = checkpoint(averaged)["weights"]
    cli("train", "--resume", averaged, "train.max_steps=4")
    saved = checkpoint(averaged)
    assert not torch.equal(before["decoder.0.weight"], plain[0]["decoder.0.weight"])
    for name, live in plain[1].items():
        assert torch.equal(saved["training"]["live_weights"][name], live)
        if live.is_floating_point():
            expected = 0.25 * before[name] + 0.75 * live
            assert torch.allclose(saved["weights"][name], expected, atol=1e-6)


def test_validation_scores_the_average_and_results_say_so(tmp_path):
    run = train(tmp_path / "run", *RUN, "train.max_steps=40", "train.average_decay=0.99")
    found = cli("eval", run, "--split", "val", "--json").json
    assert found["accuracy"] == pytest.approx(metrics(run)[-1]["val_accuracy"])
    assert results(run)["aids"] == ["averaged weights"]
    assert "With averaged weights" in cli("eval", run).out


@pytest.mark.parametrize("change", ["train.average_decay=0.9", "train.optimizer=adam"])
def test_a_resumed_run_keeps_its_optimiser_and_its_averaging(tmp_path, change):
    run = train(tmp_path / "run", *TINY_FAST, "train.max_steps=1")
    assert f"Cannot change {change.partition('=')[0]}" in refused("train", "--resume", run, change)
