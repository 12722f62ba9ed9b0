"""Masks as people keep them: each layout and encoding gives the same classes, or a clear error."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from capsctl.config import load_config
from capsctl.data.batches import Sampler, training_batch
from capsctl.data.draws import make_keys

from helpers import cli, refused
from mask_sets import COLOURS, load, scenes, stored_masks, with_palette, write_pairs

IMAGES, MASKS = scenes()


def problem(*settings):
    return refused("check-data", "d", "data.task=masks", *settings)


@pytest.mark.parametrize(
    ("image", "mask", "settings"),
    [
        ("images/{}.png", "masks/{}.png", []),
        ("img/{}.bmp", "GroundTruth/{}_gt.tif", []),
        ("cell{}.png", "cell{}_mask.png", []),
        ("img_{}.png", "mask_{}.png", []),
        ("JPEGImages/{}.png", "SegmentationClass/{}.png", []),
        ("imagesTr/liver_{}_0000.png", "labelsTr/liver_{}.png", []),
        ("images/{}_training.tif", "1st_manual/{}_manual1.png", []),
        ("case{}/image.png", "case{}/mask.png", []),
        ("segmentation/images/{}.png", "segmentation/masks/{}.png", []),
        ("a/{}.png", "b/{}.png", ["data.masks.folder=b"]),
        ("{}.png", "../elsewhere/{}.png", ["data.masks.folder=../elsewhere"]),
        ("{}.png", "{}-drawn.png", ["data.masks.suffix=-drawn"]),
        ("{}.bmp", "{}.png", ["data.masks.suffix=.png"]),
    ],
)
def test_each_layout_pairs_the_same_masks(image, mask, settings):
    Path("d").mkdir()
    dataset = load(write_pairs("d", IMAGES, MASKS, image, mask), *settings)
    assert np.array_equal(stored_masks(dataset)[:, 0], MASKS) and not dataset.spec.doubts


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}", "{split}_{kind}"])
def test_split_folders_are_kept_though_their_files_share_names(layout):
    for split, part in (("train", slice(8)), ("test", slice(8, None))):
        names = (layout.format(split=split, kind=kind) + "/{}.png" for kind in ("images", "masks"))
        write_pairs("d", IMAGES[part], MASKS[part], *names)
    test = load("d").splits["test"]
    assert np.array_equal([test.case(index).classes[0] for index in range(len(test))], MASKS[8:])


def test_a_stray_mask_of_another_split_is_nobodys():
    write_pairs("d/train", IMAGES[:8], MASKS[:8])
    write_pairs("d/test", IMAGES[8:], MASKS[8:])
    Path("d/train/masks/07.png").rename("d/test/masks/07.png")
    assert "no mask: train/images/07.png" in problem()


def reordered_palette(mask, number):
    """An optimiser gives each file a palette of its own."""
    order = np.roll(np.arange(3), number).astype(np.uint8)
    return with_palette(order[mask], COLOURS[np.argsort(order)])


ENCODINGS = {
    "greys": lambda mask, _: np.array([0, 128, 255], np.uint8)[mask],
    "greys as RGB": lambda mask, _: np.dstack([100 * mask] * 3),
    "16 bits": lambda mask, _: 1000 * mask.astype(np.uint16),
    "from 1": lambda mask, _: mask + 1,
    "palette": lambda mask, _: with_palette(mask),
    "colours": lambda mask, _: COLOURS[[0, 2, 1]][mask],
    "transparent": lambda mask, _: np.dstack(
        [np.where(mask[..., None], COLOURS[[0, 2, 1]][mask], 255), 255 * (mask > 0)]
    ).astype(np.uint8),
    "own palettes": lambda mask, number: reordered_palette((3 - mask) % 3, number),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_encoding_gives_the_same_classes(encoding):
    masks = [ENCODINGS[encoding](mask, number) for number, mask in enumerate(MASKS)]
    assert np.array_equal(stored_masks(load(write_pairs("d", IMAGES, masks)))[:, 0], MASKS)


@pytest.mark.parametrize("white", [True, np.uint8(1), np.uint8(255)])
def test_binary_masks_have_one_class(white):
    dataset = load(write_pairs("d", IMAGES, (MASKS > 0) * white))
    assert dataset.spec.classes == ("background", "foreground")
    assert np.array_equal(stored_masks(dataset)[:, 0], MASKS > 0)


@pytest.mark.parametrize("levels", [np.array([0, 255, 255]), np.array([0, 128, 255]), COLOURS])
@pytest.mark.parametrize("how", ["jpeg", "smooth"])
def test_soft_edges_are_not_classes(levels, how):
    masks = MASKS.repeat(5, axis=1).repeat(5, axis=2)
    drawn = [Image.fromarray(levels.astype(np.uint8)[mask]) for mask in masks]
    if how == "jpeg":
        write_pairs("d", 100 * masks, drawn, mask="masks/{}.jpg", quality=70)
    else:
        write_pairs("d", 100 * masks, [mask.rotate(0.4, Image.BILINEAR) for mask in drawn])
    dataset = load("d")
    expected = np.unique(levels, axis=0, return_inverse=True)[1].ravel()[masks]
    assert len(dataset.spec.classes) == expected.max() + 1
    assert (stored_masks(dataset)[:, 0] == expected).mean() > 0.98


def test_a_table_gives_masks_splits_and_groups():
    write_pairs("d", IMAGES, MASKS, "x/{}.png", "y/{}.png")
    rows = [
        f"y/{n:02}.png,x/{n:02}.png,p{n // 2},{'test' if n > 7 else 'train'}" for n in range(12)
    ]
    Path("d/pairs.csv").write_text("\n".join(["mask_path,image_path,patient,split", *rows]))
    dataset = load("d/pairs.csv")
    assert np.array_equal(stored_masks(dataset)[:, 0], MASKS)
    assert [dataset.items[row].group for row in dataset.splits["test"].rows] == [
        *("p4", "p4", "p5", "p5")
    ]
    Path("d/y/03.png").unlink()
    assert "line 5 (x/03.png)" in refused("check-data", "d/pairs.csv", "data.task=masks")


@pytest.mark.parametrize("names", [("images", "masks"), ("images", "labels"), ("x", "y")])
def test_arrays_give_masks_and_names(names):
    np.savez("d.npz", **dict(zip(names, (IMAGES, MASKS), strict=True)), classes=["bg", "l", "r"])
    dataset = load("d.npz")
    assert np.array_equal(stored_masks(dataset)[:, 0], MASKS)
    assert dataset.spec.classes == ("bg", "l", "r")


def test_each_mistake_names_its_files():
    write_pairs("d", IMAGES, MASKS)
    Path("d/masks/03.png").unlink()
    assert "no mask: images/03.png" in problem()
    Image.fromarray(MASKS[3, :20]).save("d/masks/03.png")
    assert "images/03.png is 28x56, but" in problem() and "masks/03.png is of another" in problem()
    Image.fromarray(7 * MASKS[3]).save("d/masks/03.png")
    assert "masks/03.png has the unknown value 7, 14" in problem("data.masks.values=[0,1,2]")
    assert "masks/03.png, 14 in" in load("d").spec.doubts[0]
    kept = load("d", "data.masks.values=[0,1,2]", "data.skip_unreadable=true").assignments
    assert len(kept) == 11 and "images/03.png" not in kept
    Path("d/masks/03.png").write_bytes(b"")
    assert "masks/03.png" in problem()


def test_a_value_that_only_a_test_mask_has_is_unknown():
    write_pairs("d/train", IMAGES[:8], MASKS[:8] > 0)
    write_pairs("d/test", IMAGES[8:], 77 * MASKS[8:])
    assert "test/masks/00.png has the unknown value 77" in problem()


def test_a_threshold_joins_numbered_objects_and_mixed_conventions():
    numbered = np.arange(1, 99, dtype=np.uint8).reshape(7, 14).repeat(4, 0).repeat(4, 1)
    write_pairs("d", IMAGES, [numbered] * 12)
    assert "data.masks.threshold=1" in problem()
    write_pairs("d", IMAGES, [numbered * (numbered < 3 + n) for n in range(12)])
    assert "numbered its objects" in load("d").spec.doubts[0]
    write_pairs("d", IMAGES, numbered * (MASKS > 0))
    assert np.array_equal(stored_masks(load("d", "data.masks.threshold=1"))[:, 0], MASKS > 0)
    write_pairs("d", IMAGES, ((MASKS > 0) * np.tile([1, 255], 6)[:, None, None]).astype(np.uint8))
    assert "Some masks are of 0 and 1" in problem()
    assert np.array_equal(stored_masks(load("d", "data.masks.threshold=1"))[:, 0], MASKS > 0)


def test_check_data_counts_the_pixels_less_the_ignored_ones():
    masks = MASKS.copy()
    masks[:, :7] = 255
    write_pairs("d", IMAGES, masks)
    assert "data.masks.ignore=255" in load("d").spec.doubts[0]
    settings = ["data.masks.ignore=255", "data.masks.names=[paper,left,right]"]
    report = cli("check-data", "d", *settings, "--json", "--preview", "p.png").json
    training = [int(Path(f["mask"]).stem) for f in report["files"] if f["split"] == "train"]
    assert report["pixel_shares"]["left"]["train"] == pytest.approx(
        (MASKS[training, 7:] == 1).mean()
    )
    assert report["ignored_share"] == 0.25 and Image.open("p.png").width > 500
    assert "share of the pixels" in cli("check-data", "d", *settings).out


def test_a_changed_mask_is_not_read_from_the_cache():
    load(write_pairs("d", IMAGES, MASKS))
    Image.fromarray(MASKS[0]).save("d/masks/05.png")
    assert np.array_equal(stored_masks(load("d"))[5, 0], MASKS[0])


def test_volumes_are_the_same_slices_in_any_orientation_and_as_stacks():
    images, masks = IMAGES.reshape(4, 3, 28, 56), MASKS.reshape(4, 3, 28, 56)
    for number in range(4):
        for kind, slices in (("images", images[number]), ("labels", masks[number])):
            for folder in ("nifti", "tiff"):
                Path(folder, kind).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(
                f"tiff/{kind}/{number}.tif", slices, imagej=True, metadata={"axes": "ZYX"}
            )
            volume = nibabel.Nifti1Image(slices[:, ::-1].T, np.diag([1, 1, 5, 1]))
            if number % 2:
                volume = volume.as_reoriented([[2, -1], [0, 1], [1, -1]])
            nibabel.save(volume, f"nifti/{kind}/{number}.nii.gz")
    for folder in ("nifti", "tiff"):
        dataset = load(folder)
        assert np.array_equal(stored_masks(dataset), masks) and len(dataset.assignments) == 4
        assert np.array_equal(dataset.splits["train"].store.case(1).pixels[:, 0], images[1])
    assert stored_masks(load("nifti", "data.masks.slice_axis=0")).shape == (4, 56, 3, 28)
    nibabel.save(
        nibabel.Nifti1Image(np.asarray(volume.dataobj), np.eye(4)), "nifti/labels/3.nii.gz"
    )
    assert "its image's affine" in refused("check-data", "nifti", "data.task=masks")


def test_resizing_makes_up_no_class():
    split = load(write_pairs("d", IMAGES, 2 * (MASKS > 0).astype(np.uint8)), "data.image_size=45")
    train = split.splits["train"]
    assert train.pixels[:, -1].unique().tolist() == [0, 1]
    assert train.case(0).pixels.shape[2:] == (45, 45) and train.case(0).classes.shape[1:] == (
        28,
        56,
    )


@pytest.mark.parametrize("moves", ["", "shift=5 flip=true", "rotate=170 scale=0.3 translate=0.2"])
def test_a_mask_moves_with_its_image(moves):
    """Each image here is its own mask, and they have several sizes."""
    masks = [mask.repeat(3, 0).repeat(3, 1)[: 20 + 5 * n] for n, mask in enumerate(MASKS)]
    write_pairs("d", [100 * mask for mask in masks], masks)
    settings = [f"data.augment.{move}" for move in f"rotate=0 scale=0 contrast=0 {moves}".split()]
    settings = list({setting.partition("=")[0]: setting for setting in settings}.values())
    dataset = load("d", "data.crop=40", *settings)
    augment = load_config("segment", ["data.path=d", *settings]).data.augment
    train = dataset.splits["train"]
    batch = training_batch(train, *Sampler(train, 64, 0)(0), augment, dataset.spec)
    known, shown = batch.targets != 255, (2.55 * batch.parts[:, 0, 0]).round()
    assert batch.targets.unique().tolist() == [0, 1, 2, 255]
    assert (shown == batch.targets)[known].float().mean() > (0.95 if "rotate" in moves else 0.9999)


def test_a_third_of_the_crops_show_a_rare_object():
    images, masks = np.tile(IMAGES, (1, 8, 4)), np.zeros((12, 224, 224), np.uint8)
    masks[:, 100:102, 7:9] = 1
    train = load(write_pairs("d", images, masks), "data.crop=16").splits["train"]
    stored, _ = train.take(torch.zeros(600, dtype=torch.long), make_keys(600, "test"))
    assert 0.27 < (stored[:, 0, -1] == 1).flatten(1).any(1).float().mean() < 0.42


def test_the_crop_follows_the_size_of_the_objects():
    small = load(write_pairs("small", np.tile(IMAGES, (1, 6, 3)), np.tile(MASKS, (1, 6, 3))))
    large = [array.repeat(10, axis=1).repeat(10, axis=2) for array in (IMAGES, MASKS)]
    assert small.spec.size == (48, 48) and load(write_pairs("large", *large)).spec.size == (
        128,
        128,
    )
    assert load(write_pairs("low", IMAGES, MASKS)).spec.size == (32, 48)
