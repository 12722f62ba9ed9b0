"""What all figures share: a style, image cells, and saving.

Matplotlib takes most of a second to import, and most commands draw nothing. So every file of
`figures` imports it only inside the functions that draw.
"""

import functools
import logging
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, ParamSpec

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsctl.errors import UserError
from capsctl.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:
    Axes = Figure = Any  # these are for annotations only, and `new_figure` makes a figure

log = logging.getLogger(__name__)

P = ParamSpec("P")

FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
WRONG = "#c62828"  # the colour of a wrong answer
_OTHER_SCRIPTS = ("Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")


def new_figure(
    width: float, height: float, layout: Literal["constrained"] | None = "constrained"
) -> Figure:
    """Make an empty figure of this size in inches. The usual layout keeps labels apart."""
    import matplotlib.figure

    return matplotlib.figure.Figure(figsize=(width, height), layout=layout)


def colours_from(colour_map: str, values: Any) -> Tensor:
    """Look up values [...] in [0, 1] in one of Matplotlib's colour maps, and give RGB [...,3]."""
    from matplotlib import colormaps

    return torch.from_numpy(colormaps[colour_map](values)[..., :3]).float()


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Make a function draw in our style, in which a class name's dollar signs are no formula."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
        import matplotlib as mpl
        from matplotlib.font_manager import fontManager

        installed = set(fontManager.get_font_names())
        style = {
            "text.parse_math": False,
            "font.family": ["DejaVu Sans", *(f for f in _OTHER_SCRIPTS if f in installed)],
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        }
        with mpl.rc_context(style):  # type: ignore[arg-type]
            return draw(*args, **kwargs)

    return wrapper


def fitting_size(text: str, inches: float, largest: float) -> float:
    """Find the font size, up to `largest`, at which no line of `text` is wider than `inches`.

    Call it within `styled`, so that it measures the font that will be drawn.
    """
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=largest)
    measure = text_to_path.get_text_width_height_descent
    with warnings.catch_warnings(action="ignore"):  # `render` tells of missing letters
        points = max(measure(line, font, ismath=False)[0] for line in text.split("\n"))
    # An inch is 72 points, but hinting widens small letters.
    return min(largest, largest * 66 * inches / max(points, 1))


def to_rgb(image: Tensor) -> np.ndarray:
    """Turn an image [C,H,W] in [0, 1] into RGB [H,W,3].

    Unless it has three channels, the first is shown in grey, as for one image of a stereo pair.
    """
    image = image.detach().float().cpu().clamp(0, 1)
    if len(image) != 3:
        image = image[:1].expand(3, -1, -1)
    return image.permute(1, 2, 0).numpy()


def to_pillow(image: Tensor) -> Image.Image:
    """Turn an image [C,H,W] in [0, 1] into an RGB image of Pillow's."""
    return Image.fromarray((to_rgb(image) * 255).round().astype(np.uint8))


def show_image(axes: Axes, image: Tensor) -> None:
    """Draw an image [C,H,W] with sharp pixels, and without ticks or a frame."""
    axes.imshow(to_rgb(image), interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def check_format(path: Path, formats: tuple[str, ...] = FORMATS) -> None:
    """Refuse a file whose suffix is not one of `formats`."""
    if path.suffix.lower() not in formats:
        raise UserError(f"Cannot write {path}: its name should end in {', '.join(formats)}.")


def render(figure: Figure, file: IO[bytes], kind: str, dpi: int = 160) -> None:
    """Write a figure in a format such as "png", and warn once of letters that no font has."""
    import matplotlib as mpl

    truetype = mpl.rc_context({"pdf.fonttype": 42})  # in a PDF, as publishers ask
    with truetype, warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(file, format=kind, dpi=dpi, bbox_inches="tight")
    missing = ""
    for warning in caught:
        glyph = re.match(r"Glyph (\d+) ", str(warning.message))
        if glyph and chr(int(glyph[1])) not in missing:
            missing += chr(int(glyph[1]))
    if missing:
        log.warning(
            f"The figure's fonts lack the letters {missing[:20]}, so they are drawn as boxes. "
            f"Install one of {', '.join(_OTHER_SCRIPTS)}, and empty {mpl.get_cachedir()}."
        )


def save_figure(figure: Figure, path: Path) -> None:
    """Save a figure in the format that its file's suffix names."""
    check_format(path)
    with atomic_write(path) as file:
        render(figure, file, path.suffix[1:].lower())
