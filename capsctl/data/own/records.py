"""JSON Lines and Parquet, whose rows are records of named values, as Hugging Face stores them."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from capsctl import limits
from capsctl.data.image_files import all_files, image_files
from capsctl.data.own.catalog import split_named_by
from capsctl.data.own.doubts import doubt
from capsctl.data.own.rows import Line, Table, joined
from capsctl.errors import UserError, some_of
from capsctl.files import read_text, reading, require

Record = dict[str, Any]


def read_json_lines(path: Path) -> Table:
    """Read a file with one JSON object on each line. Their keys are the columns."""
    records: dict[Line, Record] = {}
    for line, text in enumerate(read_text(path, limits.TABLE_BYTES).split("\n"), start=1):
        if not text.strip():
            continue
        try:
            record = json.loads(text)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, line {line} is not one whole JSON object. Each line should look like "
                '{"file_name": "1.png", "label": "cat"}.'
            )
        records[line] = record
    return _table(path, records)


def _table(path: Path, records: dict[Line, Record]) -> Table:
    """Turn records into a table of text, with a column for each field that any of them has."""
    header = list(dict.fromkeys(name for record in records.values() for name in record))
    if not header:
        raise UserError(f"{path} has no rows.")
    rows = [
        (line, [_as_text(record.get(name)) for name in header]) for line, record in records.items()
    ]
    return Table(path, header, rows)


def _as_text(value: Any) -> str:
    """Write a value as a CSV would hold it. A list is written as pandas writes it: ['a', 'b']."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list):
        return str([_as_text(item) for item in value])
    if isinstance(value, dict) and "path" in value:  # an image that lies in a file of its own
        return _as_text(value["path"])
    return str(value).strip()


def holds_images_in_parquet(folder: Path) -> bool:
    """Tell a folder whose data lies in Parquet files from a folder of images."""
    files = parquet_files(folder)
    if not files:
        return False
    if next(image_files(folder), None) is None:
        return True
    try:  # the image files may only be the figures of a README
        parquet = require("pyarrow.parquet", "parquet", f"Reading {files[0]}")
        with reading(files[0], "Parquet"):
            batches = parquet.ParquetFile(files[0]).iter_batches(batch_size=1)
            return bool(_image_columns(next(batches).to_pylist()))
    except UserError:
        return False


def parquet_files(folder: Path) -> list[Path]:
    return [folder / name for name in all_files(folder) if name.lower().endswith(".parquet")]


def read_parquet(path: Path) -> Table:
    """Read a Parquet file, or all those of a folder, whose names may give their splits."""
    folder = path if path.is_dir() else path.parent
    files = parquet_files(path) if path.is_dir() else [path]
    names = [file.relative_to(folder) for file in files]
    _refuse_several_sets(path, names)

    records: dict[Path, dict[Line, Record]] = {}
    class_names: dict[str, list[str]] = {}
    for name in names:
        rows, class_names = _read_records(folder / name)
        within = f" of {name.as_posix()}" if len(names) > 1 else ""
        if rows:
            records[name] = {f"{n}{within}": row for n, row in enumerate(rows, start=1)}
    if not records:
        raise UserError(f"{path} has no rows.")
    images = _take_out_images(records)
    if images and not path.is_dir():
        _warn_of_other_files(path)

    tables = [_table(folder / name, rows) for name, rows in records.items()]
    has_splits = any(name.lower() == "split" for name in tables[0].header)
    splits = ["" if has_splits else _split_of(name) for name in records]
    table = joined(path, tables, "split", splits)
    table.images = images
    table.class_names = {table.header.index(name): known for name, known in class_names.items()}
    return table


def _split_of(name: Path) -> str:
    """Read the split in `train-00000-of-00002.parquet`, or in `train/0000.parquet`."""
    return split_named_by(name.stem) or split_named_by(name.parent.name) or ""


def _refuse_several_sets(path: Path, names: list[Path]) -> None:
    """Refuse a repository that holds several versions of its data, each in a folder."""
    folders = [name.parent for name in names]
    sets = {folder.parent if split_named_by(folder.name) else folder for folder in folders}
    if len(sets) > 1:
        raise UserError(
            f"{path} has Parquet files in several folders: {some_of(sorted(sets))}. "
            "Point data.path at one."
        )


def _warn_of_other_files(path: Path) -> None:
    if others := [file.name for file in sorted(path.parent.glob("*.parquet")) if file != path]:
        doubt(
            f"Only {path.name} is read, and not {some_of(others, 3)} beside it. To read them all, "
            "with their splits, point data.path at their folder."
        )


def _read_records(file: Path) -> tuple[list[Record], dict[str, list[str]]]:
    """Give a file's rows with their classes by name, and the names of each column's classes."""
    parquet = require("pyarrow.parquet", "parquet", f"Reading {file}")
    with reading(file, "Parquet"), parquet.ParquetFile(file) as content:
        groups = map(content.metadata.row_group, range(content.num_row_groups))
        if (size := sum(group.total_byte_size for group in groups)) > limits.UNPACKED_BYTES:
            raise UserError(
                f"{file} unpacks to {size:,} bytes, over the limit of {limits.UNPACKED_BYTES:,}."
            )
        rows = [row for batch in content.iter_batches(1024) for row in batch.to_pylist()]
        class_names = _class_names(content.schema_arrow)
        for column, names in class_names.items():
            for row in rows:
                row[column] = _named(row[column], names)
    return rows, class_names


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Find the names that Hugging Face keeps for the numbers in its columns of classes."""
    description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for column, feature in description.get("info", {}).get("features", {}).items():
        # A list of classes is described in one of two ways.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if is_class and column in schema.names:
            found[column] = feature["names"]
    return found


def _named(value: Any, names: list[str]) -> Any:
    """Put names for a class's number or a list of them. -1 is a label that was withheld."""
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if not isinstance(value, int):
        return value
    if value >= len(names):
        raise ValueError(f"it has the class {value}, and names for only {len(names)}")
    return None if value < 0 else names[value]


def _content_of(value: Any) -> bytes | None:
    """Give the file that a cell holds, alone or as {"bytes": ..., "path": ...}."""
    content = value.get("bytes") if isinstance(value, dict) else value
    return content if isinstance(content, bytes) else None


def _image_columns(rows: Iterable[Record]) -> list[str]:
    found = (name for row in rows for name, value in row.items() if _content_of(value))
    return list(dict.fromkeys(found))


def _take_out_images(records: dict[Path, dict[Line, Record]]) -> dict[str, bytes]:
    """Put a name in place of each image that lies in a cell, and give the images by those names.

    An image keeps the name of the file that it came from, if those names tell all of them apart.
    """
    rows = [(file, row) for file, lines in records.items() for row in lines.values()]
    images: dict[str, bytes] = {}
    for column in _image_columns(row for _, row in rows):
        cells = [row.get(column) for _, row in rows]
        own = [_as_text(cell) if isinstance(cell, dict) else "" for cell in cells]
        with_file = [
            f"{file.with_suffix('').as_posix()}/{n}" for (file, _), n in zip(rows, own, strict=True)
        ]
        names = [f"{column}[{number}]" for number in range(len(rows))]
        for candidates in (with_file, own):
            if all(own) and len(set(candidates) - set(images)) == len(rows):
                names = candidates
        for (_, row), name, cell in zip(rows, names, cells, strict=True):
            row[column], images[name] = name, _content_of(cell) or b""
    return images
