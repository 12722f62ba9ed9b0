"""How a run with ordered classes is shown."""

import logging

from capsctl.commands.views.base import Report
from capsctl.commands.views.classes import ClassView
from capsctl.config import Config
from capsctl.data.spec import DataSpec
from capsctl.errors import some_of
from capsctl.figures.console import say
from capsctl.figures.regression import with_interval

log = logging.getLogger(__name__)


class OrdinalView(ClassView):
    """Shows kappa first, and then all that other classes have. The confusion matrix is in order."""

    @classmethod
    def announce(cls, config: Config, spec: DataSpec) -> None:
        log.info(f"Classes  {len(spec.classes)}, from the lowest: {some_of(spec.classes, 12)}")

    @classmethod
    def show_score(cls, report: Report) -> None:
        where = f"{report['data']}, {report['split']}"
        say(f"Quadratic kappa on {where}: {with_interval(report, 'kappa', '95% interval ')}")
        say(f"Mean error, in classes: {with_interval(report, 'mae')}")
        super().show_score(report)
