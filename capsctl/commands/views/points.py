"""How a run that groups points into shapes is shown."""

from pathlib import Path
from typing import NoReturn, cast

import torch

from capsctl.commands import perturb
from capsctl.commands.evaluate.scoring import Evaluation
from capsctl.commands.inputs import ImageChoice
from capsctl.commands.views.base import Report, View
from capsctl.commands.views.classes import ClassView
from capsctl.config import Config
from capsctl.data.batches import plain_batch
from capsctl.data.kinds.points import Points
from capsctl.data.spec import DataSpec
from capsctl.figures import clusters, parts
from capsctl.figures.canvas import Figure
from capsctl.figures.console import say
from capsctl.figures.html import Details
from capsctl.models.constellation import ConstellationAutoencoder


class PointsView(View):
    """Draws each sample's points in the colours of the objects that they were given to."""

    @classmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        ClassView.announce(config, spec)

    @classmethod
    def show_score(cls, report: Report) -> None:
        where = f"{report['data']}, {report['split']}"
        counts = f"{report['correct']:,} of {report['total']:,}"
        say(f"Points given to the right shape on {where}: {report['accuracy']:.2%} ({counts})")

    @classmethod
    def show_details(cls, report: Report) -> None:
        clusters.show_losses(report)

    def require_pictures(self) -> None:
        """Refuse nothing, as the objects' votes can always be drawn."""

    @torch.no_grad()
    def test_reconstructions(self, count: int) -> Figure:
        """Draw the first test samples that have any points."""
        split, spec = self.run.split("test"), self.network.spec
        candidates = torch.arange(min(2 * count + 20, len(split)))
        inputs, shapes, _ = plain_batch(split, candidates, spec)
        chosen = (shapes >= 0).any(1).nonzero()[:count, 0]
        grouping = cast(ConstellationAutoencoder, self.network.encoder).parse(inputs[chosen])
        votes = torch.stack([grouping.objects.votes.x, grouping.objects.votes.y], dim=-1)
        shown = Points(spec).preview(inputs[chosen]), shapes[chosen], grouping.winners, votes
        return parts.constellations_picture(*(tensor.cpu() for tensor in shown))

    def perturb_dims(
        self, choice: ImageChoice, steps: perturb.Steps, out: Path | None, principal: bool
    ) -> NoReturn:
        """Refuse, as this command is about one image, and points have none."""
        Points(self.network.spec).require_files()

    def inspect(self, choice: ImageChoice, limit: int, out: Path | None) -> NoReturn:
        """Refuse, as this command is about images."""
        Points(self.network.spec).require_files()

    def add_to_page(self, details: Details, found: Evaluation) -> None:
        details.add("reconstructions", self.test_reconstructions(10))
