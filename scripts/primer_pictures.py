"""Draw the pictures of docs/start/primer.md, with capsctl's own operations and packaged model.

In the toy world of these pictures, a capsule has two values. It is an arrow that points to the top
of its part or object, so its pose is only a tilt.
"""

import io
import math
from pathlib import Path

import numpy as np
import torch
from matplotlib.colors import to_rgb
from matplotlib.patches import Circle, Polygon
from PIL import Image
from torch import Tensor

import capsctl
from capsctl.data.sources.mnist import SAMPLE
from capsctl.figures.canvas import Axes, Figure, new_figure, save_figure, show_image, styled
from capsctl.ops.routing_reference import dynamic_routing, votes_of

IMAGES = Path(__file__).parents[1] / "docs/images"
BLUE, ORANGE, GREY = "#1565c0", "#e65100", "#9e9e9e"
OBJECTS = {"boat": BLUE, "house": ORANGE}
OUTLINES = {
    "triangle": [(-0.6, -0.35), (0.6, -0.35), (0, 0.45)],
    "rectangle": [(-0.65, -0.33), (0.65, -0.33), (0.65, 0.33), (-0.65, 0.33)],
}
MARKERS = {"triangle": "^", "rectangle": "s"}
# Where each part lies in an upright object, and by how many degrees it is turned there.
LAYOUT = {
    "boat": {"triangle": ((-0.1, 0.58), 90), "rectangle": ((0, -0.42), 0)},
    "house": {"triangle": ((0, 0.82), 0), "rectangle": ((0, -0.25), 90)},
}
# Each object's place and tilt, and how far each of its parts is off that tilt.
SCENE = {"boat": ((-1.0, 0), 15), "house": ((1.0, 0), -8)}
WOBBLE = {"triangle": 7, "rectangle": -7}
PARTS = [(owner, shape) for owner in OBJECTS for shape in OUTLINES]
ITERATIONS = 4


