"""New labels are tested before they are pooled."""

from quorabust.core.digests import Digest
from quorabust.data.tables import get_table
from quorabust.pipeline.admission import admit_for_refit, screen_arrivals
from quorabust.pipeline.delivering import Admitted, Batch
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.deliveries import held
from quorabust.tasks.stage import Outcome, report, stage


def _batch(run: Run, audit_key: Digest, policy: str | None) -> Batch:
    with run.workspace.reading() as model:
        audit = model.db.get_one(t.Audit, audit_key)
        rows = get_table(run.workspace.store, audit.usable)
        return Batch(rows, audit.ingest.sources, audit.ingest.snapshot_digest, policy)


@stage
def admit(run: Run, audit_key: Digest, policy: str | None) -> Admitted:
    admitted = admit_for_refit(run, _batch(run, audit_key, policy))
    report(f"labels: {admitted.rows:,} are new. {admitted.finding.sentence}")
    return admitted


@stage
def screen(run: Run, audit_key: Digest, policy: str | None) -> Outcome | None:
    """An outcome, if these very sources have brought a delivery that waits for a person."""
    with run.workspace.reading() as model:
        snapshot = model.db.get_one(t.Ingest, audit_key).snapshot_digest
        is_news = model.head and model.head.audit.ingest.snapshot_digest != snapshot
    if is_news and (finding := screen_arrivals(run, _batch(run, audit_key, policy))):
        report(f"arrivals: {finding.sentence}")
    with run.workspace.reading() as model:
        delivery = next((each for each in held(model) if each.snapshot == snapshot), None)
        if delivery is None:
            return None
        message = (
            f"The {delivery.rows:,} new rows are held as delivery {delivery.id}, and are in no "
            f"role. {delivery.held_for} They may be today's truth (current), a biased feed that "
            "can still teach (train), or a broken export (none). Only a person knows."
        )
        step = model.command(f"delivery use {delivery.id} CHOICE")
        return Outcome(state="refused", message=message, next=step)
