"""Remove stored objects that no registry row names."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from quorabust.core.digests import fingerprint
from quorabust.core.errors import Refused
from quorabust.registry import schema as t
from quorabust.registry.workspace import Workspace
from quorabust.store.base import CLAIMS, NAMED, SCRATCH, Store, StoredObject

_DELETIONS_PER_LOCK = 200


def claim_store(db: Session, store: Store) -> None:
    """Leave marks by which `gc` can tell whose objects these are, and how far it has come."""
    newest = db.scalar(sa.select(t.Version.digest).order_by(t.Version.id.desc()).limit(1))
    for key in filter(None, (_claim(db), newest and NAMED + newest)):
        if store.size(key) is None:
            store.write(key, b"")


def _claim(db: Session) -> str | None:
    """A registry is known by its first run, which backups keep."""
    first = db.scalar(sa.select(t.Run).order_by(t.Run.id).limit(1))
    return CLAIMS + fingerprint(first.at.isoformat(), first.prefect_run_id) if first else None


def collect_garbage(
    workspace: Workspace, grace: timedelta, dry_run: bool, abandon_newer: bool = False
) -> list[StoredObject]:
    """Safe beside a running flow: a row can name only an object that is still there.

    Both sides act under the writers' lock. A flow whose object was taken stores it again.
    """
    store, cutoff = workspace.store, datetime.now(UTC) - grace
    # Before the registry is read, since a running flow leaves a mark just after its commit.
    claims, marks = ({mark.key for mark in store.objects(under)} for under in (CLAIMS, NAMED))
    with workspace.reading() as model:
        # To the wrong registry, such as an empty local one, every object looks like garbage.
        if claims != {_claim(model.db)}:
            raise Refused(
                f"{store.location} is not used by {workspace.registry.location} alone, so this "
                "registry can't say what in it is garbage."
            )
        digests = model.db.scalars(sa.select(t.Artifact.digest)).all()
    named, newer = set(map(Store.key_of, digests)), marks - {NAMED + each for each in digests}
    if newer and not abandon_newer:
        raise Refused(
            f"{workspace.registry.location} is behind {store.location}: another copy of this "
            "registry has recorded objects that this one would take for garbage. Only if that "
            "copy is lost for good, or has a store of its own, pass --abandon-newer."
        )
    unnamed = [o for o in store.objects("sha256/") if o.key not in named and o.written_at <= cutoff]
    unnamed += [o for o in store.objects(SCRATCH) if o.written_at <= cutoff]
    if dry_run:
        return unnamed
    for mark in newer:
        store.delete(mark)
    removed = []
    for start in range(0, len(unnamed), _DELETIONS_PER_LOCK):
        with workspace.writing() as model:
            for item in unnamed[start : start + _DELETIONS_PER_LOCK]:
                if not model.db.get(t.Artifact, item.key.rpartition("/")[2]):
                    store.delete(item.key)
                    removed.append(item)
    return removed
