"""Alerts are recorded with what they tell of, and sent from the registry afterwards."""

from typing import Literal

import sqlalchemy as sa

from quorabust.core.digests import fingerprint
from quorabust.core.steps import Step
from quorabust.registry import schema as t
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add

AlertState = Literal[
    "awaiting_approval",
    "refused",
    "needs_labels",
    "held",
    "failed",
    "crashed",
    "overdue",
    "stale",
    "promoted",
    "rolled_back",
    "withdrawn",
    "rule_relaxed",
]
_CAUSES = {
    "scorer": "a new external version",
    "query_mix": "a new query mix",
    "label_policy": "a new label policy",
    "evidence": "labels that contradict it",
}


def alert_text(model: str, news: str, version: int | None = None, step: Step | None = None) -> str:
    """Messages may quote questions or files, so `news` is only ever our own words."""
    text = f"Quorabust {model}: {news}" + (f" (version {version})" if version else "")
    return text + (f". Run: {step}" if step else ".")


def raise_alert(
    model: ModelState,
    state: AlertState,
    occasion: object,
    news: str = "",
    version: int | None = None,
    step: Step | None = None,
    flow: str | None = None,
) -> None:
    """Once for each state and occasion, however many processes notice it."""
    key = fingerprint(state, occasion)
    if not model.db.scalar(sa.select(t.Alert.id).filter_by(model=model.name, key=key)):
        text = alert_text(model.name, news or state.replace("_", " "), version, step)
        about = {"model": model.name, "flow": flow, "version": version}
        add(model.db, t.Alert(key=key, state=state, text=text, **about))


def alert_if_stale(model: ModelState) -> None:
    model = ModelState(model.db, model.name)  # as this transaction has left it
    if (live := model.live) and (changes := model.stale(live)):
        news = f"the live version is stale, after {' and '.join(_CAUSES[c] for c in changes)}"
        occasion = (model.moment, model.evidence, changes)
        raise_alert(model, "stale", occasion, news, live.number, model.next_step(live))
