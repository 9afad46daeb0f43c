"""Faults of real processes and real disks. Each run ends with the undisturbed one's catalogue."""

import importlib
import itertools
import multiprocessing
import os
import shlex
import shutil
import signal
import subprocess
import sys

import dask
import fsspec
import psutil
import pyarrow.parquet as pq
import pytest

import splusdist
from splusdist.core.settings import Settings
from splusdist.pipeline.driver import run_pipeline
from splusdist.pipeline.patches import tasks
from splusdist.stores.cubes.cube import Box
from tests.clusters import TIMEOUT_SECONDS, start_loopback_cluster, wait_until
from tests.pipeline import fault_injection


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def arguments(simulated, output_directory):
    table = simulated / "zero_points.csv"
    return ["run", simulated, "--zero-points", table, "--until", "measure", "-o", output_directory]


def get_marker_times(output_directory):
    markers = output_directory.glob("patches/*/*.done")
    return {
        path: path.stat().st_mtime_ns
        for path in markers
        if not path.name.startswith(("conditions", "footprint"))
    }


def test_client_killed_at_any_filesystem_change_resumes(
    simulated, cluster, undisturbed, output_directory, tmp_path, monkeypatch
):
    """The third version is made, so the first is swept; readers are checked after each kill."""
    common = {"zero_points": str(simulated / "zero_points.csv"), "until": "measure"}
    settings = Settings(**common, mag_limit=19.5, scheduler=cluster.scheduler_address)
    for limit in (16.0, 17.0):
        earlier = settings.model_copy(update={"mag_limit": limit})
        run_pipeline([simulated], tmp_path / "before", earlier)
    old = splusdist.open_run(tmp_path / "before").catalogue()
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["splusdist.pipeline.driver"])
    monkeypatch.syspath_prepend(os.path.dirname(__file__))  # by a name that a child can import
    run_until_killed, observed_counts = (
        importlib.import_module("fault_injection").run_until_killed,
        set(),
    )
    for event_number in itertools.count(1, 3):
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(tmp_path / "before", output_directory, symlinks=True)
        client = processes.Process(
            target=run_until_killed, args=(event_number, [simulated], output_directory, settings)
        )
        client.start()
        client.join(TIMEOUT_SECONDS)
        if client.exitcode == 0:
            break
        assert client.exitcode == -signal.SIGKILL
        wait_until(lambda: not any(worker.state.executing for worker in cluster.workers.values()))

        run_rows = splusdist.open_run(output_directory).catalogue()
        public_ids = pq.read_table(output_directory / "catalogue/dataset", columns=["id"])["id"]
        assert run_rows in (old, undisturbed) and public_ids in (old["id"], undisturbed["id"])
        observed_counts.add((len(run_rows), len(public_ids)))

        marker_times = {
            path: mtime
            for path, mtime in get_marker_times(output_directory).items()
            if "cube" in path.name
        }
        assert not run_pipeline([simulated], output_directory, settings).faults
        assert splusdist.open_run(output_directory).catalogue() == undisturbed
        assert (
            pq.read_table(output_directory / "catalogue/dataset", columns=["id"])["id"]
            == undisturbed["id"]
        )
        assert marker_times.items() <= get_marker_times(output_directory).items()
    assert observed_counts == {(4, 4), (8, 4), (8, 8)}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_stopped_run_leaves_no_process_or_lock_and_repeats_no_batch(
    stop, arguments, run, command, undisturbed, output_directory, tmp_path, monkeypatch
):
    (config := tmp_path / "a.toml").write_text("measure_batch = 1\npatches_in_flight = 1")
    arguments += ["--config", config]
    with psutil.Popen(
        [sys.executable, "-m", "splusdist", *arguments, "--workers", "1"],
        env=os.environ | fault_injection.build_worker_environment(FAULT_STALL=tmp_path / "stalled"),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as client:
        try:
            wait_until(lambda: (tmp_path / "stalled").exists() or client.poll() is not None)
            children = client.children(recursive=True)
            second, status = run(*arguments[1:]), command("status", output_directory)
            os.killpg(client.pid, stop) if stop == signal.SIGINT else client.kill()
            stderr = client.communicate(timeout=TIMEOUT_SECONDS)[1]
        finally:
            if client.poll() is None:
                client.kill()
    wait_until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children))
    assert second.status == 2 and "another run is writing" in second.err
    assert "A run is going on" in status.out
    if stop == signal.SIGINT:
        assert client.returncode == 130 and "Traceback" not in stderr
        assert "splusdist: interrupted\n" in stderr

    status = command("status", output_directory).out
    assert "did not finish" in status
    assert "1 to publish  SIM-0001" in status and "1 to measure  SIM-0002" in status
    marker_times, stored_parts, batches = (
        get_marker_times(output_directory),
        list(output_directory.glob("patches/*/*.parts/*.arrow")),
        [],
    )

    def record_batch(*args, original=tasks.measure_candidates):
        batches.append(args)
        return original(*args)

    monkeypatch.setattr(tasks, "measure_candidates", record_batch)
    assert "(measure 1)" in run(*arguments[1:]).out
    cube = splusdist.open_run(output_directory).open_modelled_cube(stored_parts[0].parts[-3])
    candidates = tasks.detect_candidates(cube, Box(0, 400, 0, 400), 19.5)["reason"].null_count
    assert len(stored_parts) == fault_injection.BATCHES_BEFORE_STALL and len(
        batches
    ) == candidates - len(stored_parts)
    assert marker_times.items() <= get_marker_times(output_directory).items() and not list(
        output_directory.glob("patches/*/*.parts")
    )
    assert splusdist.open_run(output_directory).catalogue() == undisturbed


