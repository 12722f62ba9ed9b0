"""No config key is accepted and ignored: each one changes what a run leaves behind."""

import hashlib
import json
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

import capsctl
from capsctl.config.keys import config_keys
from capsctl.ops.kernels import Policy

from helpers import SMALL_MODELS, checkpoint, digits, metrics, results, train

COMMON = (
    "demo train.max_steps=4 train.batch_size=8 data.train_limit=20 data.test_limit=4 train.lr=0.01"
    " train.refit_steps=0"
)
CAPSNET = " ".join(SMALL_MODELS["capsnet"]) + " model.decoder_widths=[4]"
OWN = f"{CAPSNET} data.path={{folder}} data.image_size=20 data.skip_unreadable=true"
# For each starting point, changes that must each make a difference.
CHANGES = {
    CAPSNET: """seed=1 data.name=fashion-mnist data.label=x data.image_size=20 data.crop=24
        data.standardize=image data.val_fraction=0.01 data.folds=100 data.train_limit=30
        data.test_limit=5 data.split_seed=1
        data.augment.shift=1 data.augment.flip=true data.augment.translate=0.1
        data.augment.rotate=9 data.augment.scale=0.1 data.augment.shear=0.1 data.augment.erase=0.5
        data.augment.brightness=0.1 data.augment.contrast=0.1 data.balance=sampling
        model.filters=4 model.padding=same model.primary_types=3
        model.primary_dim=4 model.class_dim=4 model.hidden_capsules=[4] model.routing=uniform
        model.routing_iterations=2 model.learned_priors=true model.none_of_the_above=true
        model.routing_bias=true model.share_transforms=true model.decoder_widths=[5]
        model.decoder_resolution=8 model.decoder_norm=false model.norm=batch
        model.initialization=authors model.divide_by_types=true model.convolutions=2
        model.squash=tanh model.transform_lr_scale=0.1
        loss.function=cross-entropy loss.margins=[0.8,0.2,1]
        loss.reconstruction_weight=0.1 loss.reconstruction_pixels=10
        train.max_steps=3 train.epochs=1 train.batch_size=4 train.lr=0.1 train.schedule=constant
        train.warmup=0.9 train.weight_decay=0.5 train.log_every=1 train.checkpoint_every=2
        train.checkpoint_minutes=1e-9 runtime.precision=bfloat16 runtime.kernels=tuned
        runtime.threads=2 train.optimizer=muon train.average_decay=0.5 tta.flip=true tta.shift=1""",
    "model.filters=8 model.primary_types=2": "model.name=mcnet",
    f"{CAPSNET} train.epochs=1 train.max_steps=null": "train.min_steps=5",
    f"{CAPSNET} train.schedule=exponential train.decay_steps=1": """train.decay_rate=0.5
        train.decay_steps=2 train.min_lr=0.01""",
    f"{CAPSNET} data.val_fraction=0.005 train.validate_every=1 train.lr=1e-9": """
        train.validate_every=2 train.patience=1 train.target_accuracy=0.01""",
    f"{CAPSNET} train.optimizer=muon": "train.muon_momentum=0.5",
    f"{CAPSNET} data.folds=100": "data.fold=1",
    f"{CAPSNET} data.name=multimnist": "data.generated_test_size=3 data.digit_shift=6",
    f"{CAPSNET} data.name=smallnorb data.image_size=20": """data.viewpoints=novel-azimuth
        data.antialias=false""",
    OWN: """data.path={folder}/t.npz data.resize=crop data.channels=3 data.background=black
        data.test_fraction=0.5 data.balance=weights""",
    " ".join(SMALL_MODELS["mcnet"]): "model.extractor=false model.pooling=mean model.decoder=dense",
    " ".join(SMALL_MODELS["mcnet"]) + " model.pooling=window": "model.pooling_window=3",
    " ".join(SMALL_MODELS["dcnet-plus"]): """model.block_layers=1 model.growth=2
        model.level_dims=[4,4,4]""",
    " ".join(SMALL_MODELS["cnn"]): """model.widths=[4,4] model.kernel_sizes=[5,3]
        model.max_pool=false model.dense_widths=[4] model.dropout=0.1""",
    " ".join(SMALL_MODELS["em"]): "model.conv_types=[2,2] model.routing_iterations=2",
    " ".join(SMALL_MODELS["fast"]): """model.strides=[2,4] model.largest_grid=4 model.head=softmax
        model.spectral_width=2 model.downsample=pool model.trunk=airbench train.accumulate=2""",
    " ".join(SMALL_MODELS["fast"]) + " model.head=dense": "model.primary_types=2 model.class_dim=2",
    " ".join(SMALL_MODELS["mlcn"]): "model.lanes=1 model.lane_size=2 model.lane_type=1",
    " ".join(SMALL_MODELS["ms-capsnet"]): "model.dropout=0.5 model.primary_dim=6",
    "model.name=fast model.backbone=test_resnet": """model.backbone=test_efficientnet
        model.backbone_side=64 model.backbone_lr_scale=1 model.transfer=staged""",
}
TESTED_ELSEWHERE = {
    **{f"data.columns.{role}": "test_tables.py" for role in ("path", "label", "split", "group")},
    **dict.fromkeys(["data.task", "data.class_order", "data.input"], "test_targets.py"),
    **{key: "tests/masks/" for key in config_keys("segment") if key.startswith("data.masks.")},
    **dict.fromkeys(["data.bands", "data.shown_bands", "data.array"], "test_bands.py"),
    **{key: "test_scenes.py" for key in config_keys("fast") if key.startswith("data.scene.")},
    **{f"data.signals.{key}": "tests/signals/" for key in ("window", "hop", "channels")},
    **{f"data.augment.{key}": "tests/signals/" for key in ("gain", "offset", "noise")},
    "data.sheet": "test_workbooks.py",
    "data.channel_axis": "test_tiff.py",
    **{f"data.lists.{split}": "test_lists.py" for split in ("train", "val", "test")},
    **dict.fromkeys(["data.pattern", "data.exclude"], "test_leaks.py"),
    **dict.fromkeys(["data.label_map", "data.uncertain", "data.resplit"], "test_labels.py"),
    "data.image_dir": "test_tables.py",
    "data.subfolders": "test_layouts.py",
    "data.value_range": "test_check_data.py",
    "data.duplicates": "test_check_data.py",
    "data.multi_label": "test_multi_label.py",
    "data.label_separator": "test_multi_label.py",
    "data.root": "test_sources.py",
    "data.source": "test_plugins.py",
    "model.router": "test_plugins.py",
    "data.download": "test_download.py",
    "data.skip_unreadable": "test_own.py",
    "train.refit_steps": "test_decoders.py",
    "model.pretrained": "test_train.py",
    "data.points": "test_canonical.py",
    "data.clusters": "test_autoencoders.py",
    "data.use_labels": "test_autoencoders.py",
    "model.init_from": "test_transfer.py",
    "train.fine_tune_steps": "test_transfer.py",
    "published.accuracy": "test_report.py",
    "published.source": "test_report.py",
    "runtime.device": "test_resume.py",
    "runtime.deterministic": "test_gpu.py",
    "runtime.triton": "test_gpu.py",
    "runtime.compile": "test_autotuning.py",
    "runtime.cuda_graph": "test_gpu.py",
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, format_root):
    folder = tmp_path_factory.mktemp("own")
    images, labels = digits("train", 12)
    for index, image in enumerate(images):  # wide, translucent, and of uneven classes
        (folder / str(index < 4)).mkdir(exist_ok=True)
        Image.fromarray(np.dstack([image, image])[:20]).save(folder / f"{index < 4}/{index}.png")
    np.savez(folder / "t.npz", images=images, labels=labels % 2)

    probe = torch.from_numpy(images[:2, None]) / 255

    @cache
    def run_with(settings):
        torch.set_num_threads(1)  # or the run after runtime.threads=2 would keep them
        arguments = f"{COMMON} data.root={format_root} {settings}".format(folder=folder).split()
        arguments += ["model.pretrained=false"] * ("backbone" in settings)
        run = train(tmp_path_factory.mktemp("run"), *arguments)
        weights = b"".join(
            tensor.numpy().tobytes() for tensor in checkpoint(run)["weights"].values()
        )
        return (
            hashlib.sha256(weights).hexdigest(),
            # Only what was computed: a setting that is merely echoed proves nothing.
            json.dumps([results(run)[key] for key in ("data", "total")]),
            results(run)["hardware"]["threads"],
            capsctl.load(run).scores(probe).tolist(),
            [(line["step"], sorted(line)) for line in metrics(run)],
            sorted(path.name for path in (run / "checkpoints").iterdir()),
        )

    return run_with


