"""Scorers and versions as artifacts: JSON manifests that name their parts by hash."""

from typing import Literal

from pydantic import BaseModel

from quorabust.core.digests import Digest
from quorabust.kinds.kind import Kind
from quorabust.kinds.lookup import get_kind
from quorabust.kinds.scorer import Scorer
from quorabust.neural.pretrained import Pretrained, pretrained_in
from quorabust.store import Artifacts, Store


class ScorerManifest(BaseModel, frozen=True):
    """The digest of this manifest is the scorer's hash, so a new external version is a new one."""

    format: Literal[1] = 1
    kind: str
    candidate: str
    features: tuple[str, ...]
    external_version: str | None
    pretrained: list[Pretrained]
    files: dict[str, Digest]

    @property
    def reads(self) -> Kind:
        return get_kind(self.kind, self.features, self.external_version)


def save_scorer(store: Store, scorer: Scorer, kind: Kind, candidate: str) -> ScorerManifest:
    """Stores the scorer's files, and not yet their manifest."""
    files, reads = scorer.to_files(), kind.candidate(candidate).reads_features
    return ScorerManifest(
        kind=kind.name,
        candidate=candidate,
        features=(kind.features or ()) if reads else (),
        external_version=kind.external_version if reads else None,
        pretrained=pretrained_in(files),
        files={name: store.put(data) for name, data in files.items()},
    )


def read_manifest(store: Artifacts, scorer: Digest) -> ScorerManifest:
    return store.get_record(scorer, ScorerManifest)


def load_scorer(store: Artifacts, scorer: Digest) -> Scorer:
    manifest = read_manifest(store, scorer)
    files = {name: store.get(digest) for name, digest in manifest.files.items()}
    return manifest.reads.scorer_class(manifest.candidate).from_files(files)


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
