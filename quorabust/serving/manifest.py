"""A version as an artifact: the names of its parts."""

from typing import Literal

from pydantic import BaseModel

from quorabust.digests import Digest
from quorabust.kinds.artifacts import read_manifest
from quorabust.store import Artifacts


class VersionManifest(BaseModel, frozen=True):
    """The digest of this manifest is the version's hash.

    `questions` has the keys of the training questions, if the calibration treats repeats apart.
    """

    format: Literal[1, 2] = 2
    kind: str
    scorer: Digest
    calibration: Digest
    decision: Digest
    questions: Digest | None = None


def version_artifacts(store: Artifacts, version: Digest) -> dict[Digest, bytes]:
    """Everything that scoring needs, each part checked against its hash."""
    manifest = store.get_record(version, VersionManifest)
    files = read_manifest(store, manifest.scorer).files.values()
    parts = (version, manifest.scorer, *files, manifest.calibration, manifest.decision)
    return {digest: store.get(digest) for digest in (*parts, manifest.questions) if digest}
