"""Scorers are fitted, each as a task of its own, and recorded."""

import time
from dataclasses import dataclass

import polars as pl

import quorabust
from quorabust.core.digests import Digest, fingerprint
from quorabust.core.errors import Refused
from quorabust.core.settings import Settings
from quorabust.data.repeats import links_matter, to_withhold
from quorabust.data.tables import get_table, put_table
from quorabust.kinds.kind import Kind
from quorabust.kinds.scorer import TrainingData
from quorabust.neural.vector_cache import VectorCache, cached_vectors
from quorabust.pipeline.run import Run
from quorabust.promotion.integrity import PROBE_ROWS
from quorabust.registry import schema as t
from quorabust.registry.frozen import kind_of, sourced
from quorabust.registry.records import add_once
from quorabust.store import open_store
from quorabust.tasks.encode import EncoderFiles, encode_roles, load_encoder
from quorabust.tasks.stage import report, stage
from quorabust.tasks.workers import workers
from quorabust.versions.manifest import ScorerManifest, load_scorer, save_scorer


@dataclass(frozen=True)
class Order:
    """All that a worker needs. `train` also has the calibration role, if that is cross-fitted."""

    key: Digest
    candidate: str
    kind: Kind
    settings: Settings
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


@stage
def train_all(run: Run, weighting_id: int, waves: list[list[str]]) -> dict[str, Digest]:
    """The key of each candidate's training. What was trained before is not trained again."""
    with run.workspace.reading() as model:
        split = model.db.get_one(t.Weighting, weighting_id).split
        roles = [role.artifact for role in split.roles]
    if not split.role("tuning").rows:
        raise Refused(
            "No labelled row of today's policy is in the tuning role, to stop training by."
        )
    keys, scorers = dict[str, Digest](), dict[str, Digest]()
    with workers(run.settings) as pool:
        for wave in waves:
            orders = []
            for name in wave:
                order = _order(run, split, name, scorers)
                keys[name] = order.key
                with run.workspace.reading() as model:
                    if earlier := model.db.get(t.Training, order.key):
                        report(f"train: {name} is as before")
                        scorers[name] = earlier.scorer_digest
                    else:
                        orders.append(order)
            for files in {order.encoder for order in orders if order.encoder}:
                encode_roles(pool, run.workspace.store, files, roles, list(run.kind.texts))
            for order, trained in zip(orders, pool.map(train, orders, len(orders)), strict=True):
                scorers[order.candidate] = _record(run, split, order, trained)
    return keys


def _order(run: Run, split: t.Split, name: str, scorers: dict[str, Digest]) -> Order:
    kind, settings, store = kind_of(split), run.settings, run.workspace.store
    candidate, encoder = kind.candidate(name), dict[str, Digest]()
    if candidate.uses_encoder:
        from quorabust.neural.encoder import store_encoder

        encoder = store_encoder(store, settings.embedding.model)
    train, tuning = [split.role("train")], split.role("tuning")
    calibration = split.role("calibration")
    if candidate.cross_fits and calibration.rows < kind.cross_fit_below:
        train.append(calibration)
    parts = {part: scorers[part] for part in candidate.builds_on}
    key = fingerprint(
        *(quorabust.__version__, split.model, name, settings.seed),
        [role.hash for role in (*train, tuning)],
        *(candidate.depends_on(settings), parts, encoder),
        kind.external_version if candidate.reads_features else None,
    )
    return Order(
        *(key, name, kind, settings, store.location),
        train=[role.artifact for role in train],
        tuning=tuning.artifact,
        parts=parts,
        encoder=tuple(sorted(encoder.items())),
    )


@stage
def train(job: Order) -> Trained:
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
        settings=job.settings,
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


def _record(run: Run, split: t.Split, order: Order, trained: Trained) -> Digest:
    manifest = trained.manifest
    digest = run.workspace.store.put_record(manifest)
    parts = (digest, trained.probe, trained.withheld, *manifest.files.values())
    with run.workspace.writing(*parts) as model:
        facts = manifest.model_dump(include={"kind", "candidate", "external_version", "pretrained"})
        add_once(model.db, t.Scorer(digest=digest, **facts))
        training = t.Training(
            key=order.key,
            scorer_digest=digest,
            split_id=split.id,
            seed=run.settings.seed,
            probe=trained.probe,
            withheld=trained.withheld,
            seconds=trained.seconds,
            run_id=run.id,
        )
        digest = add_once(model.db, training).scorer_digest
    report(f"train: {order.candidate} in {trained.seconds:.1f} s, scorer {digest[:12]}")
    return digest
