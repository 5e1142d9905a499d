"""Check every hash and every binding against the records that they must agree with."""

from collections.abc import Iterator

import sqlalchemy as sa

from quorabust.calibration.bound import Calibration
from quorabust.core.errors import IntegrityError
from quorabust.core.results import Block, Result
from quorabust.decision.policy import DecisionPolicy
from quorabust.registry import schema as t
from quorabust.registry.workspace import Workspace
from quorabust.store import Store
from quorabust.versions.manifest import VersionManifest

_REMEDY = (
    "Copy each damaged artifact back from a backup of the store. A damaged version is also mended "
    "by a run on the data that made it, or replaced by one on newer data."
)


class Verification(Result):
    ok: bool
    artifacts: int
    versions: int
    problems: list[str]

    @property
    def exit_status(self) -> int:
        return 0 if self.ok else 1

    def blocks(self) -> list[Block]:
        verdict = "All is well with" if self.ok else f"{len(self.problems):,} problems in"
        counts = f"{self.artifacts:,} artifacts and {self.versions:,} versions"
        return ["\n".join([*self.problems, f"{verdict} {counts}."]), None if self.ok else _REMEDY]


def verify_workspace(workspace: Workspace) -> Verification:
    store, problems = workspace.store, []
    with workspace.consulting() as model:
        db = model.db
        digests = db.scalars(sa.select(t.Artifact.digest)).all()
        for digest in digests:
            try:
                store.get(digest)
            except IntegrityError as error:
                problems.append(error.message)
        for policy in db.scalars(sa.select(t.Policy)):
            if policy.value.digest != policy.digest:
                problems.append(f"Label policy {policy.value} doesn't match its hash.")
        versions = db.scalars(sa.select(t.Version)).all()
        for version in versions:
            name = f'Version {version.number} of "{version.model}"'
            problems += [f"{name}: {problem}" for problem in _version_problems(store, version)]
    return Verification(
        ok=not problems, artifacts=len(digests), versions=len(versions), problems=problems
    )


def _version_problems(store: Store, version: t.Version) -> Iterator[str]:
    try:
        manifest = store.get_record(version.digest, VersionManifest)
        calibration = store.get_record(manifest.calibration, Calibration)
        decision = store.get_record(manifest.decision, DecisionPolicy)
    except IntegrityError:
        yield "its binding can't be checked, since an artifact is damaged."
        return
    scorer, weighting = version.training.scorer_digest, version.weighting
    recorded = (scorer, version.calibration_digest, version.decision_digest)
    if (manifest.scorer, manifest.calibration, manifest.decision) != recorded:
        yield "the registry names other parts than its manifest does."
    earned = weighting.binding(scorer)
    if not calibration.binding == version.calibration.binding == earned:
        yield "its binding is not that of the rows that it was fitted on."
    if calibration.role_hash != weighting.deciding("calibration").hash:
        yield "its map was not fitted on its calibration role."
    if decision.role_hash != weighting.deciding(decision.role).hash:
        yield f"its threshold was not chosen on its {decision.role} role."
    if decision.threshold != version.decision.threshold:
        yield "the registry has another threshold than the one that is served."
