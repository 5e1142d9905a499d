"""A store in S3, and the bucket access that S3 sources share with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import boto3
from boto3.exceptions import Boto3Error, RetriesExceededError, S3UploadFailedError
from botocore import exceptions
from botocore.config import Config

from quorabust.core.errors import InputError, QuorabustError, Unavailable
from quorabust.store.base import Store, StoredObject

_CUT_SHORT = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    ConnectionError,
    TimeoutError,
)
_BUSY_CODES = ("RequestTimeout", "IncompleteBody", "SlowDown", "408", "429")
_READS_TRIED = 3


class S3Store(Store):
    """Credentials, endpoint and retries come from boto3's usual AWS_* settings."""

    def __init__(self, url: str) -> None:
        self.bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self.bucket or "@" in self.bucket or ":" in self.bucket:
            raise InputError("Write an S3 address as s3://bucket/prefix, with no credentials.")
        self.location = url
        self.prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        config = Config(connect_timeout=5, read_timeout=30)
        with self._errors():
            self.client = boto3.Session().client("s3", config=config)

    def read(self, key: str) -> bytes | None:
        with self._errors(missing_ok=True):
            for tries_left in reversed(range(_READS_TRIED)):
                body = self.client.get_object(**self._address(key))["Body"]
                try:
                    return bytes(body.read())
                except _CUT_SHORT:  # boto3 retries a request, but not the reading of its answer
                    if not tries_left:
                        raise
        return None

    def write(self, key: str, data: bytes) -> None:
        with self._errors():
            self.client.put_object(**self._address(key), Body=data)

    def size(self, key: str) -> int | None:
        with self._errors(missing_ok=True):
            return int(self.client.head_object(**self._address(key))["ContentLength"])
        return None

    def delete(self, key: str) -> None:
        with self._errors():
            self.client.delete_object(**self._address(key))

    def download(self, key: str, path: Path) -> None:
        with self._errors():
            self.client.download_file(self.bucket, self.prefix + key, str(path))

    def upload(self, path: Path, key: str) -> None:
        with self._errors():
            self.client.upload_file(str(path), self.bucket, self.prefix + key)

    def objects(self, under: str) -> Iterator[StoredObject]:
        pages = self.client.get_paginator("list_objects_v2")
        with self._errors():
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + under):
                for item in page.get("Contents", ()):
                    key = item["Key"].removeprefix(self.prefix)
                    yield StoredObject(key, item["Size"], item["LastModified"])

    def _address(self, key: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    @contextmanager
    def _errors(self, missing_ok: bool = False) -> Iterator[None]:
        try:
            yield
        except (exceptions.ClientError, exceptions.BotoCoreError, Boto3Error) as error:
            cause = _unwrapped(error)
            if isinstance(cause, _CUT_SHORT):
                message = f"{self.location} didn't answer ({type(cause).__name__})."
                raise Unavailable(message) from None
            response = getattr(cause, "response", {})
            code = response.get("Error", {}).get("Code")
            if missing_ok and code in ("NoSuchKey", "404"):
                return
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            kind = Unavailable if status >= 500 or code in _BUSY_CODES else QuorabustError
            raise kind(f"{self.location}: {cause}") from None


def _unwrapped(error: Exception) -> BaseException:
    """Uploads and downloads of files wrap their errors in classes of their own."""
    if isinstance(error, RetriesExceededError):
        return cast(BaseException, error.last_exception)
    return (error.__context__ if isinstance(error, S3UploadFailedError) else None) or error
