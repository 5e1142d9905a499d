"""A version scores whole files, a shard to a task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from quorabust.core.digests import Digest
from quorabust.core.settings import Settings
from quorabust.data.sources import open_sources
from quorabust.registry.workspace import Workspace
from quorabust.store import open_store
from quorabust.tasks.stage import publish, report, stage
from quorabust.tasks.workers import receive, scratch, send, workers
from quorabust.versions.batch import BatchSummary, results, score_sources
from quorabust.versions.loading import from_registry
from quorabust.versions.predictor import Predictor


@dataclass(frozen=True)
class Shard:
    store: str
    version: Digest
    threshold: float
    key: str


@lru_cache(maxsize=1)
def _predictor(store: str, version: Digest) -> Predictor:
    return Predictor.load(open_store(store), version)


@stage
def score_shard(job: Shard) -> str:
    store = open_store(job.store)
    found = results(_predictor(job.store, job.version), receive(store, job.key), job.threshold)
    send(store, f"{job.key}.scored", found)
    return job.key


@stage
def score(
    settings: Settings,
    names: Sequence[str],
    out: str,
    version: int | None,
    threshold: float | None,
) -> BatchSummary:
    predictor, store = from_registry(settings, version), Workspace(settings).store
    with (
        open_sources(names, settings) as sources,
        scratch(store) as prefix,
        workers(settings) as pool,
    ):

        def mapped(parts: Iterator[pl.DataFrame], cut: float) -> Iterator[pl.DataFrame]:
            shards = (
                Shard(store.location, predictor.digest, cut, send(store, f"{prefix}{number}", rows))
                for number, rows in enumerate(parts)
            )
            for key in pool.map(score_shard, shards):
                yield receive(store, f"{key}.scored")

        summary = score_sources(
            predictor, sources, settings.input, out, threshold, elsewhere=mapped
        )
    report(str(summary))
    publish(f"Quorabust {settings.name}: scored", str(summary))
    return summary
