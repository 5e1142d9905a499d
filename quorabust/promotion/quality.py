"""The gates on quality. Each fails on proof of harm, and passes only on proof of none."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from quorabust.core.arrays import Floats, Ints, Sample, effective_size
from quorabust.core.settings import GateSettings
from quorabust.core.verdicts import Verdict
from quorabust.kinds.outcomes import Judged
from quorabust.metrics.bootstrap import Interval, chance_ece, mean_interval, standard_error
from quorabust.metrics.miscalibration import greatest_ece
from quorabust.metrics.probability import ece

_SEGMENT_FALSE_ALARMS = 0.01
# With many rows, or two maps of one scorer, a harmless difference in log loss is still significant.
_TOLERANCE, _SEGMENT_TOLERANCE = 0.001, 0.01
# The most that a pass leaves possible, at the bad end of the interval.
_MARGIN, _SEGMENT_MARGIN = 0.01, 0.05
# A gain under this share of the base rate's log loss, and within noise, is that of a useless model.
_LEAST_SKILL = 0.02
# Out of fold, fitting a correction costs about this many rows' log loss, even where none is needed.
_PRICE_OF_FOLDS = 3


def beats_base_rate(holdout: Judged, base_losses: Floats) -> Verdict:
    gap = mean_interval(holdout.sample, holdout.losses - base_losses)
    sentence = f"Log loss minus the base rate's is {gap}; all of it must be below 0."
    verdict = Verdict.at_most("beats_base_rate", gap.high, -1e-9, sentence)
    if verdict.value is None or gap.value > -_LEAST_SKILL * holdout.sample.mean(base_losses):
        return verdict
    return replace(verdict, passed=True).unless_open(not verdict.passed, "its gain may be luck")


def no_worse(gate: str, rival: str, gap: Interval, folded_rows: float | None = None) -> Verdict:
    """`gap` is in log loss. `folded_rows` is the effective size of a sample judged out of fold."""
    word = "Better than" if gap.high < 0 else "Worse than" if gap.low > 0 else "About level with"
    sentence = f"{word} {rival}: log loss differs by {gap}."
    tolerance = _TOLERANCE + (_PRICE_OF_FOLDS / folded_rows if folded_rows else 0)
    if not gap.low <= tolerance:
        return Verdict.at_most(gate, gap.low, tolerance, sentence)
    verdict = Verdict(gate, True, gap.high, _MARGIN, sentence)
    return verdict.unless_open(gap.high > _MARGIN, f"it may be worse by over {_MARGIN}")


def is_calibrated(holdout: Sample, calibration_rows: float, settings: GateSettings) -> Verdict:
    # The map was fitted on a finite sample too, and its error adds to the holdout's own.
    both_samples = np.sqrt(1 + effective_size(holdout.weights) / calibration_rows)
    bound = max(settings.ece_tolerance, chance_ece(holdout, 0.95) * float(both_samples))
    sentence = "ECE is {value:.4f}; a calibrated model stays under {bound:.4f} on rows like these."
    verdict = Verdict.at_most("calibrated", ece(holdout), bound, sentence)
    most = greatest_ece(holdout, 0.05) if verdict.passed else 0
    doubt = f"the true ECE may be {most:.3f}, and a pass must rule out {settings.ece_ceiling:g}"
    return verdict.unless_open(most > settings.ece_ceiling, doubt)


def no_segment_regresses(holdout: Sample, gaps: Floats, segments: dict[str, Ints]) -> Verdict:
    """`gaps` is each row's log loss minus the live version's."""
    means, errors = np.array(
        [
            (holdout[rows].mean(gaps[rows]), standard_error(holdout[rows], gaps[rows]))
            for rows in segments.values()
        ]
    ).T
    # Corrected for the number of segments, or with 200 of them one would always look worse.
    lowest = means + NormalDist().inv_cdf(_SEGMENT_FALSE_ALARMS / len(segments)) * errors
    highest, names = means + NormalDist().inv_cdf(0.95) * errors, list(segments)
    literal = repr(names[lowest.argmax()]).replace("{", "{{").replace("}", "}}")
    sentence = (
        f"Of {len(segments)} segments, {literal} fares worst: its log loss minus the live "
        "version's is at least {value:+.4f}, and {bound:+.4f} is allowed."
    )
    verdict = Verdict.at_most(
        "no_segment_regresses", float(lowest.max()), _SEGMENT_TOLERANCE, sentence
    )
    doubt = f"segment {names[highest.argmax()]!r} may be worse by {highest.max():.3f}"
    return verdict.unless_open(highest.max() > _SEGMENT_MARGIN, doubt)


def floors(measured: dict[str, float | None], settings: GateSettings) -> list[Verdict]:
    verdicts = []
    for name in ("precision", "recall", "rows_per_second"):
        if (floor := getattr(settings, f"min_{name}")) is not None:
            sentence = f"{name} is {{value:.6g}}; the floor is {{bound:.6g}}."
            verdict = Verdict.at_least(f"min_{name}", measured.get(name), floor, sentence)
            low = measured.get(f"{name}_low", floor) or 0
            verdicts.append(verdict.unless_open(low < floor, f"it may be as low as {low:.3f}"))
    if (ceiling := settings.max_megabytes) is not None:
        sentence = "The version takes {value:.2f} MB; the limit is {bound:g}."
        verdicts.append(Verdict.at_most("max_megabytes", measured["megabytes"], ceiling, sentence))
    return verdicts
