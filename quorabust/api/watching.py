"""The watchdog: it notices what a dead process can't report, and sends what others couldn't."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import NoReturn

import sqlalchemy as sa

from quorabust.core.errors import QuorabustError
from quorabust.core.settings import Settings
from quorabust.registry import health, leases
from quorabust.registry import schema as t
from quorabust.registry.alerts import alert_if_stale, raise_alert
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.workspace import Workspace
from quorabust.results.actions import Watched
from quorabust.results.status import Problem
from quorabust.upkeep.webhook import send_alerts, send_unrecorded

# A restart of the database is no news.
_MISSES_BEFORE_ALERT = 2


def watch(models: Sequence[Settings], unnamed: str) -> Watched:
    """One round. Prefect comes last, since it may be what has died."""
    alerts, problems, began = list[str](), dict[str, list[Problem]](), datetime.now(UTC)
    workspaces = list(map(Workspace, models))
    for workspace in workspaces:
        workspace.require_registry()
        with workspace.writing() as model:
            before = model.latest(t.Alert)
            found = _raise_alerts(model, workspace.settings)
            news = sa.select(t.Alert.text).filter_by(model=model.name).order_by(t.Alert.id)
            alerts += model.db.scalars(news.where(t.Alert.id > (before.id if before else 0)))
        problems[model.name] = [Problem(**asdict(each)) for each in found]
        send_alerts(workspace.settings, began)
    from quorabust.tasks.deployments import compare_notes

    compare_notes(workspaces, unnamed)
    return Watched(alerts=alerts, problems=problems)


def _raise_alerts(model: ModelState, settings: Settings) -> list[health.Problem]:
    if leases.revoke_if_lapsed(model.db, leases.runs_of(model.name)):
        health.record_crash(model)
    alert_if_stale(model)
    found = health.problems(model, settings.monitoring)
    for each in found:
        if each.state == "overdue":
            occasion, news = (each.flow, each.since.isoformat()), f"{each.flow} is overdue"
            raise_alert(model, "overdue", occasion, news, step=model.step("status"))
    return found


def watch_every_model(settings_of: Callable[[str | None], Settings]) -> Watched:
    with Workspace(common := settings_of(None)).reading() as model:
        names = model.db.scalars(sa.select(t.Run.model).distinct().order_by(t.Run.model)).all()
    return watch(list(map(settings_of, names)), common.name)


def keep_watching(one_round: Callable[[], Watched], settings: Settings, seconds: float) -> NoReturn:
    log, misses, has_told = logging.getLogger("quorabust").info, 0, False
    log(f"Watching {Workspace(settings).registry.location} every {seconds:g} seconds.")
    while True:
        try:
            for text in one_round().alerts:
                log(text)
            misses, has_told = 0, False
        except QuorabustError as error:
            log(error.message)
            misses += 1
            if misses >= _MISSES_BEFORE_ALERT and not has_told:
                has_told = send_unrecorded(settings, "unreachable", "the registry can't be used")
        time.sleep(seconds)
