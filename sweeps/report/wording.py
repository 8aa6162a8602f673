"""The verdict in plain words, the same in the terminal and on the page."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from sweeps.config.notation import pinned
from sweeps.report.advice.shell import pasteable
from sweeps.report.scores import Scores, SplitScore
from sweeps.report.statistics import Interval
from sweeps.report.verdict import Verdict
from sweeps.store.records import Trial
from trainer.scoring.metrics import metric_name

MOST_NAMED = 6
MOST_LETTERS = 60
WIDE_GAP = 0.05


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def compact(value: float) -> str:
    """Three digits, as in 1.25G."""
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def figure(metric: str, value: float) -> str:
    return f"{value:.3f}" if metric.startswith(("val_", "train_", "loo_")) and value < 100 else compact(value)


def spelled(quality: str) -> str:
    return quality.replace("_", " ")


def heading(metric: str) -> str:
    """A trial's metric `seconds` is what it would cost alone, which is not the time that it took in the sweep."""
    return {"seconds": "seconds alone", "latency": "latency (ms)", "size": "size (MB)"}.get(metric, metric)


def listed(names: Sequence[str]) -> str:
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]


def named(trials: Sequence[Trial]) -> str:
    return f"trial{'s' * (len(trials) > 1)} {listed([str(trial.number) for trial in trials])}"


def sample(images: int, groups: int, noun: str = "image") -> str:
    return counted(images, noun) + f" in {counted(groups, 'independent group')}" * (groups < images)


def within(interval: Interval | None) -> str:
    return f" (95% interval {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""


def scored_images(score: SplitScore) -> str:
    views = f", {'' if score.views >= score.images else 'mostly '}distorted views of the training images"
    left_out = ", each left out of the head's fit in turn"
    return sample(score.images, score.groups) + views * bool(score.views) + left_out * score.is_left_out


def score_line(score: SplitScore, quality: str) -> str:
    extent = scored_images(score) + within(score.interval(quality))
    plain = f", accuracy {score.metrics['accuracy']:.3f}" * (quality != "accuracy")
    return f"{spelled(quality)} {score.metrics[quality]:.3f} on {extent}{plain}"


def times_scored(scorings: int) -> str:
    return "scored once" if scorings == 1 else f"scored {scorings} times"


def test_advice(scores: Scores) -> str:
    """It claims no more than is known."""
    scored = f"The test split was {times_scored(scores.test_scorings)}."
    if scores.seen_tests:
        return f"{scored} It is not independent of the other splits."
    if scores.test_scorings > 1 or scores.seen_tests is None:
        return f"Quote this one. {scored}"
    return "Quote this one: these images were scored once, and played no part in any choice."


def baseline(scores: Scores) -> str | None:
    if not (found := scores.quoted.baseline):
        return None
    figures = (f"{spelled(name)} {getattr(found, name):.3f}" for name in dict.fromkeys([scores.quality, "accuracy"]))
    name = class_name(scores.classes[found.label])
    return f"{' and '.join(figures)} on the {scores.quoted.split} images, by always naming {name}"


def class_name(name: str) -> str:
    return repr(name[:MOST_LETTERS] + "..." * (len(name) > MOST_LETTERS))


def running_cost(trial: Trial, file_bytes: int | None = None) -> str:
    backbones = " + ".join(f"{own.backbone.name} at {own.side} px" for own in trial.typed_settings().members)
    flops, parameters = (compact(trial.metrics[name]) for name in ("flops", "parameters"))
    size = f", {file_bytes / 1e6:,.1f} MB" if file_bytes else ""
    return f"{backbones}: {flops} multiply-adds per image, {parameters} parameters{size}"


def delivery(facts: Mapping[str, Any]) -> str:
    return (
        f"{facts['file']} with {facts['weights']} weights, {facts['size']:.2f} MB, and {facts['latency']:.1f} ms "
        f"for an image on {facts['timed_on']}"
    )


