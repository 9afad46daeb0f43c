"""Runs under Amazon's conflicts and policies, public inputs, and a worker without a link to S3."""

import os
import subprocess
import sys

import pytest
from s3fs import S3FileSystem

import splusdist
from splusdist.core.errors import StorageUnavailableError
from splusdist.storage import s3
from splusdist.storage.directory import Directory
from splusdist.storage.retry import detect_outage
from tests.clusters import wait_until
from tests.s3 import clear_clients
from tests.s3_proxy import serve_proxy

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def inputs(simulated, bucket, write_dust_map, tmp_path):
    """The URL of the simulated fields, their zero points and a dust map."""
    filesystem = S3FileSystem()
    filesystem.put(f"{simulated}/", f"{bucket}/in", recursive=True)
    write_dust_map(tmp_path / "dust.fits", 0.125)
    filesystem.put_file(str(tmp_path / "dust.fits"), f"{bucket}/in/dust.map")
    return f"{bucket}/in"


@pytest.fixture
def measure(run, inputs):
    options = "--zero-points", f"{inputs}/zero_points.csv", "--until", "measure"
    return lambda url, *extra_options: run(inputs, *options, "-o", url, *extra_options)


def get_prefix(url):
    return url.removeprefix("s3://") + "/"


def remove_credentials(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    clear_clients()


def test_run_retries_conflicting_conditional_writes(measure, s3_proxy, bucket, undisturbed):
    s3_proxy.conflicts_per_key = 2
    result = measure(output_url := f"{bucket}/out")
    assert result.status == 0, result.err
    expected = {
        get_prefix(output_url) + name: 2 for name in ("leases/000001", "versions/000001.json")
    }
    assert s3_proxy.conflict_counts == expected
    assert splusdist.open_run(output_url).catalogue() == undisturbed


def test_conflict_retry_never_overwrites_and_ends_as_outage(s3_proxy, bucket, monkeypatch):
    monkeypatch.setattr(s3, "FIRST_BACKOFF_SECONDS", 0)
    directory = Directory(bucket)
    directory.write("existing", b"first")
    s3_proxy.conflicts_per_key = 2
    assert (
        not directory.write_if_absent("existing", b"second")
        and directory.read("existing") == b"first"
    )
    s3_proxy.conflicts_per_key = 1000
    with pytest.raises(StorageUnavailableError), detect_outage():
        directory.write_if_absent("new", b"content")


def test_prefix_only_policy_allows_every_command(
    measure, command, inputs, bundles, s3_proxy, bucket, undisturbed
):
    output_url = f"{bucket}/team/out"
    s3_proxy.allowed_prefixes = get_prefix(inputs), get_prefix(output_url)
    assert "does not exist" in command("query", output_url, "SELECT 1").err
    for options in (["--until", "infer", "--model", bundles.classifier], [], []):
        result = measure(output_url, *options)
        assert result.status == 0, result.err
    for arguments in (
        ["status", output_url],
        ["verify", output_url],
        ["neighbours", output_url],
        ["query", output_url, "SELECT id FROM galaxies", "-o", f"{output_url}/exports/ids.csv"],
        ["stamps", output_url, "--where", "true", "--bands", "r", "-o", f"{output_url}/stamps"],
    ):
        result = command(*arguments)
        assert result.status == 0, result.err
    assert splusdist.open_run(output_url).catalogue(["id"]) == undisturbed.select(["id"])

    denied = measure(other := f"{bucket}/other-team/out")
    assert denied.status == 2 and other in denied.err and "no bucket" not in denied.err


def test_denied_file_is_not_reported_as_missing(s3_proxy, bucket):
    directory = Directory(bucket)
    directory.write("private/file", b"content")
    s3_proxy.allowed_prefixes = (get_prefix(f"{bucket}/allowed"),)
    with pytest.raises(PermissionError):
        directory.read("private/file")
    with pytest.raises(FileNotFoundError):
        directory.read("allowed/file")


def test_public_inputs_need_no_credentials(
    measure, inputs, s3_proxy, bucket, tmp_path, monkeypatch
):
    s3_proxy.public_prefixes = (get_prefix(inputs),)
    remove_credentials(monkeypatch)
    result = measure(tmp_path / "out", "--dust-map", f"{inputs}/dust.map")
    assert result.status == 0, result.err
    assert splusdist.open_run(tmp_path / "out").catalogue()["ebv"].to_pylist() == [0.125] * 8

    refused = measure(f"{bucket}/out")
    assert refused.status == 2 and "credentials" in refused.err
    assert {request.method for request in s3_proxy.requests} == {"GET", "HEAD"}


def test_output_stays_signed_beside_public_inputs(measure, inputs, s3_proxy, bucket, undisturbed):
    output_url = f"{bucket}/out"
    s3_proxy.allowed_prefixes, s3_proxy.public_prefixes = (
        (get_prefix(output_url),),
        (get_prefix(inputs),),
    )
    result = measure(output_url)
    assert result.status == 0, result.err
    assert splusdist.open_run(output_url).catalogue() == undisturbed
    signatures = {
        r.is_signed for r in s3_proxy.requests if r.resource.startswith(get_prefix(output_url))
    }
    assert signatures == {True}


def test_tasks_of_a_disconnected_worker_move_to_others(
    measure, cluster, s3_server, bucket, undisturbed, tmp_path
):
    (config := tmp_path / "settings.toml").write_text("storage_wait = 0")
    arguments = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
    arguments += ["--host", "127.0.0.1", "--nthreads", "2", "--no-nanny", "--no-dashboard"]
    arguments += ["--dashboard-address", "127.0.0.1:0"]
    workers = cluster.scheduler.workers
    connected = set(workers)
    with serve_proxy(s3_server.endpoint) as link:
        link.is_disconnected = True
        environment = os.environ | link.environment | {"AWS_MAX_ATTEMPTS": "1"}
        with subprocess.Popen(arguments, env=environment, stderr=subprocess.DEVNULL) as process:
            try:
                (address,) = wait_until(lambda: set(workers) - connected)
                result = measure(f"{bucket}/out", "--config", config)
            finally:
                process.kill()
    wait_until(lambda: set(workers) == connected)
    assert result.status == 0, result.err
    assert f"The worker {address} could not reach the storage" in " ".join(result.err.split())
    assert not any(other in result.err for other in connected)
    assert splusdist.open_run(f"{bucket}/out").catalogue() == undisturbed
