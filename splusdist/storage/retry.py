"""Classifying storage errors, and retrying while the storage is unavailable."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from splusdist.core.errors import FatalError, StorageUnavailableError
from splusdist.core.progress import Observer

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
MIN_DELAY_SECONDS, MAX_DELAY_SECONDS = 1, 30
DELAY_GROWTH = 0.25  # seconds of delay for each second that the outage has lasted


@contextmanager
def detect_outage() -> Iterator[None]:
    """Raise StorageUnavailableError if a connection or server error caused an exception."""
    try:
        yield
    except (FatalError, StorageUnavailableError):
        raise
    except Exception as error:
        for cause in filter(_is_outage, _iterate_causes(error)):
            raise StorageUnavailableError(f"the storage is unavailable: {cause}") from None
        raise


@contextmanager
def classify_storage_errors(output_url: str) -> Iterator[None]:
    """Raise FatalError for a full disk and StorageUnavailableError for an outage.

    Libraries wrap both in exceptions of their own, so the whole chain of causes is examined.
    """
    try:
        with detect_outage():
            yield
    except (FatalError, StorageUnavailableError):
        raise
    except Exception as error:
        for cause in _iterate_causes(error):
            if isinstance(cause, OSError) and cause.errno in DISK_FULL_ERRNOS:
                raise FatalError(
                    f"cannot write to {output_url}: {cause.strerror}. Free some space or add "
                    "--drop-cubes, and the same command resumes"
                ) from None
        raise


class RetryPolicy:
    """Retries operations during an outage. They share one timeout, so that waits do not add up."""

    def __init__(self, output_url: str, timeout_minutes: float, observer: Observer) -> None:
        self.output_url = output_url
        self._timeout_minutes = timeout_minutes
        self._observer = observer
        self._outage_start_time: float | None = None

    def call[T](self, function: Callable[..., T], *args: Any) -> T:
        """Return `function(*args)`; raise StorageUnavailableError once the timeout has passed."""
        first_failure_time = None
        while True:
            try:
                with classify_storage_errors(self.output_url):
                    result = function(*args)
            except StorageUnavailableError as error:
                first_failure_time = first_failure_time or time.monotonic()
                if (delay := self.record_failure(error, first_failure_time)) is None:
                    raise
                time.sleep(delay)
            else:
                self.record_success()
                return result

    def record_failure(
        self, error: StorageUnavailableError, first_failure_time: float
    ) -> float | None:
        """Return the seconds to wait before the next attempt, or None after the timeout.

        `first_failure_time` is the monotonic time at which this operation first failed.
        """
        now = time.monotonic()
        start_time = self._outage_start_time
        if start_time is None:
            self._observer.note(f"Trying again for {self._timeout_minutes:g} minutes: {error}")
            self._outage_start_time = start_time = now
        elapsed_seconds = now - min(start_time, first_failure_time)
        if elapsed_seconds >= 60 * self._timeout_minutes:
            return None
        return min(MIN_DELAY_SECONDS + DELAY_GROWTH * elapsed_seconds, MAX_DELAY_SECONDS)

    def record_success(self) -> None:
        """Mark the end of the current outage, if there is one."""
        self._outage_start_time = None


def _iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    visited_ids = set()
    while error and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _is_outage(error: BaseException) -> bool:
    import aiohttp
    from botocore import exceptions as s3

    if isinstance(error, s3.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.CONFLICT
    http_errors = aiohttp.ClientConnectionError | aiohttp.ClientPayloadError
    s3_errors = s3.ConnectionError | s3.HTTPClientError | s3.IncompleteReadError
    return isinstance(error, http_errors | s3_errors)
