"""How a stacked capsule autoencoder is shown.

B images, M parts, K objects of E features, S offsets.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from capsctl.commands import perturb
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.inputs import ImageChoice
from capsctl.commands.views.base import Report, Row, spread_evenly
from capsctl.commands.views.classes import ClassView
from capsctl.config import Config
from capsctl.data.batches import plain_batch, plain_batches
from capsctl.data.holdout import limited
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError
from capsctl.figures import clusters, parts, pictures
from capsctl.figures.canvas import save_figure
from capsctl.figures.console import say
from capsctl.figures.html import Details
from capsctl.figures.pictures import Caption
from capsctl.models import Network, Output
from capsctl.models.scae import SCAE, Parse
from capsctl.nn.readout import Readout
from capsctl.nn.refitted import ClassAxes
from capsctl.ops.poses import Pose
from capsctl.tasks import Task
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

_FAVOURITES = 8  # images that are shown for each object
_MEASURED_IMAGES = 2000
_POSE_UNIT = 0.1  # of half the canvas, a radian, or the size
_POSE_ROWS = ("right", "down", "turn", "width", "height", "shear")


class AutoencoderView(ClassView):
    """Shows parts, objects and clusters, and if there are labels, all that a classifier has."""

    @property
    def model(self) -> SCAE:
        return cast(SCAE, self.network.encoder)

    @classmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        if spec.labelled:
            super().announce(config, spec)
        log.info(f"Clusters {spec.clusters}, to be found without labels")

    @classmethod
    def training_pictures(cls, network: Network, images: Tensor) -> dict[str, list[Tensor]]:
        """Give the reconstructions by parts and by objects, and the templates."""
        model, shown = cast(SCAE, network.encoder), spread_evenly(images)
        return {
            "reconstructions": [model.target(shown), *_drawings(model, shown).values()],
            "templates": [parts.template_sheet(model.templates.shown())[None]],
        }

    @classmethod
    def show_score(cls, report: Report) -> None:
        if report["accuracy"] is not None:
            super().show_score(report)
        clusters.show_summary(report)

    @classmethod
    def show_details(cls, report: Report) -> None:
        clusters.show_clusters(report)
        clusters.show_losses(report)
        if report["accuracy"] is not None:
            say()
            super().show_details(report)

    def true_captions(self, targets: Tensor) -> list[Caption]:
        if not self.network.spec.labelled:
            return [Caption("")] * len(targets)
        return super().true_captions(targets)

    def predicted_captions(
        self, task: Task, scores: Tensor, targets: Tensor | None = None
    ) -> list[Caption]:
        return super().predicted_captions(task, scores, targets if task.spec.labelled else None)

    def prediction_rows(self, outputs: Mapping[str, Tensor], top_k: int | None) -> list[Row]:
        """Add each image's cluster to what a classifier says of it."""
        readout, rows = self.network.readout, super().prediction_rows(outputs, top_k)
        assert isinstance(readout, Readout)
        found = readout.clusters(outputs["presences"].to(readout.centres.device))
        return [row | {"cluster": n} for row, n in zip(rows, found.tolist(), strict=True)]

    def csv_columns(self, guesses: int) -> list[str]:
        return [*super().csv_columns(guesses), "cluster"]

    def require_pictures(self) -> None:
        """Refuse nothing, as an autoencoder needs no decoder to draw."""

    def reconstruction_rows(
        self, images: Tensor, output: Output, targets: Tensor | None
    ) -> dict[str, Tensor]:
        """Give the inputs, their edges if those are what is drawn, and both reconstructions."""
        rows = {"input": images}
        if self.model.config.target == "edges":
            rows["edges"] = self.model.target(images)
        return rows | _drawings(self.model, images)

    def pick(self, choice: ImageChoice) -> tuple[Tensor, int]:
        if choice.class_name is not None and not self.network.spec.labelled:
            raise UserError("This run's images have no classes. Use --index or --image.")
        return super().pick(choice)

    @torch.no_grad()
    def perturb_dims(
        self, choice: ImageChoice, steps: perturb.Steps, out: Path | None, principal: bool
    ) -> Path:
        """Change the pose, then the features, of the object that explains most of the parts."""
        offsets = steps.offsets(in_deviations=True)
        parse = self.model.parse(self.pick(choice)[0])
        out = perturb.picture_path(self.run, out, principal)
        chosen = int((parse.posterior[0] @ parse.parts.presence[0]).argmax())
        directions = self._directions(chosen, principal)
        # One picture at a time, as each is a mixture of all the parts at the image's full size.
        grid = torch.empty(len(_POSE_ROWS) + len(directions), len(offsets), *self._image_shape)
        for column, offset in enumerate(offsets):
            for row, votes in enumerate(self._changed_votes(parse, chosen, offset, directions)):
                grid[row, column] = self.model.draw_votes(parse, votes)[0]

        if principal:
            names = [*_POSE_ROWS, *(f"axis {n + 1}" for n in range(len(directions)))]
        else:
            names = [*_POSE_ROWS, *(f"feature {n}" for n in range(len(directions)))]
        if out.suffix.lower() == ".gif":
            pictures.save_perturbation_gif(grid, offsets, out, names=names)
            return out
        title = f"The strongest object, number {chosen}: its pose, then its features"
        across = f"change: {_POSE_UNIT:g} of a pose's value, or a feature's standard deviation"
        save_figure(pictures.labelled_grid(grid, offsets, names, title=title, xlabel=across), out)
        return out

    @property
    def _image_shape(self) -> tuple[int, int, int]:
        return self.network.spec.channels, *self.network.spec.size

    def _changed_votes(
        self, parse: Parse, chosen: int, offset: float, directions: Tensor
    ) -> list[Pose]:
        """Give the votes with one object changed by `offset`, in each way. The others stay."""
        amounts = directions.new_zeros(1, parse.posterior.shape[1], 1)  # [1,K,1]
        amounts[:, chosen] = offset
        moved = [move.after(parse.objects.votes) for move in _moves(_POSE_UNIT * amounts)]
        features = (parse.objects.features + amounts * direction for direction in directions)
        return moved + [self.model.objects.vote(changed).votes for changed in features]

    def _directions(self, chosen: int, principal: bool) -> Tensor:
        """Give E directions [E,E] for an object's features, each a standard deviation long.

        They are measured on the tenth of the training images that have most of that object.
        """
        config = self.run.config
        split = limited(self.run.split("train"), _MEASURED_IMAGES, config.seed)
        batches = plain_batches(split, self.network.spec, default_batch_size(config))
        outputs = [self.model(batch.images)[:2] for batch in batches]
        presences, features = (torch.cat(part)[:, chosen] for part in zip(*outputs, strict=True))
        features = features[presences.topk(min(len(split), max(2, len(split) // 10))).indices]
        if not principal:
            return features.std(0).diag()
        axes = ClassAxes(1, features.shape[1])
        axes.measure(0, features)
        return (axes.directions[0] * axes.spread[0][:, None]).to(features)

    @torch.no_grad()
    def inspect(self, choice: ImageChoice, limit: int, out: Path | None) -> Report:
        """Draw the templates, and the test images that each object answers to most."""
        if choice != ImageChoice():
            raise UserError(
                "An autoencoder is inspected on many images. For one, use `reconstruct`."
            )
        run, model, spec = self.run, self.model, self.network.spec
        split, rows = limited(run.split("test"), limit, run.config.seed), []
        for batch in plain_batches(split, spec, default_batch_size(run.config)):
            parse = model.parse(batch.images)
            rows.append((parse.parts.presence, model.presences(parse)))
        of_parts, of_objects = (torch.cat(column) for column in zip(*rows, strict=True))
        best = of_objects.topk(min(_FAVOURITES, len(split)), dim=0).indices.T  # [K,count]
        favourites = plain_batch(split, best.flatten(), spec).images.unflatten(0, best.shape)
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

    @classmethod
    def show_inspection(cls, report: Report) -> None:
        clusters.show_capsules(report)

    def add_to_page(self, details: Details, found: Evaluation) -> None:
        super().add_to_page(details, found)
        details.add("reconstructions", self.test_reconstructions(10))


def _drawings(model: SCAE, images: Tensor) -> dict[str, Tensor]:
    """Draw images [B,C,H,W] from their parts, and from where the objects expect those parts."""
    parse = model.parse(images)
    return {
        "parts": parts.in_own_colours(model.draw_parts(parse)),
        "objects' votes": model.draw_votes(parse),
    }


def _moves(amounts: Tensor) -> list[Pose]:
    """Give each motion of `_POSE_ROWS` by these amounts, about the middle of the canvas."""
    one, zero = torch.ones_like(amounts), torch.zeros_like(amounts)
    still = Pose(one, zero, zero, zero, one, zero)
    cos, sin = amounts.cos(), amounts.sin()
    return [
        still._replace(x=amounts),
        still._replace(y=amounts),
        still._replace(xx=cos, xy=-sin, yx=sin, yy=cos),
        still._replace(xx=amounts.exp()),
        still._replace(yy=amounts.exp()),
        still._replace(xy=amounts),
    ]
