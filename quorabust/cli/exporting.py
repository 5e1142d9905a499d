"""Commands that copy things out of the workspace."""

from pathlib import Path
from typing import Annotated

from typer import Option

from quorabust.cli.app import Reply, VersionNumber
from quorabust.core.errors import InputError
from quorabust.core.settings import load_settings
from quorabust.presentation import next_step, paragraphs
from quorabust.registry import views
from quorabust.registry.workspace import Workspace


def export(
    version: VersionNumber,
    bundle: Annotated[Path | None, Option(metavar="FILE", help="A portable version.")] = None,
    roles: Annotated[
        Path | None, Option(metavar="DIR", help="Its four roles, and the rows in none, as CSV.")
    ] = None,
) -> Reply:
    """Write a version as a bundle (by default NAME-VERSION.zip), or its roles as files."""
    from quorabust.core.roles import ROLES
    from quorabust.data.tables import get_table, write_csv
    from quorabust.datasets.export import role_table
    from quorabust.registry.frozen import kind_of, load_holdout, load_role
    from quorabust.versions.bundle import Description, write_bundle

    workspace, tables = Workspace(load_settings()), {}
    with workspace.reading() as model:
        found, store = model.version(version), workspace.store
        lineage, why_stale = views.details(model, found), model.why_stale(found)
        if roles:
            split, kind = found.weighting.split, kind_of(found.weighting.split)
            for name in ROLES:
                # A refit's scorer was trained before the refit's own freeze.
                trained = get_table(store, found.training.split.role(name).artifact)
                rows = trained if name == "train" else load_role(store, found.weighting, name)
                tables[roles / f"{name}.csv"] = role_table(
                    rows, kind_of(found.training.split) if name == "train" else kind
                )
            if found.weighting.traffic:
                labels = load_holdout(store, found.weighting)
                tables[roles / "traffic" / "labels.csv"] = role_table(labels, kind)
            unused = get_table(store, split.unused)
            others = {
                "set_aside": get_table(store, split.audit.set_aside),
                "unused": role_table(unused, kind).with_columns(unused["reason"]),
            }
            tables |= {roles / "left_out" / f"{n}.csv": r for n, r in others.items() if len(r)}
    if bundle is None and roles is None:
        bundle = Path(f"{model.name}-{version}.zip")
    refuse_to_overwrite(*tables, *([bundle] if bundle else []))
    if bundle:
        del lineage["audit"]["findings"], lineage["next"]
        description = Description(
            model=model.name, version=version, hash=found.digest, lineage=lineage
        )
        write_bundle(bundle, store, description)
    for path, rows in tables.items():
        write_csv(rows, path)
    files = [str(path) for path in (bundle, *tables) if path]
    warning = why_stale and f"Version {version} is STALE, and a bundle can't tell. {why_stale}"
    data = {
        "version": version,
        "files": files,
        "stale": lineage["stale"],
        "basis": lineage["basis"],
    }
    return Reply(data, paragraphs("\n".join(f"Wrote {f}" for f in files), warning))


def to_label(out: Annotated[Path, Option(metavar="FILE", help="A CSV file to write.")]) -> Reply:
    """Write the rows of traffic to label next. Any number from the top is a fair sample."""
    from quorabust.data.tables import write_csv
    from quorabust.pipeline.requests import sheet

    workspace = Workspace(load_settings())
    with workspace.reading() as model:
        rows = sheet(model, workspace.store, workspace.settings.mix)
    if rows is None:
        message = f'Model "{model.name}" has no unlabelled rows to draw from; show it some traffic.'
        raise InputError(message, model.command("check TRAFFIC"))
    refuse_to_overwrite(out)
    write_csv(rows, out)
    step = model.command("recalibrate --labels FILE")
    text = paragraphs(
        f"Wrote {len(rows):,} rows to {out}. Fill in the empty column, from the top.",
        next_step(step),
    )
    return Reply({"out": str(out), "rows": len(rows), "next": step}, text)


def refuse_to_overwrite(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists, and is not overwritten; remove it or name another.")
