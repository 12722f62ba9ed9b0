"""What a headline may hide is said beside it."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import torch

from capsctl.commands.final_test import worse_than_validation
from capsctl.commands.views import view_of
from capsctl.metrics import ACCURACY, MAE
from capsctl.run.trained import open_run

from helpers import TINY_CUSTOM, cli, digits, results, write_images

SETTINGS = [*TINY_CUSTOM, "data.path=d.npz", "train.batch_size=16", "train.lr=0.015"]


def zeros_and_ones(split, zeros, ones):
    images, labels = digits(split)
    chosen = np.concatenate([images[labels == 0][:zeros], images[labels == 1][:ones]])
    return chosen, np.array(["zero"] * zeros + ["one"] * ones)


def trained_on(training, test, steps):
    names = ("train_images", "train_labels", "test_images", "test_labels")
    np.savez("d.npz", **dict(zip(names, (*training, *test), strict=True)))
    return cli("train", *SETTINGS, f"train.max_steps={steps}", "--run-dir", "run").out


def test_a_sound_run_gets_no_caution():
    trained_on(zeros_and_ones("train", 80, 80), zeros_and_ones("test", 20, 20), 40)
    assert results(Path("run"))["cautions"] == []


def test_uneven_classes_and_one_that_is_never_predicted():
    images, labels = zeros_and_ones("train", 100, 0)
    labels[:10] = "rare"  # which looks like the other class, so it cannot be learned
    test_images, test_labels = zeros_and_ones("test", 27, 0)
    test_labels[:3] = "rare"
    alike = np.broadcast_to(test_images[0], test_images.shape).copy()
    alike[:, 0, 0] = np.arange(27)
    said = trained_on((images, labels), (alike, test_labels), 30)
    assert "88.89%" in said and "very uneven: 'zero' has 24 test images, and 'rare' has 3" in said
    assert "counts alike, is 50.00%" in said and "Never predicted, though among" in said


def test_a_test_score_far_below_validation():
    images, labels = zeros_and_ones("test", 20, 20)
    said = trained_on(zeros_and_ones("train", 80, 80), (images, labels[::-1]), 40)
    assert "is far below validation's" in said


@pytest.mark.parametrize(
    ("metric", "test", "validation", "is_said"),
    [
        (ACCURACY, (0.30, 0.22, 0.40), (0.82, 0.69, 0.90), True),
        (ACCURACY, (0.60, 0.31, 0.83), (0.80, 0.38, 0.96), False),  # ten images and five
        (ACCURACY, (0.97, 0.967, 0.973), (0.99, 0.987, 0.993), False),
        (ACCURACY, (0.82, 0.69, 0.90), (0.30, 0.22, 0.40), False),
        (MAE, (9.0, 8.0, 10.0), (3.0, 2.5, 3.5), True),
        (MAE, (3.0, 2.5, 3.5), (9.0, 8.0, 10.0), False),
    ],
)
def test_the_gap_must_be_large_and_beyond_chance(metric, test, validation, is_said):
    key = "interval_95" if metric == ACCURACY else "mae_95"
    reports = [{metric.name: value, key: ends} for value, *ends in (test, validation)]
    assert bool(worse_than_validation(metric, *reports)) == is_said


def test_a_report_repeats_what_was_doubtful_about_the_data():
    images, labels = zeros_and_ones("train", 20, 20)
    write_images(Path("scans"), images, labels)
    write_images(Path("scans"), 255 * (images > 127).astype(np.uint8), labels, "_mask.png")
    cli("train", *TINY_CUSTOM, "data.path=scans", "train.max_steps=1", "--run-dir", "run")
    assert "data.exclude" in cli("report", "run").err


def test_a_table_of_predictions_ends_with_their_probabilities(trained):
    np.savez("new.npz", images=digits("test", 3)[0])
    table = cli("predict", trained, "new.npz", "--csv", "--top-k", 2).out
    assert table.startswith("path,label,score,label_2,score_2,probability,probability_2,calibrated")
    listed = cli("predict", trained, "new.npz", "--json", "--top-k", 2).json
    for row, found in zip(csv.DictReader(io.StringIO(table)), listed, strict=True):
        probabilities = [float(row[name]) for name in ("probability", "probability_2")]
        assert probabilities == [guess["probability"] for guess in found["top_k"]]


def test_a_caption_says_what_its_number_is(trained):
    view = view_of(open_run(trained))
    (caption,) = view.predicted_captions(view.task, torch.eye(10)[3:4] * 0.93)
    assert caption.text == "pred 3\nscore 0.93"
    assert view.explained_caption(3, 0.93).text == "for 3\nscore 0.93"
