"""What to try next: a few commands, each with the reason that the results give for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sweeps.budget import starts
from sweeps.report.advice.commands import Commands, Words, overrides
from sweeps.report.advice.limits import MORE_EPOCHS, Edge, is_nearly_perfect
from sweeps.report.advice.shell import pasteable
from sweeps.report.verdict import Verdict
from sweeps.report.wording import counted, named
from sweeps.store.folder import SweepState
from sweeps.store.records import Trial, shorten
from trainer.config.optimizers import Adam
from trainer.scoring.predictions import Predictions

MOST_STEPS = 3
MORE_TIME, MORE_SEEDS = 3, 3
LEAST_SURE_MISTAKES, LEAST_SURE_SHARE = 2, 0.005
TUNED_EPOCHS, TUNED_BATCH = 8, 32


@dataclass(frozen=True)
class NextStep:
    kind: str
    reason: str
    words: Words

    @property
    def command(self) -> str:
        return pasteable(self.words)

    def as_json(self) -> dict[str, str]:
        return {"kind": self.kind, "reason": self.reason, "command": self.command}


def _fine_tuning(best: Trial, images: int) -> Words:
    """As `sweep=auto` starts one. A group's file also undoes what suited a frozen backbone, such as a high rate."""
    settings = best.typed_settings()
    values: dict[str, object] = {"head": "linear", "head.depths": 4, "optimizer": "adam", "schedule": "cosine"}
    if settings.backbone.weights == "random":
        values |= {"freeze": "none"}
    elif starts.has_own_rates(settings.backbone):
        values |= {"freeze": "top", "freeze.depth": starts.DEPTH, **starts.SOLVED_HEAD}
    else:
        is_fresh = TUNED_EPOCHS * images >= starts.UPDATES_FOR_A_FRESH_HEAD * TUNED_BATCH
        factor = starts.FROM_A_FRESH_HEAD if is_fresh else starts.FROM_A_SOLVED_HEAD
        values |= {
            "freeze": "top",
            "freeze.depth": starts.DEPTH,
            **(starts.FRESH_HEAD if is_fresh else starts.SOLVED_HEAD),
        }
        values |= {
            "schedule.warmup_epochs": starts.WARMUP_EPOCHS,
            "optimizer.lr": starts.scaled_rate(Adam().lr, factor),
        }
    values |= {"train.epochs": max(TUNED_EPOCHS, settings.input.early_epochs + 1)}
    values |= {"input.batch_size": TUNED_BATCH} if settings.input.batch_size > 2 * TUNED_BATCH else {}
    values |= {} if settings.augment.changes_pixels else {"augment": "gentle"}
    first, *joined = (member.name for member in settings.backbone.members)
    return overrides(values | ({"backbone.joined": None} if first in joined else {}))


@dataclass(frozen=True)
class Adviser:
    state: SweepState
    trials: Sequence[Trial]
    verdict: Verdict
    validation: Predictions | None
    commands: Commands
    is_budgeted: bool

    def steps(self, is_guessing: bool, edges: Sequence[Edge], cut_off: Sequence[Trial]) -> list[NextStep]:
        """First the sweep's own limits, which the results show to bind, and last what only adds evidence."""
        found = [self._widen(edges[0]) if edges else None, self._train_longer(cut_off) if cut_off else None]
        if is_guessing:
            found.insert(0, self._audit("The model is no better than guessing, which wrong labels can cause."))
        else:
            found += [self._audit(self._sure_mistakes()), self._fine_tune(), self._confirm()]
        return [step for step in found if step][:MOST_STEPS]

    def _widen(self, edge: Edge) -> NextStep:
        best, key, state = self.verdict.best, edge.dimension.key, self.state
        if self.commands.can_go_on and edge.extends and state.is_whole_grid:
            how, words = "Only the new points are trained.", self.commands.again({key: edge.widened})
        else:  # A sampler might never draw the new values.
            how = f"This compares it with {shorten(edge.further)}."
            words = self.commands.from_trial(best, [f"{key}={best.params[key]},{edge.further}"], is_sweep=True)
        return NextStep("widen", f"{edge.finding}. {how}", words)

    def _train_longer(self, cut_off: Sequence[Trial]) -> NextStep:
        trial = cut_off[0]
        first, last = (trial.curves[place]["val_loss"] for place in (len(trial.curves) * 2 // 3 - 1, -1))
        reason = (
            f"Trial {trial.number} ran all its {len(trial.curves)} epochs, and the last third of them still took its "
            f"validation loss from {first:.3f} to {last:.3f}."
        )
        if self.is_budgeted and self.commands.can_go_on and self.state.budget_spent:
            words = self.commands.again({"sweep.timeout": f"{MORE_TIME * self.state.budget_spent:g}"})
        else:
            words = self.commands.from_trial(trial, [f"train.epochs={MORE_EPOCHS * len(trial.curves)}"])
        return NextStep("train_longer", reason, words)

    def _sure_mistakes(self) -> str | None:
        """Measured against its right answers, since the confidences are not calibrated."""
        if not (found := self.validation) or not (is_right := found.labels == found.predicted).any():
            return None
        sure = int((found.confidences[~is_right] > np.median(found.confidences[is_right])).sum())
        if sure < max(LEAST_SURE_MISTAKES, LEAST_SURE_SHARE * len(is_right)):
            return None
        return (
            f"In {sure:,} of its {(~is_right).sum():,} validation mistakes, trial {self.verdict.best.number} is surer "
            "than in half of its right answers. Such images are often labelled wrongly."
        )

    def _audit(self, reason: str | None) -> NextStep | None:
        if not reason or self.state.data.get("synthetic"):
            return None
        return NextStep("audit", reason, self.commands.audit(self.verdict.best))

    def _fine_tune(self) -> NextStep | None:
        best, tried = self.verdict.best, [trial for trial in self.trials if trial.settings and not trial.is_probe]
        if is_nearly_perfect(best) or any(trial.typed_settings().freeze.depth < 1 for trial in tried):
            return None
        reason = (
            f"The backbone stayed frozen, and trial {best.number} gets {1 - best.metrics['val_accuracy']:.1%} of the "
            "validation images wrong. Fine-tuning it may mend some, and takes far longer."
        )
        return NextStep(
            "fine_tune", reason, self.commands.from_trial(best, _fine_tuning(best, self.state.data["counts"]["train"]))
        )

    def _confirm(self) -> NextStep | None:
        verdict, best = self.verdict, self.verdict.best
        rivals = [trial for trial in verdict.tied if trial.setting != best.setting]
        has_luck = not best.ignores_the_seed
        if self.is_budgeted or not (self.commands.can_go_on and has_luck and (rivals or verdict.ahead)):
            return None
        if best.number in verdict.seed_scores or (rivals and is_nearly_perfect(best)):
            return None
        standing = f"cannot be told from {named(rivals)}" if rivals else "is ahead"
        reason = (
            f"Trial {best.number} {standing}, with one seed each. "
            f"This trains the leaders with {counted(MORE_SEEDS, 'more seed')}, and the best mean wins."
        )
        return NextStep("confirm", reason, self.commands.again({"sweep.confirm": str(MORE_SEEDS)}))
