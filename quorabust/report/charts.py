"""Charts as inline SVG. No user's text ever reaches them."""

import io
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from quorabust.core.arrays import Floats, Sample
from quorabust.decision.policy import DecisionPolicy
from quorabust.decision.sweep import sweep
from quorabust.kinds.outcomes import Outcomes
from quorabust.metrics.probability import reliability

BLUE, ORANGE, GREY, INK = "#1f66b3", "#c2570c", "#8a919c", "#1d232c"
_STYLE = {
    "font.size": 10.5,
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(_STYLE)  # type: ignore[arg-type]


def _figure(height: float = 3.4) -> Figure:
    return Figure(figsize=(4.4, height), layout="constrained")


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    svg = text.getvalue()
    # Without a fixed size, it scales to its column.
    return Markup(re.sub(r' (width|height)="[^"]*"', "", svg[svg.index("<svg") :], count=2))


def reliability_diagram(sample: Sample, colour: str, event: str) -> Markup:
    bins = [found for found in reliability(sample) if found.weight >= 0.5]
    figure = _figure(4.2)
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    top.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    predicted, observed = zip(*((b.mean_probability, b.positive_rate) for b in bins), strict=True)
    top.plot(predicted, observed, "o-", color=colour, markersize=5, clip_on=False)
    top.set(xlim=(0, 1), ylim=(0, 1), ylabel=f"share that is {event}")
    # Weights average 1, so these are row counts, as they would be in the current mix.
    counts = [round(found.weight) for found in bins]
    bars = bottom.bar([b.lower + 0.05 for b in bins], counts, 0.09, color=colour, alpha=0.4)
    bottom.bar_label(bars, list(map(_short, counts)), fontsize=8.5)
    unit = "rows" if np.ptp(sample.weights) == 0 else "rows,\nweighted"
    bottom.set(xlabel="probability", ylabel=unit, yticks=[], ylim=(0, 1.4 * max(counts)))
    bottom.grid(False)
    return _svg(figure)


def _short(count: int) -> str:
    return str(count) if count < 10_000 else f"{count / 1000:.0f}k"


def threshold_charts(
    sample: Sample, policy: DecisionPolicy, outcomes: Outcomes[Any]
) -> dict[str, Markup]:
    """By their titles."""
    chosen = policy.threshold
    cuts, confusion = sweep(sample, np.union1d(np.linspace(0, 1, 201), [chosen]))

    def chart(curves: Mapping[str, Floats], ideal: float | None) -> Markup:
        figure = _figure()
        axes = figure.subplots()
        for (name, values), colour in zip(curves.items(), (BLUE, ORANGE), strict=False):
            axes.plot(cuts, values, color=colour, label=name)
            axes.plot(chosen, values[cuts.searchsorted(chosen)], "o", color=colour, clip_on=False)
        axes.axvline(chosen, color=INK, linewidth=1, label=f"chosen {chosen:.3f}")
        if ideal is not None:
            axes.axvline(ideal, color=GREY, linestyle=":", label=f"ideal {ideal:.3f}")
        if policy.cuts.review_from is not None:
            axes.axvspan(policy.cuts.review_from, chosen, color=GREY, alpha=0.15, label="review")
        axes.set(xlim=(0, 1), ylim=(0, None), xlabel="threshold")
        _legend(figure)
        return _svg(figure)

    found = outcomes.curves(confusion, policy.goal)
    return {each.title: chart(each.values, each.ideal_threshold) for each in found}


def quality_and_speed(contenders: Sequence[Mapping[str, Any]], winner: str) -> Markup:
    figure = _figure()
    axes = figure.subplots()
    for each in contenders:
        point = (each["rows_per_second"], each["tuning_log_loss"])
        axes.plot(*point, "o", color=BLUE if each["scorer"] == winner else GREY)
        axes.annotate(each["candidate"], point, (0, 7), textcoords="offset points", ha="center")
    rates = [each["rows_per_second"] for each in contenders]
    axes.set(xscale="log", xlim=(min(rates) / 4, max(rates) * 4))
    axes.set(xlabel="rows a second", ylabel="log loss on tuning")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.minorticks_off()
    axes.margins(y=0.25)
    return _svg(figure)


def _legend(figure: Figure) -> None:
    figure.legend(
        loc="outside upper center", ncols=3, handlelength=1.3, columnspacing=1, fontsize=9.5
    )


def metric_history(
    numbers: Sequence[int],
    values: Sequence[float | None],
    refits: Sequence[bool],
    promoted: Sequence[bool],
) -> Markup:
    figure = _figure(2.8)
    axes: Axes = figure.subplots()
    x, y, refit = np.array(numbers), np.array(values, dtype=float), np.array(refits)
    axes.plot(x, y, color=GREY, linewidth=1)
    axes.plot(x[~refit], y[~refit], "o", color=BLUE, markersize=5, label="new scorer")
    axes.plot(x[refit], y[refit], "D", color=ORANGE, markersize=5, label="refit")
    ring = {"markersize": 11, "markerfacecolor": "none", "markeredgecolor": INK}
    axes.plot(x[list(promoted)], y[list(promoted)], "o", label="promoted", **ring)  # type: ignore[arg-type]
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="version, oldest first")
    axes.margins(0.1, 0.2)
    _legend(figure)
    return _svg(figure)