def small_beside(small: Trial, verdict: Verdict) -> str:
    """Their scores on all images, where both have one."""
    names = (f"loo_{verdict.objective}", metric_name(verdict.objective))
    metric = next(name for name in names if name in small.metrics and name in verdict.best.metrics)
    scores = " against ".join(figure(metric, trial.metrics[metric]) for trial in (small, verdict.best))
    return f"trial {small.number}, with {metric} {scores}. {running_cost(small)}"


def each_setting(trial: Trial) -> list[str]:
    """Its point of the search space, as overrides for a shell."""
    return [pasteable([pinned(key, value)]) for key, value in trial.params.items()]


def settings_of(trial: Trial) -> str:
    return " ".join(each_setting(trial))


def kept_epoch(trial: Trial) -> int:
    """With folds, the first one's, as its curves are."""
    return int((trial.folds[0] if trial.folds else trial.metrics)["best_epoch"])


ENDINGS = {
    "limit": "it ran all of train.epochs",
    "patience": "it had stopped improving",
    "time": "its time was up",
    "pruned": "it was behind others",
    "solved": "its head needs no epochs",
}


def ended_by(trial: Trial) -> str:
    """One of `ENDINGS`, for a trial that is complete or pruned."""
    settings, epochs = trial.typed_settings(), len(trial.curves)
    if trial.state == "pruned" or settings.solves:
        return "solved" if settings.solves else "pruned"
    if epochs >= settings.train.epochs:
        return "limit"
    return "patience" if epochs - kept_epoch(trial) >= (settings.train.patience or epochs) else "time"


def epochs_of(trial: Trial) -> str:
    if trial.state not in ("complete", "pruned"):
        return ""
    ending = ended_by(trial)
    return ending if ending == "solved" else f"{kept_epoch(trial)}/{len(trial.curves)} {ending}"


def epochs_legend(trials: Sequence[Trial]) -> str:
    """Of the endings that these trials have."""
    found = {ended_by(trial) for trial in trials if trial.state in ("complete", "pruned")}
    meanings = [f"{ending}: {meaning}" for ending, meaning in ENDINGS.items() if ending in found]
    return f"Epochs are kept/run ({'; '.join(meanings)})." if found - {"solved"} else ""


def trouble(trial: Trial) -> str:
    """Why a trial is not complete, and what befell it."""
    epochs = counted(len(trial.curves), "epoch")
    reasons = {
        "pruned": f"it was behind other trials after {epochs}",
        "paused": f"it waits to be compared after {epochs}",
        "unfinished": "it is running, or was interrupted",
        "complete": "",
    }
    return "; ".join(filter(None, [reasons.get(trial.state, trial.reason), *trial.incidents]))


def headline(verdict: Verdict) -> str:
    number = verdict.best.number
    if verdict.outcome == "alone":
        only = "has the only complete settings" if verdict.seed_scores else "is the only complete trial"
        return f"Trial {number} {only}, so it was compared with none."
    if verdict.outcome == "clear":
        return f"Trial {number} is a clear winner."
    if verdict.ahead:
        return f"Trial {number}'s model is ahead, but its settings may not be with another seed."
    others = counted(len(verdict.tied), "other")
    return f"No clear winner: trial {number} scored best, but {others} may be as good."


def explanation(verdict: Verdict, can_confirm: bool = True) -> list[str]:
    sentences = []
    if verdict.outcome != "alone":
        sentences += [_comparison(verdict), tie_break(verdict), _cheapest(verdict), _seeds(verdict, can_confirm)]
    if verdict.cut_short:
        were = "was" if verdict.cut_short == 1 else "were"
        sentences.append(f"{counted(verdict.cut_short, 'trial')} {were} stopped early and not compared.")
    return [sentence for sentence in sentences if sentence]


def _only_seeds_differ(verdict: Verdict) -> bool:
    return sum(trial.setting == verdict.best.setting for trial in verdict.tied) == len(verdict.standings) - 1


