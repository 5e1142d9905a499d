"""Scorers are planned, fitted and recorded. Fitting needs only the store, so any worker can."""

import time
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from quorabust.core import __version__
from quorabust.core.digests import Digest, fingerprint
from quorabust.core.errors import IntegrityError, Refused
from quorabust.core.settings import Recipe
from quorabust.data.repeats import links_matter, to_withhold
from quorabust.data.tables import get_table, put_table
from quorabust.kinds.kind import Kind
from quorabust.kinds.scorer import TrainingData
from quorabust.neural.encoder import store_encoder
from quorabust.neural.vector_cache import VectorCache, cached_vectors
from quorabust.pipeline.run import Run
from quorabust.pipeline.shards import EncoderFiles, load_encoder
from quorabust.promotion.integrity import PROBE_ROWS
from quorabust.registry import schema as t
from quorabust.registry.frozen import kind_of, sourced
from quorabust.registry.records import add_once
from quorabust.store import open_store
from quorabust.versions.manifest import ScorerManifest, load_scorer, read_manifest, save_scorer


@dataclass(frozen=True)
class TrainingJob:
    """All that a worker needs. `train` also has the calibration role, if that is cross-fitted."""

    key: Digest
    split_id: int
    candidate: str
    kind: Kind
    recipe: Recipe
    store: str
    train: list[Digest]
    tuning: Digest
    parts: dict[str, Digest]
    encoder: EncoderFiles


@dataclass(frozen=True)
class Trained:
    manifest: ScorerManifest
    probe: Digest
    withheld: Digest | None
    seconds: float


def plan_training(
    run: Run, weighting_id: int, wave: list[str], earlier: dict[str, Digest]
) -> tuple[dict[str, Digest], list[TrainingJob]]:
    """The key of each candidate's training, and jobs for those that were not trained before.

    `earlier` has the keys of the waves before this one.
    """
    with run.workspace.consulting() as model:
        split = model.db.get_one(t.Weighting, weighting_id).split
        if not split.role("tuning").rows:
            raise Refused(
                "No labelled row of today's policy is in the tuning role, to stop training by."
            )
        scorers = {n: model.db.get_one(t.Training, key).scorer_digest for n, key in earlier.items()}
    jobs = [_job(run, split, name, scorers) for name in wave]
    with run.workspace.consulting() as model:
        found = {job.candidate: model.db.get(t.Training, job.key) for job in jobs}
    done = [name for name, each in found.items() if each and _is_intact(run, each)]
    for name in done:
        run.report(f"train: {name} is as before")
    return {job.candidate: job.key for job in jobs}, [j for j in jobs if j.candidate not in done]


def _is_intact(run: Run, training: t.Training) -> bool:
    """A damaged scorer is trained again, which gives the same bytes, and so mends it."""
    store = run.workspace.store
    with suppress(IntegrityError):
        files = read_manifest(store, training.scorer_digest).files.values()
        for digest in filter(None, (*files, training.probe, training.withheld)):
            store.get(digest)
        return True
    return False


def _job(run: Run, split: t.Split, name: str, scorers: dict[str, Digest]) -> TrainingJob:
    kind, settings, store = kind_of(split), run.settings, run.workspace.store
    candidate, encoder = kind.candidate(name), dict[str, Digest]()
    if candidate.uses_encoder:
        encoder = store_encoder(store, settings.embedding.model)
    train, tuning = [split.role("train")], split.role("tuning")
    calibration = split.role("calibration")
    if candidate.cross_fits and calibration.rows < kind.cross_fit_below:
        train.append(calibration)
    parts = {part: scorers[part] for part in candidate.builds_on}
    key = fingerprint(
        *(__version__, split.model, name, settings.seed),
        [role.hash for role in (*train, tuning)],
        *(candidate.depends_on(settings), parts, encoder),
        kind.external_version if candidate.reads_features else None,
    )
    return TrainingJob(
        *(key, split.id, name, kind, settings.recipe, store.location),
        train=[role.artifact for role in train],
        tuning=tuning.artifact,
        parts=parts,
        encoder=tuple(sorted(encoder.items())),
    )


def train(job: TrainingJob) -> Trained:
    started, store, kind = time.perf_counter(), open_store(job.store), job.kind
    rows, *more = (get_table(store, role) for role in job.train)
    withheld = None
    if kind.has_repeats and links_matter(rows):
        kept_back = to_withhold(rows)
        withheld, rows = put_table(store, rows.filter(kept_back)[["row"]]), rows.filter(~kept_back)
    # Delivered labels must stay able to judge the scorer, so they are never folded into it.
    more = [sourced(role).with_columns(pl.col("group") + len(rows)) for role in more]
    data = TrainingData(
        train=pl.concat([rows, *more]),
        tuning=get_table(store, job.tuning),
        settings=job.recipe,
        parts={name: load_scorer(store, digest) for name, digest in job.parts.items()},
        encoder=load_encoder(job.store, job.encoder) if job.encoder else None,
        cross_fit=bool(more),
    )
    with cached_vectors(VectorCache(store)):
        scorer = kind.scorer_class(job.candidate).fit(data)
    probe = data.tuning.head(PROBE_ROWS).select(*kind.inputs, "segment")
    probe = probe.with_columns(score=pl.Series(scorer.score(probe)))
    manifest = save_scorer(store, scorer, kind, job.candidate)
    return Trained(manifest, put_table(store, probe), withheld, time.perf_counter() - started)


def record_training(run: Run, job: TrainingJob, trained: Trained) -> None:
    manifest = trained.manifest
    digest = run.workspace.store.put_record(manifest)
    parts = (digest, trained.probe, trained.withheld, *manifest.files.values())
    with run.workspace.writing(*parts) as model:
        facts = manifest.model_dump(include={"kind", "candidate", "external_version", "pretrained"})
        add_once(model.db, t.Scorer(digest=digest, **facts))
        training = t.Training(
            key=job.key,
            scorer_digest=digest,
            split_id=job.split_id,
            seed=run.settings.seed,
            probe=trained.probe,
            withheld=trained.withheld,
            seconds=trained.seconds,
            run_id=run.id,
        )
        digest = add_once(model.db, training).scorer_digest
    run.report(f"train: {job.candidate} in {trained.seconds:.1f} s, scorer {digest[:12]}")
