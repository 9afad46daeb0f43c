"""Creation of fsspec filesystems. All paths and URLs are opened through this module."""

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.cached import SimpleCacheFileSystem


def open_filesystem(url: str) -> tuple[AbstractFileSystem, str]:
    """Return the filesystem of a local path or URL, and the path within that filesystem."""
    if not url.startswith(("s3://", "s3a://")):
        return fsspec.url_to_fs(url)
    from splusdist.storage.s3 import S3Storage  # importing botocore is slow

    # A cached listing would hide what other processes have written since. With
    # max_concurrency above 1, s3fs would request each file's size before reading it.
    filesystem = S3Storage(use_listings_cache=False, max_concurrency=1)
    return filesystem, filesystem._strip_protocol(url)


def fetch_local_path(url: str) -> str:
    """Return a local path of the file at `url`. A remote file is downloaded once per process."""
    filesystem, path = open_filesystem(url)
    if "://" not in url:
        return path
    with SimpleCacheFileSystem(fs=filesystem).open(path) as file:
        return file.name
