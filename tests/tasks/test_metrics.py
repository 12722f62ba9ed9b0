import pytest
import torch

import capsctl
from capsctl.analysis.attacks import attack
from capsctl.analysis.scramble import scramble
from capsctl.data.batches import Batch
from capsctl.data.draws import make_keys
from capsctl.data.spec import DataSpec
from capsctl.models import Output
from capsctl.tasks import Scored, task_for

from helpers import digits


def task(classes, **facts):
    shape = {"channels": 1, "stored_size": (1, 1), "size": (1, 1), "mean": (0,), "std": (1,)}
    return task_for(DataSpec(classes=tuple(classes), **shape, **facts))


def test_figures_by_hand():
    scores = torch.tensor([[0.9, 0.1, 0], [0.8, 0.3, 0], [0.2, 0.7, 0], [0.4, 0.6, 0]])
    scored = Scored(scores, torch.tensor([[0], [0], [0], [1]]))
    report = task("abc").figures(scored)
    assert report["confusion"] == [[2, 1, 0], [0, 1, 0], [0, 0, 0]]
    found = [report[key] for key in ("accuracy", "balanced_accuracy", "macro_f1", "auc")]
    assert found == pytest.approx([3 / 4, (2 / 3 + 1) / 2, (4 / 5 + 2 / 3) / 2, 2 / 3])
    assert report["interval_95"] == pytest.approx([0.3006, 0.9544], abs=1e-4)  # Wilson's
    assert report["per_class"][2]["accuracy"] is None and task("abc").worst_mistakes(
        scored, 5
    ).tolist() == [2]


def test_a_pair_needs_both_digits_in_any_order():
    scored = Scored(
        torch.tensor([[0.9, 0.8, 0.1, 0.0]] * 3), torch.tensor([[1, 0], [2, 0], [2, 3]])
    )
    figures = task("abcd", objects=2).figures(scored)
    assert (figures["correct"], figures["total"], figures["half_credit_accuracy"]) == (1, 3, 0.5)
    assert torch.tensor(figures["confusion"]).diag().tolist() == [2, 1, 0, 0]


def test_scrambling_moves_every_tile_whole():
    tiles = torch.arange(9.0).view(1, 1, 3, 3).repeat_interleave(2, 2).repeat_interleave(3, 3)
    scrambled = scramble(tiles.expand(20, 2, -1, -1), make_keys(20, "k"), 3)
    corners = scrambled[:, 0, ::2, ::3]
    assert torch.equal(corners.repeat_interleave(2, 1).repeat_interleave(3, 2), scrambled[:, 1])
    assert (corners.flatten(1).sort().values == torch.arange(9)).all() and (
        scrambled != tiles
    ).all()
    assert len(corners.unique(dim=0)) > 15


@pytest.mark.parametrize("method", ["fgsm", "bim"])
def test_an_attack_stays_within_epsilon_and_the_pixel_range(trained, method):
    images, labels = map(torch.from_numpy, digits("test", 10))
    batch = Batch(images[:, None] / 255, labels.long()[:, None], None)
    attacked = attack(capsctl.load(trained).network, task("0123456789"), batch, method, 0.1)
    assert float((attacked - batch.images).abs().max()) == pytest.approx(0.1)
    assert attacked.min() >= 0 and attacked.max() <= 1


def test_a_saturated_softmax_does_not_hide_the_gradient():
    def confident(images):
        logits = 1000 * images.flatten(1)
        return Output(logits.softmax(1), logits=logits)

    batch = Batch(torch.tensor([[[[0.8, 0.2]]]]), torch.tensor([[0]]), None)
    assert attack(confident, task("ab"), batch, "fgsm", 0.1).flatten().tolist() == pytest.approx(
        [0.7, 0.3]
    )
