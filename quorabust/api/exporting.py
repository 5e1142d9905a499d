"""Copy things out of the workspace: bundles, roles and sheets to label."""

from pathlib import Path

import polars as pl

from quorabust.core.errors import InputError
from quorabust.core.files import refuse_to_overwrite
from quorabust.core.roles import ROLES
from quorabust.data.tables import get_table, write_csv
from quorabust.kinds.kind import Kind
from quorabust.pipeline.requests import sheet
from quorabust.registry import views
from quorabust.registry.frozen import kind_of, load_holdout, load_role
from quorabust.registry.wording import why_stale
from quorabust.registry.workspace import Workspace
from quorabust.results.actions import Exported
from quorabust.results.lineage import Lineage
from quorabust.versions.bundle import Description, write_bundle


def export(workspace: Workspace, version: int, bundle: Path | None, roles: Path | None) -> Exported:
    tables = dict[Path, pl.DataFrame]()
    with workspace.consulting() as model:
        found, store = model.version(version), workspace.store
        lineage, why = Lineage(**views.details(model, found)), why_stale(model, found)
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
        carried = lineage.as_json()
        del carried["audit"]["findings"], carried["next"]
        description = Description(
            model=model.name, version=version, hash=found.digest, lineage=carried
        )
        write_bundle(bundle, store, description)
    for path, rows in tables.items():
        write_csv(rows, path)
    files = [path for path in (bundle, *tables) if path]
    message = "\n".join(f"Wrote {path}" for path in files)
    if why:
        message += f"\n\nVersion {version} is STALE, and a bundle can't tell. {why}"
    return Exported(
        version=version, files=files, stale=lineage.stale, basis=lineage.basis, message=message
    )


def rows_to_label(workspace: Workspace) -> pl.DataFrame:
    with workspace.consulting() as model:
        rows = sheet(model, workspace.store, workspace.settings.mix)
    if rows is None:
        message = f'Model "{model.name}" has no unlabelled rows to draw from; show it some traffic.'
        raise InputError(message, model.step("check", "traffic"))
    return rows


def role_table(rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """Optional columns appear only where they say something."""
    optional = (*kind.optional_texts, "grade", "segment")
    label = kind.label_type.truth.alias(kind.label)
    return rows.select(
        *(name for name in kind.ids if rows[name].count()),
        *(name for name in kind.inputs if name not in optional or rows[name].count()),
        *([] if kind.label == "grade" else [label]),
        *(name for name in ("grade", "segment") if rows[name].count()),
        *(["weight"] if (rows["weight"] != 1).any() else []),
    ).cast({pl.Boolean: pl.Int8})
