"""A store in S3, and the bucket access that S3 sources share with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import boto3
from boto3.exceptions import Boto3Error
from botocore import exceptions
from botocore.config import Config

from quorabust.core.errors import InputError, QuorabustError, Unavailable
from quorabust.store.base import Store, StoredObject

_TRANSIENT = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)


class S3Store(Store):
    """Credentials and endpoint come from boto3's usual settings, such as AWS_ENDPOINT_URL."""

    def __init__(self, url: str) -> None:
        self.bucket, _, prefix = url.removeprefix("s3://").partition("/")
        if not self.bucket or "@" in self.bucket or ":" in self.bucket:
            raise InputError("Write an S3 address as s3://bucket/prefix, with no credentials.")
        self.location = url
        self.prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        config = Config(connect_timeout=5, retries={"mode": "standard", "total_max_attempts": 2})
        with self._errors():
            self.client = boto3.Session().client("s3", config=config)

    def read(self, key: str) -> bytes | None:
        with self._errors(missing_ok=True):
            return bytes(self.client.get_object(**self._address(key))["Body"].read())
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
        except exceptions.ClientError as error:
            if missing_ok and error.response["Error"]["Code"] in ("NoSuchKey", "404"):
                return
            overloaded = error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500
            kind = Unavailable if overloaded else QuorabustError
            raise kind(f"{self.location}: {error}") from None
        except _TRANSIENT as error:
            raise Unavailable(f"{self.location} didn't answer ({type(error).__name__}).") from None
        except (exceptions.BotoCoreError, Boto3Error) as error:
            raise QuorabustError(f"{self.location}: {error}") from None
