"""A model's rows are parted into roles, under today's label policy."""

from dataclasses import dataclass

import polars as pl

from quorabust.data.freeze import Freezer, Frozen
from quorabust.data.judgements import Policies, mark
from quorabust.data.rescoring import check_declared_version, rescored, stamped
from quorabust.data.roles import MIN_COMPONENTS
from quorabust.data.tables import content_hash, get_table, put_table
from quorabust.digests import Digest, fingerprint
from quorabust.errors import Refused
from quorabust.registry import schema as t
from quorabust.registry.frozen import load_ledger
from quorabust.registry.model_state import ModelState
from quorabust.registry.records import add
from quorabust.tasks.stage import Run, report, stage


@dataclass(frozen=True)
class SplitRef:
    """`declined` says why a refit's labels were not taken, if they weren't."""

    id: int
    declined: str = ""


@dataclass(frozen=True)
class _Labels:
    """Labels for a refit: all so far, with this refit's as the last batch."""

    audit_key: Digest
    hash: Digest
    rows: pl.DataFrame
    count: int


@stage
def freeze(
    run: Run, source: Digest | None = None, labels: Digest | None = None, policy: str | None = None
) -> SplitRef:
    """With no `source`, the model's present data is frozen again, with any `labels` added."""
    with run.workspace.writing() as model:
        if source is None:
            model.version()
        elif model.policy_change is None:
            model.set_policy(policy or "default", positive_at=run.kind.default_positive_at)
    # Runs take turns, but a database restart drops that lock. So a freeze that finds itself
    # overtaken starts over, from the other's roles.
    while (split := _attempt(run, source, labels, policy)) is None:
        report("freeze: another run froze this model first; building on its roles")
    return split


def _attempt(
    run: Run, source: Digest | None, labels: Digest | None, flag: str | None
) -> SplitRef | None:
    store = run.workspace.store
    with run.workspace.reading() as model:
        head = model.latest(t.Split)
        policies = Policies(model.policies(), model.policies_used())
        if flag:
            policies.resolve(flag)
        audit = model.db.get_one(t.Audit, source or (head and head.audit_key))
        given, declined = _admit(run, model, labels, policies, flag) if labels else (None, "")
        if (
            head
            and head.audit.ingest.snapshot_digest == audit.ingest.snapshot_digest
            and head.label_policy == policies.current.digest
            and head.external_version == run.kind.external_version
            and (given is None or given.hash == head.given_hash)
        ):
            report("freeze: the same roles as before")
            return SplitRef(head.id, declined)
        uses = model.holdout_uses(head.holdout_generation) if head else 0
    freezer = Freezer(
        run.kind,
        policies,
        run.settings.roles,
        run.settings.seed,
        load_ledger(store, head),
        number=head.number + 1 if head else 1,
        holdout_spent=uses >= run.settings.roles.holdout_budget,
    )
    earlier = get_table(store, head.all_given) if head and head.all_given else None
    all_given = given.rows if given else earlier
    rows, today = get_table(store, audit.usable), run.kind.external_version
    if source and head and head.external_version and today:
        before = get_table(store, head.audit.usable)
        check_declared_version(before, rows, head.external_version, today)
    if all_given is not None:
        count, all_given = len(all_given), rescored(all_given, rows, today)
        if waiting := count - len(all_given):
            report(f"freeze: {waiting:,} labels given to refits lack today's scores or features")
    frozen = freezer.freeze(rows, all_given, flag if source else None)
    if given:
        _require_enough_apart_from_training(given, frozen)
    split_id = _record(run, head, audit, given, freezer, frozen)
    return None if split_id is None else SplitRef(split_id, declined)


