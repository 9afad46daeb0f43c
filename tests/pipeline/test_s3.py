"""Runs whose images, tables and output are all on a real S3 server."""

import json
import threading
from contextlib import ExitStack

import fsspec
import lsdb
import pyarrow.parquet as pq
import pytest

import splusdist
from splusdist.core.settings import Settings
from splusdist.pipeline import driver
from splusdist.pipeline.patches import tasks
from splusdist.storage import lease
from splusdist.storage.directory import Directory
from splusdist.storage.lock import acquire_write_lock
from splusdist.stores.run.manifest import commit_manifest
from tests.s3 import ACCESS_KEY, SECRET_KEY, clear_clients

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def output_directory(bucket):
    return Directory(f"{bucket}/out")


@pytest.fixture
def measure(run, simulated, bucket, output_directory, tmp_path):
    fsspec.filesystem("s3").put(f"{simulated}/", f"{bucket}/in", recursive=True)

    def run_measure(*options, images="", settings="lease_seconds = 2"):
        (config := tmp_path / "settings.toml").write_text(settings)
        common_options = ["--zero-points", f"{bucket}/in/zero_points.csv", "--until", "measure"]
        return run(
            f"{bucket}/in/{images}",
            *common_options,
            "--config",
            config,
            "-o",
            output_directory.get_url(),
            *options,
        )

    return run_measure


def read_public_ids(output_directory):
    """Return the ids as a program without this package reads them."""
    rows = pq.read_table(
        output_directory.get_path("catalogue/dataset"),
        columns=["id"],
        filesystem=output_directory.fs,
    )
    return sorted(rows["id"].to_pylist())


def test_incremental_run_on_s3_is_readable_by_all_clients(
    measure, command, bundles, output_directory, undisturbed, tmp_path
):
    model_options = "--until", "infer", "--model", bundles.classifier
    first = measure(*model_options, images="SIM-0001_*", settings="partition_rows = 2")
    assert first.status == 0, first.err
    first_run = splusdist.open_run(output_directory.get_url())
    user_files = "votes/alice.csv", "catalogue/notes.txt", "embeddings/2027-01.parquet"
    for name in user_files:
        output_directory.write(name, b"user data")

    second = measure(*model_options, settings="partition_rows = 100")
    assert second.status == 0 and "(ingest 1, measure 1, infer 1)" in second.out
    run = splusdist.open_run(output_directory.get_url())
    assert run.catalogue(["id", "mag_r"]) == undisturbed.select(["id", "mag_r"])
    ids = sorted(undisturbed["id"].to_pylist())
    assert read_public_ids(output_directory) == ids
    hats = lsdb.open_catalog(
        output_directory.get_url("catalogue"), columns=["id"], storage_options={"anon": False}
    )
    assert sorted(hats.compute(progress_bar=False)["id"]) == ids
    vector = run.embeddings(ids[-1:])["embedding"]
    assert splusdist.open_index(output_directory.get_url("index")).search(vector, 1)[
        1
    ].tolist() == [ids[-1:]]
    assert run.stamps(ids[:1], 16).notnull().all()
    assert len(first_run.catalogue()) == 4 and {*map(output_directory.read, user_files)} == {
        b"user data"
    }

    assert "done already" in measure(*model_options).out
    assert "2 published" in command("status", output_directory.get_url()).out
    assert command("verify", output_directory.get_url()).status == 0
    (public_path,) = (
        name for name in output_directory.list_file_sizes("catalogue/dataset") if "Npix" in name
    )
    output_directory.write(public_path, b"corrupt")
    assert (
        f"altered: {output_directory.get_url(public_path)}"
        in command("verify", output_directory.get_url(), "--discard").out
    )
    assert (
        "done already" in measure(*model_options).out and read_public_ids(output_directory) == ids
    )

    terminal_output = (first.out + first.err + second.out + second.err).encode()
    for content in (
        terminal_output,
        *map(output_directory.read, output_directory.list_file_sizes("")),
    ):
        assert SECRET_KEY.encode() not in content and ACCESS_KEY.encode() not in content