def _comparison(verdict: Verdict) -> str:
    if not verdict.images:
        return "Its predictions are no longer in the sweep's folder, so no test could be made."
    if _only_seeds_differ(verdict):
        return "The trials differ only in their seed, so they are repeats of one setting."
    test = f"A paired test on {sample(verdict.images, verdict.groups, 'validation image')}"
    if verdict.images_left_out:
        test += f", or between solved heads on all {verdict.images_left_out:,} left out in turn,"
    rivals = len(verdict.standings) - 1
    if not verdict.tied:
        others = "the other complete trial" if rivals == 1 else f"all {rivals:,} other complete trials"
        return f"{test} puts it ahead of {others}, allowing for its having been picked as the best."
    behind = rivals - len(verdict.tied)
    rest = f" It is clearly ahead of {counted(behind, 'other')}." if behind else ""
    return f"{test} cannot tell it from {named(verdict.tied)}.{rest}"


def tie_break(verdict: Verdict) -> str:
    """Why the best trial won, if others have its very score."""
    best, metric = verdict.best, metric_name(verdict.objective)
    if not (equals := [trial for trial in verdict.tied if trial.metrics[metric] == best.metrics[metric]]):
        return ""
    names = ["val_loss"]
    if all(trial.is_scored_on_all and f"loo_{verdict.objective}" in trial.metrics for trial in (best, *equals)):
        names = [f"loo_{verdict.objective}", "loo_loss"]
    why, level = "being the earliest", equals
    for name in names:
        pick = min if name.endswith("loss") else max
        own, next_best = best.metrics[name], pick(trial.metrics[name] for trial in level)
        if own != next_best:
            is_better = pick(own, next_best) == own
            digits = next(n for n in range(3, 18) if f"{own:.{n}g}" != f"{next_best:.{n}g}")
            scores = f"{own:.{digits}g} against {next_best:.{digits}g}"
            why = f"the {'lowest' if pick is min else 'highest'} {name}, {scores}" if is_better else "its other scores"
            break
        level = [trial for trial in level if trial.metrics[name] == own]
    if best.number in verdict.seed_scores:
        why = f"its mean over seeds, of {names[0] if len(names) > 1 else metric} and then of the loss"
    shared = f"{counted(len(equals) + 1, 'trial')} have {metric} {figure(metric, best.metrics[metric])}"
    return f"{shared}. Trial {best.number} won the tie-break by {why}."


def _cheapest(verdict: Verdict) -> str:
    best, cheapest, metric = verdict.best, verdict.cheapest, metric_name(verdict.objective)
    if cheapest is best:
        return "No tied trial is cheaper to run." if verdict.tied else ""
    share = cheapest.metrics["flops"] / best.metrics["flops"]
    seconds = " against ".join(f"{trial.metrics['seconds']:.1f} s" for trial in (cheapest, best))
    saving = (
        f"needs {share:.{0 if 0.01 < share < 0.99 else 2}%} of the computation per image"
        if share < 1
        else f"costs the same to run and would train alone in {seconds}"
    )
    scores = " against ".join(figure(metric, trial.metrics[metric]) for trial in (cheapest, best))
    text = (
        f"The cheapest tie is trial {cheapest.number} ({settings_of(cheapest)}). It {saving}, with {metric} {scores}."
    )
    if best.metrics["val_accuracy"] - cheapest.metrics["val_accuracy"] < WIDE_GAP:
        return text
    return f"{text} The validation images are too few to rule out so wide a gap, so prefer trial {best.number}."


def _seeds(verdict: Verdict, can_confirm: bool) -> str:
    metric, number = metric_name(verdict.objective), verdict.best.number
    scores = verdict.seed_scores.get(number, [])
    if _only_seeds_differ(verdict):
        scores = [trial.metrics[metric] for trial in (verdict.best, *verdict.tied)]
    if not scores and not verdict.ahead and verdict.best.ignores_the_seed:
        return ""
    if not scores:
        advice = " To measure it, add sweep.confirm=3." if can_confirm else ""
        return f"Trial {number} has a score with one seed only, so luck with the seed is not ruled out.{advice}"
    mean, low, high = (figure(metric, summary(scores)) for summary in (fmean, min, max))
    text = f"Over {len(scores)} seeds, the settings of trial {number} have a mean {metric} of {mean} ({low} to {high})."
    if _only_seeds_differ(verdict):
        return text
    failed = "" if verdict.is_measured else " They failed with another seed."
    return f"{text}{failed} The test compares the means, and allows for the spread between seeds."
