"""`quorabust-freeze-protocol`: the freeze stage alone, from one file to four, with no registry."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from quorabust.cli.app import ColumnFlags, Reply, column_mapping, new_app, register
from quorabust.cli.exporting import refuse_to_overwrite
from quorabust.core.digests import digest_of
from quorabust.core.errors import InputError, Refused
from quorabust.core.files import write_file
from quorabust.core.settings import load_settings
from quorabust.presentation import table


def freeze_protocol(
    csv: Annotated[str, Option(metavar="FILE", help="Labelled pairs.")],
    out_dir: Annotated[Path, Option(help="Where <role>.csv are written.")],
    audit_out: Annotated[Path | None, Option(help="By default, OUT_DIR/audit.json.")] = None,
    split_out: Annotated[Path | None, Option(help="By default, OUT_DIR/split.json.")] = None,
    seed: int = 42,
    tuning_fraction: float = 0.1,
    calibration_fraction: float = 0.1,
    final_holdout_fraction: float = 0.1,
    positive_at: Annotated[float | None, Option(help="The lowest positive grade.")] = None,
    column: ColumnFlags = None,
) -> Reply:
    """Split labelled pairs into four roles that share no question. Overwrites nothing."""
    from quorabust.core.label_policy import declare
    from quorabust.core.roles import ROLES
    from quorabust.data.sources import open_sources
    from quorabust.data.tables import write_csv
    from quorabust.datasets.audit import audit_snapshot
    from quorabust.datasets.export import role_table
    from quorabust.datasets.freeze import Freezer
    from quorabust.datasets.judgements import Policies
    from quorabust.datasets.ledger import Ledger
    from quorabust.datasets.snapshot import take_snapshot
    from quorabust.kinds.lookup import get_kind

    fractions = {
        "tuning": tuning_fraction,
        "calibration": calibration_fraction,
        "final_holdout": final_holdout_fraction,
    }
    settings = load_settings(seed=seed, roles=fractions, input={"columns": column_mapping(column)})
    paths = {name: out_dir / f"{name}.csv" for name in ROLES}
    audit_path, split_path = (
        audit_out or out_dir / "audit.json",
        split_out or out_dir / "split.json",
    )
    outputs = [*paths.values(), audit_path, split_path]
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise InputError("--audit-out, --split-out and the role files must all differ.")
    refuse_to_overwrite(*outputs)

    kind = get_kind("pairs")
    with open_sources([csv], settings) as sources:
        audit = audit_snapshot(take_snapshot(sources, kind, settings.input), kind)
    malformed = [f for f in audit.report.findings if f.check in ("blank_text", "bad_label")]
    if malformed:
        raise InputError("\n".join(map(str, malformed)))
    audit.report.check(settings.audit)
    if positive_at is None and audit.usable["graded"].any():
        raise InputError(f"{csv} has grades; say which are positive with --positive-at.")
    policies = Policies([declare([], "default", positive_at=positive_at)])
    rows = audit.usable.with_columns(audit.usable["label_policy"].clear(len(audit.usable)))
    frozen = Freezer(kind, policies, settings.roles, seed, Ledger()).freeze(rows)
    for name, role in frozen.summaries.items():
        if not (role.positives and role.negatives):
            raise Refused(f"{csv} can't be split: {name} would lack one of the two classes.")

    roles = {name: summary.model_dump() for name, summary in frozen.summaries.items()}
    split = {"snapshot": audit.report.snapshot, "seed": seed, "targets": fractions, "roles": roles}
    try:
        for name, path in paths.items():
            write_csv(role_table(frozen.roles[name], kind), path)
            roles[name] |= {"file": str(path), "sha256": digest_of(path.read_bytes())}
        write_file(audit_path, audit.report.model_dump_json(indent=2).encode())
        write_file(split_path, json.dumps(split, indent=2).encode())
    except BaseException:
        for path in filter(Path.exists, outputs):
            path.unlink()
        raise
    facts = ("rows", "fraction", "positives", "negatives", "hash", "file")
    lines = ([name, *map(role.get, facts)] for name, role in roles.items())
    return Reply(split, table(["role", *facts], lines))


def main() -> None:
    app = new_app("")
    register(app, freeze_protocol, model=False)
    app()
