"""Commands that score rows or read a user's file, with no flow."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from quorabust.cli.app import ColumnFlags, Reply, Sources, column_mapping
from quorabust.cli.inputs import (
    ExternalFlag,
    KindFlag,
    OptionalSources,
    PinFlags,
    look_up_kind,
    pinned,
)
from quorabust.cli.startup import importing
from quorabust.core.errors import InputError
from quorabust.core.settings import load_settings
from quorabust.presentation import paragraphs, table

if TYPE_CHECKING:
    from quorabust.versions.flips import Flips

_LISTED = 6


def predict(
    sources: Sources,
    out: Annotated[str, Option(metavar="FILE", help="A .csv or .parquet file, here or in S3.")],
    version: Annotated[int | None, Option(help="By default, the live version.")] = None,
    threshold: Annotated[float | None, Option(help="Instead of the version's own.")] = None,
    bundle: Annotated[Path | None, Option(help="Score with a bundle, and no registry.")] = None,
    column: ColumnFlags = None,
) -> Reply:
    """Score rows: their own columns, then the probability, the decision and any error."""
    with importing():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        from quorabust.data.reader import estimate_rows
        from quorabust.data.sources import open_sources
        from quorabust.versions.batch import score_sources
        from quorabust.versions.loading import from_bundle, from_registry

    settings = load_settings(input={"columns": column_mapping(column)})
    predictor = from_bundle(bundle, version) if bundle else from_registry(settings, version)
    console = Console(stderr=True)
    columns = (BarColumn(), "{task.completed:,.0f} rows", TimeElapsedColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with open_sources(sources, settings) as opened, progress:
        total = sum(estimate_rows(s) or 0 for s in opened) if console.is_terminal else 0
        bar = progress.add_task("", total=total or None)
        summary = score_sources(
            predictor, opened, settings.input, out, threshold, lambda n: progress.advance(bar, n)
        )
    return Reply(asdict(summary), str(summary))


def flips_on(
    traffic: list[str], first: int, second: int, columns: dict[str, str] | None
) -> "Flips":
    with importing():
        from quorabust.data.sources import open_sources
        from quorabust.mix.sample import traffic_rows
        from quorabust.versions.flips import count_flips
        from quorabust.versions.loading import from_registry

    settings = load_settings(input={"columns": columns})
    a, b = from_registry(settings, first), from_registry(settings, second)
    if len({a.kind.external_version, b.kind.external_version} - {None}) > 1:
        raise InputError(
            "These versions read scores of different external versions; no file has both."
        )
    kind = replace(a.kind, features=tuple({*(a.kind.features or ()), *(b.kind.features or ())}))
    with open_sources(traffic, settings) as sources:
        return count_flips(a, b, traffic_rows(sources, kind, settings.input))


def audit(
    sources: OptionalSources = None,
    kind: KindFlag = None,
    strict: Annotated[bool, Option("--strict", help="Fail at any unusable row.")] = False,
    set_aside: Annotated[
        Path | None, Option(metavar="FILE", help="Write the rows that would not be used, as CSV.")
    ] = None,
    column: ColumnFlags = None,
    pin: PinFlags = None,
    external_version: ExternalFlag = None,
) -> Reply:
    """Check labelled rows as `run` would, recording nothing. Exit 1 if `run` would stop."""
    with importing():
        from quorabust.data.sources import open_sources
        from quorabust.data.tables import write_csv
        from quorabust.datasets.audit import audit_snapshot
        from quorabust.datasets.snapshot import take_snapshot
        from quorabust.registry.frozen import kind_to_train

    names, pins = pinned(sources, pin)
    settings = load_settings(
        kind=kind,
        audit={"strict": strict or None},
        input={"columns": column_mapping(column), "pins": pins},
        external={"version": external_version},
    )
    reads = kind_to_train(settings, None) if kind else look_up_kind(settings, retraining=True)
    with open_sources(names, settings) as opened:
        if set_aside and any(source.is_at(str(set_aside)) for source in opened):
            raise InputError(f"{set_aside} is also the input; name another file.")
        result = audit_snapshot(take_snapshot(opened, reads, settings.input), reads)
    if set_aside:
        write_csv(result.set_aside, set_aside)
    report = result.report
    facts = report.model_dump(exclude={"findings"})
    facts["label_counts"] = [f"{label}: {n:,}" for label, n in report.label_counts.items()]
    for name in ("label_counts", "features"):
        if len(facts[name]) > _LISTED:
            facts[name] = [*facts[name][:_LISTED], f"and {len(facts[name]) - _LISTED:,} more"]
    stop = report.why_stop(settings.audit)
    text = paragraphs(
        table([], ([name.replace("_", " "), value] for name, value in facts.items())),
        "\n".join(f"{f.check} ({f.effect}): {f}" for f in report.findings),
        stop,
    )
    return Reply({**report.model_dump(mode="json"), "error": stop}, text, 1 if stop else 0)
