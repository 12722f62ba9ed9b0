"""Finding the classes in a set of masks, by counting the values of their pixels.

Compression and smooth resizing blur an edge into many values that are no classes. Those values lie
along lines, whereas a class fills areas, so the two are told apart by their "solid" pixels: the
ones that equal their neighbours to the right and below.
"""

import itertools
from collections import Counter, defaultdict

import numpy as np

from capsctl.config.masks import MasksConfig
from capsctl.data.masks.spec import COLOUR, MaskSpec, code_of, colour_of, value_of
from capsctl.data.masks.values import StoredMask, as_rgb
from capsctl.data.own.doubts import doubt
from capsctl.errors import UserError, some_of

_MOST_CLASSES_FOUND = 64  # a set with more must list them, as they may well be objects' numbers
_MOST_CRISP_VALUES = 16  # so few values are taken for classes, solid or not
_NOISE = 32  # how many levels compression may move a pixel inside an area
_LEAST_SHARE = 0.005  # of the solid pixels outside the commonest class, for a class in soft masks
_FEWEST_MASKS_JUDGED = 8


class Census:
    """Counts the values in masks, one mask at a time."""

    def __init__(self) -> None:
        self.pixels: Counter[int] = Counter()  # of each code
        self.solid: Counter[int] = Counter()
        self.files: dict[int, list[str]] = defaultdict(list)  # that have each code
        self.masks = 0
        self.is_lossy = False
        self.palette: tuple[int, ...] = ()
        self.indexed: set[tuple[int, int]] | None = set()  # (index, colour), while all have one

    def add(self, mask: StoredMask, place: str) -> None:
        """Count one more mask's values. `place` names it in messages."""
        codes = mask.colours()
        corner = codes[:, :-1, :-1]
        is_solid = (corner == codes[:, 1:, :-1]) & (corner == codes[:, :-1, 1:])
        counts = _counts(codes)
        self.pixels.update(counts)
        self.solid.update(_counts(corner[is_solid]))
        if not mask.is_lossy and len(counts) <= _MOST_CLASSES_FOUND:
            for code in counts:
                self.files[code].append(place)
        self.masks += 1
        self.is_lossy |= mask.is_lossy
        if not mask.palette:
            self.indexed = None
        elif self.indexed is not None:
            self.indexed |= {(index, mask.palette[index]) for index in _counts(mask.values)}
            self.palette = max(self.palette, mask.palette, key=lambda colours: len(set(colours)))

    def mask_spec(self, config: MasksConfig) -> MaskSpec:
        """Say what the values mean: as `config` has it, and otherwise as the counts suggest."""
        ignored = None if config.ignore is None else code_of(config.ignore)
        palette = self._shared_palette()
        given = [code_of(value) for value in config.values or ()]
        if any(code >= COLOUR for code in (*given, ignored or 0)):  # the user speaks of colours
            palette = ()
        is_soft = not palette and (self.is_lossy or self._is_blurred())
        if given:
            codes = given
        elif palette:
            codes = sorted(index for index, _ in self.indexed or () if index != ignored)
        else:
            found = self._peaks() if is_soft else list(self.pixels)
            if is_soft and ignored is not None:
                found = [code for code in found if _distance(code, ignored) > _NOISE]
            codes = self._background_first([code for code in found if code != ignored])
        if not given:
            self._check(codes, is_crisp=not is_soft and not palette)
            if is_soft:
                self._check_blur(
                    [code for code in (*codes[1:], ignored) if code is not None], codes[0]
                )
        return MaskSpec(codes=tuple(codes), ignored=ignored, palette=palette, soft=is_soft)

    def _shared_palette(self) -> tuple[int, ...]:
        """Give the palette if an index means one colour in every mask, so that it is the class."""
        colours = dict(self.indexed or ())
        if not colours or len(colours) < len(self.indexed or ()) or self._is_blurred():
            return ()
        return tuple(colours.get(index, code) for index, code in enumerate(self.palette))

    def _is_blurred(self) -> bool:
        """Say whether there are many values, and most of them fill no area."""
        filling = [code for code, count in self.pixels.items() if self.solid[code] >= count / 4]
        return len(self.pixels) > max(_MOST_CRISP_VALUES, 2 * len(filling))

    def _peaks(self) -> list[int]:
        """Find the classes of soft masks: the commonest solid values that lie well apart."""
        areas: dict[int, int] = {}
        for code, count in (self.solid or self.pixels).most_common():
            near = next((peak for peak in areas if _distance(code, peak) <= _NOISE), code)
            areas[near] = areas.get(near, 0) + count
        least = _LEAST_SHARE * (sum(areas.values()) - max(areas.values()))
        # A step along a straight edge is solid here and there, but a class is so far more often.
        peaks = [c for c, area in areas.items() if area >= least and self._fills_areas(c)]
        if len(peaks) == 1:  # the objects are too thin to have an inside
            farthest = max(self.pixels, key=lambda code: _distance(code, peaks[0]))
            if _distance(farthest, peaks[0]) > _NOISE:
                peaks.append(farthest)
        return [_rounded(code) for code in peaks]

    def _fills_areas(self, code: int) -> bool:
        """Say whether a value fills areas, as a class does and a soft edge does not."""
        return self.solid[code] >= self.pixels[code] / 10

    def _background_first(self, codes: list[int]) -> list[int]:
        """Sort the codes. Among colours without black, the commonest is the background."""
        codes = sorted(codes)
        if codes and codes[0] != 0 and codes[-1] >= COLOUR:
            commonest = max(codes, key=self.pixels.__getitem__)
            codes.sort(key=lambda code: code != commonest)
        return codes

    def _check(self, codes: list[int], is_crisp: bool) -> None:
        """Refuse values that cannot be the classes, and warn of any that look like mistakes."""
        listed = some_of(map(value_of, codes), 8)
        if len(codes) < 2:
            raise UserError(
                f"The masks have nothing to learn: their only value is {listed or 'ignored'}."
            )
        if len(codes) > _MOST_CLASSES_FOUND:
            raise UserError(
                f"The masks have {len(codes):,} values: {listed}. If each object has a number of "
                "its own, set data.masks.threshold=1 to make them one class. If all are classes, "
                "list them in data.masks.values."
            )
        if 255 in codes and len(codes) > 2 and sorted(codes)[-2] < _MOST_CLASSES_FOUND:
            self._check_255(codes)
        if not is_crisp or len(codes) == 2:
            return
        if self._are_counters(codes):
            doubt(
                f"The values 1 to {codes[-1]} are taken for classes, though each mask counts up "
                "from 1, as if they numbered its objects. If so, set data.masks.threshold=1. If "
                "they are classes, list them in data.masks.values."
            )
            return
        lone = [code for code in codes if len(self.files[code]) == 1]
        if lone and self.masks >= _FEWEST_MASKS_JUDGED:
            cases = (f"{value_of(code)} in {self.files[code][0]}" for code in lone)
            doubt(
                f"Some values are taken for classes, though only one mask has each: "
                f"{some_of(cases, 3)}. If they are classes, list them in data.masks.values."
            )
        if thin := [value_of(code) for code in codes if not self._fills_areas(code)]:
            doubt(
                f"The values {some_of(thin)} are taken for classes, though they only form lines. "
                "If they are blurred edges, set data.masks.threshold. If they are classes, list "
                "them in data.masks.values."
            )

    def _are_counters(self, codes: list[int]) -> bool:
        """Say whether every mask has the values from 1 up to a number that differs among them."""
        holders = [set(self.files[code]) for code in codes[1:]]
        is_nested = all(later <= earlier for earlier, later in itertools.pairwise(holders))
        return codes == list(range(len(codes))) and is_nested and len(set(map(len, holders))) > 2

    def _check_blur(self, objects: list[int], background: int) -> None:
        """Question soft masks in which the edges would be more than the objects that they bound."""
        counts = np.array(list(self.pixels.values()))
        gaps = np.abs(
            as_rgb(np.array(list(self.pixels)))[:, None] - as_rgb(np.array([background, *objects]))
        )
        is_near = gaps.max(2) <= _NOISE  # [values, classes]
        if counts[~is_near.any(1)].sum() > counts[is_near[:, 1:].any(1)].sum():
            doubt(
                f"The masks have {len(counts):,} values, and most are taken for blurred edges. "
                "Look at them with `check-data --preview`, and set data.masks.values or "
                "data.masks.threshold."
            )

    def _check_255(self, codes: list[int]) -> None:
        """Question a 255 among small numbers, which is seldom a class of its own."""
        ones, whites = self.files[1], self.files[255]
        if codes == [0, 1, 255] and ones and whites and not set(ones) & set(whites):
            raise UserError(
                f"Some masks are of 0 and 1, as {ones[0]} is, and others of 0 and 255, as "
                f"{whites[0]} is. If they mean the same, set data.masks.threshold=1. If they are "
                "two classes, set 'data.masks.values=[0,1,255]'."
            )
        doubt(
            "The value 255 is taken for a class. If it marks pixels that have no label, set "
            "data.masks.ignore=255. If it is a class, list it in data.masks.values."
        )


def _counts(values: np.ndarray) -> dict[int, int]:
    """Count how often each value occurs."""
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def _distance(first: int, second: int) -> int:
    """Give the largest difference between two codes' red, green or blue."""
    return max(abs(a - b) for a, b in zip(colour_of(first), colour_of(second), strict=True))


def _rounded(code: int) -> int:
    """Undo compression's small error in a level that was 0 or 255."""
    levels = as_rgb(np.array(code))
    if levels.max() > 255:
        return code
    levels = np.where(levels <= 2, 0, np.where(levels >= 253, 255, levels))
    return code_of(f"#{bytes(levels.tolist()).hex()}")
