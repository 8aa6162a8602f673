"""Which of matplotlib's scales, tick locators and formatters suit the values of an axis."""

from collections.abc import Sequence
from statistics import median

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from sweeps.report.charts.chart import printable
from sweeps.report.wording import compact
from sweeps.store.records import shorten

_TITLES = {
    "seconds": "seconds to train alone",
    "flops": "multiply-adds per image",
    "latency": "latency in milliseconds",
    "size": "size in megabytes",
}
_LOG_SPAN, _TICK_ROOM = 15, 0.19


def _suit_a_log_scale(values: Sequence[float]) -> bool:
    """They span much, and most lie near the low end."""
    return min(values) > 0 and max(values) / min(values) > _LOG_SPAN and median(values) < max(values) / 3


def numeric(axis: Axis, name: str, values: Sequence[float]) -> str:
    """Sets the axis up for these values, and returns its title."""
    title, largest = printable(_TITLES.get(name, name)), max(map(abs, values))
    if not name.endswith(("accuracy", "f1", "epoch")) and _suit_a_log_scale(values):
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.set_major_locator(LogLocator(subs=(1, 3) if largest < 300 * min(values) else (1,), numticks=6))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(lambda value, _: compact(value))
        return f"{title} (log scale)"
    is_whole = all(isinstance(value, int) for value in values)
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_whole, min_n_ticks=1 if is_whole else 2))
    if largest >= 5000:
        axis.set_major_formatter(EngFormatter(sep=""))
    elif largest < 0.001:
        axis.set_major_formatter("{x:g}")
    return title


def of_setting(axis: Axis, key: str, levels: Sequence[float]) -> str:
    """A setting's own values are its ticks if they have room."""
    title = numeric(axis, key, levels)
    places = axis.get_transform().transform(np.array(levels, float))
    if np.diff(places).min() > _TICK_ROOM * np.ptp(places):
        axis.set_ticks(levels, [shorten(level) for level in levels])
    return title
