"""Commands that record a person's decision."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quorabust.cli.app import By, Reason, Reply, VersionNumber
from quorabust.core.errors import InputError
from quorabust.core.settings import load_settings
from quorabust.presentation import next_step, paragraphs
from quorabust.promotion import approvals
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.model_state import ModelState
from quorabust.registry.workspace import Workspace


def _existing() -> Workspace:
    workspace = Workspace(load_settings())
    workspace.require_registry()
    return workspace


def approve(
    version: VersionNumber,
    by: By = None,
    reason: Reason = None,
    waive: Annotated[
        list[str] | None, Option(metavar="GATE", help="Accept a failed quality gate.")
    ] = None,
) -> Reply:
    """Approve a version's latest evaluation."""
    workspace = _existing()
    with workspace.writing() as model:
        rules = workspace.settings.approvals
        return _judged(model, approvals.approve(model, version, rules, by, reason, waive or ()))


def reject(version: VersionNumber, by: By = None, reason: Reason = None) -> Reply:
    """Reject a version's latest evaluation."""
    with _existing().writing() as model:
        return _judged(model, approvals.reject(model, version, by, reason))


def _judged(model: ModelState, version: t.Version) -> Reply:
    state, evaluation = model.state(version), version.evaluation
    step = None if state == "rejected" else model.next_command(version)
    count = len(model.approvers(evaluation))
    text = f"Version {version.number} is {state}."
    if state == "awaiting_approval":
        text = f"Version {version.number} has {count} of {evaluation.required_approvals} approvals."
    data = {"version": version.number, "state": state, "approvals": count, "next": step}
    return Reply(data, paragraphs(text, next_step(step)))


def promote(version: VersionNumber, by: By = None, reason: Reason = None) -> Reply:
    """Make an approved version live, if its binding, gates and hashes still hold."""
    from quorabust.promotion import live

    workspace = _existing()
    with workspace.writing() as model:
        live.promote(model, workspace.store, version, workspace.settings.approvals, by, reason)
        return _now_live(model)


def rollback(
    to: Annotated[int | None, Option(help="By default, the version that was live before.")] = None,
    by: By = None,
    reason: Reason = None,
) -> Reply:
    """Return to a version that was once live. It needs no approval, but it can't be stale."""
    from quorabust.promotion import live

    workspace = _existing()
    with workspace.writing() as model:
        live.rollback(model, workspace.store, to, by, reason)
        return _now_live(model)


def withdraw(by: By = None, reason: Reason = None) -> Reply:
    """Leave nothing live."""
    from quorabust.promotion import live

    with _existing().writing() as model:
        model.version()
        live.withdraw(model, by, reason)
        return _now_live(model)


def _now_live(model: ModelState) -> Reply:
    number = model.live.number if model.live else None
    if number is None:
        return Reply({"live": None}, "Nothing is live.")
    step = next_step(model.command("predict SOURCE --out scored.csv"))
    return Reply({"live": number}, paragraphs(f"Version {number} is live.", step))


def set_policy(
    policy: Annotated[str, Argument(help="Its name. New guidelines need a new one.")],
    positive_at: Annotated[
        float | None, Option(metavar="GRADE", help="The lowest grade that is positive.")
    ] = None,
    guidelines: Annotated[
        Path | None, Option(metavar="FILE", help="What the judges were told, as UTF-8 text.")
    ] = None,
    by: By = None,
) -> Reply:
    """Declare what "positive" means from now on. Calibrations for another meaning go stale."""
    try:
        text = guidelines.read_text("utf-8-sig").strip() if guidelines else None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{guidelines}, line {line}: not UTF-8; save it as that.") from None
    with Workspace(load_settings()).writing() as model:
        declared = model.set_policy(policy, text, positive_at, by)
        status = views.status(model)
    data = {key: status[key] for key in ("label_policy", "live", "stale", "next")}
    lines = f"The label policy is {declared}. {status['why_stale']}".strip()
    return Reply(data, paragraphs(lines, next_step(status["next"])))
