"""A portable version: a zip of its artifacts, each named by its hash, and a description."""

import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from quorabust.core.digests import Digest
from quorabust.core.errors import IntegrityError
from quorabust.core.files import atomic_write
from quorabust.store import Artifacts
from quorabust.versions.manifest import version_artifacts

MAX_UNPACKED_BYTES = 2 << 30
# Model files hardly compress, so a far higher ratio than this is made to fill memory.
_MAX_RATIO = 100
_DESCRIPTION = "bundle.json"
_MEMBER = re.compile(r"sha256/[0-9a-f]{2}/[0-9a-f]{64}")


class Description(BaseModel, frozen=True):
    format: Literal[1, 2] = 2
    model: str
    version: int
    hash: Digest
    lineage: dict[str, Any]


def write_bundle(path: Path, store: Artifacts, description: Description) -> None:
    members = {
        store.key_of(d): data for d, data in version_artifacts(store, description.hash).items()
    }
    members[_DESCRIPTION] = json.dumps(description.model_dump(mode="json"), indent=2).encode()
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as bundle:
        for name, data in sorted(members.items()):
            bundle.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)


class Bundle(Artifacts):
    """Read into memory, never unpacked to disk."""

    def __init__(self, path: Path) -> None:
        self.location = str(path)
        try:
            with zipfile.ZipFile(path) as bundle:
                self._check(bundle.infolist(), path.stat().st_size)
                self._members = {name: bundle.read(name) for name in bundle.namelist()}
            self.description = Description.model_validate_json(self._members[_DESCRIPTION])
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise IntegrityError(f"{path} is not a whole bundle: {error}.") from None
        except (KeyError, ValidationError):
            raise IntegrityError(f"{path} has no {_DESCRIPTION} that this release reads.") from None

    def _check(self, members: list[zipfile.ZipInfo], packed: int) -> None:
        for member in members:
            if member.filename != _DESCRIPTION and not _MEMBER.fullmatch(member.filename):
                raise IntegrityError(f"{self.location} holds {member.filename!r}; no bundle does.")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise IntegrityError(f"{self.location} is packed in a way that no bundle is.")
        unpacked = sum(member.file_size for member in members)
        if unpacked > min(MAX_UNPACKED_BYTES, _MAX_RATIO * packed):
            raise IntegrityError(f"{self.location} would unpack to {unpacked:,} bytes: too many.")

    def read(self, key: str) -> bytes | None:
        return self._members.get(key)
