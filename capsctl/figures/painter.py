"""Draws a run's samples for a person. A kind of input that is no picture has a subclass.

B samples, E capsule dimensions, S offsets. Inputs are as the network takes them, and drawings as
its decoder gives them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from capsctl.data.kinds import kind_of
from capsctl.data.spec import DataSpec
from capsctl.figures import diagnostics, pictures
from capsctl.figures.canvas import Figure
from capsctl.figures.pictures import Caption


class Grid(NamedTuple):
    """The drawings of one capsule as it is moved along each of E directions."""

    images: Tensor  # [E,S,C,H,W]
    capsule: int
    offsets: Sequence[float]
    directions: Tensor  # [E,E]
    shares: list[float] | None  # of the variance, if the directions are principal axes
    original: Tensor | None = None  # [C,H,W]: the input that the capsule is of


class Painter:
    """Draws samples as pictures, in the colours that their kind's `preview` gives them."""

    def __init__(self, spec: DataSpec) -> None:
        self.spec, self.kind = spec, kind_of(spec)

    def rows(
        self,
        rows: dict[str, Tensor],
        above: Sequence[Caption],
        below: Sequence[Caption],
        title: str = "",
    ) -> Figure:
        """Draw named rows of inputs [B,C,H,W], with a caption over and under each column."""
        shown = {name: self.kind.preview(inputs) for name, inputs in rows.items()}
        return pictures.image_rows(shown, above, below, title)

    def with_maps(
        self,
        inputs: Tensor,
        maps: Tensor,
        above: Sequence[Caption],
        below: Sequence[Caption],
        title: str,
    ) -> Figure:
        """Draw inputs [B,C,H,W] with the heat maps [B,H,W] of `capsctl explain`."""
        shown = self.kind.preview(inputs)
        rows = {"input": shown, "map": pictures.with_heat(shown, maps)}
        return pictures.image_rows(rows, above, below, title)

    def perturbations(self, grid: Grid, name: str, notes: Sequence[str] = ()) -> Figure:
        """Draw what each direction does to the capsule of `name`, with a note for each."""
        shown = self.frames(grid.images)
        return pictures.perturbation_picture(shown, grid.offsets, name, grid.shares, notes)

    def frames(self, drawings: Tensor) -> Tensor:
        """Turn drawings [E,S,C,H,W] into the images of an animation, or of a page's sliders."""
        return self.kind.preview_drawn(drawings)

    def save_animation(self, grid: Grid, out: Path) -> None:
        """Save a GIF in which each direction swings through the offsets."""
        is_principal = grid.shares is not None
        pictures.save_perturbation_gif(self.frames(grid.images), grid.offsets, out, is_principal)

    def votes(
        self,
        sample: Tensor,
        votes: Sequence[dict[str, Any]],
        rows: Sequence[float],
        columns: Sequence[float],
    ) -> Figure:
        """Draw an input [C,H,W], and which of its places vote for each of some classes."""
        return diagnostics.votes_picture(self.kind.preview(sample[None])[0], votes, rows, columns)

    def thumbnails(self, inputs: Tensor, drawings: Tensor) -> list[Tensor]:
        """Give rows of images [B,C,H,W] in which TensorBoard compares inputs and drawings."""
        return [self.kind.preview(inputs), self.kind.preview_drawn(drawings)]
