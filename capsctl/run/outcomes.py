"""How a run did on each test image, small enough for `results.json`."""

import base64
import hashlib
import json
import struct
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel


class Outcomes(BaseModel):
    """Holds either whether each image was right, or each image's part in the headline figure."""

    images: str  # equal for two runs only if their test images have the same names and targets
    correct: str | None = None  # a bit for each image, in base 64
    values: str | None = None  # a little-endian float32 for each image, in base 64

    @classmethod
    def of(cls, names: Sequence[str], targets: Sequence[object], outcomes: Sequence[float]) -> Self:
        """Pack what `Task.outcomes` gave, which is booleans or numbers."""
        digest = hashlib.sha256(json.dumps([names, targets]).encode()).hexdigest()[:16]
        if not isinstance(outcomes[0], bool):
            packed = struct.pack(f"<{len(outcomes)}f", *outcomes)
            return cls(images=digest, values=base64.b64encode(packed).decode())
        bits = int("".join("1" if right else "0" for right in outcomes), 2)
        packed = bits.to_bytes(len(outcomes) // 8 + 1)
        return cls(images=digest, correct=base64.b64encode(packed).decode())

    def right_alone(self, other: "Outcomes") -> int:
        """Count the images that this run got right and the other wrong."""
        ours, theirs = (int.from_bytes(base64.b64decode(x.correct or "")) for x in (self, other))
        return (ours & ~theirs).bit_count()

    def numbers(self) -> list[float]:
        """Unpack `values`."""
        return [value for (value,) in struct.iter_unpack("<f", base64.b64decode(self.values or ""))]
