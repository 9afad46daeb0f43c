"""The workers of a Dask cluster, which may join and leave at any time."""

import logging
import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, NamedTuple

from dask.utils import funcname
from distributed import Client, Future, get_worker

from splusdist.core.errors import ClusterUnavailableError, StorageUnavailableError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime.fingerprint import get_fingerprint
from splusdist.storage.retry import detect_outage

logger = logging.getLogger(__name__)

ANY, CPU, GPU = "", "CPU", "GPU"  # the Dask resource that a task requires; ANY is none
POLL_SECONDS = 3
STABLE_POLL_FACTOR = 4  # a poll describes every worker, so an unchanged cluster is polled less
GRACE_SECONDS = 120  # for the last worker of a kind to be replaced, before others take its tasks
FIRST_NOTE_SECONDS, NOTE_INTERVAL_SECONDS = 10, 300
CODE_CHECK_TIMEOUT_SECONDS = 20
FIRST_EXCLUSION_SECONDS, MAX_EXCLUSION_SECONDS = 60, 960  # doubled each time a worker fails again


class _Exclusion(NamedTuple):
    """A period in which a worker gets no tasks, since it alone could not reach the storage."""

    seconds: float
    end_time: float  # monotonic


class _Shortage(NamedTuple):
    """A period in which tasks require a resource that no worker has. Times are monotonic."""

    start_time: float
    next_note_time: float


