"""A `Run` or an explorer that stays open while later runs delete its version."""

import inspect
import shutil
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient

import splusdist
from splusdist.core.errors import ExpiredVersionError
from splusdist.explore.app import create_app
from splusdist.query.run import Run
from splusdist.storage.directory import Directory

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

# These need only the manifest, which is in memory, or files that never expire.
MANIFEST_ONLY = {"fields", "find_bundle"}


def read_stream(run):
    with run.stream("SELECT id FROM galaxies") as batches:
        return batches.read_all()


def list_calls(galaxy, directory):
    """Return a call of each public method and property of `Run`, by name."""
    ids = [galaxy.id]
    return {
        "schema": lambda run: run.schema,
        "main_columns": lambda run: run.main_columns,
        "columns": lambda run: run.columns("gini"),
        "catalogue": lambda run: run.catalogue(["id"]),
        "cone": lambda run: run.cone(galaxy.ra, galaxy.dec, 5),
        "count": lambda run: run.count("mag_r < 30"),
        "query": lambda run: run.query("SELECT * FROM aliases"),
        "stream": read_stream,
        "match": lambda run: run.match({"ra": [galaxy.ra], "dec": [galaxy.dec]}),
        "resolve": lambda run: run.resolve(ids),
        "rows": lambda run: run.rows(ids),
        "find_row_numbers": lambda run: run.find_row_numbers(ids),
        "find_row_locators": lambda run: run.find_row_locators("true"),
        "take_rows": lambda run: run.take_rows(np.array([0])),
        "read_partition": lambda run: run.read_partition(0),
        "cube": lambda run: run.cube(galaxy.field),
        "stamps": lambda run: run.stamps(ids, 8),
        "save_stamps": lambda run: run.save_stamps(directory, ids, overwrite=True),
        "pictures": lambda run: run.pictures(ids),
        "mask": lambda run: run.mask(galaxy.id),
        "iterate_by_cube": lambda run: list(run.iterate_by_cube()),
        "iterate_by_patch": lambda run: list(run.iterate_by_patch()),
        "profile": lambda run: run.profile(galaxy.id),
        "open_modelled_cube": lambda run: run.open_modelled_cube(min(run.manifest.patches)),
        "rejected": lambda run: run.rejected(),
        "embeddings": lambda run: run.embeddings(),
        "similar": lambda run: run.similar(ids, 2),
        "strangest": lambda run: run.strangest(2),
        "index": lambda run: run.index.search(np.ones(run.index.dimension), 1),
    }


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_expired_version_raises_error_that_requests_reopening(
    storage, request, run, command, simulated, bundles, tmp_path, monkeypatch
):
    output_directory = f"{tmp_path if storage == 'disk' else request.getfixturevalue('bucket')}/out"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def publish_version(settings):
        (config := tmp_path / "settings.toml").write_text(settings)
        inputs = simulated, "--zero-points", simulated / "zero_points.csv"
        result = run(
            *inputs, "--model", bundles.classifier, "--config", config, "-o", output_directory
        )
        assert result.status == 0, result.err

    publish_version("")
    assert command("neighbours", output_directory).status == 0
    used_run = splusdist.open_run(output_directory)
    galaxy = SimpleNamespace(**used_run.catalogue(["id", "ra", "dec", "field"]).to_pylist()[0])
    calls = list_calls(galaxy, tmp_path / "stamps")
    members = {name for name, _ in inspect.getmembers(Run) if not name.startswith("_")}
    assert members - MANIFEST_ONLY == calls.keys()
    unused_runs = {name: splusdist.open_run(output_directory) for name in calls}
    expected_ids = calls["catalogue"](used_run)
    cube = used_run.cube(galaxy.field)
    client = TestClient(create_app(output_directory, tmp_path / "votes.sqlite"), "http://localhost")

    publish_version("exact_cubes = true")  # new cubes, measurements, partitions and index
    for call in calls.values():
        call(used_run)
    publish_version("partition_rows = 2")
    assert not Directory(output_directory).list_file_sizes(used_run.manifest.directory)
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)

    for name, call in calls.items():
        with pytest.raises(ExpiredVersionError, match="reopen the run"):
            call(unused_runs[name])
    assert output_directory in repr(unused_runs["schema"])
    with suppress(ExpiredVersionError):  # DuckDB may still have the version's pages from S3
        assert calls["catalogue"](used_run) == expected_ids
    for name in ("read_partition", "stamps", "mask", "embeddings"):
        with pytest.raises(ExpiredVersionError):
            calls[name](used_run)
    with pytest.raises(ExpiredVersionError):
        cube["image"].to_numpy()
    with pytest.raises(splusdist.InputError) as error:
        splusdist.open_run(output_directory).count("no_such_column > 0")
    assert not isinstance(error.value, ExpiredVersionError)

    routes = ["/api/table?columns=all", "/api/galaxy", "/api/pictures/colour"]
    urls = [routes[0], *(f"{route}?id={galaxy.id.replace('+', '%2B')}" for route in routes[1:])]
    for url in urls:
        assert "reload the explorer's page" in client.get(url).text, url
    assert client.get("/api/run").status_code == 200
    assert client.get(urls[0]).status_code == 200