def _admit(
    run: Run, model: ModelState, audit_key: Digest, policies: Policies, flag: str | None
) -> tuple[_Labels | None, str]:
    """A refit's labels, marked; or why they can't be taken as judged under today's policy."""
    store, splits = run.workspace.store, model.every(t.Split)
    audit = model.db.get_one(t.Audit, audit_key)
    rows = mark(get_table(store, audit.usable), policies, flag)
    files, today = ", ".join(audit.ingest.sources), policies.current
    if not rows.select(policies.counts_today().any()).item():
        return None, (
            f"No row of {files} is marked as judged under {today}, so it was not used. If its rows "
            "were, say so with --label-policy or a label_policy column."
        )
    for split in splits:
        keys = (split.audit_key, split.given_audit_key)
        seen = {model.db.get_one(t.Audit, key).ingest.snapshot_digest for key in keys if key}
        if audit.ingest.snapshot_digest in seen:
            then = split.policy.value
            recut = rows["graded"].all() and then.standard == today.standard
            if then == today or recut or rows["label_policy"].count():
                break
            return None, (
                f"{files} has the very labels that were first loaded under {then}, so they were "
                f"not taken as judged again under {today}."
            )
    name = fingerprint(audit.ingest.snapshot_digest, content_hash(rows.select("policy")))
    rows = stamped(rows, run.kind.external_version)
    rows = rows.with_columns(batch=pl.lit(splits[-1].number + 1, pl.Int32))
    earlier = [get_table(store, splits[-1].all_given)] if splits[-1].all_given else []
    return _Labels(
        audit_key, name, pl.concat([*earlier, rows], how="diagonal_relaxed"), len(rows)
    ), ""


def _require_enough_apart_from_training(given: _Labels, frozen: Frozen) -> None:
    shared = frozen.ledger.touch_training(given.rows.tail(given.count))
    trained, others = int(shared.sum()), int((~shared).sum())
    sentence = f"{trained:,} of the {given.count:,} given rows share a question with training data"
    if trained and others < 2 * MIN_COMPONENTS:
        raise Refused(
            f"{sentence}, which leaves {others:,}: too few to refit on. Label other rows."
        )
    if trained:
        report(f"freeze: {sentence}; they reach neither the map, the threshold nor the holdout")


def _record(
    run: Run,
    head: t.Split | None,
    audit: t.Audit,
    given: _Labels | None,
    freezer: Freezer,
    frozen: Frozen,
) -> int | None:
    store = run.workspace.store
    roles = {name: put_table(store, rows) for name, rows in frozen.roles.items()}
    tables = {
        "all_given": put_table(store, given.rows) if given else head.all_given if head else None,
        "ledger_questions": put_table(store, frozen.ledger.questions),
        "ledger_rows": put_table(store, frozen.ledger.rows),
        "unused": put_table(store, frozen.unused),
    }
    with run.workspace.writing(*roles.values(), *tables.values()) as model:
        latest = model.latest(t.Split)
        if latest and latest.number >= freezer.number:
            return None
        split = t.Split(
            model=model.name,
            number=freezer.number,
            kind=run.kind.name,
            features=audit.report["features"],
            external_version=run.kind.external_version,
            audit_key=audit.ingest_key,
            label_policy=freezer.policies.current.digest,
            given_audit_key=given.audit_key if given else None,
            given_hash=given.hash if given else None,
            leftovers=frozen.leftovers.model_dump(),
            holdout_generation=(head.holdout_generation if head else 1) + frozen.holdout_retired,
            run_id=run.id,
            **tables,
        )
        add(model.db, split)
        for name, summary in frozen.summaries.items():
            role = t.Role(
                split_id=split.id, name=name, artifact=roles[name], **summary.model_dump()
            )
            add(model.db, role)
    sizes = ", ".join(f"{name} {summary.rows:,}" for name, summary in frozen.summaries.items())
    report(f"freeze: {sizes}")
    for caveat, count in frozen.leftovers:
        if count:
            report(f"freeze: {caveat.replace('_', ' ')}: {count:,}")
    if frozen.holdout_retired:
        report("freeze: the spent holdout has retired into train, and its successor takes over")
    return split.id
