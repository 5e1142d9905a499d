"""A model's rows are parted into roles, under today's label policy."""

import polars as pl

from quorabust.core.digests import Digest, fingerprint
from quorabust.core.errors import InputError
from quorabust.data.tables import get_table, put_table
from quorabust.datasets.freeze import Freezer, Frozen
from quorabust.datasets.rescoring import check_declared_version, rescored
from quorabust.pipeline.given import given_so_far, policies_of, with_use, without_withheld
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.registry.frozen import load_ledger
from quorabust.registry.records import add
from quorabust.registry.views import label_changes
from quorabust.results.versions import LabelChanges


def freeze(run: Run, source: Digest | None = None, policy: str | None = None) -> int:
    """With no `source`, the model's present data is frozen again. Deliveries are always added."""
    with run.workspace.writing() as model:
        if source is None:
            model.version()
        elif model.policy_change is None:
            model.set_policy(policy or "default", positive_at=run.kind.default_positive_at)
    split = _freeze(run, source, policy)
    if source:
        _refuse_retired_descriptions(run)
    return split


def _freeze(run: Run, source: Digest | None, flag: str | None) -> int:
    store, today = run.workspace.store, run.kind.external_version
    with run.workspace.consulting() as model:
        head, policies, deliveries = model.head, policies_of(model), model.every(t.Delivery)
        if flag:
            policies.resolve(flag)
        audit = model.db.get_one(t.Audit, source or (head and head.audit_key))
        decided = fingerprint([(each.id, each.use) for each in deliveries], model.evidence)
        if (
            head
            and head.audit.ingest.snapshot_digest == audit.ingest.snapshot_digest
            and (head.label_policy, head.external_version) == (policies.current.digest, today)
            and head.given_hash == decided
        ):
            run.report("freeze: the same roles as before")
            return head.id
        uses = model.holdout_uses(head.holdout_generation) if head else 0
        rows, all_given, given = get_table(store, audit.usable), given_so_far(model, store), None
        if source and head and head.external_version and today:
            before = get_table(store, head.audit.usable)
            check_declared_version(before, rows, head.external_version, today)
        if all_given is not None:
            in_use = with_use(model, all_given, set(audit.report["label_counts"])).drop_nulls("use")
            rows, given = without_withheld(model, rows, all_given), rescored(in_use, rows, today)
            if waiting := len(in_use) - len(given):
                run.report(f"freeze: {waiting:,} delivered labels lack today's scores or features")
        split = t.Split(
            model=model.name,
            number=head.number + 1 if head else 1,
            kind=run.kind.name,
            features=audit.report["features"],
            external_version=today,
            audit_key=audit.ingest_key,
            label_policy=policies.current.digest,
            given_hash=decided,
            last_delivery_id=deliveries[-1].id if deliveries else None,
            holdout_generation=head.holdout_generation if head else 1,
            run_id=run.id,
        )
    settings, ledger = run.settings, load_ledger(store, head)
    is_spent = uses >= settings.roles.holdout_budget
    freezer = Freezer(
        run.kind, policies, settings.roles, settings.seed, ledger, split.number, is_spent
    )
    return _record(run, split, freezer.freeze(rows, given, flag), all_given)


def _record(run: Run, draft: t.Split, frozen: Frozen, all_given: pl.DataFrame | None) -> int:
    store = run.workspace.store
    roles = {name: put_table(store, rows) for name, rows in frozen.roles.items()}
    draft.all_given = None if all_given is None else put_table(store, all_given)
    draft.ledger_questions = put_table(store, frozen.ledger.questions)
    draft.ledger_rows = put_table(store, frozen.ledger.rows)
    draft.unused, draft.leftovers = put_table(store, frozen.unused), frozen.leftovers.model_dump()
    draft.holdout_generation += frozen.holdout_retired
    tables = (draft.all_given, draft.ledger_questions, draft.ledger_rows, draft.unused)
    with run.workspace.writing(*roles.values(), *tables) as model:
        head, split = model.head, add(model.db, draft)
        for name, summary in frozen.summaries.items():
            role = t.Role(
                split_id=split.id, name=name, artifact=roles[name], **summary.model_dump()
            )
            add(model.db, role)
        changes = label_changes(head, split)
    sizes = ", ".join(f"{name} {summary.rows:,}" for name, summary in frozen.summaries.items())
    run.report(f"freeze: {sizes}")
    for caveat, count in frozen.leftovers:
        if count:
            run.report(f"freeze: {caveat.replace('_', ' ')}: {count:,}")
    if changes:
        run.report(f"freeze: {LabelChanges(**changes)}")
    if frozen.holdout_retired:
        run.report("freeze: the spent holdout has retired into train, and its successor takes over")
    return split.id


def _refuse_retired_descriptions(run: Run) -> None:
    """A described label is taught even with no example, so it would outlive its retirement."""
    if not (described := set(run.settings.intents.descriptions)):
        return
    with run.workspace.consulting() as model:
        *earlier, today = (split.label_set for split in model.every(t.Split))
    if retired := sorted(described & set().union(*earlier) - today):
        raise InputError(
            f"The sources no longer have {', '.join(retired)}; remove it from intents.descriptions."
        )
