"""Faults in other processes. Dask workers load this file as a preload script."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

BATCHES_BEFORE_STALL = 2
FILESYSTEM_EVENTS = ("os.rename", "os.link", "os.symlink", "shutil.rmtree")


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(event_number, inputs, output_directory, settings):
    """Run the pipeline, and die just before its n-th change to the filesystem."""
    from splusdist.pipeline.driver import run_pipeline

    event_counter = itertools.count(1)
    sys.addaudithook(
        lambda event, _: (
            event in FILESYSTEM_EVENTS and next(event_counter) == event_number and kill_process()
        )
    )
    run_pipeline(inputs, output_directory, settings)


def build_worker_environment(**paths):
    """Return the environment that injects these faults into a local cluster's workers."""
    return {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([__file__])} | {
        name: str(path) for name, path in paths.items()
    }


def dask_setup(worker):
    from splusdist.pipeline.patches import tasks

    stall_path, poison_path, death_path = (
        Path(path) if (path := os.environ.get(f"FAULT_{name}")) else None
        for name in ("STALL", "POISON", "DIE_ONCE")
    )
    batch_counter = itertools.count()

    def detect_or_die(cube, tile, *args, original=tasks.detect_candidates):
        if (
            poison_path
            and poison_path.exists()
            and (cube.field, tile.y0, tile.x0) == ("SIM-0001", 0, 256)
        ):
            kill_process()
        return original(cube, tile, *args)

    def measure_or_fail(cube, *args, original=tasks.measure_candidates):
        if death_path and not death_path.exists():
            death_path.touch()
            kill_process()
        if stall_path and cube.field == "SIM-0002" and next(batch_counter) == BATCHES_BEFORE_STALL:
            stall_path.touch()
            time.sleep(3600)
        return original(cube, *args)

    tasks.detect_candidates, tasks.measure_candidates = detect_or_die, measure_or_fail
