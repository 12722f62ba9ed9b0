"""A run's TensorBoard log.

Events are appended to one file as they come, with no background thread. So a write error reaches
the caller, and nothing that came before a checkpoint can still be waiting in a queue.
"""

import io
import struct
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard import summary as summaries

from capsctl.figures.canvas import to_rgb
from capsctl.files import atomic_write, sync, writing


def read_events(path: Path) -> Iterator[Event]:
    """Yield the events of a log file, up to one that a crash has cut short.

    A record is its length in 8 bytes, a checksum in 4, the event, and another checksum in 4.
    """
    data = io.BytesIO(path.read_bytes())
    while len(header := data.read(12)) == 12:
        (length,) = struct.unpack("<Q", header[:8])
        if not 0 < length < 2**31 or len(body := data.read(length + 4)) < length + 4:
            return
        try:
            yield Event.FromString(body[:-4])
        except DecodeError:
            return


class EventLog:
    """Writes one run's event file."""

    def __init__(self, folder: Callable[[], Path], keep_until: int) -> None:
        """Begin a new file, with the earlier training events of steps 1 to `keep_until`.

        `folder` is asked anew at each write, as it may be renamed.
        """
        old = sorted(folder().glob("events.out.tfevents.*"))
        # A new name each time, as a running TensorBoard only moves on to later files.
        stamp = int(time.time())
        for path in old:
            if (earlier := path.name.split(".")[3]).isdigit():
                stamp = max(stamp, int(earlier) + 1)
        self.folder, self.name = folder, f"events.out.tfevents.{stamp}.capsctl"
        with atomic_write(self.path) as file:
            writer = RecordWriter(file)
            version = Event(wall_time=time.time(), file_version="brain.Event:2")
            writer.write(version.SerializeToString())
            # The newest file has all that older ones had: they only remain after a crash here.
            earlier_events = read_events(old[-1]) if old else ()
            for event in earlier_events:
                is_test = any(value.tag.startswith("test/") for value in event.summary.value)
                if 0 < event.step <= keep_until and not is_test:
                    writer.write(event.SerializeToString())
        for path in old:
            path.unlink()

    @property
    def path(self) -> Path:
        return self.folder() / self.name

    def _append(self, step: int, summary: Summary) -> None:
        event = Event(wall_time=time.time(), step=step, summary=summary)
        with writing(self.path), self.path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    def sync(self) -> None:
        """Wait until all events are on the disk itself."""
        with writing(self.path), self.path.open("ab") as file:
            sync(file.fileno())

    def scalars(self, step: int, values: dict[str, float]) -> None:
        """Log some numbers, each under its tag."""
        points = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._append(step, Summary(value=points))

    def image_rows(self, tag: str, step: int, rows: Sequence[Tensor]) -> None:
        """Log one picture, in which each of `rows` [B,C,H,W] is a row of images."""
        picture = np.vstack([np.hstack([to_rgb(image) for image in row]) for row in rows])
        self._append(step, summaries.image(tag, picture, dataformats="HWC"))

    def image_file(self, tag: str, step: int, path: Path) -> None:
        """Log a PNG file as it is."""
        image = Summary.Image(encoded_image_string=path.read_bytes(), colorspace=4)
        self._append(step, Summary(value=[Summary.Value(tag=tag, image=image)]))

    def settings(self, flat: dict[str, Any], yaml_text: str) -> None:
        """Log the config as text, and as a row of the table of hyperparameters.

        The table's own description is left out. TensorBoard would take one run's for all, and
        drop the columns that this run lacks. Without any, it gathers those of every run.
        """
        plain = {
            key: value if isinstance(value, int | float) else ascii(value).strip("'")
            for key, value in flat.items()
            if value is not None
        }
        _description, row, end_of_row = summaries.hparams(plain, {})
        self._append(0, row)
        self._append(0, end_of_row)
        # Indented, which Markdown shows as code whatever it contains.
        self._append(0, summaries.text("config", textwrap.indent(yaml_text, "    ")))
