"""SHA-256 names for bytes and for JSON values."""

import hashlib
import json
from typing import TypeAlias

Digest: TypeAlias = str


def digest_of(data: bytes) -> Digest:
    return hashlib.sha256(data).hexdigest()


def canonical_json(value: object) -> bytes:
    """One spelling per value, so that equal values have equal digests."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def fingerprint(*parts: object) -> Digest:
    return digest_of(canonical_json(parts))
