"""Helpers for the tests of the pipeline and of its deployments."""

import logging
import time

from distributed import LocalCluster

from splusdist.simulation.fields import simulate_fields

TIMEOUT_SECONDS = 600


def start_loopback_cluster(worker_count, **options):
    """Start a cluster, by default in this process, where a test can observe or patch it."""
    defaults = {
        "threads_per_worker": 1,
        "processes": False,
        "protocol": "tcp://",
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    return LocalCluster(n_workers=worker_count, **defaults | options)


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS):
    """Wait for a condition, and return its value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition was not met before the timeout"
        time.sleep(0.05)
    return value


def simulate_small_fields(directory):
    """Write two fields in g, r and i, of four galaxies and two stars each."""
    simulate_fields(directory, fields=2, size=400, galaxies=4, stars=2, seed=3)
    for path in directory.glob("*.fz"):
        if path.name.split("_")[1] not in ("G", "R", "I"):
            path.unlink()
    return directory
