"""The Dask cluster: a local one on loopback, or the user's own."""

import ipaddress
import logging
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from distributed.comm.addressing import parse_address, parse_host_port
from distributed.diagnostics.nvml import device_get_count
from distributed.system import MEMORY_LIMIT

from splusdist.core.errors import ClusterUnavailableError, InputError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime.fingerprint import get_fingerprint
from splusdist.dask_runtime.forking import (
    ALLOCATOR_ENVIRONMENT,
    block_interrupts,
    skip_main_module_import,
    start_fork_server,
)
from splusdist.dask_runtime.worker_pool import WorkerPool, require_same_code

LOOPBACK = "127.0.0.1"
WORKER_MEMORY_BYTES = 2e9
CONNECT_TIMEOUT_SECONDS = 15
# Dask's own timers fire up to a hundred times a second, on cores that the workers need.
LOCAL_CLUSTER_CONFIG = {
    "distributed.scheduler.active-memory-manager.start": False,  # results are too small to move
    "distributed.scheduler.preload": "splusdist.dask_runtime.lean_scheduler",
    "distributed.worker.profile.enabled": False,
    # A worker has no results to spill, so one that paused with full memory would never resume.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.monitor-interval": "2s",
    "distributed.admin.tick.interval": "30s",
    "distributed.admin.tick.cycle": "60s",
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.client.scheduler-info-interval": "30s",
    # At the end of a stage, no task may wait behind another while a worker is idle.
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.work-stealing-interval": "100ms",
    # Otherwise a killed worker that restarts slowly is abandoned.
    "distributed.deploy.lost-worker-timeout": "1d",
}


def check_cluster(settings: Settings) -> None:
    """Raise InputError for cluster settings that are invalid. Nothing is started or contacted."""
    count_local_gpus(settings)
    if settings.scheduler and is_exposed(settings.scheduler):
        raise InputError(
            f"{settings.scheduler} is neither on loopback nor encrypted, so anyone who reaches it "
            "can run code as you: start the cluster with TLS (deploy/README.md) and give "
            "tls://HOST:PORT, or use an SSH tunnel to 127.0.0.1"
        )


def is_exposed(address: str) -> bool:
    """Return whether an address has no TLS and is not loopback. No host name is resolved."""
    try:
        scheme, location = parse_address(address)
        if scheme in ("tls", "wss", "inproc"):
            return False
        host = parse_host_port(location, default_port=8786)[0]
    except ValueError:
        raise InputError(f"{address} is no scheduler's address, such as tls://HOST:8786") from None
    with suppress(ValueError):
        return not ipaddress.ip_address(host).is_loopback
    return host.lower() != "localhost"


def count_local_gpus(settings: Settings) -> int:
    """Return how many GPUs the local cluster will use."""
    if settings.scheduler or settings.device == "cpu" or settings.until != "infer":
        return 0
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_launcher = find_spec("dask_cuda") is not None
    count = device_get_count() if has_launcher and not is_hidden else 0
    if settings.device == "cuda" and not count:
        cause = "this machine shows none" if has_launcher else "the extra [gpu] is not installed"
        raise InputError(f"a GPU was asked for, but {cause}; --device cpu runs without one")
    return count


@contextmanager
def start_workers(settings: Settings, observer: Observer) -> Iterator[WorkerPool]:
    """Start a local cluster or connect to `settings.scheduler`, and yield its workers.

    It does not wait for workers, since an adaptive cluster grows only when it is given tasks.
    """
    check_cluster(settings)
    with ExitStack() as stack:
        if settings.scheduler:
            client = stack.enter_context(_connect_to_scheduler(settings.scheduler))
            _check_scheduler(client, observer)
        else:
            # Leaving this block waits for the start, so that Ctrl-C finds a whole cluster to close.
            with ThreadPoolExecutor(1, initializer=block_interrupts) as thread:
                client = thread.submit(stack.enter_context, _start_local_client(settings)).result()
        pool = WorkerPool(client, settings, observer)
        if settings.device == "cuda" and pool.workers and not pool.gpu_count:
            raise InputError(
                "a GPU was asked for, but no worker of the cluster has one: start them with "
                "`dask cuda worker ADDRESS --resources GPU=1`; --device auto takes late ones"
            )
        for note in _describe_pool(pool):
            observer.note(note)
        yield pool


