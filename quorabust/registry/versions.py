"""Giving a contender its number, and recording why it exists."""

import sqlalchemy as sa

from quorabust.core.digests import Digest
from quorabust.registry import schema as t
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add


def find_version(model: ModelState, digest: Digest) -> t.Version | None:
    return model.db.scalar(sa.select(t.Version).filter_by(model=model.name, digest=digest))


def register_version(
    model: ModelState, contender_id: int, refit_of: int | None, run_id: int
) -> t.Version:
    """Call inside a write transaction, which is what makes the number unique."""
    db, newest = model.db, model.latest(t.Version)
    contender = db.get_one(t.Contender, contender_id)
    same_scorer = (
        sa.select(t.Version)
        .join(t.Training)
        .where(t.Version.model == model.name)
        .where(t.Training.scorer_digest == contender.training.scorer_digest)
    )
    parent = (
        model.version(refit_of)
        if refit_of
        else db.scalar(same_scorer.order_by(t.Version.id.desc()).limit(1))
    )
    version = t.Version(
        model=model.name,
        number=newest.number + 1 if newest else 1,
        digest=contender.manifest,
        training_key=contender.training_key,
        calibration_digest=contender.calibration_digest,
        decision_digest=contender.decision_digest,
        weighting_id=contender.weighting_id,
        triggers=_triggers(db.get_one(t.Calibration, contender.calibration_digest), parent),
        refit_of_id=parent.id if parent else None,
        tuning_also_stopped_training=contender.tuning_also_stopped_training,
        run_id=run_id,
    )
    return add(db, version)


def _triggers(calibration: t.Calibration, parent: t.Version | None) -> list[str]:
    if parent is None:
        return ["model"]
    if changes := parent.calibration.binding.changes(calibration.binding):
        return list(changes)
    if parent.calibration.role_hash != calibration.role_hash:
        return ["labels"]
    return ["calibration_method" if parent.calibration is not calibration else "decision_policy"]
