"""Immutable artifacts, addressed by SHA-256, in a folder or in S3."""

from pathlib import Path

from quorabust.core.errors import InputError
from quorabust.store.base import Artifacts, Store
from quorabust.store.folder import FolderStore

__all__ = ["Artifacts", "Store", "open_store"]


def open_store(location: str) -> Store:
    if location.startswith("s3://"):
        from quorabust.store.s3 import S3Store  # boto3 is slow to import

        return S3Store(location)
    if "://" in location:
        raise InputError("The store must be a folder or an s3://bucket/prefix address.")
    return FolderStore(Path(location).expanduser().resolve())
