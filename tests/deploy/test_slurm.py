"""deploy/slurm/launch.py on a real Slurm, of one node on loopback."""

import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import splusdist
from tests.clusters import wait_until

ROOT = Path(__file__).parents[2]
JOB_CONFIG = 'jobs = 1\ncores = 1\nmemory = "3GB"\nminutes = 20\n'
# Replaces dask-cuda, which needs a GPU. It declares the resources that the launcher passes.
FAKE_CUDA_MODULE = (
    "from distributed.cli.dask_worker import main\nif __name__ == '__main__': main()\n"
)
# The first worker to measure anything stalls in that task, until Slurm ends its job.
STALL_PRELOAD = """
import os, time
def dask_setup(worker):
    from splusdist.pipeline.patches import tasks
    def stall_once(*args, original=tasks.measure_candidates, **options):
        try:
            with open("stalled", "x") as file:
                file.write(os.environ["SLURM_JOB_ID"])
        except FileExistsError:
            return original(*args, **options)
        time.sleep(1e4)
    tasks.measure_candidates = stall_once
"""


@pytest.fixture(scope="module")
def slurm():
    """The environment variables with which Slurm's commands reach the test cluster."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    if not all(
        shutil.which(name, path=path) for name in ("slurmctld", "slurmd", "sbatch", "munged")
    ):
        pytest.skip("Slurm is not installed (Debian: slurmctld slurmd slurm-client munge)")
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("Slurm listens at this machine's name, which is not on loopback")
    environment = os.environ | {"PATH": path}
    arguments = [sys.executable, Path(__file__).with_name("one_node_slurm.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(arguments, env=environment, text=True, **pipes) as server:
        configuration = server.stdout.readline().strip()
        assert configuration, "Slurm did not start"
        yield environment | {"SLURM_CONF": configuration}


@pytest.fixture
def query_slurm(slurm):
    return lambda *arguments: subprocess.check_output(arguments, env=slurm, text=True).strip()


@pytest.fixture
def launch(slurm, deploy, tmp_path):
    processes = []

    def start_launcher(cluster_config, *command, **variables):
        (tmp_path / "cluster.toml").write_text(f'interface = "lo"\n{cluster_config}')
        script = "import launch, sys; launch.POLL_INTERVAL_SECONDS = 0.5; sys.exit(launch.main())"
        paths = os.pathsep.join(map(str, [ROOT, deploy / "slurm", tmp_path]))
        process = psutil.Popen(
            [sys.executable, "-c", script, "cluster.toml", *command],
            env=slurm | {"PYTHONPATH": paths} | variables,
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        return process

    yield start_launcher
    for process in processes:
        if process.poll() is None:
            process.terminate()
            process.communicate(timeout=120)


def test_job_timeout_does_not_change_catalogue(
    launch, slurm, query_slurm, small_job, command, empty_cluster, tmp_path
):
    (tmp_path / "dask_cuda").mkdir()
    (tmp_path / "dask_cuda/cli.py").write_text(FAKE_CUDA_MODULE)
    (tmp_path / "stall.py").write_text(STALL_PRELOAD)
    process = launch(
        f'[cpu]\n{JOB_CONFIG}[gpu]\n{JOB_CONFIG}directives = ["--gres=gpu:1", "--hold"]\n',
        *(sys.executable, "-m", "splusdist", "run", *small_job, "-o", "interrupted"),
        DASK_DISTRIBUTED__WORKER__PRELOAD="['stall']",
    )
    stall_path = tmp_path / "stalled"
    job = wait_until(
        lambda: process.poll() is not None or (stall_path.exists() and stall_path.read_text())
    )
    assert process.poll() is None, process.stderr.read()
    end_command = "scontrol", "update", f"JobId={job}", "EndTime=now"
    wait_until(
        lambda: subprocess.call(end_command, env=slurm) == 0
    )  # rejected if "now" has passed on arrival

    gpu_job = query_slurm("squeue", "--noheader", "--name=splusdist-gpu", "--format=%A")
    query_slurm("scontrol", "release", gpu_job)
    (log_directory,) = tmp_path.glob("splusdist-slurm-*")
    log = log_directory / f"splusdist-gpu-{gpu_job}.err"
    wait_until(lambda: log.exists() and "Registered to: " in log.read_text())
    assert "tls://127.0.0.1" in log.read_text() and "tcp://" not in log.read_text()
    pids = [
        line.split()[0] for line in query_slurm("scontrol", "listpids", gpu_job).splitlines()[1:]
    ]
    processes = [process, *(psutil.Process(int(pid)) for pid in pids)]
    ports = [
        connection.laddr
        for member in processes
        for connection in member.net_connections()
        if connection.status == "LISTEN"
    ]
    assert len(ports) >= 4 and {port.ip for port in ports} == {"127.0.0.1"}
    assert (log_directory / "cluster.pem").stat().st_mode & 0o077 == 0

    stderr = process.communicate(timeout=600)[1]
    assert process.returncode == 0 and "Traceback" not in stderr, stderr
    assert "JobState=TIMEOUT" in query_slurm("scontrol", "show", "job", job)
    assert f"the cpu job {job} has ended" in stderr
    wait_until(lambda: not query_slurm("squeue", "--noheader"))
    assert not (log_directory / "cluster.pem").exists()

    empty_cluster.scale(1)
    address = empty_cluster.scheduler_address
    assert (
        command("run", *small_job, "-o", tmp_path / "reference", "--scheduler", address).status == 0
    )
    expected, actual = (
        splusdist.open_run(tmp_path / name) for name in ("reference", "interrupted")
    )
    assert len(expected.catalogue()) >= 6 and actual.catalogue() == expected.catalogue()


SLEEP_COMMAND = (sys.executable, "-c", "import time; open('started', 'w'); time.sleep(1e4)")


def test_launcher_exits_if_jobs_never_start_a_worker(launch, query_slurm):
    process = launch(
        f'[cpu]\n{JOB_CONFIG}prologue = ["echo no such module >&2; exit 1"]\n', *SLEEP_COMMAND
    )
    message = process.communicate(timeout=240)[1].splitlines()[-1]
    assert process.returncode == 2 and "cpu jobs keep ending without a worker" in message
    assert Path(message.rpartition("see ")[2]).read_text() == "no such module\n"


def test_rejected_job_reports_slurm_error_and_leaves_no_files(launch, tmp_path):
    process = launch(f'[cpu]\n{JOB_CONFIG}directives = ["--partition=nowhere"]\n', *SLEEP_COMMAND)
    (message,) = process.communicate(timeout=240)[1].splitlines()
    assert process.returncode == 2 and "invalid partition" in message
    assert [path.name for path in tmp_path.iterdir()] == ["cluster.toml"]


def test_terminating_launcher_stops_command_and_cancels_jobs(launch, query_slurm, tmp_path):
    process = launch(f'[cpu]\n{JOB_CONFIG}directives = ["--hold"]\n', *SLEEP_COMMAND)
    wait_until((tmp_path / "started").exists)
    children = process.children()
    assert query_slurm("squeue", "--noheader")
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=240)
    assert process.returncode == 130 and not any(child.is_running() for child in children)
    wait_until(lambda: not query_slurm("squeue", "--noheader"))
