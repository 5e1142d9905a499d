"""Commands that copy things out of the workspace."""

from pathlib import Path
from typing import Annotated

from typer import Option

from quorabust.cli.app import Reply, VersionNumber
from quorabust.errors import InputError
from quorabust.presentation import next_step, paragraphs
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.settings import load_settings
from quorabust.workspace import Workspace


def export(
    version: VersionNumber,
    bundle: Annotated[Path | None, Option(metavar="FILE", help="A portable version.")] = None,
    roles: Annotated[
        Path | None, Option(metavar="DIR", help="Its four roles, and the rows in none, as CSV.")
    ] = None,
) -> Reply:
    """Write a version as a bundle (by default NAME-VERSION.zip), or its roles as files."""
    from quorabust.data.export import role_table
    from quorabust.data.roles import ROLES
    from quorabust.data.tables import get_table, write_csv
    from quorabust.registry.frozen import kind_of, load_role
    from quorabust.serving.bundle import Description, write_bundle

    workspace, tables = Workspace(load_settings()), {}
    with workspace.reading() as model:
        found, store = model.version(version), workspace.store
        lineage = views.details(model, found)
        if roles:
            split, kind = found.weighting.split, kind_of(found.weighting.split)
            for name in ROLES:
                # A refit's scorer was trained before the refit's own freeze.
                trained = get_table(store, found.training.split.role(name).artifact)
                rows = trained if name == "train" else load_role(store, found.weighting, name)
                tables[roles / f"{name}.csv"] = role_table(
                    rows, kind_of(found.training.split) if name == "train" else kind
                )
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
    return Reply({"version": version, "files": files}, "\n".join(f"Wrote {f}" for f in files))


def to_label(out: Annotated[Path, Option(metavar="FILE", help="A CSV file to write.")]) -> Reply:
    """Fetch the rows that the model last asked to have labelled."""
    from quorabust.data.tables import get_table, write_csv

    workspace = Workspace(load_settings())
    with workspace.reading() as model:
        request = model.last_outcome(t.RunOutcome.rows_to_label.is_not(None))
    if request is None or request.rows_to_label is None:
        raise InputError(f'Model "{model.name}" has not asked for labels.')
    refuse_to_overwrite(out)
    rows = get_table(workspace.store, request.rows_to_label)
    write_csv(rows, out)
    step = model.command("recalibrate --labels FILE")
    text = paragraphs(
        f"Wrote {len(rows):,} rows to {out}. Fill in the empty column.", next_step(step)
    )
    return Reply({"out": str(out), "rows": len(rows), "next": step}, text)


def refuse_to_overwrite(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists, and is not overwritten; remove it or name another.")
