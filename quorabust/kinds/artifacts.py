"""Scorers as artifacts: a JSON manifest that names plain files. Nothing is pickled."""

import io
from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import BaseModel

from quorabust.arrays import Array
from quorabust.digests import Digest
from quorabust.kinds import get_kind
from quorabust.kinds.kind import Kind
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


def within(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """A part's files, as those of the scorer that holds it."""
    return {f"{folder}/{name}": data for name, data in files.items()}


def part_of(files: Mapping[str, bytes], folder: str) -> dict[str, bytes]:
    prefix = f"{folder}/"
    return {name[len(prefix) :]: data for name, data in files.items() if name.startswith(prefix)}


def array_files(arrays: Mapping[str, Array]) -> dict[str, bytes]:
    return {f"{name}.npy": array_bytes(array) for name, array in arrays.items()}


def read_array(files: Mapping[str, bytes], name: str) -> Array:
    return array_of(files[f"{name}.npy"])


def array_bytes(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def array_of(data: bytes) -> Array:
    array: Array = np.load(io.BytesIO(data), allow_pickle=False)
    return array
