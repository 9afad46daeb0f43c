"""Compiling the kernels once for all the processes that share Numba's cache."""

import fcntl
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding
import numba

from splusdist.core.hashing import compute_digest
from splusdist.dask_runtime.fingerprint import get_fingerprint
from splusdist.kernels.jit import exp2_negative
from splusdist.stages.warm_up import compile_kernels


@cache
def ensure_kernels_compiled() -> None:
    """Return when the cache is filled, by this process or by one that started earlier.

    The cache is in the installation or, if that is read-only, in the user's cache directory.
    """
    entry = compute_digest(get_fingerprint(), numba.__version__, _describe_target_cpu()) + "\n"
    path = Path(exp2_negative.stats.cache_path) / "compiled.txt"
    # In a shared installation the file may be another user's: kernels then compile when called.
    with suppress(PermissionError), path.open("a+") as compiled_entries:
        with suppress(OSError):  # on a cluster filesystem without locks, work is merely repeated
            fcntl.flock(compiled_entries, fcntl.LOCK_EX)
        compiled_entries.seek(0)
        if entry not in compiled_entries:
            compile_kernels()
            compiled_entries.write(entry)


def _describe_target_cpu() -> tuple[str, str]:
    """Return the CPU name and features for which Numba compiles."""
    name, features = vars(numba.config)["CPU_NAME"], vars(numba.config)["CPU_FEATURES"]
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    return name or llvmlite.binding.get_host_cpu_name(), features
