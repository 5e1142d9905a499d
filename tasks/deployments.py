"""What the registry learns from Prefect's deployments, and what it tells Prefect in return."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import State, StateType
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Crashed
from pydantic import TypeAdapter

from quorabust.registry import health
from quorabust.registry.workspace import Workspace

IMPATIENT: dict[Any, Any] = {"client.max_retries": 1, "api.request_timeout": 10}
# Enough to reach across a weekend on an hourly schedule.
_DATES_COMPARED = 200


def is_deployed() -> bool:
    """Whether a worker runs this flow, for someone who may have no other access to its machine."""
    context = FlowRunContext.get()
    return bool(context and context.flow_run and context.flow_run.deployment_id)


def compare_notes(workspaces: Sequence[Workspace], unnamed: str) -> None:
    """Record each model's schedules, and end the flow runs that only Prefect thinks alive.

    `unnamed` is the model of a deployment that names none.
    """
    if not get_current_settings().api.url:
        return
    try:
        with temporary_settings(IMPATIENT), get_client(sync_client=True) as client:
            gaps = _longest_gaps(client, unnamed)
            for workspace in workspaces:
                _end_crashed_runs(client, workspace)
                if flows := gaps.get(workspace.settings.name):
                    with workspace.writing() as model:
                        for flow, hours in flows.items():
                            health.record_schedule(model, flow, hours)
    except (httpx.HTTPError, PrefectException, RuntimeError) as error:
        logging.getLogger("quorabust").info(f"Prefect didn't answer ({type(error).__name__}).")


def _end_crashed_runs(client: SyncPrefectClient, workspace: Workspace) -> None:
    with workspace.reading() as model:
        crashed = health.crashed_flow_runs(model)
    if not crashed:
        return
    still_running = filters.FlowRunFilter(
        id=filters.FlowRunFilterId(any_=list(map(UUID, crashed))),
        state=filters.FlowRunFilterState(
            type=filters.FlowRunFilterStateType(any_=[StateType.RUNNING])
        ),
    )
    for run in client.read_flow_runs(flow_run_filter=still_running):
        state: State[None] = Crashed(message="Its lease in the Quorabust registry has lapsed.")
        client.set_flow_run_state(run.id, state, force=True)


def _longest_gaps(client: SyncPrefectClient, unnamed: str) -> dict[str, dict[str, float]]:
    """In hours, by model and flow. Of several schedules, the most frequent one counts."""
    gaps: dict[str, dict[str, float]] = {}
    for flow in health.SCHEDULED_FLOWS:
        ours = filters.FlowFilter(name=filters.FlowFilterName(any_=[f"quorabust-{flow}"]))
        for deployment in client.read_deployments(flow_filter=ours):
            flows = gaps.setdefault(deployment.parameters.get("name") or unnamed, {})
            for each in deployment.schedules:
                if each.active and not deployment.paused and (hours := _longest_gap(each.schedule)):
                    flows[flow] = min(hours, flows.get(flow, hours))
    return gaps


def _longest_gap(schedule: Any) -> float:
    from prefect.server.schemas.schedules import SCHEDULE_TYPES  # only these give their dates

    dated: Any = TypeAdapter(SCHEDULE_TYPES).validate_python(schedule.model_dump())
    with ThreadPoolExecutor(1) as thread:  # the caller's may have an event loop already
        dates = thread.submit(asyncio.run, dated.get_dates(n=_DATES_COMPARED)).result()
    times = sorted(date.timestamp() for date in dates)
    return round(max((b - a for a, b in pairwise(times)), default=0) / 3600, 3)
