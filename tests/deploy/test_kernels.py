"""Processes that share a cache compile the kernels once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
# One real kernel represents all, which take a minute to compile.
WORKER_SCRIPT = """
import sys, time, types, numpy as np
from splusdist.kernels.jit import exp2_negative
warm_up = sys.modules["splusdist.stages.warm_up"] = types.ModuleType("warm_up")
warm_up.compile_kernels = lambda: (time.sleep(1), exp2_negative(np.float32(1)))
from splusdist.dask_runtime.kernel_cache import ensure_kernels_compiled
ensure_kernels_compiled()
exp2_negative(np.float32(2))
print(sum(exp2_negative.stats.cache_misses.values()))
"""


def count_compilations(process_count, installation, *prefix, **variables):
    arguments = [*prefix, sys.executable, "-c", WORKER_SCRIPT]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""} | variables
    options = {"env": environment, "cwd": installation, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen(arguments, **options) for _ in range(process_count)]
    return sum(int(worker.communicate()[0]) for worker in workers)


def test_concurrent_workers_compile_once_and_container_workers_never(deploy, tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "default")
    package = shutil.copytree(ROOT / "splusdist", tmp_path / "splusdist", ignore=ignored)
    (package / "kernels/__pycache__").touch()  # read-only, also to root
    assert count_compilations(3, tmp_path, XDG_CACHE_HOME=str(tmp_path), NUMBA_CACHE_DIR="") == 1

    cache_directory = tmp_path / "numba"
    files = {path: path.stat().st_mtime_ns for path in cache_directory.rglob("*")}
    variables = {"SPLUSDIST_KERNELS": str(cache_directory), "TMPDIR": str(tmp_path)}
    assert count_compilations(1, tmp_path, deploy / "containers/entry.sh", **variables) == 0
    assert {path: path.stat().st_mtime_ns for path in cache_directory.rglob("*")} == files
    assert list(tmp_path.glob("splusdist-kernels.*/kernels*/compiled.txt"))