def test_tile_that_kills_its_worker_is_named_and_single_death_is_harmless(
    arguments, command, undisturbed, output_directory, tmp_path, monkeypatch
):
    (poison := tmp_path / "poison").touch()
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        start_loopback_cluster(
            1,
            processes=True,
            preload=[fault_injection.__file__],
            env={"FAULT_POISON": str(poison), "FAULT_DIE_ONCE": str(tmp_path / "died")},
        ) as fragile_cluster,
    ):
        monkeypatch.setattr("splusdist.cli.run.ensure_report", lambda *args: None)
        (config := tmp_path / "a.toml").write_text("tile_size = 256")
        arguments += ["--config", config, "--scheduler", fragile_cluster.scheduler_address]
        result = command(*arguments)
        message = (
            "SIM-0001 failed: detecting in the tile x 256-399, y 0-255 kept killing its worker"
        )
        assert result.status == 1 and message in result.err and (tmp_path / "died").exists()
        assert splusdist.open_run(output_directory).fields == ["SIM-0002"]
        status = command("status", output_directory)
        assert status.status == 1 and message in status.out and "1 published" in status.out

        poison.unlink()
        assert "(measure 1)" in command(*arguments).out
    assert splusdist.open_run(output_directory).catalogue() == undisturbed
    assert (
        command("status", output_directory).status
        == command("verify", output_directory).status
        == 0
    )


def start_in_mount_namespace(script, **options):
    """Start a shell script in a mount namespace of its own."""
    if subprocess.run("unshare -rm mount -t tmpfs none /tmp", shell=True).returncode:
        pytest.skip("this machine provides no mount namespace")
    return psutil.Popen(["unshare", "-rm", "sh", "-ec", script], text=True, **options)


def test_full_disk_aborts_run_without_field_errors(
    arguments, run, undisturbed, output_directory, tmp_path
):
    (disk := tmp_path / "disk").mkdir()
    job = [sys.executable, "-m", "splusdist", *arguments[:-1], disk / "out", "--workers", 1]
    job, disk, copy = (shlex.join(map(str, parts)) for parts in (job, [disk], [output_directory]))
    script = f"mount -t tmpfs -o size=1m none {disk}; {job} || echo $?; cp -a {disk}/out {copy}"
    status, stderr = start_in_mount_namespace(
        script, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ).communicate()
    assert status == "2\n" and "No space left on device" in stderr.splitlines()[-1]
    assert "Traceback" not in stderr and "failed" not in stderr

    marker_times = get_marker_times(output_directory)
    assert (
        run(*arguments[1:]).status == 0
        and marker_times.items() <= get_marker_times(output_directory).items()
    )
    assert splusdist.open_run(output_directory).catalogue() == undisturbed


def test_workers_need_to_share_only_the_object_store(
    command, simulated, bucket, write_dust_map, undisturbed, tmp_path, monkeypatch
):
    """The worker sees none of the client's files, and cannot reach the model hub."""
    monkeypatch.setattr("splusdist.cli.run.ensure_report", lambda *args: None)
    fsspec.filesystem("s3").put(str(simulated / "*.fz"), f"{bucket}/in/")
    pq.write_table(undisturbed.select(["id", "ra", "dec"]), tmp_path / "targets.parquet")
    shutil.copy(simulated / "zero_points.csv", tmp_path)
    write_dust_map(tmp_path / "dust.fits", 0.125)
    options = ["--zero-points", tmp_path / "zero_points.csv", "--dust-map", tmp_path / "dust.fits"]
    options += ["--targets", tmp_path / "targets.parquet"]

    with start_loopback_cluster(0) as empty:
        options += ["--scheduler", empty.scheduler_address]
        worker = [sys.executable, "-m", "dask", "worker", empty.scheduler_address, "--no-nanny"]
        worker += ["--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard"]
        worker += ["--dashboard-address", "127.0.0.1:0"]
        hide = f"mount -t tmpfs none {shlex.quote(str(tmp_path))}"
        offline = {"HF_HUB_OFFLINE": "1", "SPLUSDIST_WEIGHTS": str(tmp_path)}
        script = f"{hide}; exec {shlex.join(worker)}"
        process = start_in_mount_namespace(
            script, env=os.environ | offline, stderr=subprocess.DEVNULL
        )
        try:
            unshared = command("run", f"{bucket}/in", *options, "-o", tmp_path / "out")
            result = command("run", f"{bucket}/in", *options, "-o", f"{bucket}/out")
        finally:
            process.kill()
    assert unshared.status == 2 and f"a worker cannot see {tmp_path}/out" in unshared.err
    assert result.status == 0, result.err
    run = splusdist.open_run(f"{bucket}/out")
    rows = run.rows(undisturbed["id"].to_pylist(), ["mag_r", "ebv"]).to_pydict()
    assert rows["mag_r"] == pytest.approx(undisturbed["mag_r"].to_pylist(), abs=0.02)
    assert rows["ebv"] == [0.125] * 8 and len(run.index) == 8
