import pytest
import torch

from capsctl.config.data import AugmentConfig
from capsctl.data.augment import augment
from capsctl.data.batches import Sampler, plain_batches, training_batch
from capsctl.data.draws import make_keys, uniform
from capsctl.data.geometry import linear_maps, warp
from capsctl.data.holdout import hold_out, limited
from capsctl.data.split import Split

from helpers import digits, spec_of


@pytest.fixture
def split():
    images, labels = map(torch.from_numpy, digits("train", 50))
    return Split.of(images[:, None], labels)


def test_draws_are_uniform_and_independent():
    draws = uniform(make_keys(20_000, "a", 1), 3, "b")
    assert (draws.min() >= 0) and (draws.max() < 1)
    assert (torch.histc(draws, 10, 0, 1) / 6000 - 1).abs().max() < 0.05
    assert (torch.corrcoef(draws) - torch.eye(3)).abs().max() < 0.03


def test_each_image_gets_its_own_shift_with_zero_fill():
    images = torch.full((500, 1, 9, 9), 0.5)
    images[..., 4, 4] = 1
    shifted = augment(images, make_keys(500, "k"), AugmentConfig(shift=2), (9, 9))
    offsets = (shifted == 1).nonzero()[:, 2:] - 4
    assert {tuple(o) for o in offsets.tolist()} == {
        (y, x) for y in range(-2, 3) for x in range(-2, 3)
    }
    assert torch.equal((shifted > 0).sum((1, 2, 3)), (9 - offsets.abs()).prod(1))


def test_a_samples_augmentation_does_not_depend_on_its_batch(split):
    config = AugmentConfig(shift=1, flip=True, rotate=20, brightness=0.2, contrast=0.3, erase=0.3)
    indices, keys = Sampler(split, 20, seed=0)(1)
    whole = training_batch(split, indices, keys, config, spec_of((24, 24))).images
    part = training_batch(split, indices[5:8], keys[5:8], config, spec_of((24, 24))).images
    torch.testing.assert_close(whole[5:8], part)
    assert whole.min() >= 0 and whole.max() <= 1


def test_a_warp_turns_anticlockwise_and_shifts_in_pixels():
    image, one = torch.rand(1, 1, 6, 6), torch.ones(1)
    turned = warp(image, linear_maps(90 * one, 0 * one, one, one), torch.zeros(1, 2), (6, 6))
    torch.testing.assert_close(turned, image.rot90(1, (2, 3)))
    wide = torch.rand(1, 1, 4, 8)
    moved = warp(wide, torch.eye(2)[None], torch.tensor([[2.0, 1.0]]), (4, 8))
    torch.testing.assert_close(moved[..., 1:, 2:], wide[..., :-1, :-2])


def test_an_epoch_has_every_sample_once_in_a_new_order(split):
    sampler = Sampler(split, 16, seed=0)
    first, second = (torch.cat([sampler(4 * epoch + s)[0] for s in range(4)]) for epoch in (0, 1))
    assert sorted(first.tolist()) == sorted(second.tolist()) == list(range(50))
    assert not torch.equal(first, second)


def test_balanced_sampling_evens_out_the_classes():
    labels = (torch.arange(2000) < 100).long()
    indices, _ = Sampler(Split.of(torch.zeros(2000, 1, 1, 1), labels), 2000, 0, balanced=True)(0)
    assert float(labels[indices].float().mean()) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("size", [1, 7, 128])
def test_evaluation_sees_each_image_once_and_unaltered(split, size):
    images = torch.cat([batch.images for batch in plain_batches(split, spec_of((28, 28)), size)])
    assert torch.equal(images, split.images / 255)


def test_limits_are_balanced_seeded_and_nested(split):
    small, large, other = (limited(split, *arguments) for arguments in ((20, 0), (33, 0), (20, 1)))
    assert small.strata.bincount().tolist() == [2] * 10 and len(large) == 33
    assert set(small.rows.tolist()) < set(large.rows.tolist())
    assert not torch.equal(small.rows, other.rows)


def test_a_split_takes_only_its_own_images_to_a_device(split):
    part, device = split.select(torch.tensor([7, 3, 7])), torch.device("meta")
    assert len(part.to(device).images) == 2 and part.to(device, most_bytes=1000).images.is_cpu


def test_holding_out_is_stratified_and_spares_a_class_of_one():
    labels = torch.tensor([0] * 80 + [1] * 20 + [2])
    assert labels[hold_out(labels, 0.2, seed=0)].bincount().tolist() == [16, 4]