def rotation(degrees: float) -> Tensor:
    """Return the matrix [2,2] that turns row vectors anticlockwise."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return torch.tensor([[cos, sin], [-sin, cos]])


def tilt_of(owner: str, shape: str) -> float:
    """Return by how many degrees a part of the scene is turned."""
    return SCENE[owner][1] + LAYOUT[owner][shape][1] + WOBBLE[shape]


def toy_layer() -> tuple[Tensor, Tensor]:
    """Return the parts' capsules [1,I,2], and matrices [I,J,2,2] that undo a part's own turn."""
    children = [torch.tensor([0, 0.9]) @ rotation(tilt_of(*part)) for part in PARTS]
    weight = [[2 * rotation(-LAYOUT[whole][shape][1]) for whole in OBJECTS] for _, shape in PARTS]
    return torch.stack(children)[None], torch.stack([torch.stack(row) for row in weight])


def arrow(axes: Axes, tip: Tensor, colour: str, width: float = 1.5, start: tuple = (0, 0)) -> None:
    """Draw an arrow from `start`, whose length and direction are those of `tip`."""
    style = {"arrowstyle": "-|>", "color": colour, "lw": width, "shrinkA": 0, "shrinkB": 0}
    axes.annotate("", (start[0] + float(tip[0]), start[1] + float(tip[1])), start, arrowprops=style)


def plane(axes: Axes, title: str, reach: float = 2.1) -> None:
    """Prepare a square for arrows, with a circle at the length 1."""
    axes.add_patch(Circle((0, 0), 1, fill=False, color=GREY, linestyle=":"))
    axes.set(xlim=(-reach, reach), ylim=(-0.55 * reach, reach), aspect="equal", title=title)
    axes.set_axis_off()


def draw_part(axes: Axes, owner: str, shape: str, colour: object) -> tuple[float, float]:
    """Draw one part where it lies in the scene, and return its centre."""
    place, tilt = SCENE[owner]
    centre = torch.tensor(place) + torch.tensor(LAYOUT[owner][shape][0]) @ rotation(tilt)
    return draw_shape(axes, shape, centre, tilt_of(owner, shape), colour)


def draw_shape(
    axes: Axes, shape: str, centre: Tensor, degrees: float, colour: object
) -> tuple[float, float]:
    """Draw a turned triangle or rectangle, and return its centre."""
    corners = torch.tensor(OUTLINES[shape]) @ rotation(degrees) + centre
    axes.add_patch(Polygon(corners.numpy(), facecolor=colour, edgecolor="white"))
    axes.set_aspect("equal")
    axes.set_axis_off()
    return float(centre[0]), float(centre[1])


@styled
def length_and_pose() -> Figure:
    """Show three sevens, their capsules' lengths, the seven's capsule, and what it draws."""
    with np.load(SAMPLE) as sample:
        sevens = torch.from_numpy(sample["test_images"][sample["test_labels"] == 7])[:, None] / 255
    model = capsctl.load("pretrained/mnist", device="cpu")
    capsules = model.capsules(sevens)  # [N,10,16]
    # Take sevens from both ends and the middle of the direction in which their capsules vary most.
    centred = capsules[:, 7] - capsules[:, 7].mean(0)
    order = (centred @ torch.linalg.svd(centred).Vh[0]).argsort()
    chosen = order[[4, len(order) // 2, -5]]

    figure = new_figure(8, 3.6)
    rows = figure.subplots(3, 4, width_ratios=[1, 2.4, 2.8, 1])
    for row, index in zip(rows, chosen, strict=True):
        show_image(row[0], sevens[index])
        colours = [BLUE if digit == 7 else GREY for digit in range(10)]
        row[1].bar(range(10), capsctl.ops.length(capsules[index]), color=colours)
        row[1].set(xticks=range(10), ylim=(0, 1), yticks=[0, 1])
        row[2].bar(range(16), capsules[index, 7], color=BLUE)
        row[2].set(xticks=[], ylim=(-0.75, 0.75), yticks=[-0.5, 0, 0.5])
        show_image(row[3], model.reconstruct(sevens[index][None])[0])
    titles = [
        "Input",
        "Each class capsule's length",
        "The 16 values of the 7's capsule",
        "Drawn from\nthose values",
    ]
    for axes, title in zip(rows[0], titles, strict=True):
        axes.set_title(title)
    return figure


@styled
def squash() -> Figure:
    """Show three vectors before and after the squash, and the curve of their lengths."""
    figure = new_figure(8, 2.5)
    before, after, curve = figure.subplots(1, 3)
    plane(before, "Before")
    plane(after, "After: the same directions")
    lengths = torch.linspace(0, 4, 100)[:, None]
    curve.plot(lengths, capsctl.ops.squash(lengths), color="black")
    curve.axhline(1, color=GREY, linestyle=":")
    curve.set(xlabel="length before", ylabel="length after")
    for length, tilt, colour in ((0.6, 70, ORANGE), (1.2, 10, "#2e7d32"), (2.4, -45, BLUE)):
        vector = torch.tensor([0, length]) @ rotation(tilt)
        squashed = capsctl.ops.squash(vector)
        arrow(before, vector, colour, 2)
        arrow(after, squashed, colour, 2)
        curve.plot(length, capsctl.ops.length(squashed), "o", color=colour)
    return figure


def draw_upright_objects(axes: Axes) -> None:
    """Draw an upright boat and house, with each part's capsule."""
    for (owner, colour), left in zip(OBJECTS.items(), (-1.0, 1.1), strict=True):
        for shape, (place, degrees) in LAYOUT[owner].items():
            centre = torch.tensor(place) + torch.tensor([left, 0])
            start = draw_shape(axes, shape, centre, degrees, (colour, 0.4))
            arrow(axes, torch.tensor([0, 0.7]) @ rotation(degrees), "black", start=start)
    axes.set(xlim=(-2, 1.9), ylim=(-1.2, 1.8), title="An upright boat and house")


@styled
def votes() -> Figure:
    """Show a boat's two parts, and their votes for a boat and for a house."""
    children, weight = toy_layer()
    cast = votes_of(children, weight)[0]  # [I,J,2]
    figure = new_figure(10.4, 2.6)
    upright, scene, *planes = figure.subplots(1, 4, width_ratios=[1.2, 1, 1.3, 1.3])
    draw_upright_objects(upright)
    plane(planes[0], "Their votes for a boat agree")
    plane(planes[1], "Their votes for a house do not")
    for child, (owner, shape) in enumerate(PARTS[:2]):
        centre = draw_part(scene, owner, shape, "#d5d5d5")
        arrow(scene, children[0, child], "black", start=centre)
        for parent, (axes, colour) in enumerate(zip(planes, OBJECTS.values(), strict=True)):
            arrow(axes, cast[child, parent], colour, 2)
            axes.plot(*1.1 * cast[child, parent], MARKERS[shape], color=colour, markersize=8)
    scene.set(xlim=(-2.4, 0.2), ylim=(-1.1, 1.4), title="Two parts in an image")
    return figure


