"""Commands that read labelled rows or traffic. All but `audit` start a Prefect flow."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from quorabust.api.model import Model
from quorabust.cli.app import By, ColumnFlags, VersionNumber, column_mapping
from quorabust.core.errors import InputError
from quorabust.core.results import Result
from quorabust.core.settings import KindName, Objective

OptionalSources = Annotated[
    list[str] | None,
    Argument(metavar="SOURCE...", help="Files, globs, s3://bucket/key or sql:NAME."),
]
KindFlag = Annotated[KindName | None, Option(help="By default the model's own, or else pairs.")]
PinFlags = Annotated[
    list[str] | None,
    Option(
        metavar="ROLE=SOURCE",
        help="A source for train, validation, tuning, calibration or final_holdout alone.",
    ),
]
ExternalFlag = Annotated[
    str | None, Option(metavar="VERSION", help="Of your own model, whose scores the rows have.")
]
ObjectiveFlag = Annotated[Objective | None, Option(help="What the threshold is chosen for.")]
PolicyFlag = Annotated[
    str | None, Option(metavar="POLICY", help="The label policy that the rows were judged under.")
]


def audit(
    model: Model,
    sources: OptionalSources = None,
    kind: KindFlag = None,
    strict: Annotated[bool, Option("--strict", help="Fail at any unusable row.")] = False,
    set_aside: Annotated[
        Path | None, Option(metavar="FILE", help="Write the rows that would not be used, as CSV.")
    ] = None,
    column: ColumnFlags = None,
    pin: PinFlags = None,
    external_version: ExternalFlag = None,
) -> Result:
    """Check labelled rows as `run` would, recording nothing. Exit 1 if `run` would stop."""
    return model.audit(
        sources or (),
        kind=kind,
        strict=strict or None,
        set_aside=set_aside,
        columns=column_mapping(column),
        pins=_pins(sources, pin),
        external_version=external_version,
    )


def run(
    model: Model,
    sources: OptionalSources = None,
    kind: KindFlag = None,
    candidate: Annotated[
        list[str] | None,
        Option(help="Let only these compete, such as lexical, embedding or cross-encoder."),
    ] = None,
    label_policy: PolicyFlag = None,
    seed: Annotated[int | None, Option(help="For new rows' roles, and for training.")] = None,
    strict: Annotated[bool, Option("--strict", help="Stop at any unusable row.")] = False,
    objective: ObjectiveFlag = None,
    column: ColumnFlags = None,
    by: By = None,
    pin: PinFlags = None,
    external_version: ExternalFlag = None,
) -> Result:
    return model.run(
        sources or (),
        kind=kind,
        candidates=candidate,
        label_policy=label_policy,
        seed=seed,
        strict=strict or None,
        objective=objective,
        columns=column_mapping(column),
        pins=_pins(sources, pin),
        external_version=external_version,
        by=by,
    )


def recalibrate(
    model: Model,
    version: Annotated[int | None, Option(help="By default, the live version.")] = None,
    labels: Annotated[list[str] | None, Option(metavar="SOURCE", help="Newly judged rows.")] = None,
    label_policy: PolicyFlag = None,
    objective: ObjectiveFlag = None,
    column: ColumnFlags = None,
    by: By = None,
) -> Result:
    return model.recalibrate(
        version,
        labels=labels or None,
        label_policy=label_policy,
        objective=objective,
        columns=column_mapping(column),
        by=by,
    )


def check(
    model: Model,
    traffic: Annotated[list[str], Argument(metavar="TRAFFIC...", help="Labels are optional.")],
    column: ColumnFlags = None,
    by: By = None,
    label_policy: PolicyFlag = None,
) -> Result:
    return model.check(traffic, label_policy=label_policy, columns=column_mapping(column), by=by)


def evaluate(model: Model, version: VersionNumber, by: By = None) -> Result:
    return model.evaluate(version, by=by)


def _pins(sources: list[str] | None, flags: list[str] | None) -> dict[str, list[str]]:
    if not (sources or flags):
        raise BadParameter("name at least one.", param_hint="SOURCE")
    pins: dict[str, list[str]] = {}
    for flag in flags or ():
        role, _, source = flag.partition("=")
        if not source:
            raise InputError(f"--pin {flag}: write it as ROLE=SOURCE.")
        pins.setdefault(role, []).append(source)
    return pins
