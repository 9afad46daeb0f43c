"""Helpers that time commands and functions, and print the tables of docs/timings.md."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # on all cores
    memory_mb: float | None = None  # the peak of the largest process

    def __str__(self):
        seconds = float(f"{self.seconds:.2g}") if self.seconds < 10 else round(self.seconds)
        duration = f"{seconds:,g} s" if seconds >= 0.1 else f"{1e3 * seconds:g} ms"
        return duration if self.memory_mb is None else f"{duration}, {self.memory_mb:,.0f} MB"


def start_benchmark(description):
    """Parse the arguments, print the table header, and return the directory that caches inputs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=Path, help="caches the inputs between runs")
    directory = parser.parse_args().directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    print("| Call | Input | Time | Comparison |\n|---|---|---|---|")
    return directory


def time_call(function, repeats=1):
    """Return the median cost of `repeats` calls of `function()` in this process."""
    costs = []
    for _ in range(repeats):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        function()
        costs.append(Cost(time.perf_counter() - wall_start, time.process_time() - cpu_start))
    return sorted(costs)[repeats // 2]


def time_python(*arguments):
    """Return the cost of a new Python process with these arguments, which must succeed."""
    with tempfile.TemporaryFile() as log_file:
        start_time = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=log_file, stderr=log_file
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        log_file.seek(0)
        assert status == 0, log_file.read().decode()
    # Linux counts this process's size at the fork as the child's too, so keep it small.
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def time_command(*arguments):
    """Return the cost of `splusdist ARGUMENTS` from a cold start."""
    return time_python("-m", "splusdist", *arguments)


def print_row(name, input_description, cost, peer=None, component=None):
    """Print a table row. `peer` is another tool's (name, Cost); `component` a sub-step's."""
    comparisons = []
    if peer:
        ratio = peer[1].seconds / cost.seconds
        comparisons.append(f"{peer[0]}: {peer[1]} ({ratio:,.{int(ratio < 10)}f}×)")
    if component:
        comparisons.append(f"{component[0]}: {component[1]}")
    print(f"| {name} | {input_description} | {cost} | {'. '.join(comparisons)} |", flush=True)
    print(f"  ({cost.cpu_seconds:.3g} s of CPU)", file=sys.stderr)
