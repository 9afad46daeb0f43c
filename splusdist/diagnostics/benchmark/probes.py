"""The functions that a benchmark runs on the workers and the scheduler. None reconfigures them."""

import os
import resource
import socket
import time
import uuid
from functools import partial
from importlib import import_module
from typing import NamedTuple

import numpy as np
from distributed import Scheduler, Worker

from splusdist.dask_runtime.forking import ALLOCATOR_ENVIRONMENT
from splusdist.dask_runtime.kernel_cache import ensure_kernels_compiled
from splusdist.diagnostics.benchmark.figures import FULL_FIELD_GALAXY_COUNT
from splusdist.pipeline.patches import tasks
from splusdist.pipeline.patches.inference import PatchInference
from splusdist.stages.warm_up import compile_kernels
from splusdist.storage.directory import Directory
from splusdist.stores.run.manifest import PatchRecord
from splusdist.stores.run.paths import get_conditions_path
from splusdist.stores.run.stamps import read_stamps, write_stamps

type ProcessId = tuple[str, int]  # host name and PID


class WorkerUsage(NamedTuple):
    """A snapshot of a worker process's resource usage."""

    process_id: ProcessId
    cpu_seconds: float  # since the process started
    peak_bytes: int  # resident memory, since the process started
    sampled_peak_bytes: int  # in Dask's monitor, since the requested time
    timestamp: float
    is_tuned: bool  # whether its allocator is configured like the local cluster's


def get_process_id() -> ProcessId:
    """Return the host name and PID of this process."""
    return socket.gethostname(), os.getpid()


def get_worker_usage(start_times: dict[str, float], dask_worker: Worker) -> WorkerUsage:
    """Return a worker's usage. `start_times` has the start of memory sampling, by address."""
    history = dask_worker.monitor.quantities
    start_time = start_times.get(dask_worker.address, np.inf)
    memory_samples = [
        rss_bytes
        for timestamp, rss_bytes in zip(history["time"], history["memory"], strict=True)
        if timestamp >= start_time
    ]
    return WorkerUsage(
        process_id=get_process_id(),
        cpu_seconds=time.process_time(),
        peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        sampled_peak_bytes=int(max([dask_worker.monitor.get_process_memory(), *memory_samples])),
        timestamp=time.time(),
        is_tuned=ALLOCATOR_ENVIRONMENT.keys() <= os.environ.keys(),
    )


def get_scheduler_cpu_seconds(client_process_id: ProcessId) -> float:
    """Return the scheduler's CPU time.

    A local scheduler is a thread of the client process, and includes the client's network I/O.
    """
    is_local = get_process_id() == tuple(client_process_id)
    return time.thread_time() if is_local else time.process_time()


def list_scheduler_plugins(dask_scheduler: Scheduler) -> list[str]:
    """Return the names of the scheduler's plugins."""
    return list(dask_scheduler.plugins)


def is_running_tasks(keys: set[str], dask_worker: Worker) -> bool:
    """Return whether the worker is executing a task with one of `keys`."""
    return not keys.isdisjoint(dask_worker.active_keys)


def load_code() -> None:
    """Import the pipeline and load its compiled kernels into this process."""
    for module in ("splusdist.pipeline.driver", "faiss"):
        import_module(module)
    ensure_kernels_compiled()
    compile_kernels()


def time_model(
    output_directory: Directory,
    patch: PatchRecord,
    model_url: str | None,
    device: str,
    batches: list[range],
) -> float:
    """Return the seconds per galaxy of the pipeline's inference task on the rows in `batches`.

    The galaxies of `patch` are repeated to form a table as long as a full field's.
    """
    galaxies = output_directory.read_table(patch.galaxies)
    sample_path = f"samples/{uuid.uuid4().hex}/{patch.galaxies}"
    row_count = batches[-1].stop
    row_indices = np.arange(max(FULL_FIELD_GALAXY_COUNT, row_count)) % len(galaxies)
    output_directory.write_table(sample_path, galaxies.take(row_indices))
    conditions = output_directory.read(get_conditions_path(patch.galaxies))
    output_directory.write(get_conditions_path(sample_path), conditions)
    stamps = read_stamps(output_directory, patch.galaxies)
    write_stamps(output_directory, sample_path, stamps.take(row_indices))
    inference = PatchInference(output_directory, sample_path, patch.cube, model_url, device)
    start_time = time.perf_counter()
    for batch in batches:
        part_path = tasks.get_part_path(sample_path, batch)
        tasks.store_part_once(output_directory, part_path, partial(inference.predict_rows, batch))
    return (time.perf_counter() - start_time) / row_count
