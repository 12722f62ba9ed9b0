"""What all figures share: a style, image cells, and saving."""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, ParamSpec

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from PIL import Image
from torch import Tensor

from capsctl.errors import UserError
from capsctl.figures.console import printable
from capsctl.files import atomic_write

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


def short(name: str, most: int = 14) -> str:
    name = printable(name)
    return name if len(name) <= most else name[: most - 1] + "…"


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
    # TrueType in a PDF, as publishers ask. A missing glyph is plain to see without a warning.
    with mpl.rc_context({"pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format=kind, dpi=dpi, bbox_inches="tight")


def save_figure(figure: Figure, path: Path) -> None:
    check_format(path)
    with atomic_write(path) as file:
        render(figure, file, path.suffix[1:].lower())
