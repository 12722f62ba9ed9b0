"""Signals are read as they were measured from every source, and split before they are cut."""

from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat, wavfile
from waves import waves, write_recordings, write_rows

from capsctl.config import load_config
from capsctl.data.loading import load_dataset
from capsctl.data.signals.blocks import Block

from helpers import cli, refused


def load(path, *settings):
    return load_dataset(load_config("signals", [f"data.path={path}", *settings]).data, 0)


def check(path, *settings):
    return cli("check-data", path, "data.input=signals", *settings, "--json").json


def refusal(path, *settings):
    return refused("check-data", path, "data.input=signals", *settings)


def assert_holds(dataset, signals, labels, tolerance=1e-6):
    """The data set has just these signals [N,C,L], each with its label, in any order."""
    values = dataset.splits["train"].images[:, :, 0].numpy()
    assert values.shape == signals.shape
    distances = np.abs(values[:, None] - signals).max((2, 3))
    assert distances.min(1).max() <= tolerance
    assert sorted(distances.argmin(1)) == list(range(len(signals)))
    assert [item.labels for item in dataset.items] == [
        (str(n),) for n in labels[distances.argmin(1)]
    ]


@pytest.mark.parametrize(
    ("channels", "arrange"),
    [
        (1, lambda x: x[:, 0]),
        (1, lambda x: x.transpose(0, 2, 1)),
        (3, lambda x: x),
        (3, lambda x: x.transpose(0, 2, 1)),
        (3, lambda x: x[:, None]),
    ],
)
def test_arrays_are_read_either_way_round(channels, arrange):
    signals, labels = waves(channels=channels)
    np.savez("set.npz", signals=arrange(signals), labels=labels)
    assert_holds(load("set.npz"), signals, labels)


def test_unclear_axes_name_the_key_that_settles_them():
    signals, labels = waves(channels=20)
    np.savez("set.npz", x=signals, y=labels)
    assert "data.channel_axis=1 for 20 channels of 48 samples" in refusal("set.npz")
    assert_holds(load("set.npz", "data.channel_axis=1"), signals, labels)
    assert_holds(load("set.npz", "data.channel_axis=-1"), signals.transpose(0, 2, 1), labels)
    chosen = load("set.npz", "data.channel_axis=1", "data.signals.channels=[3,1]")
    assert_holds(chosen, signals[:, [2, 0]], labels)