class WorkerPool:
    """Sends inference to the workers with a `GPU` resource, and other tasks to those with `CPU`.

    Dask lets a task wait for a resource indefinitely, so one is required only while a worker has
    it. Whoever waits for tasks must call `poll` regularly.
    """

    def __init__(self, client: Client, settings: Settings, observer: Observer) -> None:
        self.client, self.settings, self.observer = client, settings, observer
        self.workers: dict[str, dict[str, Any]] = {}  # the scheduler's descriptions, by address
        self._mandatory_resources = {GPU} if settings.device == "cuda" else set()
        self._resources = {ANY} | self._mandatory_resources  # those that tasks may require
        self._fingerprint = get_fingerprint() if settings.scheduler else None
        self._checked_addresses: set[str] = set()
        self._thread_counts: Counter[str] = Counter()  # by resource
        self._last_seen_times: dict[str, float] = {}  # by resource
        self._shortages: dict[str, _Shortage] = {}  # by resource
        self._exclusions: dict[str, _Exclusion] = {}  # by address
        self._next_poll_time = 0.0
        self.refresh_workers()

    @property
    def thread_count(self) -> int:
        """How many tasks other than inference can run at once; at least 1."""
        return max(1, self._thread_counts[self.get_resource(runs_model=False)])

    @property
    def gpu_count(self) -> int:
        return self._thread_counts[GPU]

    @property
    def device(self) -> str:
        """The torch device on which tasks that are submitted now must run their models."""
        return "cuda:0" if GPU in self._resources and self.settings.device != "cpu" else "cpu"

    def get_resource(self, runs_model: bool) -> str:
        """Return the resource that a task requires if it is submitted now."""
        if runs_model and self.device != "cpu":
            return GPU
        return CPU if CPU in self._resources else ANY

    def submit(
        self, function: Callable, *args: Any, runs_model: bool = False, **options: Any
    ) -> Future:
        """Submit `function(*args)`, with any `options` of `Client.submit`."""
        resource = self.get_resource(runs_model)
        options.setdefault("resources", {resource: 1} if resource else None)
        options.setdefault("key", f"{funcname(function)}-{uuid.uuid4().hex}")
        return self.client.submit(_run_task, self._fingerprint, function, *args, **options)

    def select_workers(self, runs_model: bool, failed: Collection[str] = ()) -> list[str] | None:
        """Return the addresses that a task may use, or None for all.

        Parameters
        ----------
        runs_model : bool
        failed : Collection[str]
            The workers on which the task could not reach the storage. Other hosts are preferred,
            since the workers of one host share its network link. The result is empty if no other
            worker is left.
        """
        now, resource = time.monotonic(), self.get_resource(runs_model)
        excluded = {address for address, item in self._exclusions.items() if now < item.end_time}
        if not (excluded or failed):
            return None
        candidates = [
            address
            for address, worker in self.workers.items()
            if address not in failed and (resource == ANY or resource in worker["resources"])
        ]
        healthy = [address for address in candidates if address not in excluded]
        if not failed:
            return healthy or None
        failed_hosts = {worker["host"] for key, worker in self.workers.items() if key in failed}
        remote = [key for key in healthy if self.workers[key]["host"] not in failed_hosts]
        return remote or healthy or candidates

    def exclude_worker(self, address: str) -> None:
        """Send no tasks for a while to a worker that cannot reach the storage while others can."""
        now, previous = time.monotonic(), self._exclusions.get(address)
        if previous and now < previous.end_time:
            return
        seconds = 2 * previous.seconds if previous else FIRST_EXCLUSION_SECONDS
        seconds = min(seconds, MAX_EXCLUSION_SECONDS)
        self._exclusions[address] = _Exclusion(seconds, now + seconds)
        self.observer.note(
            f"The worker {address} could not reach the storage, although another could: its tasks "
            f"go to other workers, and it is tried again in {seconds:g} s"
        )

    def poll(self, list_required_resources: Callable[[], set[str]]) -> bool:
        """Refresh the workers if that is due, and return whether it was.

        Raises ClusterUnavailableError if a required resource has been missing for `worker_wait`.
        """
        if time.monotonic() < self._next_poll_time:
            return False
        previous_addresses = set(self.workers)
        with suppress(OSError):  # the scheduler is busy; if it is gone, the futures are cancelled
            self.refresh_workers()
        self._check_shortages(list_required_resources() & self._resources)
        has_all_resources = self._resources == self._thread_counts.keys()
        is_stable = has_all_resources and previous_addresses == self.workers.keys()
        interval_seconds = POLL_SECONDS * (STABLE_POLL_FACTOR if is_stable else 1)
        self._next_poll_time = time.monotonic() + interval_seconds
        return True

    def refresh_workers(self) -> None:
        """Read the workers from the scheduler, and decide which resources tasks may require."""
        if self.client.status != "running":
            raise create_lost_scheduler_error()
        self.workers = self.client.sync(self.client.scheduler.identity, n_workers=-1)["workers"]
        self._check_worker_code()
        thread_counts: Counter[str] = Counter()
        for worker in self.workers.values():
            if worker["status"] != "paused":
                for resource, amount in {**worker["resources"], ANY: math.inf}.items():
                    thread_counts[resource] += int(min(amount, worker["nthreads"]))
        self._thread_counts = +thread_counts
        if not self._thread_counts:  # an empty cluster says nothing about its future workers
            return
        now = time.monotonic()
        self._last_seen_times |= dict.fromkeys(self._thread_counts, now)
        resources = self._mandatory_resources | {
            resource
            for resource, last_seen_time in self._last_seen_times.items()
            if now - last_seen_time <= GRACE_SECONDS
        }
        for resource in self._resources - resources:
            self.observer.note(f"The {resource} workers have left; others take over their tasks")
        self._resources = resources
        logger.debug("Worker threads by resource: %s", dict(self._thread_counts))

    def _check_worker_code(self) -> None:
        """Name a worker with other code, also one that could not even unpickle `_run_task`."""
        new_addresses = list(self.workers.keys() - self._checked_addresses)
        if not (self._fingerprint and new_addresses):
            return
        with suppress(TimeoutError):
            results = self.client.run(
                get_fingerprint,
                workers=new_addresses,
                on_error="return",
                callback_timeout=CODE_CHECK_TIMEOUT_SECONDS,
            )
            for address, result in results.items():
                if not isinstance(result, OSError):  # otherwise it has left
                    require_same_code(f"the worker {address}", result, self._fingerprint)
        self._checked_addresses.update(new_addresses)

    def _check_shortages(self, required_resources: set[str]) -> None:
        now, timeout_minutes = time.monotonic(), self.settings.worker_wait
        self._shortages = {
            resource: self._shortages.get(resource, _Shortage(now, now + FIRST_NOTE_SECONDS))
            for resource in required_resources - self._thread_counts.keys()
        }
        has_paused = any(worker["status"] == "paused" for worker in self.workers.values())
        hint = " (some have paused, because their memory is full)" if has_paused else ""
        for resource, shortage in self._shortages.items():
            kind = f"{resource} worker".strip()
            remaining_minutes = timeout_minutes - (now - shortage.start_time) / 60
            if remaining_minutes < 0:
                raise ClusterUnavailableError(
                    f"the cluster had no {kind} for {timeout_minutes:g} minutes{hint}: the same "
                    "command resumes, and --worker-wait sets this timeout"
                )
            if now >= shortage.next_note_time:
                self.observer.note(
                    f"Waiting for a {kind}{hint}, for {remaining_minutes:.0f} more minutes"
                )
                next_note_time = now + NOTE_INTERVAL_SECONDS
                self._shortages[resource] = shortage._replace(next_note_time=next_note_time)


def create_lost_scheduler_error() -> ClusterUnavailableError:
    """Return the error for a client whose scheduler has stopped."""
    return ClusterUnavailableError("the scheduler has gone: the same command resumes on a new one")


def require_same_code(process_name: str, actual: str | BaseException, expected: str) -> None:
    """Raise ClusterUnavailableError unless a process returned the `expected` fingerprint."""
    if actual != expected:
        version = (
            f"splusdist {actual}" if isinstance(actual, str) else f"no usable one ({actual!r})"
        )
        raise ClusterUnavailableError(
            f"this is splusdist {expected}, but {process_name} has {version}: install the same "
            "there and restart it"
        )


def _run_task(expected_fingerprint: str | None, function: Callable, *args: Any) -> Any:
    if expected_fingerprint:  # a worker gets tasks before the client can have checked it
        require_same_code("a worker", get_fingerprint(), expected_fingerprint)
    try:
        with detect_outage():
            return function(*args)
    except StorageUnavailableError as error:
        error.worker = get_worker().address
        raise
