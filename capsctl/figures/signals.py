"""Draws signals as curves. B signals of C channels and L samples; E directions, S offsets."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.figures.canvas import WRONG, Axes, Figure, fitting_size, new_figure, styled
from capsctl.figures.names import distinct, short
from capsctl.figures.painter import Grid, Painter
from capsctl.figures.pictures import Caption

_MOST_CHANNELS = 4  # more would be too flat to read
_MOST_AXES = 6  # principal ones; the rest hold little of the variance, and would crowd these
_COLUMNS = 5
_PANEL_WIDTH = 2.4  # inches
_INPUT, _DRAWN, _FAINT = "#222222", "#e8710a", "#b0b0b0"
_FRAME_SIZE = (240, 150)  # pixels
_SMOOTHING = 2  # frames are drawn so many times larger, as Pillow's lines have hard edges


class CurvePainter(Painter):
    """Draws each sample over time. Its first few channels lie one below another."""

    @property
    def _lanes(self) -> int:
        return min(self.spec.channels, _MOST_CHANNELS)

    @property
    def _rate(self) -> float | None:
        return self.spec.signals.rate if self.spec.signals else None

    @property
    def _times(self) -> np.ndarray:
        return np.arange(self.spec.size[1]) / (self._rate or 1)

    @property
    def _time_label(self) -> str:
        return "time, in seconds" if self._rate else "time, in samples"

    def _laid_out(self, signals: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Give the heights [...,lanes,L] at which to draw signals [...,C,1,L], and the lanes' own.

        One channel keeps its units. Several are each scaled by their deviation in training, and
        moved apart so that none touches another.
        """
        curves = self.kind.preview(signals).detach().float().cpu().numpy()[..., : self._lanes, :]
        if self._lanes == 1:
            return curves, np.zeros(1)
        curves = curves / np.array(self.spec.std[: self._lanes])[:, None]
        by_lane = np.moveaxis(curves, -2, 0).reshape(self._lanes, -1)
        low, high = by_lane.min(1), by_lane.max(1)
        middles = -1.1 * max(float((high - low).max()), 1e-6) * np.arange(self._lanes)
        return curves + (middles - (low + high) / 2)[:, None], middles

    def _in_units(self, drawings: Tensor) -> Tensor:
        return self.kind.drawing_scale().to_units(drawings.detach().float().cpu())

    def _plot(self, axes: Axes, curves: np.ndarray, **style: Any) -> Any:
        """Draw one signal's lanes [lanes,L], and give a line for the legend."""
        style.setdefault("linewidth", 1.0 if curves.shape[1] <= 500 else 0.5)
        return axes.plot(self._times, curves.T, **style)[0]

    def _finish(self, axes: Axes, middles: np.ndarray) -> None:
        """Fit a panel to the time, and name its lanes."""
        axes.margins(x=0)
        axes.locator_params(nbins=4)
        axes.tick_params(labelsize=7, length=2, color="0.6", labelcolor="0.35")
        axes.spines[:].set_color("0.6")
        if self._lanes > 1:
            names = self.spec.signals.channel_names if self.spec.signals else ()
            names = names or tuple(f"ch. {number + 1}" for number in range(self._lanes))
            axes.set_yticks(middles, [short(name, 8) for name in names[: self._lanes]])

    def _sheet(self, count: int, title: str, text_lines: int) -> tuple[Figure, list[Axes]]:
        """Make a figure of `count` panels, each with room for so many lines of text."""
        columns, rows = min(count, _COLUMNS), divide_rounding_up(count, _COLUMNS)
        height = 0.75 + 0.45 * self._lanes + 0.15 * text_lines
        figure = new_figure(_PANEL_WIDTH * max(columns, 2), rows * height + 0.6)
        if title:
            figure.suptitle(title)
        figure.supxlabel(self._time_label + self._hidden_channels(), size=8, color="0.35")
        return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]

    def _hidden_channels(self) -> str:
        if self._lanes == self.spec.channels:
            return ""
        return f" (the first {self._lanes} of {self.spec.channels:,} channels)"

    def _captioned(
        self, above: Sequence[Caption], below: Sequence[Caption], title: str
    ) -> tuple[Figure, list[Axes]]:
        """Make a panel for each pair of captions."""
        lines = 2 + max(caption.text.count("\n") for caption in above)
        figure, panels = self._sheet(len(above), title, lines)
        for axes, over, under in zip(panels, above, below, strict=True):
            text = under.text.replace("\n", " ")
            axes.set_title(over.text, size=fitting_size(over.text, _PANEL_WIDTH - 0.4, 9), pad=3)
            size = fitting_size(text, _PANEL_WIDTH - 0.4, 9)
            axes.set_xlabel(text, size=size, color=WRONG if under.wrong else "black", labelpad=2)
        return figure, panels

    @styled
    def rows(
        self,
        rows: dict[str, Tensor],
        above: Sequence[Caption],
        below: Sequence[Caption],
        title: str = "",
    ) -> Figure:
        """Draw each input in a panel, with its reconstruction over it if there is one."""
        figure, panels = self._captioned(above, below, title)
        for axes, signals in zip(panels, torch.stack(list(rows.values()), 1), strict=True):
            curves, middles = self._laid_out(signals)
            colours = zip(curves, (_INPUT, _DRAWN), strict=False)
            lines = [self._plot(axes, curve, color=colour) for curve, colour in colours]
            self._finish(axes, middles)
        if len(rows) > 1:
            figure.legend(lines, list(rows), loc="outside upper center", ncols=len(rows))
        return figure

    @styled
    def with_maps(
        self,
        inputs: Tensor,
        maps: Tensor,
        above: Sequence[Caption],
        below: Sequence[Caption],
        title: str,
    ) -> Figure:
        """Shade the times that matter. A map that stays below 1 stays faint, as it is noise."""
        figure, panels = self._captioned(above, below, title.replace("Bright", "Red"))
        for axes, signal, heat in zip(panels, inputs, maps.cpu().clamp_min(0), strict=True):
            curves, middles = self._laid_out(signal)
            self._plot(axes, curves, color=_INPUT)
            extent = (0, self._times[-1], *axes.get_ylim())
            shades: dict[str, Any] = {"cmap": "Reds", "vmin": 0, "vmax": max(1, float(heat.max()))}
            opacity = 0.7 * (heat / shades["vmax"]).sqrt().numpy()
            axes.imshow(heat.numpy(), extent=extent, aspect="auto", alpha=opacity, **shades)
            self._finish(axes, middles)
        return figure

    @styled
    def perturbations(self, grid: Grid, name: str, notes: Sequence[str] = ()) -> Figure:
        """Give each direction a panel, in which the curves of all its offsets lie over each other.

        So the eye finds at once the part of the wave that a direction moves.
        """
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import LinearSegmentedColormap, Normalize

        assert grid.original is not None
        is_raw = grid.shares is None
        drawn = self._in_units(grid.images if is_raw else grid.images[:_MOST_AXES])  # [E,S,C,1,L]
        heights, middles = self._laid_out(torch.cat([grid.original[None].cpu(), *drawn]))
        original, curves = heights[0], np.split(heights[1:], len(drawn))
        blue_to_red = LinearSegmentedColormap.from_list("", ["#1459c7", "#dcdcdc", "#d3291c"])
        colours = ScalarMappable(Normalize(grid.offsets[0], grid.offsets[-1]), blue_to_red)

        columns = 4 if len(drawn) > _MOST_AXES else 2
        rows = divide_rounding_up(len(drawn), columns)
        figure = new_figure(7 + 1.5 * columns, rows * (1.3 + 0.5 * self._lanes) + 0.9)
        panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
        for axes, of_direction, title in zip(panels, curves, _titles(grid, notes), strict=False):
            # The largest changes come last, and so lie on top.
            for step in np.argsort(np.abs(grid.offsets), kind="stable"):
                colour = colours.to_rgba(grid.offsets[step])  # type: ignore[arg-type]
                self._plot(axes, of_direction[step], color=colour)
            real = self._plot(axes, original, color=_INPUT, linewidth=0.7, linestyle=":")
            axes.set_title(title, size=fitting_size(title, 2.8, 9), loc="left", pad=3)
            self._finish(axes, middles)
        for axes in panels[len(drawn) :]:
            axes.set_visible(False)

        change = "change to the dimension" if is_raw else "change, in standard deviations"
        figure.colorbar(colours, ax=list(panels), label=change, shrink=0.5, aspect=25, pad=0.01)
        figure.legend([real], ["the real signal"], loc="outside lower right")
        direction = "dimension" if is_raw else "principal axis"
        figure.suptitle(f"What the capsule of {name} draws, as one {direction} at a time changes")
        figure.supxlabel(self._time_label + self._hidden_channels(), size=9)
        return figure

    def frames(self, drawings: Tensor) -> Tensor:
        """Draw each curve over the unchanged one, and all of them to one scale."""
        heights = self._laid_out(self._in_units(drawings))[0]  # [E,S,lanes,L]
        limits, unchanged = (heights.min(), heights.max()), heights[0, heights.shape[1] // 2]
        return torch.stack(
            [torch.stack([_frame(unchanged, curves, limits) for curves in row]) for row in heights]
        )

    def thumbnails(self, inputs: Tensor, drawings: Tensor) -> list[Tensor]:
        pairs = torch.stack([inputs.cpu(), self._in_units(drawings)], 1)
        heights = [self._laid_out(pair)[0] for pair in pairs]
        return [torch.stack([_frame(h[0], h[1], (h.min(), h.max())) for h in heights])]

    @styled
    def votes(
        self,
        sample: Tensor,
        votes: Sequence[dict[str, Any]],
        rows: Sequence[float],
        columns: Sequence[float],
    ) -> Figure:
        """Draw the signal, and below it each class's support from the capsules at each time."""
        figure = new_figure(7, 1.6 + 0.4 * self._lanes + 1.1 * len(votes))
        ratios = [1.2 + 0.4 * self._lanes, *[1] * len(votes)]
        top, *panels = figure.subplots(len(ratios), sharex=True, height_ratios=ratios)
        curves, middles = self._laid_out(sample)
        self._plot(top, curves, color=_INPUT)
        top.set_title("input" + self._hidden_channels(), loc="left")
        self._finish(top, middles)
        places = np.array(columns) / (self._rate or 1)
        width = 0.8 * self._times[-1] / len(places)
        names = distinct([vote["class"] for vote in votes], 32)
        for axes, vote, name in zip(panels, votes, names, strict=True):
            support = np.ravel(vote["support"])
            axes.bar(places, support, width, color=np.where(support > 0, "#d3291c", "#1459c7"))
            axes.set_title(f"votes for {name}, whose score is {vote['score']:.2f}", loc="left")
            axes.set_ylabel("support")
            axes.sharey(panels[0])
        panels[-1].set_xlabel(self._time_label)
        return figure


def _titles(grid: Grid, notes: Sequence[str]) -> Iterator[str]:
    """Name each direction, with its share of the variance and its note if it has those."""
    for number in range(len(grid.images)):
        title = f"dimension {number}"
        if grid.shares is not None:
            title = f"axis {number + 1}: {grid.shares[number]:.0%} of the variance"
        yield f"{title}; {notes[number]}" if notes else title


def _frame(behind: np.ndarray, front: np.ndarray, limits: tuple[float, float]) -> Tensor:
    """Draw two signals [lanes,L] as an image [3,H,W]. Matplotlib is too slow for hundreds."""
    width, height = (_SMOOTHING * side for side in _FRAME_SIZE)
    image = Image.new("RGB", (width, height), "white")
    pen, (low, high) = ImageDraw.Draw(image), limits
    x = np.linspace(0.02, 0.98, front.shape[1]) * width
    for curves, colour in ((behind, _FAINT), (front, _DRAWN)):
        for curve in np.nan_to_num(curves):
            y = height * (0.96 - 0.92 * (curve - low) / (high - low or 1))
            pen.line(np.column_stack([x, y]).ravel().tolist(), colour, 2 * _SMOOTHING)
    return torch.from_numpy(np.array(image.reduce(_SMOOTHING))).permute(2, 0, 1) / 255
