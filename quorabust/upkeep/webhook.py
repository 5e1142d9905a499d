"""Send a model's alerts, in order, each until the webhook has taken it."""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa

from quorabust.core.digests import fingerprint
from quorabust.core.errors import QuorabustError
from quorabust.core.settings import Settings
from quorabust.registry import schema as t
from quorabust.registry.alerts import alert_text
from quorabust.registry.leases import Lease
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add
from quorabust.registry.workspace import Workspace

_TIMEOUT_SECONDS = 10
_TRIED_FOR = timedelta(days=7)


def send_alerts(settings: Settings, since: datetime) -> None:
    """A webhook that is new to the model starts at `since`. Nothing here fails the caller."""
    if settings.webhook_url is None:
        return
    workspace, webhook = Workspace(settings), fingerprint(settings.webhook_url.get_secret_value())
    with suppress(QuorabustError):  # they wait in the registry for the next sender
        with workspace.reading() as model:
            if _owed(model, webhook) == []:
                return
        name = f"alerts of {settings.name} to {webhook}"
        lease = Lease(workspace.registry, name, settings.monitoring.lease_seconds)
        lease.acquire()
        with lease.kept():
            _send_in_turn(workspace, webhook, since)


def _send_in_turn(workspace: Workspace, webhook: str, since: datetime) -> None:
    with workspace.writing() as model:
        if _owed(model, webhook) is None:
            past = sa.select(sa.func.max(t.Alert.id)).where(t.Alert.at < since)
            _receipt(model, webhook, model.db.scalar(past.filter_by(model=model.name)) or 0)
        owed = _owed(model, webhook) or []
    for alert in owed:
        if not _post(workspace.settings, alert):
            return
        with workspace.writing() as model:
            _receipt(model, webhook, alert["id"])


def _owed(model: ModelState, webhook: str) -> list[dict[str, Any]] | None:
    """None for a webhook that the model has never used."""
    last = sa.select(sa.func.max(t.AlertReceipt.alert_id))
    if (sent := model.db.scalar(last.filter_by(model=model.name, webhook=webhook))) is None:
        return None
    recent = t.Alert.at > datetime.now(UTC) - _TRIED_FOR
    query = sa.select(t.Alert).filter_by(model=model.name).where(t.Alert.id > sent, recent)
    return [
        {name: getattr(alert, name) for name in ("text", "model", "state", "version", "id", "at")}
        for alert in model.db.scalars(query.order_by(t.Alert.id))
    ]


def _receipt(model: ModelState, webhook: str, alert_id: int) -> None:
    add(model.db, t.AlertReceipt(model=model.name, webhook=webhook, alert_id=alert_id))


def send_unrecorded(settings: Settings, state: str, news: str) -> bool:
    """For when the registry itself is what can't be reached."""
    alert = {"text": alert_text(settings.name, news), "model": settings.name, "state": state}
    return _post(settings, {**alert, "version": None, "id": None, "at": datetime.now(UTC)})


def _post(settings: Settings, alert: dict[str, Any]) -> bool:
    if settings.webhook_url is None:
        return False
    import httpx

    url, body = settings.webhook_url.get_secret_value(), {**alert, "at": alert["at"].isoformat()}
    try:
        # Streamed, so that an answer which never ends is not waited for.
        with httpx.stream("POST", url, json=body, timeout=_TIMEOUT_SECONDS) as answer:
            cause = None if answer.is_success else f"status {answer.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = type(error).__name__  # its text would show the URL, which is a secret
    if cause:
        logging.getLogger("quorabust").info(f"The webhook was not delivered ({cause}).")
    return cause is None
