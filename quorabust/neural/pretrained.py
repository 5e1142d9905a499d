"""Which pretrained model a scorer holds, and what is known of the data that it has seen."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from quorabust.core.digests import Digest, fingerprint
from quorabust.core.errors import InputError, Unavailable, needing

LINEAGE_FILE = "pretrained.json"
_GRAPHS = ("onnx/model.onnx", "model.onnx")
# Never pytorch_model.bin, which is a pickle.
_WEIGHTS = ("model.safetensors",)
_ON_QUORA = re.compile(r"all-(MiniLM-L(6|12)-v2|mpnet-base-v2)|quora", re.IGNORECASE)


class Pretrained(BaseModel, frozen=True):
    """`revision` is the hub's commit, or None for a folder. `hash` covers every file used."""

    name: str
    revision: str | None
    hash: Digest
    exposure: str


@dataclass(frozen=True)
class Download:
    folder: Path
    weights: Path
    lineage: Pretrained

    @property
    def is_graph(self) -> bool:
        return self.weights.suffix == ".onnx"

    @property
    def scores_pairs(self) -> bool:
        classes = self.config("config.json").get("architectures") or ()
        return any(name.endswith("ForSequenceClassification") for name in classes)

    def config(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


def fetch(name: str, to_train: bool = False) -> Download:
    """A folder, a hub name, or NAME@REVISION. An ONNX graph is preferred, unless `to_train`."""
    choices = _WEIGHTS if to_train else _GRAPHS + _WEIGHTS
    folder, revision = Path(name).expanduser(), None
    if not folder.is_dir():
        folder = _from_hub(name, choices)
        revision = folder.name
    weights = next((folder / choice for choice in choices if (folder / choice).exists()), None)
    if weights is None or not (folder / "tokenizer.json").exists():
        raise InputError(f"Model {name} needs a tokenizer.json, and {' or '.join(choices)}.")
    hashes = []
    for path in (weights, *sorted(folder.glob("*.json")), *folder.glob("1_Pooling/config.json")):
        with path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    lineage = Pretrained(
        name=name, revision=revision, hash=fingerprint(hashes), exposure=_exposure(name)
    )
    return Download(folder, weights, lineage)


def _from_hub(name: str, choices: tuple[str, ...]) -> Path:
    with needing("semantic", f"Model {name}"):
        from huggingface_hub import errors, snapshot_download
        from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
        from huggingface_hub.utils.tqdm import disable_progress_bars

    repository, _, revision = name.partition("@")
    try:
        for choice in choices:
            patterns = ["*.json", choice]
            with disable_progress_bars():  # it draws them even with nothing to fetch
                where = snapshot_download(
                    repository, revision=revision or None, allow_patterns=patterns
                )
            folder = Path(where)
            if any((folder / found).exists() for found in choices):
                break
    except errors.HFValidationError:
        raise InputError(f"Model {name} is neither a folder nor a name on the hub.") from None
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise InputError(f"Model {name} is no folder, and the hub doesn't offer it.") from None
    except (httpx.HTTPError, OSError, RuntimeError) as error:
        # A cut download ends in any of these. Only a fault of the disk has an error number.
        if getattr(error, "errno", None):
            raise
        raise Unavailable(
            f"Model {name} can't be downloaded ({type(error).__name__}). Without the hub, name a "
            "folder that holds it."
        ) from None
    return folder


def _exposure(name: str) -> str:
    if _ON_QUORA.search(name):
        return (
            "It was trained on Quora Question Pairs, among other data, so a holdout drawn from "
            "those is not unseen."
        )
    return "What it was trained on is not recorded here, so a public holdout may not be unseen."


def pretrained_in(files: Mapping[str, bytes]) -> list[Pretrained]:
    """The models among a scorer's files."""
    found = (data for name, data in sorted(files.items()) if name.endswith(LINEAGE_FILE))
    return list(dict.fromkeys(map(Pretrained.model_validate_json, found)))
