"""Commands that read the registry, or write out a part of it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quorabust.api.model import Model
from quorabust.cli.app import ColumnFlags, VersionNumber, column_mapping
from quorabust.core.results import Result


def status(
    model: Model,
    check: Annotated[bool, Option("--check", help="Exit 3 if anything needs a person.")] = False,
) -> tuple[Result, int]:
    found = model.status()
    return found, 3 if check and found.needs_a_person else 0


def versions(
    model: Model,
) -> Result:
    return model.versions()


def show(model: Model, version: VersionNumber) -> Result:
    return model.show(version)


def diff(
    model: Model,
    first: Annotated[int, Argument(metavar="A")],
    second: Annotated[int, Argument(metavar="B")],
    on: Annotated[
        list[str] | None, Option(metavar="TRAFFIC", help="Count the decisions that flip on it.")
    ] = None,
    column: ColumnFlags = None,
) -> Result:
    """What differs between two versions."""
    return model.diff(first, second, on=on or None, columns=column_mapping(column))


def history(
    model: Model,
    at: Annotated[
        str | None, Option(metavar="TIME", help="Say what was live then. ISO 8601; UTC by default.")
    ] = None,
) -> Result:
    """Every run, judgement and change, oldest first."""
    return model.history(at or None)


def deliveries(
    model: Model,
) -> Result:
    return model.deliveries()


def explain(
    model: Model, request_id: Annotated[str, Argument(help="From a response of `serve`.")]
) -> Result:
    return model.explain(request_id)


def report(
    model: Model,
    version: Annotated[int | None, Argument(help="Without one, the model's history.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="By default, NAME-VERSION.html here.")
    ] = None,
) -> Result:
    return model.report(version, out=out)


def export(
    model: Model,
    version: VersionNumber,
    bundle: Annotated[Path | None, Option(metavar="FILE", help="A portable version.")] = None,
    roles: Annotated[
        Path | None, Option(metavar="DIR", help="Its four roles, and the rows in none, as CSV.")
    ] = None,
) -> Result:
    return model.export(version, bundle=bundle, roles=roles)


def to_label(
    model: Model, out: Annotated[Path, Option(metavar="FILE", help="A CSV file to write.")]
) -> Result:
    """Write the rows of traffic to label next. Any number from the top is a fair sample."""
    return model.to_label(out)
