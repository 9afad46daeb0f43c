"""Runs on real worker processes."""

import contextlib
import gc
import ipaddress
import os
import shlex
import signal
import subprocess
import sys
import time

import dask
import psutil
import pyarrow.parquet as pq
from astropy.coordinates import SkyCoord
from distributed.scheduler import TaskGroup

import splusdist
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime import lean_scheduler
from splusdist.dask_runtime.executor import Executor
from splusdist.dask_runtime.start import start_workers
from splusdist.pipeline.driver import run_pipeline
from splusdist.simulation.fields import simulate_fields
from splusdist.stages.conditions import BLOCK_SIZE_PX

UNGUARDED_SCRIPT = """  # without a __main__ guard
import gc, os, sys

def inspect_worker():
    assert gc.isenabled() and gc.get_freeze_count()
    return os.environ["SET"], "splusdist.dask_runtime.preload" in sys.modules

from splusdist.dask_runtime import forking
forking.start_fork_server()
from splusdist.dask_runtime.start import Observer, Settings, start_workers
os.environ["SET"] = "late"
with start_workers(Settings(workers=1), Observer()) as pool:
    print(pool.submit(inspect_worker).result())
"""


class PortWatcher(Observer):
    """Records the ports on which this process and its children listen during a run."""

    def __init__(self):
        self.initial, self.opened = self.list_listening_ports(), set()

    def advance(self, stage, amount):
        if stage == "ingest":
            self.opened |= self.list_listening_ports() - self.initial

    @staticmethod
    def list_listening_ports():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [s for p in processes if p.status() != "zombie" for s in p.net_connections()]
        return {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}


def test_result_is_identical_for_any_tiling_and_cluster(tmp_path, cluster):
    simulate_fields(tmp_path / "in", size=BLOCK_SIZE_PX + 400, galaxies=14, stars=10, seed=5)
    inputs = [str(tmp_path / "in" / "*_[GR]_swp.fz")]
    common = {"zero_points": str(tmp_path / "in/zero_points.csv"), "until": "measure"}
    settings_by_name = {
        "one": Settings(**common, workers=1, tile_size=4096),
        "three": Settings(**common, workers=3, tile_size=300, measure_batch=1),
        "external": Settings(
            **common, scheduler=cluster.scheduler_address, tile_size=BLOCK_SIZE_PX
        ),
    }
    watcher = PortWatcher()
    for name, settings in settings_by_name.items():
        assert not run_pipeline(inputs, tmp_path / name, settings, watcher).faults
    one, *others = (splusdist.open_run(tmp_path / name) for name in settings_by_name)
    assert max(one.catalogue()["x"].to_pylist()) > BLOCK_SIZE_PX and len(one.catalogue()) >= 12
    for other in others:
        assert other.catalogue() == one.catalogue()
        assert other.cube("SIM-0001").identical(one.cube("SIM-0001"))

    assert len(watcher.opened) >= 8  # schedulers, dashboards, nannies and workers
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in watcher.opened)


def test_demo_catalogues_its_galaxies_and_suggests_valid_commands(tmp_path, command):
    demo = [sys.executable, "-m", "splusdist", "demo", "-o", "my demo"]
    result = subprocess.run(demo, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr and "Warning" not in result.stderr

    catalogue = splusdist.open_run(tmp_path / "my demo").catalogue(["ra", "dec"]).to_pandas()
    truth = pq.read_table(tmp_path / "my demo/simulated/truth.parquet").to_pandas()
    truth = truth[truth.kind != "star"]
    sky = SkyCoord(catalogue.ra, catalogue.dec, unit="deg")
    _, separations, _ = sky.match_to_catalog_sky(SkyCoord(truth.ra, truth.dec, unit="deg"))
    assert (separations.arcsec < 2).sum() >= 50

    suggested = [shlex.split(line) for line in result.stdout.split("Next:\n")[1].splitlines()]
    assert [arguments[1] for arguments in suggested] == ["query", "similar"]
    with contextlib.chdir(tmp_path):
        assert [len(command(*arguments[1:]).out.splitlines()) for arguments in suggested] == [
            11,
            11,
        ]


def test_ctrl_c_during_worker_start_prints_one_line(fields, tmp_path):
    arguments = ["run", fields, "--uncalibrated", "--until", "ingest", "--workers", "1"]
    with psutil.Popen(
        [sys.executable, "-m", "splusdist", *arguments, "-o", tmp_path / "out"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (workers := [p for p in process.children() if "forkserver" in str(p.cmdline())]):
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(0.1)  # into the worker's imports
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=120)[1] == "splusdist: interrupted\n"
    assert process.returncode == 130 and not workers[0].is_running()


def test_killed_worker_restarts_and_scheduler_forgets_finished_tasks():
    short_timeout = {"distributed.deploy.lost-worker-timeout": "1ms"}
    settings = Settings(workers=1, worker_wait=2)
    with dask.config.set(short_timeout), start_workers(settings, Observer()) as pool:
        (first,) = Executor(pool).starmap(os.getpid, [()])
        os.kill(first, signal.SIGKILL)
        (second,) = Executor(pool).starmap(os.getpid, [()])
        assert second != first

        async def get_heartbeat_interval(dask_worker):
            await dask_worker.heartbeat()
            return dask_worker.periodic_callbacks["heartbeat"].callback_time / 1000

        for _ in range(30):
            pool.submit(abs, 0).result()
        assert [*pool.client.run(get_heartbeat_interval).values()] == [
            lean_scheduler.SLOW_INTERVAL_SECONDS
        ]
        gc.collect()
        groups = [item.name for item in gc.get_objects() if type(item) is TaskGroup]
        assert groups.count("abs") <= 2


def test_forked_workers_use_client_code_and_current_environment(tmp_path):
    """A checkout in the working directory must not shadow the installed package."""
    (tmp_path / "here/splusdist").mkdir(parents=True)
    (tmp_path / "here/splusdist/__init__.py").write_text("raise SystemExit('the wrong one')")
    (script := tmp_path / "job.py").write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.path.dirname(splusdist.__path__[0])}
    output = subprocess.check_output(
        [sys.executable, script], cwd=tmp_path / "here", env=environment
    )
    assert output == b"('late', True)\n"
