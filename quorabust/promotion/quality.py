"""The gates on quality. Each allows for noise, so that its default needs no tuning."""

from statistics import NormalDist

import numpy as np

from quorabust.arrays import Bools, Floats, Sample, effective_size
from quorabust.metrics.bootstrap import Interval, chance_ece, mean_interval, standard_error
from quorabust.metrics.probability import ece, row_log_loss
from quorabust.promotion.verdicts import Verdict
from quorabust.settings import GateSettings

_SEGMENT_FALSE_ALARMS = 0.01
# With many rows, a harmless difference in a segment's log loss is still significant.
_SEGMENT_TOLERANCE = 0.01


def loss_difference(holdout: Sample, other: Floats) -> Interval:
    """Log loss minus that of other probabilities on the same rows; below zero is better."""
    return mean_interval(holdout, row_log_loss(holdout) - row_log_loss(holdout.rescored(other)))


def beats_base_rate(holdout: Sample) -> Verdict:
    gap = loss_difference(holdout, np.full(len(holdout), holdout.mean(holdout.labels)))
    sentence = f"Log loss minus the base rate's is {_interval(gap)}; all of it must be below 0."
    return Verdict.at_most("beats_base_rate", gap.high, -1e-9, sentence)


def no_worse_than_live(gap: Interval, flipped: float) -> Verdict:
    sentence = (
        f"Log loss minus the live version's is {_interval(gap)}; it must not all be above 0. "
        f"{flipped:.1%} of decisions flip."
    )
    return Verdict.at_most("no_worse_than_live", gap.low, 0, sentence)


def is_calibrated(holdout: Sample, calibration_rows: float, settings: GateSettings) -> Verdict:
    # The map was fitted on a finite sample too, and its error adds to the holdout's own.
    both_samples = np.sqrt(1 + effective_size(holdout.weights) / calibration_rows)
    bound = max(settings.ece_tolerance, chance_ece(holdout, 0.95) * float(both_samples))
    sentence = "ECE is {value:.4f}; a calibrated model stays under {bound:.4f} on rows like these."
    return Verdict.at_most("calibrated", ece(holdout), bound, sentence)


def no_segment_regresses(holdout: Sample, live: Floats, segments: dict[str, Bools]) -> Verdict:
    # Corrected for the number of segments, or with 200 of them one would always look worse.
    z = -NormalDist().inv_cdf(_SEGMENT_FALSE_ALARMS / len(segments))
    gaps = row_log_loss(holdout) - row_log_loss(holdout.rescored(live))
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
            verdicts.append(Verdict.at_least(f"min_{name}", measured[name], floor, sentence))
    if (ceiling := settings.max_megabytes) is not None:
        sentence = "The version takes {value:.2f} MB; the limit is {bound:g}."
        verdicts.append(Verdict.at_most("max_megabytes", measured["megabytes"], ceiling, sentence))
    return verdicts


def _interval(gap: Interval) -> str:
    return f"{gap.value:+.4f} (95% interval {gap.low:+.4f} to {gap.high:+.4f})"
