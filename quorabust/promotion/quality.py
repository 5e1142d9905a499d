"""The gates on quality. Each allows for noise, so that its default needs no tuning."""

from statistics import NormalDist

import numpy as np

from quorabust.arrays import Floats, Ints, Sample, effective_size
from quorabust.kinds.outcomes import Judged
from quorabust.metrics.bootstrap import Interval, chance_ece, mean_interval, standard_error
from quorabust.metrics.probability import ece
from quorabust.promotion.verdicts import Verdict
from quorabust.settings import GateSettings

_SEGMENT_FALSE_ALARMS = 0.01
# With many rows, or two maps of one scorer, a harmless difference in log loss is still significant.
_TOLERANCE, _SEGMENT_TOLERANCE = 0.001, 0.01


def beats_base_rate(holdout: Judged, base_losses: Floats) -> Verdict:
    gap = mean_interval(holdout.sample, holdout.losses - base_losses)
    sentence = f"Log loss minus the base rate's is {gap}; all of it must be below 0."
    return Verdict.at_most("beats_base_rate", gap.high, -1e-9, sentence)


def no_worse_than_live(gap: Interval, flipped: float) -> Verdict:
    sentence = (
        f"Log loss minus the live version's is {gap}; it must not all be above {_TOLERANCE}. "
        f"{flipped:.1%} of decisions flip."
    )
    return Verdict.at_most("no_worse_than_live", gap.low, _TOLERANCE, sentence)


def is_calibrated(holdout: Sample, calibration_rows: float, settings: GateSettings) -> Verdict:
    # The map was fitted on a finite sample too, and its error adds to the holdout's own.
    both_samples = np.sqrt(1 + effective_size(holdout.weights) / calibration_rows)
    bound = max(settings.ece_tolerance, chance_ece(holdout, 0.95) * float(both_samples))
    sentence = "ECE is {value:.4f}; a calibrated model stays under {bound:.4f} on rows like these."
    return Verdict.at_most("calibrated", ece(holdout), bound, sentence)


def no_segment_regresses(holdout: Sample, gaps: Floats, segments: dict[str, Ints]) -> Verdict:
    """`gaps` is each row's log loss minus the live version's."""
    # Corrected for the number of segments, or with 200 of them one would always look worse.
    z = -NormalDist().inv_cdf(_SEGMENT_FALSE_ALARMS / len(segments))
    lowest = {
        name: holdout[rows].mean(gaps[rows]) - z * standard_error(holdout[rows], gaps[rows])
        for name, rows in segments.items()
    }
    worst = list(lowest)[int(np.argmax(list(lowest.values())))]  # argmax, unlike max, finds NaN
    literal = repr(worst).replace("{", "{{").replace("}", "}}")
    sentence = (
        f"Of {len(segments)} segments, {literal} fares worst: its log loss minus the live "
        "version's is at least {value:+.4f}, and {bound:+.4f} is allowed."
    )
    return Verdict.at_most(
        "no_segment_regresses", float(lowest[worst]), _SEGMENT_TOLERANCE, sentence
    )


def floors(measured: dict[str, float | None], settings: GateSettings) -> list[Verdict]:
    verdicts = []
    for name in ("precision", "recall", "rows_per_second"):
        if (floor := getattr(settings, f"min_{name}")) is not None:
            sentence = f"{name} is {{value:.6g}}; the floor is {{bound:.6g}}."
            verdicts.append(Verdict.at_least(f"min_{name}", measured.get(name), floor, sentence))
    if (ceiling := settings.max_megabytes) is not None:
        sentence = "The version takes {value:.2f} MB; the limit is {bound:g}."
        verdicts.append(Verdict.at_most("max_megabytes", measured["megabytes"], ceiling, sentence))
    return verdicts
