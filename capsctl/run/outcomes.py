"""Which test images a run got right, small enough for `results.json`."""

import base64
import hashlib
import json
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel


class Outcomes(BaseModel):
    images: str  # equal for two runs only if their test images have the same names and labels
    correct: str  # a bit for each image, in base 64

    @classmethod
    def of(cls, names: Sequence[str], labels: Sequence[object], correct: Sequence[bool]) -> Self:
        digest = hashlib.sha256(json.dumps([names, labels]).encode()).hexdigest()[:16]
        bits = int("".join("01"[right] for right in correct), 2)
        return cls(
            images=digest, correct=base64.b64encode(bits.to_bytes(len(correct) // 8 + 1)).decode()
        )

    def right_alone(self, other: "Outcomes") -> int:
        """How many images this run got right and the other wrong."""
        ours, theirs = (int.from_bytes(base64.b64decode(x.correct)) for x in (self, other))
        return (ours & ~theirs).bit_count()
