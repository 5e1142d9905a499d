"""Do labels contradict a version's probabilities? Asked again at every delivery, for years."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, computed_field

from quorabust.core.arrays import Ints, Sample
from quorabust.core.settings import GateSettings
from quorabust.metrics.bootstrap import Interval
from quorabust.metrics.miscalibration import ece_interval, greatest_ece, least_ece

# The chance of ever wrongly contradicting one version. Look k spends 1 / (k (k + 1)) of it.
_LIFETIME_RISK = 0.05
_RISK_PER_RUN = 0.01
_LEAST_GROUPS = 20
# The ECE that a map fitted on n rows has by chance is under this over the root of n.
_MAP_ERROR = 0.8


class Finding(BaseModel, frozen=True):
    """`value` is the ECE on `rows` labels. A failure was shown by the deliveries from `since`."""

    verdict: Literal["pass", "fail", "inconclusive", "skipped"]
    sentence: str
    rows: int = 0
    value: float | None = None
    low: float | None = None
    high: float | None = None
    since: int | None = Field(default=None, exclude=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @classmethod
    def skipped(cls, why: str) -> "Finding":
        return cls(verdict="skipped", sentence=f"The test against labels was skipped: {why}.")


def against_traffic(
    claims: Sample, delivery: Ints, look: int, spans_scores: bool, gates: GateSettings, version: int
) -> Finding:
    """Tests the last delivery, the last 2, 4 and so on, and all: old labels outvote no new ones."""
    delivery, claims = delivery[claims.weights > 0], claims[claims.weights > 0]
    if too_few := _too_few(claims):
        return Finding.skipped(f"{too_few}; they are kept, and add up with later ones")
    newest_first = np.unique(delivery)[::-1]
    starts = {*newest_first[2 ** np.arange(len(newest_first).bit_length()) - 1], newest_first[-1]}
    risk = _LIFETIME_RISK / (look * (look + 1)) / len(starts)
    windows = {int(start): claims[delivery >= start] for start in sorted(starts)}
    least = {at: least_ece(rows, risk) for at, rows in windows.items() if not _too_few(rows)}
    since = max(least, key=least.__getitem__)
    if least[since] > gates.ece_tolerance:
        return _found("fail", windows[since], f"They contradict version {version}.", since)
    found = ece_interval(claims)
    if not spans_scores:
        return _found("inconclusive", claims, "Too little evidence: some scores have no labels.")
    if found.low > gates.ece_tolerance or greatest_ece(claims, 0.05) > gates.ece_ceiling:
        return _found("inconclusive", claims, f"Too little evidence to judge version {version} by.")
    return _found("pass", claims, f"They agree with version {version}.")


def against_arrivals(claims: Sample, map_rows: float, gates: GateSettings, version: int) -> Finding:
    """Here the labels are on trial, so what the map may be wrong by is allowed for."""
    claims = claims[claims.weights > 0]
    if too_few := _too_few(claims):
        return Finding.skipped(too_few)
    if least_ece(claims, _RISK_PER_RUN) > gates.ece_tolerance + _MAP_ERROR / np.sqrt(map_rows):
        return _found("fail", claims, f"They contradict version {version}.")
    return _found("pass", claims, f"They don't contradict version {version}.")


def _too_few(claims: Sample) -> str | None:
    groups = len(np.unique(claims.groups))
    if groups >= _LEAST_GROUPS:
        return None
    return f"{groups} independent labels are too little evidence, and it takes {_LEAST_GROUPS}"


def _found(
    verdict: Literal["pass", "fail", "inconclusive"],
    rows: Sample,
    so: str,
    since: int | None = None,
) -> Finding:
    found: Interval = ece_interval(rows)
    sentence = (
        f"On {len(rows):,} labelled rows, ECE is {found.value:.3f} (95% interval for the truth: "
        f"{found.low:.3f} to {found.high:.3f}). {so}"
    )
    ends = {"value": found.value, "low": found.low, "high": found.high}
    return Finding(verdict=verdict, sentence=sentence, rows=len(rows), since=since, **ends)
