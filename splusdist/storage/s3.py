"""s3fs, adapted to prefix-only policies, public buckets and conflicting conditional writes."""

import asyncio
import posixpath
import random
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from typing import Any

from botocore.exceptions import ClientError, NoCredentialsError
from s3fs import S3FileSystem

from splusdist.core.errors import InputError

READ_METHODS = ("get_object", "head_object", "list_objects_v2")
MAX_CONFLICT_RETRIES = 6
FIRST_BACKOFF_SECONDS = 0.1  # doubles at each retry


class BucketNotFoundError(InputError):
    """The bucket does not exist. Unlike a FileNotFoundError, it never means an empty prefix."""


class S3Storage(S3FileSystem):
    """An S3 filesystem that needs no permission outside the prefixes that it accesses.

    Writes are always signed. A read is signed too, and is repeated anonymously only if there are
    no credentials or the server denies them.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._public_directories: set[tuple[str, str]] = set()  # (bucket, parent of the key)

    @cached_property
    def _anonymous_filesystem(self) -> S3FileSystem:
        return S3FileSystem(**self.storage_options | {"anon": True, "skip_instance_cache": True})

    async def _call_s3(self, method: str, *defaults: Any, **parameters: Any) -> Any:
        """Send one request. s3fs routes all of its requests through this method."""
        try:
            if method in READ_METHODS:
                return await self._read_with_fallback(method, *defaults, **parameters)
            return await super()._call_s3(method, *defaults, **parameters)
        except FileNotFoundError as error:
            if _get_response(error).get("Error", {}).get("Code") == "NoSuchBucket":
                raise BucketNotFoundError(f"there is no bucket {parameters['Bucket']!r}") from None
            raise

    async def _read_with_fallback(self, method: str, *defaults: Any, **parameters: Any) -> Any:
        bucket, key = parameters["Bucket"], parameters.get("Key")
        directory = bucket, posixpath.dirname(key or parameters.get("Prefix", ""))
        if directory in self._public_directories:
            with suppress(PermissionError):
                return await self._anonymous_filesystem._call_s3(method, *defaults, **parameters)
        try:
            return await super()._call_s3(method, *defaults, **parameters)
        except (NoCredentialsError, PermissionError) as error:
            if key and await self._is_absent_from_listing(bucket, key):
                raise FileNotFoundError(f"{bucket}/{key}") from None
            with suppress(PermissionError):
                response = await self._anonymous_filesystem._call_s3(
                    method, *defaults, **parameters
                )
                self._public_directories.add(directory)
                return response
            # s3fs falls back to a listing only after a PermissionError.
            if isinstance(error, NoCredentialsError):
                raise PermissionError(
                    "it is not public, and there are no AWS credentials"
                ) from None
            raise

    async def _is_absent_from_listing(self, bucket: str, key: str) -> bool:
        """Test for a missing key, which can return 403 if only a prefix may be listed."""
        try:
            page = await super()._call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
        except (NoCredentialsError, PermissionError):
            return False
        return all(entry["Key"] != key for entry in page.get("Contents", ()))

    async def _pipe_file(self, path: str, data: bytes, **options: Any) -> Any:
        """Upload `data`. After a 409, Amazon documents that the whole upload is to be repeated."""
        for retry in range(MAX_CONFLICT_RETRIES):
            try:
                return await super()._pipe_file(path, data, **options)
            except OSError as error:
                status = _get_response(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
                if status != HTTPStatus.CONFLICT:
                    raise
            await asyncio.sleep(FIRST_BACKOFF_SECONDS * 2**retry * random.uniform(0.5, 1.5))
        return await super()._pipe_file(path, data, **options)

    async def _mkdir(self, path: str, *args: Any, **options: Any) -> None:
        """Do nothing: S3 has no directories, and s3fs would probe or create the bucket."""


def _get_response(error: OSError) -> dict[str, Any]:
    """Return the server's response for an error that s3fs has translated, if there is one."""
    return error.__cause__.response if isinstance(error.__cause__, ClientError) else {}
