"""Sources become an immutable snapshot, whose usable rows the audit parts from the rest."""

from collections.abc import Sequence

from quorabust.core import __version__
from quorabust.core.digests import Digest, fingerprint
from quorabust.core.errors import InputError
from quorabust.data.sources import Source, open_sources
from quorabust.data.tables import get_table, put_table
from quorabust.datasets.audit import audit_snapshot
from quorabust.datasets.findings import AuditReport
from quorabust.datasets.snapshot import Snapshot, take_snapshot
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.records import add_once


def ingest(run: Run, names: Sequence[str], is_sheet: bool = False) -> Digest:
    workspace = run.workspace
    with open_sources(names, run.settings, run.frames, run.roots) as sources:
        key = _key(run, sources, is_sheet)
        with workspace.consulting() as model:
            if earlier := model.db.get(t.Ingest, key):
                run.report(
                    f"ingest: the same bytes as before, snapshot {earlier.snapshot_digest[:12]}"
                )
                return key
        snapshot = take_snapshot(sources, run.kind, run.settings.input, is_sheet)
        if _key(run, sources, is_sheet) != key:
            raise InputError(f"{', '.join(names)} changed while it was read; run again.")
    rows, origins = (
        put_table(workspace.store, table) for table in (snapshot.rows, snapshot.origins)
    )
    with workspace.writing(rows, origins) as model:
        add_once(
            model.db, t.Snapshot(digest=snapshot.digest, artifact=rows, rows=len(snapshot.rows))
        )
        record = t.Ingest(
            key=key,
            snapshot_digest=snapshot.digest,
            sources=[source.name for source in sources],
            origins=origins,
            run_id=run.id,
        )
        add_once(model.db, record)
    run.report(f"ingest: {len(snapshot.rows):,} rows, snapshot {snapshot.digest[:12]}")
    return key


def _key(run: Run, sources: Sequence[Source], is_sheet: bool) -> Digest:
    contents = [(source.name, source.digest()) for source in sources]
    options = (run.settings.input.model_dump(), is_sheet)
    return fingerprint(__version__, run.kind.name, run.kind.features, options, contents)


def audit(run: Run, ingest_key: Digest) -> Digest:
    findings = _earlier_audit(run, ingest_key) or _new_audit(run, ingest_key)
    findings.check(run.settings.audit)
    run.report(
        f"audit: {findings.usable_rows:,} usable rows, {findings.unusable_rows:,} set aside, "
        f"{findings.repeated_rows:,} repeats counted once"
    )
    if findings.overlapping_rows:
        run.report(
            f"audit: {findings.overlapping_rows:,} left out, being pinned to a later role too"
        )
    for finding in findings.findings:
        if finding.effect == "set aside":
            run.report(f"audit: {finding}")
    return ingest_key


def _earlier_audit(run: Run, ingest_key: Digest) -> AuditReport | None:
    with run.workspace.consulting() as model:
        earlier = model.db.get(t.Audit, ingest_key)
        return AuditReport(**earlier.report) if earlier else None


def _new_audit(run: Run, ingest_key: Digest) -> AuditReport:
    workspace, store = run.workspace, run.workspace.store
    with workspace.consulting() as model:
        ingest = model.db.get_one(t.Ingest, ingest_key)
        rows, origins = get_table(store, ingest.snapshot.artifact), get_table(store, ingest.origins)
    result = audit_snapshot(Snapshot(ingest.snapshot_digest, rows, origins), run.kind)
    usable, set_aside = put_table(store, result.usable), put_table(store, result.set_aside)
    with workspace.writing(usable, set_aside) as model:
        findings = result.report.model_dump(mode="json")
        record = t.Audit(ingest_key=ingest_key, report=findings, usable=usable, set_aside=set_aside)
        add_once(model.db, record)
    return result.report
