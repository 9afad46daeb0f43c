"""Local workers are forks of one server, which imports their libraries once for all of them.

This module imports little itself, so that the server can start while the client is still loading.
"""

import atexit
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from multiprocessing import forkserver, resource_tracker, spawn
from typing import Any

import psutil

# A killed worker leaves the resource tracker a semaphore to clean up, about which it would warn.
TRACKER_WARNING_FILTER = "ignore:resource_tracker"
# With Dask's defaults, glibc maps and faults in each array over 128 kB anew: 40% of the CPU time.
ALLOCATOR_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": "500000000",
    "MALLOC_MMAP_THRESHOLD_": "200000000",
    "MALLOC_ARENA_MAX": "1",  # a thread's own arena is limited to 64 MB
}
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"
)
GC_PRELOAD = "splusdist.dask_runtime.fork_gc"
PIXEL_PRELOAD = "splusdist.dask_runtime.preload"
MODEL_PRELOADS = (
    "splusdist.models.predictor",
    "splusdist.networks.timm_encoders",
    "huggingface_hub.file_download",
)


def start_fork_server(*modules: str, models: bool = False) -> bool:
    """Start the fork server, and return whether workers can be forked.

    It imports the pixel stages, `modules` and, if `models` is set, the inference libraries. Only
    the first call in a process starts it.
    """
    model_modules = MODEL_PRELOADS if models else ()
    forkserver.set_forkserver_preload([GC_PRELOAD, PIXEL_PRELOAD, *model_modules, *modules])
    return _start_server_process()


def block_interrupts() -> set[Any]:
    """Block SIGINT in this thread and all that it starts, and return the previous signal mask.

    Ctrl-C reaches the whole process group, but only the client may handle it.
    """
    if TRACKER_WARNING_FILTER not in sys.warnoptions:
        sys.warnoptions.append(TRACKER_WARNING_FILTER)
    resource_tracker.ensure_running()  # its first start would unblock the signal
    return signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


@contextmanager
def skip_main_module_import() -> Iterator[None]:
    """Keep new workers from running the caller's script again, if it has no `__main__` guard.

    No worker needs it, since Dask pickles its definitions by value. multiprocessing has no option
    for this, so its function is replaced; a test runs such a script.
    """
    original_function = spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        omitted_keys = ("init_main_from_name", "init_main_from_path") if "Dask" in name else ()
        data = original_function(name)
        return {key: value for key, value in data.items() if key not in omitted_keys}

    spawn.get_preparation_data = get_preparation_data
    try:
        yield
    finally:
        spawn.get_preparation_data = original_function


@cache
def _start_server_process() -> bool:
    if find_spec("dask_cuda"):  # a GPU worker must select its device before any import
        return False
    previous_mask = block_interrupts()
    previous_children = set(psutil.Process().children())
    try:
        with _set_server_environment():
            forkserver.ensure_running()
    except OSError:  # the server's Unix socket cannot be created
        return False
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    for process in set(psutil.Process().children()) - previous_children:
        atexit.register(_kill_server_process, process)
    return True


@contextmanager
def _set_server_environment() -> Iterator[None]:
    """Set the fork server's environment variables, and restore `os.environ` on exit.

    PYTHONSAFEPATH keeps files in the working directory from shadowing the modules that the server
    imports before it adopts this process's `sys.path`.
    """
    original = dict(os.environ)
    defaults = ALLOCATOR_ENVIRONMENT | SINGLE_THREAD_ENVIRONMENT
    environment = defaults | original | {"PYTHONSAFEPATH": "1"}
    os.environ.update(environment)
    try:
        yield
    finally:
        for name in environment.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


def _kill_server_process(process: psutil.Process) -> None:
    """Otherwise it would outlive the command, by as long as it takes to load or unload torch."""
    with suppress(psutil.Error):
        process.kill()
        process.wait()
