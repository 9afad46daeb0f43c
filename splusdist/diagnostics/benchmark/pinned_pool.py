"""A fixed subset of a cluster's workers. The others get no task, and none is closed or retired."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dask.typing import Key
from distributed import Future, performance_report
from distributed.diagnostics.task_stream import TaskStreamPlugin

from splusdist.core.errors import ClusterUnavailableError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime.worker_pool import (
    CPU,
    GPU,
    NOTE_INTERVAL_SECONDS,
    WorkerPool,
    create_lost_scheduler_error,
)
from splusdist.diagnostics.benchmark import probes

CANCELLATION_TIMEOUT_SECONDS = 300
POLL_SECONDS = 0.2
RESULT_POLL_SECONDS = 3


class PinnedWorkerPool(WorkerPool):
    """Sends tasks to the first `size` CPU workers that `wait_for_workers` found, and its GPUs."""

    def __init__(self, pool: WorkerPool, settings: Settings, observer: Observer) -> None:
        self.cpu_workers: dict[str, int] = {}  # the thread count, by address
        self.gpu_workers: list[str] = []
        self.size = 0
        self._submitted_keys: set[Key] = set()
        super().__init__(pool.client, settings, observer)

    @property
    def thread_count(self) -> int:
        return sum(list(self.cpu_workers.values())[: self.size])

    @property
    def device(self) -> str:
        return "cuda:0" if self.gpu_workers else "cpu"

    def wait_for_workers(self, worker_count: int | None) -> None:
        """Wait for that many CPU workers; by default for one, and then take all that exist."""
        settings, min_count = self.settings, worker_count or 1
        start_time = next_note_time = time.monotonic()
        while True:
            self.refresh_workers()
            gpus = self._list_workers_with(GPU)
            cpus = self._list_workers_with(CPU) or [a for a in self.workers if a not in gpus]
            if len(cpus) >= min_count and (gpus or settings.device != "cuda"):
                break
            state = f"{len(cpus)} of {min_count} CPU worker(s) and {len(gpus)} GPU(s) are connected"
            if time.monotonic() - start_time > 60 * settings.worker_wait:
                raise ClusterUnavailableError(f"gave up waiting for workers: {state}")
            if time.monotonic() >= next_note_time:
                self.observer.note(f"Waiting for workers: {state}")
                next_note_time += NOTE_INTERVAL_SECONDS
            time.sleep(POLL_SECONDS)
        for address in cpus[:worker_count]:
            thread_count = self.workers[address]["nthreads"]
            cpu_slots = self.workers[address]["resources"].get(CPU, thread_count)
            self.cpu_workers[address] = int(min(thread_count, cpu_slots))
        if settings.device != "cpu" and settings.until == "infer":
            self.gpu_workers = gpus
        self.size = len(self.cpu_workers)

    def list_workers(self, model: bool = False) -> list[str]:
        """Return the addresses that get inference if `model` is set, or else the other tasks."""
        if model and self.gpu_workers:
            return self.gpu_workers
        return list(self.cpu_workers)[: self.size]

    def refresh_workers(self) -> None:
        super().refresh_workers()
        if missing := {*self.cpu_workers, *self.gpu_workers} - self.workers.keys():
            raise ClusterUnavailableError(
                f"the worker {min(missing)} left, which invalidates the timings: try again"
            )

    def submit(
        self, function: Callable, *args: Any, runs_model: bool = False, **options: Any
    ) -> Future:
        pinned, requested = self.list_workers(runs_model), options.pop("workers", None) or ()
        workers = [address for address in requested if address in pinned] or pinned
        future = super().submit(function, *args, workers=workers, resources=None, **options)
        self._submitted_keys.add(future.key)
        return future

    def run_on_each_worker(self, function: Callable, *args: Any, model: bool = False) -> list[Any]:
        """Return the result of `function(*args)` as a task on each of `list_workers(model)`."""
        addresses = self.list_workers(model)
        futures = [
            self.submit(function, *args, runs_model=model, workers=[address])
            for address in addresses
        ]
        try:
            return [self._wait_for_result(future) for future in futures]
        finally:
            for future in futures:  # the traceback of an error would keep their tasks alive
                future.release()

    def measure_usage(self, since: dict[str, probes.WorkerUsage]) -> dict[str, probes.WorkerUsage]:
        """Return each worker's usage, with the peak memory after its entry in `since`."""
        self.refresh_workers()
        start_times = {address: usage.timestamp for address, usage in since.items()}
        addresses = list({*self.list_workers(), *self.gpu_workers})
        return self.client.run(probes.get_worker_usage, start_times, workers=addresses)

    @contextmanager
    def record_performance_report(self, path: Path) -> Iterator[None]:
        """Write Dask's report, and unregister the plugin that it adds to the scheduler."""
        plugin_names = self.client.run_on_scheduler(probes.list_scheduler_plugins)
        try:
            with self.client.as_current():
                report = performance_report(str(path), mode="inline")
                report.__enter__()
            yield
            with self.client.as_current():
                report.__exit__(None, None, None)
        finally:
            if TaskStreamPlugin.name not in plugin_names and self.client.status == "running":
                self.client.unregister_scheduler_plugin(TaskStreamPlugin.name)

    def wait_for_cancelled_tasks(self) -> None:
        """A cancelled task runs to its end, and would write into a directory that was removed."""
        deadline = time.monotonic() + CANCELLATION_TIMEOUT_SECONDS
        with suppress(OSError, RuntimeError):
            while self.client.status == "running" and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                keys = self._submitted_keys
                is_busy = self.client.run(probes.is_running_tasks, keys, on_error="ignore")
                if not any(is_busy.values()):
                    return

    def _wait_for_result(self, future: Future) -> Any:
        while True:
            try:
                return future.result(timeout=RESULT_POLL_SECONDS)
            except CancelledError:
                raise create_lost_scheduler_error() from None
            except TimeoutError:
                if future.done():
                    raise
                self.refresh_workers()

    def _list_workers_with(self, resource: str) -> list[str]:
        return [key for key, worker in self.workers.items() if resource in worker["resources"]]
