"""The store's contract: bytes come back only if they still match their name."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from quorabust.core.digests import Digest, canonical_json, digest_of
from quorabust.core.errors import IntegrityError
from quorabust.core.steps import Step

# Rows on their way to or from a worker. Only a killed run leaves any behind.
SCRATCH = "scratch/"
# Empty marks: of the registries that use the store, of artifacts that one of them has committed
# to, and of files that a flow has written elsewhere.
CLAIMS, NAMED, OUTPUTS = "registries/", "named/", "outputs/"
PARTS = ("sha256/", "cache/", SCRATCH, CLAIMS, NAMED, OUTPUTS)

Record = TypeVar("Record", bound=BaseModel)


@dataclass(frozen=True)
class StoredObject:
    key: str
    size: int
    written_at: datetime


class Artifacts(ABC):
    """Somewhere to read artifacts from. Subclasses fetch bytes by key; checking happens here."""

    location: str
    remedy: Step | None = None

    def get(self, digest: Digest) -> bytes:
        data = self.read(self.key_of(digest))
        if data is None:
            raise IntegrityError(f"Artifact {digest} is missing from {self.location}.", self.remedy)
        if digest_of(data) != digest:
            message = f"Artifact {digest} in {self.location} doesn't match its hash."
            raise IntegrityError(message, self.remedy)
        return data

    def get_record(self, digest: Digest, shape: type[Record]) -> Record:
        try:
            return shape.model_validate_json(self.get(digest))
        except ValidationError:
            raise IntegrityError(
                f"Artifact {digest} is no {shape.__name__} that this release can read. "
                "Was it written by a newer Quorabust?"
            ) from None

    @staticmethod
    def key_of(digest: Digest) -> str:
        return f"sha256/{digest[:2]}/{digest}"

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...


class Store(Artifacts):
    remedy = Step("verify")

    def put(self, data: bytes) -> Digest:
        # Writing again is harmless, since the name fixes the bytes, and it mends a damaged copy.
        digest = digest_of(data)
        self.write(self.key_of(digest), data)
        return digest

    def put_record(self, record: BaseModel) -> Digest:
        return self.put(canonical_json(record.model_dump(mode="json")))

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def size(self, key: str) -> int | None: ...

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def objects(self, under: str) -> Iterator[StoredObject]:
        """Everything under a key prefix that ends in "/", unfinished writes included."""
