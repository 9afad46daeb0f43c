"""The Compose file's commands, run on loopback with real keys."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import dask
import pytest
import yaml

import splusdist
from splusdist.core.errors import ClusterUnavailableError, InputError
from splusdist.core.progress import Observer
from splusdist.core.settings import Settings
from splusdist.dask_runtime import start
from tests.clusters import wait_until

PACKAGE = Path(splusdist.__file__).parent
DASK = Path(sys.executable).with_name("dask")


@pytest.fixture(scope="module")
def key(deploy, tmp_path_factory):
    key = tmp_path_factory.mktemp("key") / "my cluster.pem"
    subprocess.run([deploy / "new-key.sh", key], check=True)
    return key


@pytest.fixture(scope="module")
def address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tls://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture(scope="module")
def service(deploy, key, address):
    """A function that starts a service of the Compose file, and stops it when `stack` exits."""
    services = yaml.safe_load((deploy / "containers/compose.yaml").read_text())["services"]

    def start_service(stack, name, installation=PACKAGE.parent):
        command_line = services[name]["command"].replace("tls://scheduler:8786", address)
        command_line = command_line.replace("8786 ", f"{address.rpartition(':')[2]} ").replace(
            ":8787", ":0"
        )
        arguments = [
            deploy / "with-key.sh",
            key,
            DASK,
            *shlex.split(command_line)[1:],
            "--host",
            "127.0.0.1",
        ]
        environment = os.environ | {"PYTHONPATH": str(installation)}
        process = stack.enter_context(subprocess.Popen(arguments, env=environment, cwd=key.parent))
        stack.callback(process.terminate)

    return start_service


@pytest.fixture(scope="module")
def scheduler(service, address):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0

    with ExitStack() as stack:
        service(stack, "scheduler")
        wait_until(is_listening)
        yield address


def configure_tls(key, ca_file=None):
    tls = {"ca-file": str(ca_file or key), "client.cert": str(key)}
    return dask.config.set({f"distributed.comm.tls.{name}": path for name, path in tls.items()})


def list_workers(address):
    with start.start_workers(Settings(scheduler=address), Observer()) as pool:
        return pool.workers


def test_client_with_key_runs_pipeline(deploy, key, service, scheduler, small_job, tmp_path):
    with ExitStack() as stack:
        service(stack, "cpu")
        client = [deploy / "with-key.sh", key, sys.executable, "-m", "splusdist", "run", *small_job]
        arguments = [*client, "-o", tmp_path, "--scheduler", scheduler]
        result = subprocess.run(arguments, cwd=PACKAGE.parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert len(splusdist.open_run(tmp_path).catalogue()) >= 6
    secret = key.read_bytes().splitlines()[2]
    assert not any(secret in path.read_bytes() for path in tmp_path.rglob("*.json"))


def test_scheduler_rejects_client_without_key(scheduler, key, new_key, monkeypatch):
    with configure_tls(key):
        list_workers(scheduler)
    monkeypatch.setattr(start, "CONNECT_TIMEOUT_SECONDS", 1)
    raises_connection_error = pytest.raises(
        ClusterUnavailableError, match=r"cannot reach a Dask scheduler"
    )
    other_key = new_key()
    with configure_tls(other_key, ca_file=key), raises_connection_error:
        list_workers(scheduler)
    with configure_tls(other_key), raises_connection_error:
        list_workers(scheduler)
    with raises_connection_error:
        list_workers(scheduler.replace("tls", "tcp"))
    with pytest.raises(ClusterUnavailableError, match="needs the cluster's key"):
        list_workers(scheduler)


def test_worker_with_different_code_is_reported(service, scheduler, key, tmp_path):
    package_copy = shutil.copytree(
        PACKAGE, tmp_path / "splusdist", ignore=shutil.ignore_patterns("__pycache__", "default")
    )
    with (package_copy / "kernels/morphometry/cas.py").open("a") as source:
        source.write("# changed, under the same version number\n")
    with ExitStack() as stack, configure_tls(key):
        wait_until(lambda: not list_workers(scheduler))
        service(stack, "cpu", installation=tmp_path)
        with pytest.raises(
            ClusterUnavailableError, match=r"but the worker tls://127\S+ has splusdist \S+ \("
        ):
            wait_until(lambda: list_workers(scheduler))


def test_key_is_private_and_never_overwritten(deploy, key):
    before = key.read_text()
    assert key.stat().st_mode & 0o777 == 0o600
    assert re.findall("BEGIN (.*?)-", before) == ["PRIVATE KEY", "CERTIFICATE"]
    assert subprocess.run([deploy / "new-key.sh", key], capture_output=True).returncode
    assert key.read_text() == before


def test_command_does_not_start_without_key(deploy, tmp_path):
    arguments = [deploy / "with-key.sh", tmp_path / "absent.pem", "touch", tmp_path / "started"]
    assert subprocess.run(arguments, capture_output=True).returncode and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "address",
    ["tcp://head:8786", "head:8786", "head", "tcp://192.0.2.1:1", "0.0.0.0:1", "ws://head:1",
     "ucx://head:1", "tcp://[2001:db8::1]:1", "tcp://localhost.example:1", "127.0.0.1.example:1"],
)  # fmt: skip
def test_unencrypted_remote_scheduler_is_rejected_before_connecting(address):
    with pytest.raises(InputError, match="neither on loopback nor encrypted"):
        start.check_cluster(Settings(scheduler=address))


@pytest.mark.parametrize(
    "address", ["tls://head:1", "tcp://127.0.0.1:1", "127.0.1.1:1", "localhost:1", "tcp://[::1]:1"]
)
def test_tls_and_loopback_are_accepted(address):
    assert not start.is_exposed(address)
