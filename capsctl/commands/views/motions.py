"""How a transforming auto-encoder is shown. B images, K capsules, S offsets."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from capsctl.commands import perturb
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.inputs import ImageChoice
from capsctl.commands.views.base import Chart, Report, Row, View, spread_evenly
from capsctl.config import Config
from capsctl.config.pose_models import TransformingConfig
from capsctl.data.batches import plain_batch, plain_batches
from capsctl.data.geometry import linear_maps
from capsctl.data.holdout import balanced_order, limited
from capsctl.data.spec import DataSpec
from capsctl.errors import UserError, counted
from capsctl.figures import clusters, motions, pictures
from capsctl.figures.canvas import Figure, save_figure
from capsctl.figures.console import say
from capsctl.figures.html import Details
from capsctl.models import Network
from capsctl.models.transforming import Motion, TransformingAutoencoder
from capsctl.tasks.scoring import default_batch_size

log = logging.getLogger(__name__)

_IMAGES_SHOWN = 10
_CHARTED_IMAGES = 300
_MOST_CAPSULES_SHOWN = 60
# What one step of `perturb-dims` does to an affine pose, besides the shifts of a pixel.
_DEGREES, _SCALE, _SHEAR = 10, 0.07, 0.1


class MotionsView(View):
    """Shows what a pose is: how it follows an image, and how the drawing follows it."""

    why_no_explanation = (
        "A transforming auto-encoder gives no class to explain. `capsctl inspect` draws what each "
        "capsule looks at."
    )
    first_charts = ("motions",)

    @property
    def model(self) -> TransformingAutoencoder:
        return cast(TransformingAutoencoder, self.network.encoder)

    @classmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        model = cast(TransformingConfig, config.model)
        more = ", with turns, scaling and shear" if model.motion == "affine" else ""
        log.info(f"Motions  shifts of up to {model.max_shift:g} pixels{more}; no labels are used")

    @classmethod
    def training_pictures(cls, network: Network, images: Tensor) -> dict[str, list[Tensor]]:
        """Give some images, the drawings of them moved, and the really moved images."""
        shown = spread_evenly(images)
        _, drawn, moved = _move_at_random(cast(TransformingAutoencoder, network.encoder), shown)
        return {"reconstructions": [shown, drawn, moved]}

    # `eval`.

    @classmethod
    def show_score(cls, report: Report) -> None:
        where = f"{report['data']}, {report['split']} ({counted(report['total'], 'image')})"
        say(f"Mean error of a shift read from poses on {where}: {report['shift_error']:.3f} pixels")
        say(
            f"The poses move {report['slope']:.2f} pixels for each pixel of shift. If they never "
            f"moved, the error would be {report['mean_shift']:.3f}"
        )

    @classmethod
    def show_details(cls, report: Report) -> None:
        clusters.show_losses(report)

    def charts(self) -> dict[str, Chart]:
        def of_some_images(found: Evaluation) -> Figure:
            chosen = balanced_order(found.split.strata.cpu(), 0)[:_IMAGES_SHOWN]
            return self.own_reconstructions(plain_batch(found.split, chosen, self.task.spec).images)

        return {"motions": of_some_images}

    def prediction_table(self, found: Evaluation) -> Iterator[Sequence[object]]:
        """Give each image's true shift and the one that was read, as "right down"."""
        yield ["path", "label", "predicted", "shift_error"]
        errors = self.task.outcomes(found.scored).tolist()
        for name, shifts, error in zip(found.names, found.scored.scores, errors, strict=True):
            read, true = (f"({right:.3f}, {down:.3f})" for right, down in shifts.tolist())
            yield [name, true, read, round(error, 4)]

    # `predict`.

    def prediction_rows(self, outputs: Mapping[str, Tensor], top_k: int | None) -> list[Row]:
        pairs = zip(outputs["presences"].tolist(), outputs["capsules"].tolist(), strict=True)
        return [{"presences": presences, "poses": poses} for presences, poses in pairs]

    def plain_cells(self, row: Row) -> list[str]:
        """Give the most present capsule with its pose."""
        number = row["presences"].index(max(row["presences"]))
        pose = " ".join(f"{value:.2f}" for value in row["poses"][number])
        return [f"capsule {number}", f"presence {row['presences'][number]:.2f}", f"pose {pose}"]

    def csv_header(self, top_k: int | None) -> list[str]:
        if top_k:
            raise UserError("This model gives poses, and no classes. Leave out --top-k.")
        entries = [f"pose{n}" for n in range(9)] if self.model.is_affine else ["x", "y"]
        capsules = range(self.model.config.capsules)
        return [f"{name}_{number}" for number in capsules for name in ("presence", *entries)]

    def csv_cells(self, row: Row) -> list[object]:
        pairs = zip(row["presences"], row["poses"], strict=True)
        return [round(value, 4) for presence, pose in pairs for value in (presence, *pose)]

    # `reconstruct`.

    def require_pictures(self) -> None:
        """Refuse nothing, as the capsules themselves draw."""

    def test_reconstructions(self, count: int) -> Figure:
        split = self.run.split("test")
        chosen = balanced_order(split.strata.cpu(), 0)[:count]
        return self.own_reconstructions(plain_batch(split, chosen, self.network.spec).images)

    @torch.no_grad()
    def own_reconstructions(self, images: Tensor, names: Sequence[str] = ()) -> Figure:
        """Give each image [B,C,H,W] a random motion, and draw what the network makes of that."""
        motion, drawn, moved = _move_at_random(self.model, images)
        texts = [self._in_words(*one) for one in zip(*motion, strict=True)]
        return motions.motions_picture(images.cpu(), drawn.cpu(), moved.cpu(), texts)

    def _in_words(self, linear_map: Tensor, shift: Tensor) -> str:
        right, down = shift.tolist()
        text = (
            f"{'→' if right > 0 else '←'}{abs(right):.1f} {'↓' if down > 0 else '↑'}{abs(down):.1f}"
        )
        if not self.model.is_affine:
            return text
        _, (minus_sin, cos) = linear_map.tolist()  # each times the scale; see `linear_maps`
        degrees, scale = math.degrees(math.atan2(-minus_sin, cos)), math.hypot(minus_sin, cos)
        return f"{text}\n{'↺' if degrees > 0 else '↻'}{abs(degrees):.0f}° size {scale:.2f}"

    # `perturb-dims` and `inspect`.

    def capsule_named(self, name: str) -> int:
        raise UserError("This model knows no classes. Use --index or --image.")

    @torch.no_grad()
    def perturb_dims(
        self, choice: ImageChoice, steps: perturb.Steps, out: Path | None, principal: bool
    ) -> Path:
        """Draw one image with all of its poses moved together, in each way that they can move."""
        if principal:
            raise UserError("These poses have axes with a known meaning. Leave out --axes.")
        reach = self.model.config.max_shift if steps.extent is None else steps.extent
        offsets = perturb.offsets_for(reach, reach / 4 if steps.step is None else steps.step)
        out = perturb.picture_path(self.run, out, principal)
        presences, poses = self.model.recognize(
            self.pick(choice)[0].expand(len(offsets), -1, -1, -1)
        )
        moves = _each_way(poses.new_tensor(offsets), self.model.is_affine)
        grid = torch.stack(
            [self.model.draw(presences, self.model.moved_poses(poses, m)) for m in moves.values()]
        )
        if out.suffix.lower() == ".gif":
            pictures.save_perturbation_gif(grid, offsets, out, names=list(moves))
            return out
        title, across = "One image, drawn with all its poses moved", "the change, in pixels"
        if self.model.is_affine:
            across += f", or in steps of {_DEGREES}°, {_SCALE:.0%} of the size, {_SHEAR} of shear"
        save_figure(
            pictures.labelled_grid(grid, offsets, [*moves], title=title, xlabel=across), out
        )
        return out

    def inspect(self, choice: ImageChoice, limit: int, out: Path | None) -> Report:
        """Draw how each capsule's x follows a shift, and each capsule's fields in one image."""
        fields = self._fields_picture(self.pick(choice)[0])
        chart, slopes, count = self._poses_chart(limit)
        figures = {"poses.png": chart, "fields.png": fields}
        paths = [out / name if out else self.run.figure_path(name) for name in figures]
        for path, figure in zip(paths, figures.values(), strict=True):
            save_figure(figure, path)
        return {
            "run": self.run.name,
            "data": self.run.config.data.title,
            "images": count,
            "slopes": slopes,
            "figures": list(map(str, paths)),
        }

    @classmethod
    def show_inspection(cls, report: Report) -> None:
        slopes = report["slopes"]
        say(
            f"For each pixel that an image moves right, a capsule's x moves by {min(slopes):.2f} "
            f"to {max(slopes):.2f} ({counted(len(slopes), 'capsule')})"
        )
        say("\n".join(report["figures"]))

    @torch.no_grad()
    def _poses_chart(self, limit: int) -> tuple[Figure, list[float], int]:
        """Shift test images at random. Gives the chart, each capsule's slope, and their count."""
        model, config, rows = self.model, self.run.config, []
        split = limited(self.run.split("test"), limit, config.seed)
        for images, _, _ in plain_batches(split, self.network.spec, default_batch_size(config)):
            motion = model.random_shifts(model.random_keys(images))
            _, each = model.read_shifts(images, model.moved_images(images, motion))
            rows.append((motion.shifts[:, 0], each[..., 0]))
        shifts, changes = (torch.cat(column).cpu() for column in zip(*rows, strict=True))
        slopes = (shifts @ changes / shifts.square().sum()).tolist()
        shown = shifts[:_CHARTED_IMAGES], changes[:_CHARTED_IMAGES]
        return motions.poses_chart(*shown, slopes[:_MOST_CAPSULES_SHOWN]), slopes, len(split)

    def _fields_picture(self, image: Tensor) -> Figure:
        """Draw where each capsule looks in an image [1,C,H,W], and what it draws of it."""
        model, shown = self.model, slice(_MOST_CAPSULES_SHOWN)
        x_entry = 2 if model.is_affine else 0
        pulls = torch.func.jacrev(lambda x: model.recognize(x[None])[1][0, shown, x_entry])(
            image[0]
        )
        presences, poses = model.recognize(image)
        adds = model.contributions(presences, poses)[0, shown]  # [K,C,H,W], as `pulls` are
        found = image[0], pulls.sum(1), adds.mean(1), presences[0, shown]
        return motions.fields_picture(*(tensor.detach().cpu() for tensor in found))

    def add_to_page(self, details: Details, found: Evaluation) -> None:
        details.add("reconstructions", self.test_reconstructions(_IMAGES_SHOWN))
        details.add("poses", self._poses_chart(_CHARTED_IMAGES)[0])


def _move_at_random(
    model: TransformingAutoencoder, images: Tensor
) -> tuple[Motion, Tensor, Tensor]:
    """Give a motion for each image, the drawings from the moved poses, and the moved images."""
    motion = model.random_motions(model.random_keys(images))
    presences, poses = model.recognize(images)
    drawn = model.draw(presences, model.moved_poses(poses, motion))
    return motion, drawn, model.moved_images(images, motion)


def _each_way(offsets: Tensor, is_affine: bool) -> dict[str, Motion]:
    """Name each simple motion, by these amounts [S]."""
    zero, one = torch.zeros_like(offsets), torch.ones_like(offsets)
    moves = {
        "right": Motion.shift(torch.stack([offsets, zero], dim=1)),
        "down": Motion.shift(torch.stack([zero, offsets], dim=1)),
    }
    if is_affine:
        no_shift, size = offsets.new_zeros(len(offsets), 2), (_SCALE * offsets).exp()
        moves["turn"] = Motion(linear_maps(_DEGREES * offsets, zero, one, one), no_shift)
        moves["size"] = Motion(linear_maps(zero, zero, size, size), no_shift)
        moves["shear"] = Motion(linear_maps(zero, _SHEAR * offsets, one, one), no_shift)
    return moves
