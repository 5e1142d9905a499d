"""Scorers are fitted, and the field that will compete is drawn up."""

import time
from dataclasses import dataclass

import polars as pl
import sqlalchemy as sa

import quorabust
from quorabust.data.tables import get_table, put_table
from quorabust.digests import Digest, fingerprint
from quorabust.kinds.artifacts import save_scorer
from quorabust.promotion.integrity import PROBE_ROWS
from quorabust.registry import schema as t
from quorabust.registry.records import add_once
from quorabust.tasks.stage import Run, report, stage


@dataclass(frozen=True)
class Field:
    """Trainings that may win, the control that is shown beside them, and a refit's origin."""

    competing: tuple[Digest, ...]
    control: Digest | None
    refit_of: int | None = None
    incumbent_competes: bool = False


def to_train(run: Run) -> list[str]:
    """The control is always trained, to be shown; it competes only if it is named."""
    named = run.settings.candidates or run.kind.default_candidates
    for candidate in named:
        run.kind.check_candidate(candidate)
    return list(dict.fromkeys([run.kind.control, *named]))


@stage
def train(run: Run, weighting_id: int, candidate: str) -> Digest:
    workspace, store, seed = run.workspace, run.workspace.store, run.settings.seed
    with workspace.reading() as model:
        split = model.db.get_one(t.Weighting, weighting_id).split
        roles = [split.role("train"), split.role("tuning")]
        hashes = [role.hash for role in roles]
        key = fingerprint(quorabust.__version__, model.name, candidate, seed, hashes)
        if model.db.get(t.Training, key):
            report(f"train: {candidate} is as before")
            return key
    started = time.perf_counter()
    fitting, tuning = (get_table(store, role.artifact) for role in roles)
    scorer = run.kind.scorer_class(candidate).fit(fitting, tuning, seed)
    digest, *files = save_scorer(store, scorer, run.kind.name, candidate)
    rows = tuning.head(PROBE_ROWS).select(*run.kind.inputs, "segment")
    probe = put_table(store, rows.with_columns(score=pl.Series(scorer.score(rows))))
    seconds = time.perf_counter() - started
    with workspace.writing(digest, probe, *files) as model:
        add_once(model.db, t.Scorer(digest=digest, kind=run.kind.name, candidate=candidate))
        training = t.Training(
            key=key,
            scorer_digest=digest,
            split_id=split.id,
            seed=seed,
            probe=probe,
            seconds=seconds,
            run_id=run.id,
        )
        add_once(model.db, training)
    report(f"train: {candidate} in {seconds:.1f} s, scorer {digest[:12]}")
    return key


def trained_field(run: Run, trainings: list[Digest]) -> Field:
    """`trainings` are in the order of `to_train`."""
    named = run.settings.candidates
    by_name = dict(zip(to_train(run), trainings, strict=True))
    competing = tuple(by_name[name] for name in named or by_name)
    return Field(competing, by_name[run.kind.control], incumbent_competes=not named)


@stage
def refit_field(run: Run, number: int | None) -> Field:
    """One version's scorer, beside the model's newest control."""
    with run.workspace.reading() as model:
        version = model.version(number)
        control = model.db.scalar(
            sa.select(t.Training.key)
            .join(t.Scorer)
            .join(t.Split)
            .where(t.Split.model == model.name, t.Scorer.candidate == run.kind.control)
            .order_by(t.Training.run_id.desc())
            .limit(1)
        )
        return Field((version.training_key,), control, refit_of=version.number)
