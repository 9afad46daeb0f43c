"""Validation of the output directory, and the lock that limits it to one writer at a time."""

import fcntl
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from splusdist.core.errors import InputError, LockHeldError, check_format_version, wrap_read_errors
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.core.urls import reject_url_credentials
from splusdist.storage.directory import Directory
from splusdist.storage.lease import Lease, read_latest_lease

logger = logging.getLogger(__name__)

LOCK_FILE = "splusdist.lock"  # never deleted: it also identifies an output directory
# Covers completion markers, the journal, leases and every other unversioned file in OUT.
FORMAT_VERSION = 1
LOCK_CONTENT = f"format {FORMAT_VERSION}\n".encode()
MAX_LOCK_ATTEMPTS = 5  # `splusdist status` acquires the lock briefly
LOCK_RETRY_SECONDS = 0.05
_IGNORED_NAMES = ("lost+found", ".DS_Store")


def validate_output_directory(url: str) -> Directory:
    """Return the directory at `url`, which must be absent, empty or a run. Nothing is created."""
    reject_url_credentials(url)
    if "://" in url and not url.startswith(("file://", "s3://")):
        raise InputError(f"cannot write a run to {url}: specify a local directory or an s3:// URL")
    with wrap_read_errors(url):
        output_directory = Directory(url)
        if output_directory.fs.isfile(output_directory.root):
            raise InputError(f"{url} is a file: specify a new or empty output directory")
        names = [name for name in output_directory.list_names() if name not in _IGNORED_NAMES]
    if names and LOCK_FILE not in names:
        raise InputError(
            f"{url} contains something other than a splusdist run ({names[0]}): "
            "specify a new or empty output directory"
        )
    return open_output_directory(url) if names else output_directory


def open_output_directory(url: str) -> Directory:
    """Return the output directory of an existing run, which may have no published version."""
    reject_url_credentials(url)
    with wrap_read_errors(url):
        output_directory = Directory(url)
        if not output_directory.exists(LOCK_FILE):
            raise InputError(
                f"{url} contains no run: create one with `splusdist run INPUT -o {url}`"
            )
        version_match = re.match(rb"format (\d+)", output_directory.read(LOCK_FILE))
    if version_match:
        check_format_version(url, int(version_match[1]), FORMAT_VERSION)
    return output_directory


@contextmanager
def acquire_write_lock(
    output_directory: Directory, settings: Settings | None = None, observer: Observer | None = None
) -> Iterator[Callable[[], None]]:
    """Acquire exclusive write access: a file lock on a local disk, or a lease on S3.

    The operating system releases a file lock when the process terminates for any reason.

    Parameters
    ----------
    output_directory
        Created if it does not exist.
    settings
        Provides `lease_seconds`.
    observer
        Notified while waiting for a previous lease to expire.

    Yields
    ------
    A function that raises FatalError if the lock has been lost. Call it before any deletion.

    Raises
    ------
    LockHeldError
        If another process has the lock.
    """
    if not output_directory.is_local:
        output_directory.write(LOCK_FILE, LOCK_CONTENT)
        lease_seconds = (settings or Settings()).lease_seconds
        with Lease(output_directory, lease_seconds, observer or Observer()) as lease:
            yield lease.check_ownership
        return
    os.makedirs(output_directory.root, exist_ok=True)
    with Path(output_directory.get_path(LOCK_FILE)).open("ab", buffering=0) as file:
        for _ in range(MAX_LOCK_ATTEMPTS):
            if _try_lock_file(file, fcntl.LOCK_EX):
                break
            time.sleep(LOCK_RETRY_SECONDS)
        else:
            raise LockHeldError(output_directory.get_url())
        logger.debug("Acquired the write lock on %s", output_directory.get_url())
        if not file.tell():
            file.write(LOCK_CONTENT)
        yield lambda: None


def is_write_locked(output_directory: Directory) -> bool:
    """Return whether a writer is active. For display only: on S3 it relies on the local clock."""
    if output_directory.is_local:
        with Path(output_directory.get_path(LOCK_FILE)).open() as file:
            return not _try_lock_file(file, fcntl.LOCK_SH)
    _, record = read_latest_lease(output_directory)
    return bool(record and record.seconds and time.time() < record.renewed + record.seconds)


def _try_lock_file(file: IO, mode: int) -> bool:
    """Call `flock` without blocking, and return whether it succeeded."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
