"""What is known of a trial and how trials rank."""

from collections.abc import Callable, Hashable, Sequence
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

from sweeps.config.defaults import completed
from trainer.config.settings import MEASURED_COSTS, Settings
from trainer.models.settings import RECORDED
from trainer.scoring.metrics import Metrics, merit, metric_name, rank_key
from trainer.worker.protocol import Decision, State

FORMAT = 2
"""The version of stored sweeps and trial records."""
CONFIRMATION = "confirm"
"""The stage of the trials that repeat a leader."""
PROBING = "probe"
"""The stage of the trials that `sweep=auto` runs on a sample, to learn from. They are not ranked."""
TEACHING = "teacher"
"""The stage of the models beyond a limit that `sweep=auto` tries as teachers. Like probes, they are not ranked."""
UNASKED_SEEDS = (1_000_001, 1_000_002, 1_000_003)
"""The seeds of the repeats that run without `sweep.confirm`."""
MOST_PARAMETERS_OF_A_SMALL_MODEL = 30e6
WITHIN_CHANCE = 0.01
"""A validation split is too small to show that a model with the lower loss is worse by this much."""

TrialState = Literal["unfinished", State]


class Trial(BaseModel):
    """Only `Lifecycle` changes one."""

    number: int
    stage: str
    params: dict[str, Any]
    """The point of the search space."""
    choices: dict[str, str] = {}
    """The file chosen in each config group."""
    settings: dict[str, Any] | None = None
    """All that decides the result. None for a point that was skipped as invalid or by a constraint."""
    environment: dict[str, str] = {}
    """Versions, device and what the worker chose."""
    state: TrialState = "unfinished"
    reason: str = ""
    has_crashed: bool = False
    """It failed by losing its worker, and not by diverging."""
    incidents: list[str] = []
    """Lost workers and smaller micro-batches."""
    attempt: int = 0
    """Rises whenever it starts over, which voids all that it reported before."""
    configuration: str = ""
    """A hash of the settings that it was asked to run with."""
    repeats: int | None = None
    """The number of the trial that this one runs again with another seed."""
    promoted_after: int = 0
    """The epochs after which halving last let it go on."""
    provisional_after: int = Field(0, exclude_if=lambda epochs: not epochs)
    """The rung at which halving has yet to judge it. It went on regardless, to give a stopping sweep a model."""
    metrics: Metrics = {}
    costs: Metrics = Field({}, exclude_if=lambda costs: not costs)
    """The latency and the size of its shape, where the sweep has measured them. They join `metrics` at its end."""
    timed_on: str = Field("", exclude_if=lambda machine: not machine)
    is_teacher: bool = Field(False, exclude_if=lambda is_one: not is_one)
    curves: list[Metrics] = []
    folds: list[Metrics] = []
    """With `data.folds`, the metrics of each fold that has ended."""
    seconds: float = 0
    """Wall time. `metrics` has the seconds that it would cost alone."""
    started: float = 0
    is_of_first_release: bool = False

    @model_validator(mode="before")
    @classmethod
    def _mark_the_first_release(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A stored record has every field of its time, where a new trial is given only a few."""
        return {"is_of_first_release": "attempt" in values} | values

    @property
    def setting(self) -> Hashable:
        """Equal for the trials that differ only in a searched seed."""
        if "seed" not in self.params:
            return self.number
        return frozenset((key, value) for key, value in self.params.items() if key != "seed")

    @property
    def is_unasked(self) -> bool:
        return self.repeats is not None and self.params.get("seed") in UNASKED_SEEDS

    @property
    def is_probe(self) -> bool:
        """A sweep file may give the same name to a stage of its own, whose trials use no sample."""
        return self.is_teacher or (self.stage == PROBING and "train.sample" in self.params)

    @property
    def is_scored_on_all(self) -> bool:
        """Its `loo_` metrics are out of sample for every training and validation image."""
        head = self.settings["head"] if self.settings else {}
        return head.get("fit_on") == "all" and "loo_loss" in self.metrics and self.environment["left_out"] != "views"

    @property
    def is_small(self) -> bool:
        """It has one backbone, of modest size."""
        is_alone = bool(self.settings and not self.settings["backbone"].get("joined"))
        return is_alone and self.metrics.get("parameters", 0) <= MOST_PARAMETERS_OF_A_SMALL_MODEL

    @property
    def ignores_the_seed(self) -> bool:
        if not self.settings or not (settings := self.typed_settings()).solves:
            return False
        return not (settings.views or settings.train.sample or settings.backbone.weights == "random")

    def typed_settings(self) -> Settings:
        return Settings.model_validate(self.settings and completed(self.settings), context=RECORDED)

    def stop_at(self, epoch: int) -> Decision:
        """The decision that ends a second run of it where a pruner or the clock ended the first."""
        return ("pruned" if self.state == "pruned" else "complete") if epoch == len(self.curves) else None

    @property
    def label(self) -> str:
        return " ".join(f"{name}={shorten(self.params[key])}" for key, name in short_names([*self.params]).items())


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """Each key without its section, unless another has the same name."""
    names = [key.rpartition(".")[2] for key in keys]
    return {key: name if names.count(name) == 1 else key for key, name in zip(keys, names, strict=True)}


def shorten(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else "null" if value is None else str(value)


def asked_for(trials: Sequence[Trial]) -> list[Trial]:
    """Unasked repeats inform the verdict alone. They neither choose the winner nor are listed among the trials."""
    return [trial for trial in trials if not trial.is_unasked]


def by_setting(trials: Sequence[Trial]) -> list[list[Trial]]:
    """What is ranked as one, without repeats: the seeds of a setting, where something else is searched beside them.

    The first release ranked each seed by itself, and a sweep that it finished keeps its winner.
    """
    searched = [trial for trial in trials if trial.repeats is None and not trial.is_probe]
    settings: dict[Hashable, list[Trial]] = {}
    for trial in searched:
        settings.setdefault(trial.setting, []).append(trial)
    if len(settings) == 1 or all(trial.is_of_first_release for trial in searched):
        return [[trial] for trial in searched]
    return [*settings.values()]


def _searched_seeds(trials: Sequence[Trial], state: State) -> list[list[Trial]]:
    """Of each setting: its trials in this state, the first of which stands for it, and then those that failed."""
    return [
        own + [trial for trial in seeds if trial.state == "failed"]
        for seeds in by_setting(trials)
        if (own := [trial for trial in seeds if trial.state == state])
        and (state == "complete" or all(trial.state != "complete" for trial in seeds))
    ]


Rank = Callable[[Trial], tuple[float, float]]


def _ranker(trials: Sequence[Trial], objective: str) -> Rank:
    """On all images, for the trials that are scored on all. The others are placed around the best of those, by how
    they differ from it on the validation images."""

    def on_validation(trial: Trial) -> tuple[float, float]:
        return rank_key(trial.metrics, objective)

    def on_all(trial: Trial) -> tuple[float, float] | None:
        if not (trial.is_scored_on_all and f"loo_{objective}" in trial.metrics):
            return None
        return rank_key({metric_name(name): trial.metrics[f"loo_{name}"] for name in (objective, "loss")}, objective)

    known = [
        (own, trial) for trial in trials if trial.repeats is None and not trial.is_probe and (own := on_all(trial))
    ]
    if not known:
        return on_validation
    (quality, fit), best = max(known, key=lambda pair: pair[0])

    def rank(trial: Trial) -> tuple[float, float]:
        lead, lead_in_fit = (own - its for own, its in zip(on_validation(trial), on_validation(best), strict=True))
        is_chance = lead_in_fit > 0 and -WITHIN_CHANCE < lead < 0
        return on_all(trial) or (quality + lead * (not is_chance), fit + lead_in_fit)

    return rank


def _mean_rank(seeds: Sequence[Trial], rank: Rank) -> tuple[float, ...]:
    """To fail with a seed ranks lower."""
    ranks = [rank(trial) for trial in seeds if trial.state != "failed"]
    return len(ranks) / len(seeds), *map(fmean, zip(*ranks, strict=True))


def ranked(trials: Sequence[Trial], objective: str, state: State = "complete") -> list[Trial]:
    """A trial for each setting, the best first by the mean over its searched seeds. Ties go to the earlier trial."""
    rank = _ranker(trials, objective)
    settings = sorted(_searched_seeds(trials, state), key=lambda seeds: _mean_rank(seeds, rank), reverse=True)
    return [seeds[0] for seeds in settings]


def seeds_of(trials: Sequence[Trial]) -> dict[int, list[Trial]]:
    """For each trial that `ranked` gives, by number: itself, and its other seeds and repeats that have ended."""
    runs = {seeds[0].number: seeds for seeds in _searched_seeds(trials, "complete")}
    for trial in trials:
        if trial.repeats in runs and trial.state in ("complete", "failed"):
            runs[trial.repeats].append(trial)
    return runs


def averaged(shown: Sequence[Trial], trials: Sequence[Trial]) -> list[Trial]:
    """These of the trials, each with the mean metrics of its searched seeds and without a seed of its own."""
    settings = by_setting(trials)
    if all(len(seeds) == 1 for seeds in settings):
        return list(shown)
    seeds_by_number = {trial.number: seeds for seeds in settings for trial in seeds}

    def mean(trial: Trial) -> Trial:
        alike = [seed.metrics for seed in seeds_by_number[trial.number] if seed.state == trial.state]
        metrics = {name: fmean(own[name] for own in alike if name in own) for name in trial.metrics}
        params = {key: value for key, value in trial.params.items() if key != "seed"}
        return trial.model_copy(update={"metrics": metrics, "params": params})

    return [*map(mean, shown)]


def winner(trials: Sequence[Trial], objective: str, leaders: int) -> Trial | None:
    """The best of the leaders, by the mean over their searched seeds and as many repeats as they all have."""
    ended, rank = seeds_of(asked_for(trials)), _ranker(trials, objective)
    runs = [ended[leader.number] for leader in ranked(trials, objective)[:leaders]]
    shared = min((sum(trial.repeats is not None for trial in seeds) for seeds in runs), default=0)

    def mean_rank(seeds: list[Trial]) -> tuple[float, ...]:
        return _mean_rank(seeds[: sum(trial.repeats is None for trial in seeds) + shared], rank)

    return max(runs, key=mean_rank)[0] if runs else None


def small_model(trials: Sequence[Trial], objective: str) -> Trial | None:
    return next((trial for trial in ranked(trials, objective) if trial.is_small), None)


def left_out_metrics(trials: Sequence[Trial], objective: str) -> list[str]:
    """The one that ranks those of the trials that are scored on all images, if there are any."""
    name = f"loo_{objective}"
    return [name] * any(trial.is_scored_on_all and name in trial.metrics for trial in trials)


def measured_costs(trials: Sequence[Trial]) -> list[str]:
    """Those that each of these trials has."""
    return [name for name in MEASURED_COSTS if trials and all(name in trial.metrics for trial in trials)]


def pareto_front(trials: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials that no other beats in one objective without losing in another."""
    complete = ranked(trials, objectives[0])
    merits = ([merit(mean.metrics, name) for name in objectives] for mean in averaged(complete, trials))
    scored = zip(merits, complete, strict=True)
    front: list[tuple[list[float], Trial]] = []
    # In this order, whatever beats a trial comes before it.
    for own, trial in sorted(scored, key=lambda pair: pair[0], reverse=True):
        if not any(other != own and all(a >= b for a, b in zip(other, own, strict=True)) for other, _ in front):
            front.append((own, trial))
    return [trial for _, trial in front]
