"""Which scorers are trained, and which of them compete."""

from dataclasses import dataclass

import sqlalchemy as sa

from quorabust.core.digests import Digest
from quorabust.core.errors import InputError, Refused
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.tasks.stage import stage


@dataclass(frozen=True)
class Field:
    """Trainings that may win, the control that is shown beside them, and a refit's origin."""

    competing: tuple[Digest, ...]
    control: Digest | None
    refit_of: int | None = None
    incumbent_competes: bool = False


def waves(run: Run) -> list[list[str]]:
    """Each candidate comes after those that it builds on. The control is always trained."""
    kind, depths = run.kind, dict[str, int]()

    def depth(name: str) -> int:
        kind.scorer_class(name)  # a missing extra is named before any work is done
        depths[name] = 1 + max(map(depth, kind.candidate(name).builds_on), default=-1)
        return depths[name]

    deepest = max(map(depth, (kind.control, *_competing(run))))
    if "external" in depths and not kind.external_version:
        raise InputError("The external candidate needs your model's version: --external-version V.")
    return [[name for name in depths if depths[name] == level] for level in range(deepest + 1)]


def trained_field(run: Run, trainings: dict[str, Digest]) -> Field:
    competing = tuple(trainings[name] for name in _competing(run))
    control = trainings[run.kind.control]
    return Field(competing, control, incumbent_competes=not run.settings.candidates)


def _competing(run: Run) -> tuple[str, ...]:
    return run.settings.candidates or run.kind.default_candidates


@stage
def refit_field(run: Run, number: int | None) -> Field:
    """One version's scorer, beside the model's newest control."""
    with run.workspace.reading() as model:
        version = model.version(number)
        if not model.can_be_refitted(version):
            raise Refused(model.why_stale(version), model.next_command(version))
        control = model.db.scalar(
            sa.select(t.Training.key)
            .join(t.Scorer)
            .join(t.Split)
            .where(t.Split.model == model.name, t.Scorer.candidate == run.kind.control)
            .order_by(t.Training.run_id.desc())
            .limit(1)
        )
        return Field((version.training_key,), control, refit_of=version.number)