@styled
def routing_frame(couplings: Tensor, iteration: int) -> Figure:
    """Show the scene and both parents' votes, under these couplings [I,J]."""
    cast = votes_of(*toy_layer())[0]  # [I,J,2]
    weighted = couplings[..., None] * cast
    parents = capsctl.ops.squash(weighted.sum(0))  # [J,2]
    figure = new_figure(8, 2.9, layout=None)
    figure.subplots_adjust(left=0.01, right=0.99, bottom=0.08, top=0.8, wspace=0.04)
    scene, *planes = figure.subplots(1, 3)
    figure.suptitle(f"Iteration {iteration}", fontsize=13, fontweight="bold")
    legend = "Dashed: a vote.    Coloured: the vote times its coupling.    Black: the parent."
    figure.text(0.66, 0.03, legend, ha="center")

    for parent, (axes, (name, colour)) in enumerate(zip(planes, OBJECTS.items(), strict=True)):
        plane(axes, f"The {name}'s capsule: length {capsctl.ops.length(parents[parent]):.2f}")
        for child, (_, shape) in enumerate(PARTS):
            x, y = cast[child, parent].tolist()
            axes.plot([0, x], [0, y], "--", color=GREY, linewidth=0.8)
            axes.plot(x, y, MARKERS[shape], color=colour, alpha=float(couplings[child, parent]))
            arrow(axes, weighted[child, parent], colour, 2)
        arrow(axes, parents[parent], "black", 3)
    for (owner, shape), shares in zip(PARTS, couplings, strict=True):
        certainty = 2 * float(shares.max()) - 1  # 0 for equal shares, which are drawn grey
        winner = np.array(to_rgb(list(OBJECTS.values())[int(shares.argmax())]))
        colour = certainty * winner + (1 - certainty) * np.array(to_rgb(GREY))
        x, y = draw_part(scene, owner, shape, colour)
        scene.text(x, y - 0.05, f"{shares[0]:.2f}", color="white", ha="center", va="center")
    scene.set(xlim=(-2.1, 2), ylim=(-1.15, 1.45), title="Each part's coupling to the boat")
    return figure


def save_routing(path: Path) -> None:
    """Write an animation that rests at each iteration, and glides from one to the next."""
    _, steps = dynamic_routing(*toy_layer(), ITERATIONS)
    frames, milliseconds = [], []
    for number, couplings in enumerate(steps):
        for share in (0.25, 0.5, 0.75, 1) if number else (1,):
            between = torch.lerp(steps[max(number - 1, 0)], couplings, share)
            picture = io.BytesIO()
            routing_frame(between[0], number + 1).savefig(picture, format="png", dpi=120)
            frames.append(Image.open(picture).convert("RGB"))
            milliseconds.append(2000 if share == 1 else 120)
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)


@styled
def margin_loss() -> Figure:
    """Show the loss of a present class and of an absent one, at each length."""
    figure = new_figure(5.5, 2.4)
    axes = figure.subplots()
    lengths = torch.linspace(0, 1, 101)[:, None]
    for is_present, label, colour in ((1, "is present", BLUE), (0, "is absent", ORANGE)):
        targets = torch.full_like(lengths, is_present)
        losses = capsctl.nn.margin_loss(lengths, targets, reduction="none")
        axes.plot(lengths, losses, color=colour, linewidth=2, label=f"the class {label}")
    axes.set(xlabel="length of the class's capsule", ylabel="loss", xticks=[0, 0.1, 0.5, 0.9, 1])
    axes.legend()
    return figure


if __name__ == "__main__":
    for draw in (length_and_pose, squash, votes, margin_loss):
        save_figure(draw(), IMAGES / f"primer-{draw.__name__.replace('_', '-')}.png")
    save_routing(IMAGES / "primer-routing.gif")
