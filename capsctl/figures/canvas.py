"""What all figures share: a style, image cells, and saving."""

import functools
import logging
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.textpath import text_to_path
from PIL import Image
from torch import Tensor

from capsctl.errors import UserError
from capsctl.files import atomic_write

log = logging.getLogger(__name__)

P = ParamSpec("P")

FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
WRONG = "#c62828"
_OTHER_SCRIPTS = ("Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "Arial Unicode MS")


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Draw in our style, in which dollar signs in a class name are not mathematics."""

    @functools.wraps(draw)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Figure:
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
    """The font size at which no line of `text` is wider than that. For use within `styled`."""
    font, measure = FontProperties(size=largest), text_to_path.get_text_width_height_descent
    with warnings.catch_warnings(action="ignore"):  # `render` tells of missing letters
        points = max(measure(line, font, ismath=False)[0] for line in text.split("\n"))
    # An inch is 72 points, but hinting widens small letters.
    return min(largest, largest * 66 * inches / max(points, 1))


def to_rgb(image: Tensor) -> np.ndarray:
    """[C,H,W] in [0, 1] -> [H,W,3]. Of a stereo pair, the first image is shown."""
    image = image.detach().float().cpu().clamp(0, 1)
    return (image if len(image) == 3 else image[:1].expand(3, -1, -1)).permute(1, 2, 0).numpy()


def to_pillow(image: Tensor) -> Image.Image:
    return Image.fromarray((to_rgb(image) * 255).round().astype(np.uint8))


def show_image(axes: Axes, image: Tensor) -> None:
    axes.imshow(to_rgb(image), interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def check_format(path: Path, formats: tuple[str, ...] = FORMATS) -> None:
    if path.suffix.lower() not in formats:
        raise UserError(f"Cannot write {path}: its name should end in {', '.join(formats)}.")


def render(figure: Figure, file: IO[bytes], kind: str, dpi: int = 160) -> None:
    truetype = mpl.rc_context({"pdf.fonttype": 42})  # in a PDF, as publishers ask
    with truetype, warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(file, format=kind, dpi=dpi, bbox_inches="tight")
    glyphs = (re.match(r"Glyph (\d+) ", str(warning.message)) for warning in caught)
    if missing := "".join(dict.fromkeys(chr(int(match[1])) for match in glyphs if match)):
        log.warning(
            f"The figure's fonts lack the letters {missing[:20]}, so they are drawn as boxes. "
            f"Install one of {', '.join(_OTHER_SCRIPTS)}, and empty {mpl.get_cachedir()}."
        )


def save_figure(figure: Figure, path: Path) -> None:
    check_format(path)
    with atomic_write(path) as file:
        render(figure, file, path.suffix[1:].lower())
