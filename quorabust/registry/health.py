"""Whether a model's runs are happening. It is derived, so no dead process has to report it."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

import sqlalchemy as sa

from quorabust.core.settings import MonitoringSettings
from quorabust.registry import leases
from quorabust.registry import schema as t
from quorabust.registry.alerts import raise_alert
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add

SCHEDULED_FLOWS = ("retrain", "check")
_BROKEN = ("failed", "crashed")
_CRASH = "It stopped without a word: it was killed, or lost its machine or its database."
_FALSE_START = "It couldn't begin; its own output says why."
# What a scheduled run may take, on top of the gap between two of them.
_GRACE_HOURS = 2


@dataclass(frozen=True)
class RunState:
    """`at` is when it ended; or, if nobody has recorded that, when it began."""

    flow: str
    state: str
    message: str
    at: datetime


@dataclass(frozen=True)
class Problem:
    """`since` is when the run ended, or when the missing one was due."""

    flow: str
    state: Literal["failed", "crashed", "overdue"]
    message: str
    since: datetime


def last_run(model: ModelState) -> RunState | None:
    if (run := model.latest(t.Run)) is None:
        return None
    if ended := run.outcome:
        return RunState(run.flow, ended.state, ended.message, ended.at)
    if leases.holder(model.db, leases.runs_of(model.name)):
        return RunState(run.flow, "running", "", run.at)
    return RunState(run.flow, "crashed", _CRASH, run.at)


def last_good(model: ModelState, flow: str) -> datetime | None:
    """A run that refused a version, or asked for labels, has done its job too."""
    ended = model.last_outcome(t.Run.flow == flow, t.RunOutcome.state.not_in(_BROKEN))
    return ended.at if ended else None


def problems(model: ModelState, settings: MonitoringSettings) -> list[Problem]:
    """Each scheduled flow stands alone, so that a good check can't hide a failed retraining."""
    found, last = [], last_run(model)
    for flow in dict.fromkeys([*SCHEDULED_FLOWS, *([last.flow] if last else [])]):
        ended: RunState | t.RunOutcome | None = last
        if not last or last.flow != flow or last.state == "running":
            ended = model.last_outcome(t.Run.flow == flow)
        if ended and ended.state in _BROKEN:
            state: Literal["failed", "crashed"] = "failed" if ended.state == "failed" else "crashed"
            found.append(Problem(flow, state, ended.message, ended.at))
        elif (at := _last_failure(model, flow)) and (not ended or at > ended.at):
            found.append(Problem(flow, "failed", _FALSE_START, at))
    limits = (settings.max_run_age_hours, settings.max_check_age_hours)
    late = (_overdue(model, *each) for each in zip(SCHEDULED_FLOWS, limits, strict=True))
    return [*found, *filter(None, late)]


def _last_failure(model: ModelState, flow: str) -> datetime | None:
    """A flow that fails before it has a run leaves only an alert."""
    query = sa.select(sa.func.max(t.Alert.at))
    return model.db.scalar(query.filter_by(model=model.name, flow=flow, state="failed"))


def _overdue(model: ModelState, flow: str, hours: float | None) -> Problem | None:
    """With no limit in the settings, the flow's schedule gives one, from when it was first seen."""
    start = last_good(model, flow)
    if hours is None and (schedule := _schedule(model, flow)):
        hours, start = schedule.hours + _GRACE_HOURS, max(start or schedule.at, schedule.at)
    start = start or model.db.scalar(sa.select(sa.func.min(t.Run.at)).filter_by(model=model.name))
    if not (hours and start) or (late := datetime.now(UTC) - start) <= timedelta(hours=hours):
        return None
    # It falls due anew with each such span, so that people are reminded.
    span = timedelta(hours=hours)
    message = f"None has ended well for over {hours:g} hours."
    return Problem(flow, "overdue", message, start + late // span * span)


def _schedule(model: ModelState, flow: str) -> t.Schedule | None:
    query = sa.select(t.Schedule).filter_by(model=model.name, flow=flow)
    return model.db.scalar(query.order_by(t.Schedule.id.desc()).limit(1))


def record_schedule(model: ModelState, flow: str, hours: float) -> None:
    if (known := _schedule(model, flow)) is None or known.hours != hours:
        add(model.db, t.Schedule(model=model.name, flow=flow, hours=hours))


def record_crash(model: ModelState) -> t.Run | None:
    """Close the newest run, if it never ended. Call when its turn is known to be over."""
    run = model.latest(t.Run)
    if run is None or run.outcome:
        return None
    add(model.db, t.RunOutcome(run_id=run.id, state="crashed", message=_CRASH))
    model.db.expire(run, ["outcome"])
    raise_alert(model, "crashed", run.id, f"{run.flow} crashed", step=model.step("status"))
    return run


def crashed_flow_runs(model: ModelState) -> list[str]:
    """Prefect's ids for the newest of the runs that crashed."""
    query = sa.select(t.Run.prefect_run_id).filter_by(model=model.name).join(t.RunOutcome)
    query = query.where(t.RunOutcome.state == "crashed").order_by(t.Run.id.desc())
    return list(filter(None, model.db.scalars(query.limit(10))))