def _describe_pool(pool: WorkerPool) -> Iterator[str]:
    uses_gpus = pool.gpu_count > 0 and pool.device != "cpu"
    size = f"{pool.thread_count} worker thread(s)" if pool.workers else "No workers yet"
    gpus = f" and {pool.gpu_count} GPU(s)" if uses_gpus else ""
    yield f"{size}{gpus}; dashboard: {pool.client.dashboard_link}"
    could_use_gpus = pool.settings.device == "auto" and not (uses_gpus or pool.settings.scheduler)
    if could_use_gpus and shutil.which("nvidia-smi") and not find_spec("dask_cuda"):
        yield "Models run on the CPU. To use a GPU, install the extra [gpu]."


def _connect_to_scheduler(address: str) -> Client:
    try:
        security = Security()
        if address.startswith("tls:") and not security.get_connection_args("client")["ssl_context"]:
            raise ValueError("it needs the cluster's key, which deploy/with-key.sh supplies")
        return Client(
            address, timeout=CONNECT_TIMEOUT_SECONDS, security=security, set_as_default=False
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise ClusterUnavailableError(
            f"cannot reach a Dask scheduler at {address}: {error}"
        ) from None


def _check_scheduler(client: Client, observer: Observer) -> None:
    """The scheduler unpickles the tasks, so it needs the same code as the workers."""
    try:
        fingerprint = client.run_on_scheduler(get_fingerprint)
    except (ImportError, AttributeError) as error:
        fingerprint = error
    require_same_code("the scheduler", fingerprint, get_fingerprint())
    if is_exposed(address := client.scheduler_info()["address"]):
        observer.note(f"Warning: the scheduler also listens at {address}, without TLS")


@contextmanager
def _start_local_client(settings: Settings) -> Iterator[Client]:
    """Anyone who reaches a scheduler can run code on it, so every port is on loopback."""
    gpu_count = count_local_gpus(settings)
    environment = dask.config.get("distributed.nanny.pre-spawn-environ") | ALLOCATOR_ENVIRONMENT
    start_method = "forkserver" if start_fork_server() else "spawn"
    with (
        skip_main_module_import(),
        dask.config.set(LOCAL_CLUSTER_CONFIG),
        dask.config.set({"distributed.worker.multiprocessing-method": start_method}),
        dask.config.set({"distributed.nanny.pre-spawn-environ": environment}),
        LocalCluster(
            n_workers=settings.workers
            or max(1, min(CPU_COUNT, int(MEMORY_LIMIT / WORKER_MEMORY_BYTES))),
            threads_per_worker=1,
            processes=True,
            env=dict(os.environ),  # the fork server has the environment of its own start
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            scheduler_sync_interval=3600,
            silence_logs=logging.CRITICAL,  # faults are reported once, by field
            resources={"CPU": 1} if gpu_count else None,
        ) as cluster,
    ):
        cuda_workers = (
            cluster.sync(_start_cuda_workers, cluster.scheduler_address) if gpu_count else None
        )
        try:
            with Client(cluster, set_as_default=False) as client:
                yield client
        finally:
            if cuda_workers:
                cluster.sync(cuda_workers.close)


async def _start_cuda_workers(scheduler: str) -> Any:
    """Start a worker for each visible GPU, which it sees as cuda:0."""
    from dask_cuda import CUDAWorker

    workers = CUDAWorker(
        scheduler,
        host=LOOPBACK,
        resources="GPU=1",
        dashboard=False,
        dashboard_address=f"{LOOPBACK}:0",
        silence_logs=logging.CRITICAL,
    )
    await workers
    return workers
