"""The defaults that a sweep takes from its data, and what the user is told of the settings that nobody typed."""

import numpy as np

from sweeps.config.defaults import FOR_RARE_CLASSES, Defaults, todays_defaults
from sweeps.search.plan import Plan
from sweeps.store.records import shorten
from trainer.data.dataset import Dataset
from trainer.data.listing import TRAIN, VALIDATION
from trainer.text import some

DOMINANT_SHARE = 0.78
"""A little under 4 to 1, so that the rounding of splits does not decide for such data."""
FEWEST_TO_JUDGE = 20
_MEANINGS = {"objective": "trials are judged by balanced accuracy", "train.class_weights": "the classes are weighed"}


def _commonest(dataset: Dataset) -> tuple[float, str]:
    """Its share, and its name. A given validation split may be more uneven than training; the test has no say."""
    splits = [TRAIN, VALIDATION] if dataset.counts[VALIDATION] >= FEWEST_TO_JUDGE else [TRAIN]
    counts = [np.bincount(dataset.labels(split)) for split in splits]
    return max((float(count.max() / count.sum()), dataset.classes[count.argmax()]) for count in counts)


def defaults_for(dataset: Dataset) -> Defaults:
    """Those of a new sweep."""
    return todays_defaults(has_rare_classes=_commonest(dataset)[0] >= DOMINANT_SHARE)


def notes_on_defaults(plan: Plan, dataset: Dataset) -> list[str]:
    """What the command did not say and the sweep does all the same."""
    used, for_new, even = plan.composer.defaults, defaults_for(dataset), todays_defaults()
    left, notes = plan.left_at_auto(), []
    if balancing := [key for key in FOR_RARE_CLASSES if key in left and used[key] == FOR_RARE_CLASSES[key]]:
        share, name = _commonest(dataset)
        notes.append(
            f"Always answering {name} would be right for {share:.0%} of the images, "
            f"so {' and '.join(_MEANINGS[key] for key in balancing)}. "
            f"To undo that, add {' '.join(f'{key}={even[key]}' for key in balancing)}"
        )
    if kept := [f"{key}={shorten(used[key]).lower()}" for key in left if used[key] != for_new[key]]:
        notes.append(f"This sweep keeps {', '.join(kept)}, as it was made. A new sweep.name gets today's defaults.")
    if plan.contested:
        winner = "the primary config, as when this sweep was made" if plan.composer.primary_wins else "the command"
        notes.append(f"The primary config and the command's groups differ in {some(plan.contested)}; {winner} wins.")
    return notes
