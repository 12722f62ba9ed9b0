"""The capsule poolings of Xiong et al. and of Duarte et al., against loops."""

import numpy as np
import pytest
import torch

import capsctl
from capsctl.config import load_config
from capsctl.models import Network
from capsctl.nn import pool_capsules

from helpers import SMALL_MODELS, TINY, cli, digits, spec_of, train


@pytest.mark.parametrize(("types", "kept"), [(6, 3), (5, 3), (1, 1)])
def test_half_keeps_the_longer_capsules_in_the_order_of_their_types(types, kept):
    grid = torch.randn(2, 3, 2, types, 4)
    pooled = pool_capsules(grid, "half")
    for place in np.ndindex(2, 3, 2):
        by_length = sorted(range(types), key=lambda t, place=place: -grid[place][t].norm())
        assert torch.equal(pooled[place], grid[place][sorted(by_length[:kept])])


@pytest.mark.parametrize("side", [2, 4, 9])
def test_window_routes_the_mean_of_each_type_in_each_window(side):
    settings = ["model.extractor=false", "model.pooling=window", f"model.pooling_window={side}"]
    config = load_config("demo", [*SMALL_MODELS["mcnet"], *settings])
    encoder, images = Network(config, spec_of((28, 26))).encoder, torch.rand(2, 1, 28, 26)
    seen = []
    encoder.routing.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    encoder(images)
    grid = capsctl.ops.squash(encoder.grids(images)[0])  # [2,6,5,T,D]: windows overhang its edges
    means = [
        grid[:, row : row + side, column : column + side].mean((1, 2))
        for row in range(0, 6, side)
        for column in range(0, 5, side)
    ]
    torch.testing.assert_close(seen[0], torch.cat(means, dim=1))


def pooled_run(folder, pooling):
    small = [*SMALL_MODELS["mcnet"], "model.primary_types=4", f"model.pooling={pooling}"]
    return train(folder, "demo", *TINY[4:], *small, "train.max_steps=1", "data.test_limit=2")


@pytest.mark.slow
def test_inspect_knows_where_a_window_lies_and_which_types_were_kept(tmp_path):
    report = cli("inspect", pooled_run(tmp_path / "window", "window"), "--json").json
    assert report["vote_centres"]["rows"] == [9, 13, 17]  # between the unpooled 8, 10, 12, ...
    report = cli("inspect", pooled_run(tmp_path / "half", "half"), "--json").json
    assert report["capsules"]["count"] == 6 * 6 * 4 * 2
    assert all(path["commonest_type_share"] <= 0.5 for path in report["pooling"])


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["half", "window"])
def test_it_exports(pooling, tmp_path):
    import onnxruntime

    run = pooled_run(tmp_path / "run", pooling)
    cli("export", run, "--out", "m.onnx")
    images = torch.from_numpy(digits("test", 3)[0][:, None]) / 255
    (scores,) = onnxruntime.InferenceSession("m.onnx").run(["scores"], {"images": images.numpy()})
    np.testing.assert_allclose(scores, capsctl.load(run).scores(images), rtol=1e-3)
