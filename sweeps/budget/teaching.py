"""Under a limit: a short fine-tuning of the small backbone alone, then a team of large ones, and then its student."""

from collections.abc import Iterator

from sweeps.budget.candidates import joined
from sweeps.budget.frozen import Frozen, Price, error_of
from sweeps.budget.outlook import Outlook, Step
from sweeps.budget.tuning import Tuning
from sweeps.search.plan import FIRST_STAGE
from sweeps.store.records import TEACHING, Trial

ALONE_SHARE, TEACHER_SHARE = 0.1, 0.25
"""Of the budget."""
PRICE = Price(0.1)
LEAST_ERRORS_LEFT = 0.65
"""Of the frozen model's, by that short fine-tuning. With fewer, no frozen team will be good enough to teach."""
MOST_ERRORS_OF_A_TEACHER = 0.85
"""Of those of the small backbone alone."""
USUAL_TEACHER = "dinov2_s"


class Teaching:
    def __init__(self, outlook: Outlook, frozen: Frozen) -> None:
        self._outlook, self._frozen = outlook, frozen

    def is_called_for(self, best: Trial) -> bool:
        """Not where the limits leave room to join a large backbone itself."""
        outlook, frozen = self._outlook, self._frozen
        if USUAL_TEACHER not in frozen.names or frozen.needs_views or not error_of(best):
            return False
        larger = frozen.point(joined(frozen.team_of(best), frozen.members(USUAL_TEACHER)[0]))
        may_teach = {"train.teacher", "backbone.resolution"} <= {*outlook.free(larger | {"train.teacher": ""})}
        return may_teach and "head" in larger and bool(outlook.settings(larger)) and not outlook.keeps_limits(larger)

    def steps(self, best: Trial) -> Iterator[Step]:
        """`best` is the best frozen trial within the limits."""
        outlook, frozen, budget = self._outlook, self._frozen, self._outlook.budget.seconds
        tuned = [trial for trial in outlook.trials if trial.stage == FIRST_STAGE and "train.epochs" in trial.params]
        if not (alone := next((trial for trial in tuned if trial.state in ("complete", "unfinished")), None)):
            yield from Tuning(outlook, frozen, most_seconds=ALONE_SHARE * budget).deep_steps()
            return
        if alone.state == "complete" and error_of(alone) < LEAST_ERRORS_LEFT * error_of(best):
            return
        teacher, since = frozen.strongest or best, outlook.trials[alone.number + 1 :]
        if not any("train.teacher" in trial.params for trial in since):
            left = TEACHER_SHARE * budget - sum(trial.seconds for trial in since if trial.is_probe) / outlook.workers
            for step in frozen.growth(teacher, PRICE, left):
                is_beyond = step.stage == FIRST_STAGE and not outlook.keeps_limits(step.point)
                yield step._replace(stage=TEACHING) if is_beyond else step
        is_ready = alone.state == "complete" and all(trial.state != "unfinished" for trial in since if trial.is_probe)
        if is_ready and teacher.is_teacher and error_of(teacher) <= MOST_ERRORS_OF_A_TEACHER * error_of(alone):
            yield from Tuning(outlook, frozen, teacher=frozen.team_of(teacher)).deep_steps()