def test_next_version_repairs_interrupted_public_copies(measure, output_directory, monkeypatch):
    measure()
    expected_ids = read_public_ids(output_directory)

    def copy_only_rows(source, target, original=output_directory.fs.cp_file):
        if not target.endswith(".parquet"):
            raise PermissionError("denied")
        original(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(output_directory.fs, "cp_file", copy_only_rows)
        assert measure("--mag-limit", 17, "--allow-loss").status == 2
    assert (
        len(read_public_ids(output_directory))
        == len(splusdist.open_run(output_directory.get_url()).catalogue())
        == 4
    )
    assert (
        measure("--mag-limit", 19.5).status == 0
        and read_public_ids(output_directory) == expected_ids
    )
    assert json.loads(output_directory.read("manifest.json"))["version"] == 3


def test_lease_excludes_second_writer_and_expired_writer_cannot_publish(
    measure, output_directory, monkeypatch
):
    with acquire_write_lock(output_directory, Settings(lease_seconds=20)):
        result = measure()
    assert result.status == 2 and "another run is writing" in result.err

    def write_version_and_lose_lease(*args, original=driver.write_version):
        """Let another run take over the lease, whose renewals are disabled as in a killed run."""
        manifest = original(*args)
        successor.enter_context(acquire_write_lock(output_directory, Settings(lease_seconds=1)))
        return manifest

    with ExitStack() as successor, monkeypatch.context() as patch:
        patch.setattr(lease.Lease, "_renew_until_released", lambda self: None)
        patch.setattr(driver, "write_version", write_version_and_lose_lease)
        result = measure()
    assert result.status == 2 and "another run has taken over" in result.err
    assert not output_directory.exists("versions/000001.json")

    result = measure()
    assert result.status == 0 and "done already" in result.out and "has terminated" in result.err
    manifest = splusdist.open_run(output_directory.get_url()).manifest
    assert not commit_manifest(output_directory, manifest.model_copy(update={"created": "later"}))
    assert splusdist.open_run(output_directory.get_url()).manifest == manifest


def test_run_retries_or_resumes_after_storage_outage(
    measure, command, s3_server, output_directory, undisturbed, monkeypatch
):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    outage_semaphore = threading.Semaphore()

    def kill_server_once(*args, original=tasks.measure_candidates):
        if outage_semaphore.acquire(blocking=False):
            s3_server.kill()
        return original(*args)

    monkeypatch.setattr(tasks, "measure_candidates", kill_server_once)
    result = measure(settings="storage_wait = 0\nlease_seconds = 1")
    s3_server.start()
    assert result.status == 2 and "the storage is unavailable" in result.err
    assert "Traceback" not in result.err
    s3_server.wait_until_ready()

    def restart_server(self, text):
        if text.startswith("Trying again"):
            s3_server.start()

    outage_semaphore.release()
    monkeypatch.setattr("splusdist.cli.progress.ProgressBars.note", restart_server)
    result = measure()
    assert (
        result.status == 0
        and "ingest 2" not in result.out
        and not outage_semaphore.acquire(blocking=False)
    )
    assert splusdist.open_run(output_directory.get_url()).catalogue() == undisturbed
    assert command("verify", output_directory.get_url()).status == 0


def test_wrong_bucket_or_secret_reports_one_line(run, simulated, bucket, monkeypatch):
    result = run(simulated, "--uncalibrated", "-o", "s3://no-such-bucket/out")
    assert result.status == 2 and "there is no bucket 'no-such-bucket'" in result.err
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    clear_clients()
    result = run(simulated, "--uncalibrated", "-o", bucket)
    assert result.status == 2 and result.err.count("\n") == 1 and bucket in result.err
    assert "a-wrong-secret" not in result.err
