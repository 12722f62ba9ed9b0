"""`reconstruct`, `perturb-dims` and `inspect` for stacked capsule autoencoders.

B images, M parts, K objects of E features, S offsets.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsctl.data.batches import plain_batch, plain_batches
from capsctl.data.holdout import limited
from capsctl.data.kinds.points import as_points
from capsctl.errors import UserError
from capsctl.figures import parts, pictures
from capsctl.figures.canvas import FORMATS, Figure, check_format, save_figure
from capsctl.models.constellation import ConstellationAutoencoder
from capsctl.models.scae import SCAE
from capsctl.nn.refitted import ClassAxes
from capsctl.ops.poses import Pose
from capsctl.run.trained import TrainedRun
from capsctl.tasks.scoring import default_batch_size

_FAVOURITES = 8
_MEASURED_IMAGES = 2000
_POSE_UNIT = 0.1  # of half the canvas, a radian, or the size
_POSE_ROWS = ("right", "down", "turn", "width", "height", "shear")


def scae_of(run: TrainedRun) -> SCAE:
    run.network.require_images()
    if not isinstance(run.network.encoder, SCAE):
        raise UserError("This model is no autoencoder, so it has no objects. See scae/mnist-fast.")
    return run.network.encoder


@torch.no_grad()
def reconstruction_rows(model: SCAE, images: Tensor) -> dict[str, Tensor]:
    parse = model.parse(images)
    edges = {"edges": model.target(images)} if model.config.target == "edges" else {}
    drawn = {
        "parts": parts.in_own_colours(model.draw_parts(parse)),
        "objects' votes": model.draw_votes(parse),
    }
    return {"input": images} | edges | drawn


@torch.no_grad()
def constellations(run: TrainedRun, model: ConstellationAutoencoder, count: int) -> Figure:
    """The first test samples that have any points."""
    split = run.split("test")
    images, shapes, _ = plain_batch(
        split, torch.arange(min(2 * count + 20, len(split))), run.network.spec
    )
    chosen = (shapes >= 0).any(1).nonzero()[:count, 0]
    objects, _, winners, _ = model.parse(images[chosen])
    votes = torch.stack([objects.votes.x, objects.votes.y], dim=-1)
    shown = as_points(images[chosen])[0], shapes[chosen], winners, votes
    return parts.constellations_picture(*(x.cpu() for x in shown))


def _moves(a: Tensor) -> list[Pose]:
    """Each of `_POSE_ROWS` by the amounts `a`, about the middle of the canvas."""
    still = Pose(1 + 0 * a, 0 * a, 0 * a, 0 * a, 1 + 0 * a, 0 * a)
    turned = still._replace(xx=a.cos(), xy=-a.sin(), yx=a.sin(), yy=a.cos())
    moved = [still._replace(x=a), still._replace(y=a), turned]
    return [*moved, still._replace(xx=a.exp()), still._replace(yy=a.exp()), still._replace(xy=a)]


def _directions(run: TrainedRun, chosen: int, principal: bool) -> Tensor:
    """[E,E], each a standard deviation long, among the images that have most of that object."""
    split = limited(run.split("train"), _MEASURED_IMAGES, run.config.seed)
    batches = plain_batches(split, run.network.spec, default_batch_size(run.config))
    outputs = [run.network.encoder(batch.images)[:2] for batch in batches]
    presences, features = (torch.cat(column)[:, chosen] for column in zip(*outputs, strict=True))
    features = features[presences.topk(min(len(split), max(2, len(split) // 10))).indices]
    if not principal:
        return features.std(0).diag()
    axes = ClassAxes(1, features.shape[1])
    axes.measure(0, features)
    return (axes.directions[0] * axes.spread[0][:, None]).to(features)


@torch.no_grad()
def perturb_dims(
    run: TrainedRun, image: Tensor, offsets: Sequence[float], out: Path | None, principal: bool
) -> Path:
    """Of the object that explains most of the image's parts. The other objects stay."""
    model, amounts = scae_of(run), torch.tensor(offsets, device=image.device)
    out = out or run.figure_path(f"perturbations{'-principal' * principal}.png")
    check_format(out, (*FORMATS, ".gif"))
    parse = model.parse(image.expand(len(offsets), -1, -1, -1))
    chosen = int((parse.posterior[0] @ parse.parts.presence[0]).argmax())
    is_chosen = (torch.arange(parse.posterior.shape[1], device=image.device) == chosen)[:, None]
    amounts = is_chosen * amounts[:, None, None]  # [S,K,1]
    moves = _moves(_POSE_UNIT * amounts)
    rows = [model.draw_votes(parse, move @ parse.objects.votes) for move in moves]
    for direction in _directions(run, chosen, principal):
        features = parse.objects.features + amounts * direction
        rows.append(model.draw_votes(parse, model.objects.vote(features).votes))
    kind = "axis" if principal else "feature"
    names = [*_POSE_ROWS, *(f"{kind} {n + principal}" for n in range(len(rows) - len(_POSE_ROWS)))]
    if out.suffix.lower() == ".gif":
        pictures.save_perturbation_gif(torch.stack(rows), offsets, out, names=names)
        return out
    title = f"The strongest object, number {chosen}: its pose, then its features"
    across = f"change: {_POSE_UNIT:g} of a pose's value, or a feature's standard deviation"
    save_figure(
        pictures.labelled_grid(torch.stack(rows), offsets, names, title=title, xlabel=across), out
    )
    return out


@torch.no_grad()
def inspect(run: TrainedRun, limit: int, out: Path | None) -> dict[str, Any]:
    model, size = scae_of(run), run.network.spec
    split = limited(run.split("test"), limit, run.config.seed)
    parses = map(
        model.parse, (b.images for b in plain_batches(split, size, default_batch_size(run.config)))
    )
    rows = [(parse.parts.presence, model.presences(parse)) for parse in parses]
    of_parts, of_objects = (torch.cat(column) for column in zip(*rows, strict=True))
    best = of_objects.topk(min(_FAVOURITES, len(split)), dim=0).indices.T  # [K,count]
    favourites = plain_batch(split, best.flatten(), size).images.unflatten(0, best.shape)
    part_means, object_means = of_parts.mean(0).tolist(), of_objects.mean(0).tolist()
    figures = {
        "templates.png": parts.templates_picture(model.templates.shown(), part_means),
        "objects.png": parts.favourites_picture(favourites, object_means),
    }
    paths = [out / name if out else run.figure_path(name) for name in figures]
    for path, figure in zip(paths, figures.values(), strict=True):
        save_figure(figure, path)
    return {
        "run": run.name,
        "data": run.config.data.title,
        "images": len(split),
        "part_presences": part_means,
        "object_presences": object_means,
        "figures": list(map(str, paths)),
    }
