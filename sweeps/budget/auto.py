"""`sweep=auto`: chooses each next trial from the results so far, the time left and the speed measured on the way.

It keeps nothing but what the trials tell, so a resumed sweep goes on where it was.
"""

from collections.abc import Iterator

from sweeps.budget.frozen import AMPLE_VIEWS, FOR_SCANS, Frozen, Price, error_of
from sweeps.budget.outlook import Outlook, Step
from sweeps.budget.teaching import Teaching
from sweeps.budget.tuning import LEAST_USEFUL_SIDE, Tuning
from sweeps.search.plan import FIRST_STAGE
from sweeps.store.records import PROBING
from trainer.config.settings import Settings

PRICE_WITHOUT_TUNING = Price(0.15)
"""Other frozen backbones still compete for the time."""


class Planner:
    def __init__(self, outlook: Outlook) -> None:
        self._outlook, self._frozen = outlook, Frozen(outlook)
        self._tuning = Tuning(outlook, self._frozen)
        self._offered = [trial.params for trial in outlook.trials]
        """Also those that turned out to equal another trial, and so got none."""

    def next(self) -> tuple[Step, Settings] | None:
        """None if nothing is worth starting, at least until a running trial has ended."""
        outlook = self._outlook
        for step in self._steps():
            point, settings = outlook.free(step.point), outlook.settings(step.point)
            if not settings or point in self._offered or not (step.is_needed or outlook.fits(step)):
                continue
            if step.stage == FIRST_STAGE and not (step.is_needed or outlook.keeps_limits(step.point)):
                continue
            if outlook.fetch_weights(settings):  # That may have failed, or taken long.
                return self.next()
            self._offered.append(point)
            if not (settings := outlook.plan.settle(point)[0]):
                continue
            outlook.budget.reserve = outlook.ending(None if step.stage == PROBING else point)
            return step._replace(point=point), settings
        return None

    def _steps(self) -> Iterator[Step]:
        """In the order of preference."""
        frozen, tuning = self._frozen, self._tuning
        if not frozen.is_possible:
            yield from tuning.steps()
        elif not (best := frozen.best):
            if frozen.is_a_detour:
                yield from tuning.deep_steps(LEAST_USEFUL_SIDE)
            yield from frozen.first_steps()
        else:
            if frozen.needs_views:  # They gain more than a stronger backbone does.
                yield from frozen.more_views(best, FOR_SCANS, AMPLE_VIEWS)
            if (teaching := Teaching(self._outlook, frozen)).is_called_for(best):
                yield from teaching.steps(best)
            else:
                yield from frozen.growth(best, tuning.price or PRICE_WITHOUT_TUNING)
            yield from tuning.deep_steps()
            yield from frozen.single_models(best)
            if error_of(best) > 0:
                yield from frozen.more_views(best, tuning.augmentation()[0])
                yield from frozen.growth(best, Price(0))
                yield from tuning.steps()
