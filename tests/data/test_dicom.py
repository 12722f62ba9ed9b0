"""DICOM files are shown as the standard and pydicom show them."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pydicom
import pytest
from pydicom import pixels

from capsctl.data.image_files import image_files
from capsctl.data.image_readers import Format2Reader, Reader
from capsctl.data.images import ImageFormat, peek, stored_values
from capsctl.errors import UserError

from helpers import cli, refused, train
from own_sets import ITEMS, PIXELS, QUICK, check, warned

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"  # which come with pydicom
STORED = np.arange(0, 4096, 16, dtype=np.uint16).reshape(16, 16)
RESCALE = {"RescaleSlope": 1, "RescaleIntercept": -1024}
WINDOW = {"WindowCenter": 40, "WindowWidth": 1500}


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def write_dicom(name, stored=STORED, kind="MONOCHROME2", **tags):
    file = item(SOPClassUID=pydicom.uid.CTImageStorage, SOPInstanceUID="1.2.3")
    file.set_pixel_data(stored, kind, 16)
    file.update(tags)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(name, enforce_file_format=True)
    return Path(name)


def look_up_table(first_value, entries, bits, dtype="<u2"):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), first_value, bits])
    table.add_new("LUTData", "OW", entries.astype(dtype).tobytes())
    return [table]


def shown(path, **facts):
    return ImageFormat(1, (16, 16), **facts).pixels(path)[0].astype(int)


def write_scans(suffix=".dcm", **tags):
    for n, name in ITEMS[:30]:
        write_dicom(f"d/{name}/scan{n}{suffix}", PIXELS[n].astype(np.uint16) * 8, **tags)
    return "d"


@pytest.mark.filterwarnings("ignore")
def test_pydicoms_sample_files_decode_as_pydicom_decodes_them():
    syntaxes = set()
    for path in sorted(SAMPLES.glob("*.dcm")):
        try:
            dataset = pydicom.dcmread(path)
            expected = pixels.pixel_array(dataset, index=0)
        except Exception:  # many samples are damaged on purpose, or hold no picture
            continue
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            expected = pixels.apply_color_lut(expected, dataset)
        elif expected.ndim == 2:
            expected = pixels.apply_modality_lut(expected, dataset)[..., None]
        assert np.array_equal(stored_values(path), expected), path.name
        assert peek(path).pages == int(dataset.get("NumberOfFrames") or 1)
        syntaxes.add(dataset.file_meta.TransferSyntaxUID)
    uid = pydicom.uid
    assert syntaxes >= {
        *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLosslessSV1, uid.RLELossless),
        *(uid.JPEGLSLossless, uid.JPEGLSNearLossless, uid.JPEG2000, uid.JPEG2000Lossless),
    }


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("width", [40, 1500])
def test_windows_agree_with_pydicoms(function, width):
    path = write_dicom(
        "a.dcm", **RESCALE, WindowCenter=40, WindowWidth=width, VOILUTFunction=function
    )
    dataset = pydicom.dcmread(path)
    windowed = pixels.apply_voi_lut(pixels.apply_modality_lut(STORED, dataset), dataset)
    assert np.abs(shown(path) - (windowed + 1024) * 255 / 65535).max() <= 0.501


@pytest.mark.parametrize(("bits", "dtype"), [(8, "u1"), (8, "<u2"), (12, "<u2"), (16, "<u2")])
def test_a_voi_table_outranks_a_window_and_the_users_range_outranks_both(bits, dtype):
    curve = np.sqrt(np.linspace(0, 1, 2000))
    table = look_up_table(100, (curve * (2**bits - 1)).round(), bits, dtype)
    path = write_dicom("a.dcm", VOILUTSequence=table, **RESCALE, **WINDOW)
    expected = 255 * curve[(STORED.astype(int) - 1024 - 100).clip(0, 1999)]
    assert np.abs(shown(path) - expected).max() <= 1
    given = shown(path, value_range=(-1024, 3056), deep=True, range_is_given=True)
    assert (given == STORED // 16).all()


def test_a_modality_table_comes_before_the_window():
    table = look_up_table(0, np.arange(4096)[::-1] // 16, 16)
    path = write_dicom("a.dcm", ModalityLUTSequence=table, WindowCenter=128, WindowWidth=256)
    assert (shown(path) == 255 - STORED // 16).all()


@pytest.mark.parametrize("place", ["Shared", "PerFrame"])
def test_functional_groups_give_the_rescale_and_the_window(place):
    group = item(
        PixelValueTransformationSequence=[item(**RESCALE)], FrameVOILUTSequence=[item(**WINDOW)]
    )
    groups = {f"{place}FunctionalGroupsSequence": [group]}
    path = write_dicom("a.dcm", np.stack([STORED, 0 * STORED]), **groups)
    assert (shown(path) == shown(write_dicom("b.dcm", **RESCALE, **WINDOW))).all()
    assert peek(path).pages == 2


@pytest.mark.parametrize(
    ("tags", "offset"),
    [
        ({"RescaleSlope": None, "RescaleIntercept": -1024}, -1024),
        ({"RescaleSlope": 1, "RescaleIntercept": None}, 0),
        ({"RescaleSlope": None, "RescaleIntercept": None, "WindowWidth": None}, 0),
        ({"WindowCenter": 0, "WindowWidth": 0, "VOILUTSequence": [], "NumberOfFrames": None}, 0),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_empty_tags_count_as_absent(tags, offset):
    path = write_dicom("a.dcm", **tags)
    assert (stored_values(path)[..., 0] == STORED.astype(int) + offset).all()
    assert peek(path).window is None


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_an_inverse_presentation_inverts_once(kind):
    path = write_dicom("a.dcm", kind=kind, PresentationLUTShape="INVERSE", **WINDOW)
    assert (shown(path) == 255 - shown(write_dicom("b.dcm", **WINDOW))).all()


def test_a_file_without_a_preamble_is_read():
    path = write_dicom("a.dcm")
    dataset = pydicom.dcmread(path)
    dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()
    dataset.save_as(path, implicit_vr=False, little_endian=True)
    assert b"DICM" not in path.read_bytes() and (stored_values(path)[..., 0] == STORED).all()


def test_runs_of_format_2_keep_their_linear_window_and_their_decoder():
    sigmoid = write_dicom("a.dcm", VOILUTFunction="SIGMOID", **WINDOW)
    assert (shown(sigmoid, reader=Format2Reader()) == shown(write_dicom("b.dcm", **WINDOW))).all()
    lossy = SAMPLES / "examples_ybr_color.dcm"
    by_pillow = pixels.pixel_array(lossy, index=0, decoding_plugin="pillow")
    assert (stored_values(lossy, Format2Reader()) == by_pillow).all()
    assert (stored_values(lossy, Reader()) != by_pillow).any()


@pytest.mark.parametrize("suffix", [".IMA", ".img", ".20240131"])
def test_scans_of_any_name_train_beside_files_that_hold_no_picture(suffix):
    path = write_scans(suffix)
    shutil.copy(SAMPLES / "dicomdirtests/DICOMDIR", "d/zero")
    shutil.copy(SAMPLES / "reportsi.dcm", "d/one")
    shutil.copy(SAMPLES / "rtplan.dcm", "d/two")
    assert len(list(image_files(Path(path)))) == 30
    report = check(path)
    assert len(report["files"]) == 30 and len(report["skipped"]) == 3


def test_a_missing_decoder_is_named_and_its_failure_is_not_cached(monkeypatch):
    path = write_scans()
    shutil.copy(SAMPLES / "MR_small_jpeg_ls_lossless.dcm", "d/one")
    decoder = pixels.get_decoder(pydicom.uid.JPEGLSLossless)
    with monkeypatch.context() as patch:
        patch.setattr(decoder, "_available", {})
        assert "JPEG-LS" in refused("check-data", path)
        patch.setitem(sys.modules, "libjpeg", None)
        assert "pip install '.[dicom]'" in refused("check-data", path)
    assert len(check(path)["files"]) == 31


def test_a_damaged_stream_is_an_error_that_gives_the_decoders_reason():
    with pytest.raises(UserError, match="JPEG-lossy.dcm.*marker"):
        peek(SAMPLES / "JPEG-lossy.dcm")


def test_frames_that_are_dropped_get_a_warning():
    path = write_scans()
    write_dicom("d/one/film.dcm", np.stack([STORED] * 7))
    assert warned(check(path), "one/film.dcm loses 6 of its 7")


@pytest.mark.slow
def test_onnxs_metadata_gives_the_scaling_that_the_model_was_trained_with():
    run = train(Path("run"), *QUICK, f"data.path={write_scans(**RESCALE, **WINDOW)}")
    cli("export", run, "--out", "model.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}
    preprocessing = json.loads(metadata["preprocessing"])
    black, white = preprocessing["value_range"]
    scaled = ((PIXELS[0] * 8.0 - 1024 - black) / (white - black)).clip(0, 1)
    loaded = ImageFormat(1, (28, 28)).pixels(Path("d/zero/scan0.dcm"))[0]
    assert np.abs(scaled * 255 - loaded).max() <= 0.501
    assert preprocessing["own_window"] and "rescale" in preprocessing["scaling"]
