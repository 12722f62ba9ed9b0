from pathlib import Path

import pytest
import torch
from PIL import Image

import capsctl
from capsctl.analysis.routing_stats import CouplingStatistics, vote_maps

from helpers import (
    SMALL_MODELS,
    TINY,
    TINY_CUSTOM,
    checkpoint,
    cli,
    digits,
    results,
    train,
)


@pytest.mark.slow
def test_inspect_agrees_with_eval(trained):
    report = cli("inspect", trained, "--out", "pictures", "--json").json
    by_iterations = {p["iterations"]: p["accuracy"] for p in report["accuracy_by_iterations"]}
    assert list(by_iterations) == [1, 2, 3, 4, 5]
    assert report["accuracy"] == by_iterations[3] == results(trained)["accuracy"]
    once = cli("eval", trained, "--routing-iterations", 1, "--json").json["accuracy"]
    assert report["uniform_accuracy"] == by_iterations[1] == once
    assert report["changed_predictions"] >= abs(once - report["accuracy"]) - 1e-6

    first, _, last = report["couplings"]
    assert (first["entropy"], first["largest_coupling"]) == pytest.approx((1, 0.1))
    assert first["variation_between_images"] < 1e-6 < last["variation_between_images"]
    assert last["entropy"] < 1
    turned, *_, still, _, _, _ = report["pose"]["rotation"]
    assert still["accuracy"] == report["accuracy"] > turned["accuracy"]
    assert still["capsule_distance"] < 1e-5 < turned["capsule_distance"]
    assert all(Image.open(path).width > 500 for path in report["figures"])


@pytest.mark.slow
def test_its_intervals_allow_for_groups_as_evals_do():
    rows = ["path,label,patient"]
    for number, (image, label) in enumerate(zip(*digits("train", 120), strict=True)):
        Image.fromarray(image).save(f"{number}.png")
        rows.append(f"{number}.png,{label % 2},P{number // 3}")
    Path("list.csv").write_text("\n".join(rows))
    grouped = ["data.path=list.csv", "data.columns.group=patient", "train.max_steps=3"]
    run = train(Path("run"), *TINY_CUSTOM, *grouped)
    once = cli("inspect", run, "--json").json["accuracy_by_iterations"][0]
    evaluated = cli("eval", run, "--routing-iterations", 1, "--json").json
    assert once["groups"] == evaluated["groups"] < evaluated["total"]
    assert once["interval_95"] == evaluated["interval_95"]


def test_votes_add_up_to_the_class_capsules_input(trained):
    network, image = (
        capsctl.load(trained).network,
        torch.from_numpy(digits("test", 1)[0])[:, None] / 255,
    )
    total = vote_maps(network, image).sum((1, 2))
    torch.testing.assert_close(total**2 / (1 + total**2), network(image).scores[0])


def test_dead_and_always_on_capsules_are_counted(trained):
    network, statistics = capsctl.load(trained).network, CouplingStatistics()
    conv = network.encoder.primary.conv
    conv.weight[:8], conv.bias[:8], conv.bias[8:] = 0, 0, 1000
    statistics.add(network, torch.rand(20, 1, 28, 28))
    assert statistics.capsules() == {"count": 72, "dead_share": 0.5, "always_on_share": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize("model", [*SMALL_MODELS, "stacked"])
def test_every_model_can_be_inspected_or_says_why_not(model, tmp_path):
    settings = SMALL_MODELS.get(model, [*SMALL_MODELS["capsnet"], "model.hidden_capsules=[5]"])
    run = train(
        tmp_path / "run", "demo", *TINY[4:], *settings, "train.max_steps=1", "data.test_limit=2"
    )
    if model in ("cnn", "mlcn", "hitnet", "linear"):
        assert "no routing" in cli("inspect", run).err
    else:
        assert "predictions that routing changes" in cli("inspect", run).out


@pytest.mark.slow
def test_the_share_of_each_type_in_mcnets_pooling():
    small = ["mcnet/mnist", "data.name=mnist-sample", "model.filters=8", "model.primary_types=4"]
    run = train(Path("run"), *small, "train.max_steps=2", "data.test_limit=10")
    (log,) = (run / "tensorboard").iterdir()
    assert b"routing/commonest_type_share/path_4" in log.read_bytes()
    saved = checkpoint(run)
    saved["weights"]["encoder.paths.1.4.bias"][16:24] = 100  # the third type wins all of path 2
    torch.save(saved, run / "checkpoints/last.pt")
    paths = cli("inspect", run, "--json").json["pooling"]
    assert paths[1] == {"path": 2, "commonest_type_share": 1, "type_shares": [0, 0, 1, 0]}
    assert [sum(path["type_shares"]) for path in paths] == pytest.approx([1] * 4)
    assert "commonest type's share" in cli("inspect", run).out
