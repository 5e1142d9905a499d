"""Commands that score rows, and those for anyone's file of scores and labels."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from quorabust.api.model import Model
from quorabust.cli.app import ColumnFlags, Sources, column_mapping
from quorabust.core.errors import InputError
from quorabust.core.results import Result
from quorabust.core.settings import DecisionSettings, Method, Objective
from quorabust.results.actions import Done

ScoreFile = Annotated[
    str,
    Argument(
        metavar="FILE", help="Columns score and label; optional weight and group. - is stdin."
    ),
]


def predict(
    model: Model,
    sources: Sources,
    out: Annotated[str, Option(metavar="FILE", help="A .csv or .parquet file, here or in S3.")],
    version: Annotated[int | None, Option(help="By default, the live version.")] = None,
    threshold: Annotated[float | None, Option(help="Instead of the version's own.")] = None,
    bundle: Annotated[Path | None, Option(help="Score with a bundle, and no registry.")] = None,
    column: ColumnFlags = None,
) -> Result:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    console = Console(stderr=True)
    parts = (BarColumn(), "{task.completed:,.0f} rows", TimeElapsedColumn())
    with Progress(
        *parts, console=console, transient=True, disable=not console.is_terminal
    ) as shown:
        bar = shown.add_task("", total=None)

        def advance(rows: int, total: int | None) -> None:
            shown.update(bar, advance=rows, total=total)

        return model.predict(
            sources,
            out,
            version=version,
            threshold=threshold,
            bundle=bundle,
            columns=column_mapping(column),
            progress=advance if console.is_terminal else None,
        )


def serve(
    model: Model,
    bundle: Annotated[Path | None, Option(help="Serve a bundle, with no registry.")] = None,
    host: Annotated[str, Option(help="Any but loopback needs QUORABUST_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
) -> Result:
    """Serve the live version over HTTP, and follow promotions and rollbacks."""
    from quorabust.serving import server

    return Stopped(url=server.serve(model.settings, bundle, host, port), message="Stopped.")


class Stopped(Done):
    url: str


def threshold(
    file: ScoreFile,
    objective: Annotated[Objective | None, Option(help="By default, f1.")] = None,
    beta: Annotated[float | None, Option(help="For fbeta.")] = None,
    false_positive_cost: float | None = None,
    false_negative_cost: float | None = None,
    thresholds: Annotated[str | None, Option(help="Try only these, as in 0.3,0.5,0.8.")] = None,
    precision_at_least: Annotated[float | None, Option(help="Promise it on new data.")] = None,
    recall_at_least: Annotated[float | None, Option(help="Promise it on new data.")] = None,
    false_negative_rate_at_most: Annotated[float | None, Option(help="Promise it.")] = None,
    confidence: Annotated[float | None, Option(help="Of a promise; by default, 0.95.")] = None,
    review_cost: Annotated[float | None, Option(help="Of sending a row to a person.")] = None,
    column: ColumnFlags = None,
) -> Result:
    """Print the best threshold. Positive means score >= threshold."""
    goal = {k: v for k, v in locals().items() if k in DecisionSettings.model_fields}
    try:
        listed = None if thresholds is None else [float(word) for word in thresholds.split(",")]
    except ValueError:
        raise InputError(f"--thresholds {thresholds}: expected numbers, as in 0.3,0.5.") from None
    found = Model().threshold(file, thresholds=listed, columns=column_mapping(column), **goal)
    for note in found.notes:
        logging.getLogger("quorabust").info(note)
    return found


def calibrate(
    file: ScoreFile,
    method: Method = "auto",
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the map as JSON.")] = None,
    column: ColumnFlags = None,
) -> Result:
    return Model().calibrate(file, method, out=out, columns=column_mapping(column))
