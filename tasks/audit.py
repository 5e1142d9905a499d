"""A snapshot is checked, and its usable rows are parted from the rest."""

from quorabust.core.digests import Digest
from quorabust.data.tables import get_table, put_table
from quorabust.datasets.audit import audit_snapshot
from quorabust.datasets.findings import AuditReport
from quorabust.datasets.snapshot import Snapshot
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.records import add_once
from quorabust.tasks.stage import report, stage


@stage
def audit(run: Run, ingest_key: Digest) -> Digest:
    findings = _earlier(run, ingest_key) or _perform(run, ingest_key)
    findings.check(run.settings.audit)
    report(
        f"audit: {findings.usable_rows:,} usable rows, {findings.unusable_rows:,} set aside, "
        f"{findings.repeated_rows:,} repeats counted once"
    )
    if findings.overlapping_rows:
        report(f"audit: {findings.overlapping_rows:,} left out, being pinned to a later role too")
    for finding in findings.findings:
        if finding.effect == "set aside":
            report(f"audit: {finding}")
    return ingest_key


def _earlier(run: Run, ingest_key: Digest) -> AuditReport | None:
    with run.workspace.reading() as model:
        earlier = model.db.get(t.Audit, ingest_key)
        return AuditReport(**earlier.report) if earlier else None


def _perform(run: Run, ingest_key: Digest) -> AuditReport:
    workspace, store = run.workspace, run.workspace.store
    with workspace.reading() as model:
        ingest = model.db.get_one(t.Ingest, ingest_key)
        rows, origins = get_table(store, ingest.snapshot.artifact), get_table(store, ingest.origins)
    result = audit_snapshot(Snapshot(ingest.snapshot_digest, rows, origins), run.kind)
    usable, set_aside = put_table(store, result.usable), put_table(store, result.set_aside)
    with workspace.writing(usable, set_aside) as model:
        findings = result.report.model_dump(mode="json")
        record = t.Audit(ingest_key=ingest_key, report=findings, usable=usable, set_aside=set_aside)
        add_once(model.db, record)
    return result.report