@pytest.mark.slow
@pytest.mark.parametrize("start", CHANGES, ids=lambda start: start[-40:])
def test_each_key_changes_something(outcome, start):
    assert outcome(start) == outcome(f"{start} seed=0")  # so a difference is never chance
    assert [c for c in CHANGES[start].split() if outcome(f"{start} {c}") == outcome(start)] == []


@pytest.mark.parametrize(
    ("change", "target", "ignoring"),
    [
        ("runtime.kernels=tuned", "capsctl.runtime.devices.Runtime.policy", Policy()),
        ("runtime.precision=bfloat16", "capsctl.runtime.devices.Runtime.autocast", nullcontext),
        ("tta.flip=true", "capsctl.models.network.tta_copies", lambda *arguments: []),
        ("tta.shift=1", "capsctl.models.network.tta_copies", lambda *arguments: []),
    ],
)
def test_a_key_that_is_only_echoed_is_caught(outcome, monkeypatch, change, target, ignoring):
    expected = outcome(CAPSNET)
    monkeypatch.setattr(target, ignoring)
    assert outcome.__wrapped__(f"{CAPSNET} {change}") == expected


def test_no_key_is_left_out():
    changed = {
        change.partition("=")[0] for changes in CHANGES.values() for change in changes.split()
    }
    assert changed | set(TESTED_ELSEWHERE) == {
        key for model in SMALL_MODELS for key in config_keys(model)
    }
