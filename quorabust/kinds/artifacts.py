"""Scorers as artifacts: a JSON manifest that names plain files. Nothing is pickled."""

import io
from collections.abc import Mapping
from typing import Literal

import numpy as np
from pydantic import BaseModel

from quorabust.arrays import Array
from quorabust.digests import Digest
from quorabust.kinds import get_kind
from quorabust.kinds.kind import Scorer
from quorabust.store import Artifacts, Store


class ScorerManifest(BaseModel, frozen=True):
    """The digest of this manifest is the scorer's hash."""

    format: Literal[1] = 1
    kind: str
    candidate: str
    files: dict[str, Digest]


def save_scorer(store: Store, scorer: Scorer, kind: str, candidate: str) -> list[Digest]:
    """The scorer's hash, and then those of its files."""
    files = {name: store.put(data) for name, data in scorer.to_files().items()}
    manifest = ScorerManifest(kind=kind, candidate=candidate, files=files)
    return [store.put_record(manifest), *files.values()]


def read_manifest(store: Artifacts, scorer: Digest) -> ScorerManifest:
    return store.get_record(scorer, ScorerManifest)


def load_scorer(store: Artifacts, scorer: Digest) -> Scorer:
    manifest = read_manifest(store, scorer)
    files = {name: store.get(digest) for name, digest in manifest.files.items()}
    return get_kind(manifest.kind).scorer_class(manifest.candidate).from_files(files)


def array_files(arrays: Mapping[str, Array]) -> dict[str, bytes]:
    files = {}
    for name, array in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        files[f"{name}.npy"] = buffer.getvalue()
    return files


def read_array(files: Mapping[str, bytes], name: str) -> Array:
    array: Array = np.load(io.BytesIO(files[f"{name}.npy"]), allow_pickle=False)
    return array
