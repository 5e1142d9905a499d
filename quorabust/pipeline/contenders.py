"""Which scorers are trained, and which of them compete."""

from dataclasses import dataclass

import sqlalchemy as sa

from quorabust.core.digests import Digest
from quorabust.core.errors import InputError, Refused
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.wording import why_stale


@dataclass(frozen=True)
class Contenders:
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


def trained_contenders(run: Run, trainings: dict[str, Digest]) -> Contenders:
    competing = tuple(trainings[name] for name in _competing(run))
    control = trainings[run.kind.control]
    return Contenders(competing, control, incumbent_competes=not run.settings.candidates)


def _competing(run: Run) -> tuple[str, ...]:
    return run.settings.candidates or run.kind.default_candidates


def refit_contenders(run: Run, number: int | None) -> Contenders:
    """One version's scorer, beside the model's newest control."""
    with run.workspace.consulting() as model:
        version = model.version(number)
        if not model.can_be_refitted(version):
            raise Refused(why_stale(model, version), model.next_step(version))
        control = model.db.scalar(
            sa.select(t.Training.key)
            .join(t.Scorer)
            .join(t.Split)
            .where(t.Split.model == model.name, t.Scorer.candidate == run.kind.control)
            .order_by(t.Training.run_id.desc())
            .limit(1)
        )
        return Contenders((version.training_key,), control, refit_of=version.number)
