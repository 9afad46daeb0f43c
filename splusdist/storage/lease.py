"""Mutual exclusion on an object store, which has no locks: a lease that its holder renews.

Leases are numbered, and only the highest is valid. Acquisition is a conditional write of the next
number. A lease has expired if it is observed unchanged for its duration, so the clocks of
different hosts are never compared.
"""

import logging
import threading
import time
import uuid
from typing import Self

from pydantic import BaseModel

from splusdist.core.errors import FatalError, LockHeldError
from splusdist.core.progress import Observer
from splusdist.storage.directory import Directory

logger = logging.getLogger(__name__)

LEASE_DIRECTORY = "leases"
RENEWALS_PER_LEASE = 10  # within one lease duration


class LeaseRecord(BaseModel):
    """The content of a lease file."""

    holder: str  # random identifier of the `Lease` instance
    seconds: float  # duration; 0 after release
    renewed: float  # Unix time on the holder's clock


class Lease:
    """Context manager that acquires the write lease, renews it in a thread and releases it.

    Entering raises LockHeldError if another process renews or acquires the lease.
    """

    def __init__(
        self, output_directory: Directory, duration_seconds: float, observer: Observer
    ) -> None:
        self._directory = output_directory
        self._duration_seconds = duration_seconds
        self._observer = observer
        self._holder_id = uuid.uuid4().hex
        self._release_event = threading.Event()
        self._renewal_thread = threading.Thread(target=self._renew_until_released, daemon=True)

    def __enter__(self) -> Self:
        previous_number, previous_record = read_latest_lease(self._directory)
        if previous_record and previous_record.seconds:
            self._wait_for_expiry(previous_number, previous_record)
        self._number = previous_number + 1
        content = self._serialize_record(self._duration_seconds)
        if not self._directory.write_if_absent(_get_lease_path(self._number), content):
            raise LockHeldError(self._directory.get_url())
        self.check_ownership()
        self._directory.remove(_get_lease_path(previous_number))
        self._renewal_thread.start()
        logger.debug("Acquired lease %d on %s", self._number, self._directory.get_url())
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._release_event.set()
        self._renewal_thread.join(self._duration_seconds / RENEWALS_PER_LEASE)

    def check_ownership(self) -> None:
        """Raise FatalError if the lease has expired and another run has acquired it."""
        number, record = read_latest_lease(self._directory)
        if number != self._number or not record or record.holder != self._holder_id:
            raise FatalError(
                f"another run has taken over {self._directory.get_url()} after the lease of this "
                "run expired"
            )

    def _wait_for_expiry(self, number: int, record: LeaseRecord) -> None:
        """Poll for the duration of `record`, and raise LockHeldError if the lease changes."""
        url = self._directory.get_url()
        self._observer.note(
            f"Waiting up to {record.seconds:g} s to check whether the previous run into {url} "
            "has terminated"
        )
        for _ in range(RENEWALS_PER_LEASE):
            time.sleep(record.seconds / RENEWALS_PER_LEASE)
            if read_latest_lease(self._directory) != (number, record):
                raise LockHeldError(url)

    def _renew_until_released(self) -> None:
        """Rewrite the lease periodically. The last write releases it with a duration of 0."""
        is_released = False
        while not is_released:
            is_released = self._release_event.wait(self._duration_seconds / RENEWALS_PER_LEASE)
            content = self._serialize_record(0 if is_released else self._duration_seconds)
            try:
                self._directory.write(_get_lease_path(self._number), content)
            except Exception as error:  # `check_ownership` detects a resulting loss of the lease
                logger.debug("Cannot write lease %d: %s", self._number, error)

    def _serialize_record(self, duration_seconds: float) -> bytes:
        record = LeaseRecord(holder=self._holder_id, seconds=duration_seconds, renewed=time.time())
        return record.model_dump_json().encode()


def read_latest_lease(output_directory: Directory) -> tuple[int, LeaseRecord | None]:
    """Return the highest lease number (0 if there is none) and its record (None if missing)."""
    names = output_directory.list_names(LEASE_DIRECTORY)
    number = max((int(name) for name in names if name.isdigit()), default=0)
    try:
        content = output_directory.read(_get_lease_path(number))
    except FileNotFoundError:
        return number, None
    return number, LeaseRecord.model_validate_json(content)


def _get_lease_path(number: int) -> str:
    return f"{LEASE_DIRECTORY}/{number:06}"
