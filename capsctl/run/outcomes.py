"""How a run did on each test image, small enough for `results.json`.

`capsctl report --against` compares two runs image by image from these records.
"""

import base64
import hashlib
import json
import struct
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel


class Outcomes(BaseModel):
    """Holds either whether each image was right, or each image's part in the headline figure."""

    images: str  # a digest of the test images' names and targets
    correct: str | None = None  # a bit for each image, in base 64
    values: str | None = None  # a float32 for each image, in base 64
    groups: str | None = None  # the number of each image's group, packed as `values` are
    # Results from before format 3 lack these two.
    pixels: str | None = None  # a digest of the test images' pixels and targets...
    reading: str | None = None  # ...and of the size and scaling at which they were read

    @classmethod
    def of(cls, names: Sequence[str], targets: Sequence[object], outcomes: Sequence[float]) -> Self:
        """Pack what `Task.outcomes` gave, which is booleans or numbers."""
        images = short_digest(json.dumps([names, targets]).encode())
        if not isinstance(outcomes[0], bool):
            return cls(images=images, values=pack(outcomes))
        bits = int("".join("1" if right else "0" for right in outcomes), 2)
        packed = bits.to_bytes(len(outcomes) // 8 + 1)
        return cls(images=images, correct=base64.b64encode(packed).decode())

    def numbers(self, count: int) -> list[float]:
        """Give the outcome of each of the `count` images, with 1 for right and 0 for wrong."""
        if self.correct is None:
            return unpack(self.values or "")
        bits = int.from_bytes(base64.b64decode(self.correct))
        return [float(bit) for bit in f"{bits:0{count}b}"]


def short_digest(content: bytes) -> str:
    """Hash bytes into 16 hexadecimal digits."""
    return hashlib.sha256(content).hexdigest()[:16]


def pack(numbers: Sequence[float]) -> str:
    """Write numbers as little-endian float32, in base 64."""
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


def unpack(text: str) -> list[float]:
    """Read the numbers that `pack` wrote."""
    return [value for (value,) in struct.iter_unpack("<f", base64.b64decode(text))]
