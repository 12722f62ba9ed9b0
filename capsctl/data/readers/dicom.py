"""DICOM files, taken through the steps by which a viewer shows them.

The stored values become the modality's units, such as Hounsfield's, by a slope and an intercept or
by a look-up table. A window or a second table, the VOI ("values of interest"), then says which of
those are black and white. Files of several frames keep both in "functional groups".
"""

from pathlib import Path
from typing import IO, Any

import numpy as np

from capsctl.data.image_files import is_dicom
from capsctl.data.readers.values import Values, Window, check_size
from capsctl.files import require


def read_first_frame(file: IO[bytes], path: Path) -> Values:
    """Decode the first frame, with all that the file says about showing it."""
    dataset = _read_dataset(file, path)
    stored = _decode(dataset, path)
    frames = int(dataset.get("NumberOfFrames") or 1)
    if not dataset.PhotometricInterpretation.startswith("MONOCHROME"):
        return Values(_colours(stored, dataset), pages=frames)
    array = _in_modality_units(stored, _group_of(dataset, "PixelValueTransformationSequence"))
    window = _window(_group_of(dataset, "FrameVOILUTSequence"))
    if window is None and dataset.get("BitsStored") == 1:
        window = Window(0, 1)
    # A MONOCHROME1 file may state its one inversion in both ways.
    inverted = (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    )
    return Values(array[..., None], window=window, inverted=inverted, pages=frames)


def read_with_linear_window(file: IO[bytes], path: Path) -> Values:
    """Decode the first frame as format 2 did: without VOI tables, sigmoids or functional groups."""
    dataset = _read_dataset(file, path)
    try:  # Pillow was its one decoder, and others round a lossy JPEG's values differently
        stored = _decode(dataset, path, plugin="pillow")
    except (RuntimeError, ValueError):
        stored = _decode(dataset, path)
    if not dataset.PhotometricInterpretation.startswith("MONOCHROME"):
        return Values(_colours(stored, dataset))
    window = None
    if centre_and_width := _centre_and_width(dataset):
        window = _linear_window(*centre_and_width)
    array = _in_modality_units(stored, dataset)[..., None]
    return Values(array, window=window, inverted=dataset.PhotometricInterpretation == "MONOCHROME1")


def _read_dataset(file: IO[bytes], path: Path) -> Any:
    """Parse a file that holds a picture, even one of the old kind that has no preamble."""
    pydicom = require("pydicom", "dicom", f"Reading {path}")
    has_preamble = is_dicom(file.read(132))
    file.seek(0)
    dataset = pydicom.dcmread(file, force=not has_preamble)
    if "Rows" not in dataset:
        raise ValueError("this DICOM file holds no picture")
    check_size(path, dataset.Rows * dataset.Columns)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        if is_implicit:
            syntax = pydicom.uid.ImplicitVRLittleEndian
        elif is_little_endian:
            syntax = pydicom.uid.ExplicitVRLittleEndian
        else:
            syntax = pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _decode(dataset: Any, path: Path, plugin: str = "") -> np.ndarray:
    """Give the first frame's stored values, [H,W] or [H,W,3]."""
    from pydicom import pixels

    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return pixels.pixel_array(dataset, index=0, decoding_plugin=plugin)
    except RuntimeError as error:
        if not syntax.is_compressed or plugin:
            raise
        for decoder in ("pylibjpeg", "libjpeg", "openjpeg"):
            require(decoder, "dicom", f"Reading {path}, which is {syntax.name},")
        # pydicom's first line only says that every decoder failed. The others say why.
        causes = "; ".join(line.strip() for line in str(error).splitlines()[1:])
        raise ValueError(f"no decoder can read its {syntax.name} ({causes or error})") from error


def _colours(stored: np.ndarray, dataset: Any) -> np.ndarray:
    """Give a colour frame as RGB, [H,W,3]. pydicom has already converted YCbCr."""
    from pydicom import pixels

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(stored, dataset)
    return stored


def _group_of(dataset: Any, name: str) -> Any:
    """Find the first frame's functional group, else the one that all share, else the file."""
    for place in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        groups = dataset.get(place)
        if groups and groups[0].get(name):
            group = groups[0].get(name)[0]
            group.file_meta = dataset.file_meta  # which tells pydicom a table's byte order
            return group
    return dataset


def _in_modality_units(stored: np.ndarray, group: Any) -> np.ndarray:
    """Apply the modality's table, or its slope and intercept. An empty one changes nothing."""
    from pydicom import pixels

    for name, neutral in (("RescaleSlope", 1), ("RescaleIntercept", 0)):
        if name in group and group[name].is_empty:
            group[name].value = neutral
    return pixels.apply_modality_lut(stored, group)


def _window(group: Any) -> Window | None:
    """Give the first VOI table, which pydicom too prefers, or else the first window."""
    tables = group.get("VOILUTSequence")
    if tables and tables[0].get("LUTDescriptor") and tables[0].get("LUTData"):
        return _table_window(group)
    if not (centre_and_width := _centre_and_width(group)):
        return None
    centre, width = centre_and_width
    function = str(group.get("VOILUTFunction")).upper()
    if function == "SIGMOID":
        from scipy.special import expit

        return Window(0, 1, lambda values: expit(4 * (values - centre) / width))
    if function == "LINEAR_EXACT":
        return Window(centre - width / 2, centre + width / 2)
    return _linear_window(centre, width)


def _table_window(group: Any) -> Window:
    """Give a window that looks each value up in the group's first VOI table."""
    from pydicom import pixels

    table = group.VOILUTSequence[0]
    entries, first_value, bits = table.LUTDescriptor
    # pydicom indexes a table in the type of its entries, which 8 bits are too few for.
    table["LUTDescriptor"].value[2] = 16
    entries = entries or 2**16
    if isinstance(table.LUTData, bytes) and len(table.LUTData) < 2 * entries:  # a byte for each
        table["LUTData"].VR, table.LUTData = "US", list(table.LUTData)
    last_value = first_value + entries - 1

    def look_up(values: np.ndarray) -> np.ndarray:
        whole = np.rint(values.astype(np.float64)).clip(first_value, last_value).astype(np.int64)
        return pixels.apply_voi(whole, group)

    return Window(0, 2**bits - 1, look_up)


def _centre_and_width(group: Any) -> tuple[float, float] | None:
    """Give the first of the windows that the group lists, unless it is empty."""
    centres, widths = group.get("WindowCenter"), group.get("WindowWidth")
    if centres is None or not widths:
        return None
    centre, width = float(np.ravel(centres)[0]), float(np.ravel(widths)[0])
    return (centre, width) if width > 0 else None


def _linear_window(centre: float, width: float) -> Window:
    """Follow the standard, whose window is of whole numbers and ends one below the upper edge."""
    black, white = centre - width / 2, centre + width / 2
    if width > 2:  # a narrower window is of fractions
        white -= 1
    return Window(black, white)
