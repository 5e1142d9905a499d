"""What a version's figures rest on: labels drawn from its traffic, or an assumption."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from quorabust.registry import schema as t
from quorabust.registry.life_cycle import ModelState


@dataclass(frozen=True)
class Basis:
    """`labels` of the traffic verified it, the last of them on `verified_at`; or none did."""

    last_check: datetime | None
    labels: int | None = None
    verified_at: datetime | None = None

    def as_json(self) -> dict[str, Any]:
        last_check, verified_at = (
            time and time.isoformat(timespec="milliseconds")
            for time in (self.last_check, self.verified_at)
        )
        return {
            "basis": "verified" if self.labels else "assumed",
            "verified_labels": self.labels,
            "verified_at": verified_at,
            "last_check": last_check,
        }


def basis_of(model: ModelState, version: t.Version | None) -> Basis:
    checks = sa.select(sa.func.max(t.MixCheck.at)).filter_by(model=model.name, split_id=None)
    last_check = model.db.scalar(checks.where(t.MixCheck.verdict != "delivered"))
    if version is None or model.stale(version):
        return Basis(last_check)
    weighting, test = version.weighting, _last_test(model, version)
    failed = any(v.gate == "calibrated" and v.failed for v in version.evaluation.verdicts)
    fitted_on = 0 if failed else weighting.traffic_labels or 0
    if fitted_on and _rests_on_disowned_labels(model, version):
        return Basis(last_check)
    if test and test.verdict == "pass":
        own = fitted_on if test.version_id == version.id else 0
        return Basis(last_check, max(own + test.rows, fitted_on), test.delivery.at)
    return Basis(last_check, fitted_on, weighting.labelled_at) if fitted_on else Basis(last_check)


def _rests_on_disowned_labels(model: ModelState, version: t.Version) -> bool:
    since = (
        sa.select(t.Delivery)
        .join(t.DeliveryUse)
        .where(
            t.Delivery.model == model.name,
            t.Delivery.query_mix == version.calibration.query_mix,
            t.Delivery.id <= (version.weighting.split.last_delivery_id or 0),
            t.DeliveryUse.at > version.at,
        )
    )
    return any(each.use != "current" and not each.held_for for each in model.db.scalars(since))


def _last_test(model: ModelState, version: t.Version) -> t.LabelTest | None:
    """A refit that pooled the labels which its parent passed on is verified by them too."""
    parent, bound = version.refit_of, version.calibration
    pooled = (
        parent and parent.calibration.binding == bound.binding and version.triggers == ["labels"]
    )
    ids = [version.id, *([parent.id] if parent and pooled else [])]
    query = (
        sa.select(t.LabelTest)
        .join(t.Delivery)
        .where(t.LabelTest.version_id.in_(ids), t.Delivery.query_mix == bound.query_mix)
    )
    test = model.db.scalar(query.order_by(t.LabelTest.id.desc()).limit(1))
    return test if test and test.delivery.use == "current" else None
