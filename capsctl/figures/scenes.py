"""Pictures of a whole scene of H x W pixels, beside maps of its classes, values or splits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from capsctl.arithmetic import divide_rounding_up
from capsctl.data.spec import DataSpec
from capsctl.figures.canvas import Axes, Figure, new_figure, show_image, styled
from capsctl.figures.names import short

_LONGEST_SIDE = 1200  # of what is drawn, in pixels
_PANEL = 3.4  # inches
_MOST_IN_A_LEGEND = 24
_SPLIT_COLOURS = ("#4c78a8", "#f2cf5b", "#e45756", "#d0d0d0")


class Map(NamedTuple):
    """One panel. With `names`, its values [H,W] number those, and a negative one is blank."""

    title: str
    values: np.ndarray
    names: Sequence[str] = ()
    colours: Sequence[str] = ()  # if not those of the classes


def split_map(numbers: np.ndarray) -> Map:
    """Make the panel of each pixel's split: training, validation, test, or none of them."""
    return Map("Splits", numbers, ("train", "val", "test", "left out"), _SPLIT_COLOURS)


def class_colours(count: int) -> np.ndarray:
    """Give colours [count,3] in [0, 1]: ten strong ones, ten pale ones, and then more."""
    from matplotlib import colormaps

    paired, *more = (colormaps[name](range(20))[:, :3] for name in ("tab20", "tab20b", "tab20c"))
    return np.resize(np.concatenate([paired[::2], paired[1::2], *more]), (count, 3))


@styled
def scene_picture(
    levels: Tensor, spec: DataSpec, maps: Sequence[Map], title: str = "The scene"
) -> Figure:
    """Draw a scene's grey levels [H,W,C] in its three shown bands, and then each map."""
    assert spec.bands is not None
    height, width, _ = levels.shape
    step = divide_rounding_up(max(height, width), _LONGEST_SIDE)
    panel_height = _PANEL * min(2.0, max(0.3, height / width))
    figure = new_figure(_PANEL * (1 + len(maps)), panel_height + 0.5, layout=None)
    first, *others = figure.subplots(1, 1 + len(maps), gridspec_kw={"wspace": 0.06})
    pixels = levels[::step, ::step].permute(2, 0, 1)
    show_image(first, _stretched(pixels[[spec.bands.numbers.index(n) for n in spec.bands.shown]]))
    shown = ", ".join(map(str, spec.bands.shown))
    first.set(title=short(title, 30), xlabel=f"Bands {shown} as red, green, blue")
    measured = [panel.values for panel in maps if not panel.names]
    for axes, panel in zip(others, maps, strict=True):
        panel = panel._replace(values=panel.values[::step, ::step])
        if panel.names:
            _draw_classes(axes, panel)
        else:  # on one scale, so that truth and prediction can be compared
            drawn = axes.imshow(panel.values, vmin=np.nanmin(measured), vmax=np.nanmax(measured))
            bar = axes.inset_axes((0.1, -0.09, 0.8, 0.04))
            figure.colorbar(drawn, cax=bar, orientation="horizontal")
        axes.set(xticks=[], yticks=[], title=panel.title)
        axes.spines[:].set(visible=True, color="#999999")
    return figure


def _stretched(colours: Tensor) -> Tensor:
    """Stretch each of [3,H,W] to [0, 1], less 2% at each end of the pixels with data."""
    measured = colours[:, colours.amax(0) > 0]
    if not measured.numel():
        return colours
    low, high = measured.quantile(colours.new_tensor([0.02, 0.98]), dim=1)[..., None, None]
    return (colours - low) / (high - low).clamp_min(1e-6)


def _draw_classes(axes: Axes, panel: Map) -> None:
    """Draw a map in a colour for each name, with their legend below it."""
    from matplotlib.colors import to_rgb
    from matplotlib.patches import Patch

    colours = [to_rgb(colour) for colour in panel.colours] or list(class_colours(len(panel.names)))
    axes.imshow(np.array([*colours, (1, 1, 1)])[panel.values], interpolation="nearest")
    labels = [short(name, 22) for name in panel.names[:_MOST_IN_A_LEGEND]]
    longest = max(map(len, labels))
    axes.legend(
        handles=[Patch(color=c, label=label) for c, label in zip(colours, labels, strict=False)],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncols=max(2, 52 // (longest + 5)),
        fontsize=7,
        handlelength=1,
        columnspacing=1,
    )
