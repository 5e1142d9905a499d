"""Work that is mapped over workers.

These are no tasks themselves: Prefect sends a parent task's parameters to Dask's workers, which
must not get the settings' passwords.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from quorabust.core.digests import Digest
from quorabust.core.errors import Unavailable
from quorabust.core.settings import Settings
from quorabust.data.roots import Roots
from quorabust.data.sources import open_sources
from quorabust.pipeline.run import Run
from quorabust.pipeline.shards import ScoringJob, receive, scratch, send
from quorabust.registry.workspace import Workspace
from quorabust.tasks import stages
from quorabust.tasks.deployments import is_deployed
from quorabust.tasks.workers import workers
from quorabust.versions.batch import BatchSummary, score_sources
from quorabust.versions.loading import from_registry


def train_all(run: Run, weighting_id: int, waves: list[list[str]]) -> dict[str, Digest]:
    """The key of each candidate's training."""
    trainings = dict[str, Digest]()
    with workers(run.settings) as pool, scratch(run.workspace.store) as prefix:
        for wave in waves:
            keys, jobs = stages.plan_training(run, weighting_id, wave, trainings)
            for split, files in {(job.split_id, job.encoder) for job in jobs if job.encoder}:
                shards = stages.plan_encoding(run, split, files, prefix)
                for done, _ in enumerate(pool.map(stages.encode, shards), start=1):
                    run.report(f"encode: {done:,} of {len(shards):,} shards")
            for job, trained in zip(jobs, pool.map(stages.train, jobs, len(jobs)), strict=True):
                stages.record_training(run, job, trained)
            trainings |= keys
    return trainings


def score(
    settings: Settings, names: Sequence[str], out: str, version: int | None, threshold: float | None
) -> BatchSummary:
    if is_deployed():
        Roots.of(settings, "output").require(out)
    for pause in stages.RETRY_SECONDS:  # as for a task
        with suppress(Unavailable):
            return _score(settings, names, out, version, threshold)
        time.sleep(pause)
    return _score(settings, names, out, version, threshold)


def _score(
    settings: Settings, names: Sequence[str], out: str, version: int | None, threshold: float | None
) -> BatchSummary:
    roots = Roots.of(settings, "source") if is_deployed() else None
    predictor, store = from_registry(settings, version), Workspace(settings).store
    with (
        open_sources(names, settings, roots=roots) as sources,
        scratch(store) as prefix,
        workers(settings) as pool,
    ):

        def mapped(parts: Iterator[pl.DataFrame], cut: float) -> Iterator[pl.DataFrame]:
            keys = (send(store, f"{prefix}{number}", rows) for number, rows in enumerate(parts))
            jobs = (ScoringJob(store.location, predictor.digest, cut, key) for key in keys)
            return (receive(store, key) for key in pool.map(stages.score_shard, jobs))

        return score_sources(
            predictor, sources, settings.input, out, threshold, elsewhere=mapped, flow_store=store
        )
