"""The freeze stage alone, from labelled pairs to four files, with no registry."""

import json
from pathlib import Path

from quorabust.api.exporting import role_table
from quorabust.api.inputs import Inputs
from quorabust.core.digests import digest_of
from quorabust.core.errors import InputError, Refused
from quorabust.core.files import refuse_to_overwrite, write_file
from quorabust.core.label_policy import declare
from quorabust.core.roles import HELD_OUT, ROLES
from quorabust.core.settings import Settings
from quorabust.data.tables import write_csv
from quorabust.datasets.audit import audit_snapshot
from quorabust.datasets.freeze import Freezer
from quorabust.datasets.judgements import Policies
from quorabust.datasets.ledger import Ledger
from quorabust.datasets.snapshot import take_snapshot
from quorabust.kinds.lookup import get_kind
from quorabust.results.statistics import Split


def split(
    inputs: Inputs,
    settings: Settings,
    out_dir: Path,
    audit_out: Path | None,
    split_out: Path | None,
    positive_at: float | None,
) -> Split:
    csv, seed = ", ".join(inputs.names), settings.seed
    fractions = {name: getattr(settings.roles, name) for name in HELD_OUT}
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
    with inputs.open(settings) as sources:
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
    record = {"snapshot": audit.report.snapshot, "seed": seed, "targets": fractions, "roles": roles}
    try:
        for name, path in paths.items():
            write_csv(role_table(frozen.roles[name], kind), path)
            roles[name] |= {"file": str(path), "sha256": digest_of(path.read_bytes())}
        write_file(audit_path, audit.report.model_dump_json(indent=2).encode())
        write_file(split_path, json.dumps(record, indent=2).encode())
    except BaseException:
        for path in filter(Path.exists, outputs):
            path.unlink()
        raise
    return Split.model_validate(record)
