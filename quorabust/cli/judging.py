"""Commands that record a person's decision."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quorabust.api.model import Model
from quorabust.cli.app import By, Reason, VersionNumber
from quorabust.core.errors import InputError
from quorabust.core.results import Result
from quorabust.registry.deliveries import Use


def approve(
    model: Model,
    version: VersionNumber,
    by: By = None,
    reason: Reason = None,
    waive: Annotated[
        list[str] | None, Option(metavar="GATE", help="Accept a failed quality gate.")
    ] = None,
) -> Result:
    """Approve a version's latest evaluation."""
    return model.approve(version, by=by, reason=reason, waive=waive or ())


def reject(model: Model, version: VersionNumber, by: By = None, reason: Reason = None) -> Result:
    return model.reject(version, by=by, reason=reason)


def promote(model: Model, version: VersionNumber, by: By = None, reason: Reason = None) -> Result:
    return model.promote(version, by=by, reason=reason)


def rollback(
    model: Model,
    to: Annotated[int | None, Option(help="By default, the version that was live before.")] = None,
    by: By = None,
    reason: Reason = None,
) -> Result:
    return model.rollback(to, by=by, reason=reason)


def withdraw(model: Model, by: By = None, reason: Reason = None) -> Result:
    return model.withdraw(by=by, reason=reason)


def set_label_policy(
    model: Model,
    policy: Annotated[str, Argument(help="Its name. New guidelines need a new one.")],
    positive_at: Annotated[
        float | None, Option(metavar="GRADE", help="The lowest grade that is positive.")
    ] = None,
    guidelines: Annotated[
        Path | None, Option(metavar="FILE", help="What the judges were told, as UTF-8 text.")
    ] = None,
    by: By = None,
) -> Result:
    try:
        text = guidelines.read_text("utf-8-sig") if guidelines else None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{guidelines}, line {line}: not UTF-8; save it as that.") from None
    return model.set_label_policy(policy, positive_at=positive_at, guidelines=text, by=by)


def set_approval_rule(
    model: Model,
    required: Annotated[int, Option(min=0, help="With 0, a run promotes by itself.")],
    separate_approver: Annotated[
        bool | None, Option(help="Whether whoever started a run is barred from approving it.")
    ] = None,
    by: By = None,
    reason: Reason = None,
) -> Result:
    return model.set_approval_rule(
        required, separate_approver=separate_approver, by=by, reason=reason
    )


def use_delivery(
    model: Model,
    delivery: Annotated[int, Argument(metavar="ID", help="From `delivery list`.")],
    use: Annotated[Use, Argument(help="Today's truth; only to train on; or left out.")],
    by: By = None,
    reason: Reason = None,
) -> Result:
    return model.use_delivery(delivery, use, by=by, reason=reason)