NAMES = [f"X{n}" for n in range(1, 49)]
TABLES = {
    "UCR": lambda x, y: ([y, *x], "\t", None),
    "old UCR": lambda x, y: (["", *(f"{v:.7e}" for v in (y, *x))], "  ", None),
    "Kaggle": lambda x, y: ([f"{v:.18e}" for v in (*x, y)], ",", None),
    "named": lambda x, y: ([f"id{x[0]}{x[1]}", *x, y], ",", ["", *NAMES, "y"]),
    "pandas": lambda x, y: ([7, *x, y], ",", ["", *range(49)]),
    "spectra": lambda x, y: ([y, *x], ",", ["label", *(1100.5 + 2 * n for n in range(48))]),
    "commas": lambda x, y: ([y, *(str(v).replace(".", ",") for v in x)], ";", None),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_has_a_signal_in_each_row(form):
    signals, labels = waves()
    rows, separators, headers = zip(*map(TABLES[form], signals[:, 0], labels), strict=True)
    assert_holds(load(write_rows("set.csv", rows, separators[0], headers[0])), signals, labels)


@pytest.mark.parametrize(("column", "cell"), [(0, "#VALUE!"), (0, "about 2"), (47, "(0.5)")])
def test_a_cell_that_is_no_number_costs_no_row_or_sample_in_silence(column, cell):
    signals, labels = waves()
    rows = [[*signal[0], label] for signal, label in zip(signals, labels, strict=True)]
    rows[0][column] = cell
    assert f"line 1 has '{cell}' in column {column + 1}" in refusal(write_rows("set.csv", rows))


def test_runs_of_columns_are_channels_and_other_columns_keep_their_roles():
    signals, labels = waves(channels=2)
    header = ["patient", "label", *(f"{lead}_{n}" for lead in ("I", "V1") for n in range(48))]
    rows = [[f"P{n // 4}", labels[n], *signals[n].ravel()] for n in range(60)]
    dataset = load(write_rows("set.csv", rows, header=header))
    assert_holds(dataset, signals, labels)
    sides = {(item.group, dataset.assignments[item.name]) for item in dataset.items}
    assert len(sides) == 15


def test_a_folder_of_the_ucr_archive_keeps_its_splits():
    signals, labels = waves()
    rows = [[label, *signal[0]] for signal, label in zip(signals, labels, strict=True)]
    write_rows("Two/Two_TRAIN.tsv", rows[:40], "\t")
    write_rows("Two/Two_TEST.tsv", rows[40:], "\t")
    Path("Two/README.md").write_text("Two classes.")
    assert check("Two")["counts"] == {"train": 34, "val": 6, "test": 20}
    assert "Two_TEST.tsv is not used" in check("Two/Two_TRAIN.tsv")["warnings"][0]
    write_rows("Two/other.tsv", [[label, *signal[::-1]] for label, *signal in rows[:10]], "\t")
    assert "other.tsv are used for training too" in check("Two")["warnings"][0]
    assert sum(check("Two", "data.exclude=other*")["counts"].values()) == 60


def test_a_label_that_could_be_at_either_end_is_not_guessed():
    rows = np.random.default_rng(0).integers(0, 3, (60, 20))
    assert "data.columns.label=20 for the last" in refusal(write_rows("set.csv", rows))
    assert_holds(load("set.csv", "data.columns.label=20"), rows[:, None, :-1], rows[:, -1])


@pytest.mark.parametrize("suffix", [".wav", ".npy", ".csv"])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_folder_for_each_class(suffix, channels):
    signals, labels = waves(30, channels)
    assert_holds(load(write_recordings("set", signals, labels, suffix)), signals, labels)
    assert not check("set")["warnings"]


def test_a_table_may_list_the_files():
    signals, labels = waves(30)
    files = sorted(write_recordings("set", signals, ["all"] * 30, ".csv").glob("*/*"))
    rows = [[file.name, label] for file, label in zip(files, labels, strict=True)]
    write_rows("set/list.csv", rows, header=["file", "class"])
    assert_holds(load("set/list.csv"), signals, labels)
    assert_holds(load("set"), signals, labels)


def test_files_of_other_depths_rates_and_orders_give_the_same_signals():
    signals, labels = waves(30, length=400)
    signals /= 2
    write_recordings("wav", signals, labels, ".wav")
    wavfile.write("wav/0/000.wav", 8000, (signals[0, 0] * 2**15).astype(np.int16))
    wavfile.write("wav/1/001.wav", 8000, (signals[1, 0] * 128 + 128).round().astype(np.uint8))
    assert_holds(load("wav"), signals, labels, tolerance=0.005)
    wavfile.write("wav/0/000.wav", 16_000, np.sin(0.15 * np.arange(800, dtype=np.float32)))
    dataset = load("wav")
    resampled = dataset.splits["train"].images[0, 0, 0, 20:-20]
    assert np.abs(resampled.numpy() - np.sin(0.3 * np.arange(20, 380))).max() < 0.01
    assert "16000 Hz are resampled to 8000 Hz" in dataset.spec.doubts[0]

    signals, labels = waves(30, 2)
    write_recordings("csv", signals, labels, ".csv")
    rows = [[y, 0, "2024-01-01 10:00", x] for x, y in signals[0].T]
    write_rows("csv/0/000.csv", rows, ";", ["y", "label", "timestamp", "x"])
    assert_holds(load("csv"), signals, labels)


def test_named_arrays_are_channels():
    signals, labels = waves(12, 2)
    for number, (first, second) in enumerate(signals):
        Path(f"set/{labels[number]}").mkdir(parents=True, exist_ok=True)
        arrays = {f"X{number}_DE_time": first[:, None], f"X{number}_FE_time": second, "RPM": 1797}
        savemat(f"set/{labels[number]}/{number}.mat", arrays)
    assert_holds(load("set", "data.signals.channels=FE"), signals[:, 1:], labels)
    assert "has no channel BA" in refusal("set", "data.signals.channels=BA")


def test_a_shorter_signal_is_padded_and_not_stretched():
    signals, labels = waves()
    signals[0, :, 30:] = np.nan
    np.savez("set.npz", signals=signals, labels=labels)
    signals[0, :, 30:] = signals[0, :, :30].mean()
    assert_holds(load("set.npz"), signals, labels)


def blocks_by_split(dataset):
    return {
        name: [Block.named(dataset.items[row].name) for row in split.rows.tolist()]
        for name, split in dataset.splits.items()
    }


def test_no_recording_or_patient_lies_on_both_sides():
    signals, labels = waves(40, length=210)
    write_recordings("set", signals, labels)
    settings = ["data.signals.window=50", r"data.pattern=(?P<group>\d\d)\d\.npy"]
    dataset = load("set", *settings, "data.signals.hop=40")
    windows = blocks_by_split(dataset)
    patients = [{block.recording[2:4] for block in blocks} for blocks in windows.values()]
    assert sum(map(len, patients)) == len(set.union(*patients)) == 4
    assert {block.start for block in windows["train"]} == {0, 40, 80, 120, 160}
    assert {block.start for block in windows["test"]} == {0, 50, 100, 150, 160}
    for item, values in zip(dataset.items, dataset.splits["train"].images, strict=True):
        name, start, stop = Block.named(item.name)
        assert np.array_equal(values[:, 0], signals[int(name[2:5]), :, start:stop])


@pytest.mark.parametrize("folds", [[], *(["data.folds=3", f"data.fold={n}"] for n in range(3))])
def test_a_classs_only_recording_is_split_by_time_with_a_gap(folds):
    write_recordings("set", *waves(3, length=2000, classes=3))
    dataset = load("set", "data.signals.window=50", *folds)
    windows = blocks_by_split(dataset)
    for one, other in (("train", "val"), ("train", "test"), ("val", "test")):
        gaps = [
            max(a.start - b.stop, b.start - a.stop)
            for a in windows[one]
            for b in windows[other]
            if a.recording == b.recording
        ]
        assert min(gaps) >= 50
    assert all(len({block.recording for block in blocks}) == 3 for blocks in windows.values())
    assert min(block.start for block in windows["test"]) == 1700
    if folds:
        assert min(block.start for block in windows["val"]) == 550 * int(folds[1][-1])
    assert "blocks of time, with a gap of 50 samples" in dataset.spec.doubts[0]


def test_only_the_class_with_one_recording_is_split_by_time():
    write_recordings("set", waves(7, length=600)[0], [0, 0, 0, 0, 0, 0, 1])
    assignments = load("set", "data.signals.window=50").assignments
    assert {Block.named(name).recording for name in assignments if "[" in name} == {"1/006.npy"}
    assert {split for name, split in assignments.items() if name < "1"} == {"train", "val", "test"}


def test_nan_empty_and_constant_signals_are_named():
    signals, labels = waves(30, 2)
    signals[2, 1, 7], signals[4] = np.nan, 3
    write_recordings("set", signals, labels)
    np.save("set/1/001.npy", np.empty((2, 0)))
    Path("set/1/blank.csv").write_text("x,y\n")
    message = refusal("set")
    assert "0/002.npy has 1 sample with a NaN" in message and "first at sample 7" in message
    assert "1/001.npy is empty" in message and "blank.csv is empty" in message
    report = check("set", "data.skip_unreadable=true")
    assert report["recordings"] == 28
    assert "1 of 28 signals are constant" in report["warnings"][1]
    np.savez("flat.npz", signals=np.ones((30, 48)), labels=labels)
    assert "Every signal of" in refusal("flat.npz")


def test_copies_of_a_test_signal_are_found():
    signals, labels = waves(30)
    train = {"x_train": signals, "y_train": labels}
    np.savez("set.npz", **train, x_test=signals[:4], y_test=labels[:4])
    assert "8 signals are duplicates" in check("set.npz")["warnings"][0]
    assert sum(check("set.npz", "data.duplicates=drop")["counts"].values()) == 30


@pytest.mark.parametrize("kind", ["images", "signals"])
@pytest.mark.parametrize(
    ("file", "said"),
    [("a.mp4", "no video"), ("a.nii.gz", "no whole volumes"), ("a.txt", "no text")],
)
def test_what_is_not_taken_is_refused_by_name(kind, file, said):
    for label in "ab":
        Path("set", label).mkdir(parents=True)
        Path("set", label, file).write_text("What a film.\nSee it.")
    assert said in refused("check-data", "set", f"data.input={kind}")
    assert said in refused("check-data", f"set/a/{file}", f"data.input={kind}")


def test_other_forms_of_those_are_refused_too():
    np.savez("set.npz", x=np.ones((9, 5, 8, 8, 3)), y=np.arange(9) % 2)
    write_rows("set.csv", [["What a film", 1], ["Dull", 0]] * 5, header=["text", "label"])
    for kind in ("data.input=images", "data.input=signals"):
        assert "no video and no whole volumes" in refused("check-data", "set.npz", kind)
        assert "no text" in refused("check-data", "set.csv", kind)
    assert "no video" in refused("check-data", "set.npz", "data.input=video")
    write_recordings("sounds", *waves(4), ".wav")
    assert "preset `signals`" in refused("check-data", "sounds")


@pytest.mark.parametrize("key", ["data.image_size=9", "data.augment.rotate=9", "tta.flip=true"])
def test_keys_of_images_are_refused(key):
    assert "images, and not signals" in refused("train", "signals", "data.path=set.npz", key)
