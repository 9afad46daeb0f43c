"""A real S3 server on loopback: SeaweedFS, whose `weed` must be on the PATH."""

import json
import random
import shutil
import socket
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, suppress

import pytest
from s3fs import S3FileSystem

from splusdist.storage.s3 import S3Storage

ACCESS_KEY, SECRET_KEY = "key-of-the-tests", "secret-of-the-tests"
GRPC_PORT_OFFSET = 10_000  # each service also listens on its port plus this offset
STARTUP_TIMEOUT_SECONDS = 180


class SeaweedServer:
    """A SeaweedFS process that can be killed and restarted on the same ports."""

    def __init__(self, directory):
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        }
        identity["actions"] = ["Admin", "Read", "Write", "List"]
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        master_port, volume_port, filer_port, s3_port = _find_free_ports(4)
        self.directory, self.endpoint = directory, f"http://127.0.0.1:{s3_port}"
        self.process, self.process_lock = None, threading.Lock()
        self.command_line = (
            "weed server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false "
            "-master.volumeSizeLimitMB=64 -volume.max=1000 -volume.minFreeSpace=0 "
            f"-master.port={master_port} -volume.port={volume_port} -filer.port={filer_port} "
            f"-s3 -s3.port={s3_port} -s3.port.iceberg=0 -s3.config=s3.json"
        ).split()
        self.environment = {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(directory / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(directory / "none"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def start(self):
        """Start the server unless it is running. Several threads may call this concurrently."""
        with self.process_lock, (self.directory / "log").open("a") as log:
            if self.process is None or self.process.poll() is not None:
                self.process = subprocess.Popen(
                    self.command_line, cwd=self.directory, stdout=log, stderr=log
                )

    def kill(self):
        with self.process_lock:  # else `start` could see the terminating process as running
            self.process.kill()  # shutdown after SIGTERM takes 30 s
            self.process.wait()

    def wait_until_ready(self):
        """Wait until the server accepts an upload to the bucket `tests`."""
        filesystem = S3FileSystem(skip_instance_cache=True)
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(Exception):
                filesystem.makedirs("tests", exist_ok=True)
                return filesystem.pipe_file("tests/ready", bytes(100_000))
            time.sleep(0.5)
        raise RuntimeError(f"SeaweedFS did not start: see {self.directory}/log")


def _find_free_ports(count):
    """Return free ports below the ephemeral range, so that they remain free during a restart."""
    while True:
        ports = random.SystemRandom().sample(range(11_000, 20_000), count)
        with suppress(OSError), ExitStack() as stack:
            for port in ports + [port + GRPC_PORT_OFFSET for port in ports]:
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return ports


def clear_clients():
    """Discard the cached S3 clients, so that the next ones read the environment again."""
    S3FileSystem.clear_instance_cache()
    S3Storage.clear_instance_cache()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The shared S3 server. Use `.kill()` and `.start()` to simulate an outage."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on the PATH (conda-forge: seaweedfs)")
    server = SeaweedServer(tmp_path_factory.mktemp("seaweedfs"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """The s3:// URL of an empty prefix, accessible to this process and its children."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    clear_clients()
    s3_server.wait_until_ready()
    yield f"s3://tests/{uuid.uuid4().hex[:8]}"
    clear_clients()
