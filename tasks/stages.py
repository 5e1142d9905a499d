"""A task for each stage. Tasks pass ids and hashes, and find finished work in the registry."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import MissingContextError

from quorabust.core.errors import Unavailable
from quorabust.pipeline import (
    admission,
    calibrating,
    concluding,
    contenders,
    evaluating,
    freezing,
    ingesting,
    mixes,
    monitoring,
    shards,
    training,
    weightings,
)

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
RETRY_SECONDS = [1.0, 4.0, 10.0]


def _is_transient(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, Unavailable)


def stage(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
    """Prefect neither caches nor keeps results."""
    return task(
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_is_transient,
    )(function)


def report(message: str) -> None:
    """Progress, for the terminal and for the run's log in Prefect."""
    logging.getLogger("quorabust").info(message)
    with suppress(MissingContextError):
        get_run_logger().info(message)


ingest = stage(ingesting.ingest)
audit = stage(ingesting.audit)
admit = stage(admission.admit)
screen = stage(admission.screen)
monitor = stage(monitoring.monitor)
freeze = stage(freezing.freeze)
assume_mix = stage(mixes.assume_mix)
weigh = stage(weightings.weigh)
retraining_inputs = stage(concluding.retraining_inputs)
unchanged = stage(concluding.unchanged)
plan_training = stage(training.plan_training)
plan_encoding = stage(shards.plan_encoding)
encode = stage(shards.encode)
train = stage(training.train)
record_training = stage(training.record_training)
refit_contenders = stage(contenders.refit_contenders)
calibrate = stage(calibrating.calibrate)
calibrate_control = stage(calibrating.calibrate_control)
evaluate = stage(evaluating.evaluate)
evaluate_again = stage(evaluating.evaluate_again)
promote = stage(concluding.promote)
promote_approved = stage(concluding.promote_approved)
score_shard = stage(shards.score_shard)
