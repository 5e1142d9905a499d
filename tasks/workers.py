"""Where mapped tasks run: on threads here, or on Dask. Workers get the store, not the registry."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from prefect import Task
from prefect.futures import PrefectFuture
from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from quorabust.core.chunks import CORES
from quorabust.core.errors import Unavailable, needing
from quorabust.core.settings import Settings

Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """`width` is how many shards keep them busy."""

    runner: TaskRunner[Any]
    width: int

    def map(
        self, task: Task[[Job], Result], jobs: Iterable[Job], ahead: int = 0
    ) -> Iterator[Result]:
        """Results in order. Jobs are drawn only as they are needed, so memory stays bounded."""
        running: deque[PrefectFuture[Result]] = deque()
        try:
            for job in jobs:
                running.append(self.runner.submit(task, {"job": job}))
                if len(running) >= (ahead or self.width):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.wait()


@contextmanager
def workers(settings: Settings) -> Iterator[Workers]:
    if settings.dask is None:
        with ThreadPoolTaskRunner[Any]() as threads:
            yield Workers(threads, 2)
        return
    with needing("dask", "The setting dask"):
        from distributed import KilledWorker
        from prefect_dask.task_runners import DaskTaskRunner
    local = {
        "n_workers": max(2, CORES // 4),
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    is_local = settings.dask == "local"
    runner = (
        DaskTaskRunner(cluster_kwargs=local) if is_local else DaskTaskRunner(address=settings.dask)
    )
    with ExitStack() as stack:
        try:
            client: Any = stack.enter_context(runner).client
            threads_there = sum(client.nthreads().values())
        except OSError as error:
            raise Unavailable(f"The Dask cluster didn't answer: {error}") from None
        try:
            yield Workers(runner, 2 * max(threads_there, 1))
        except KilledWorker as error:
            raise Unavailable(f"Dask gave up on a task: {error}") from None
