"""A run written by a release returns the same values, passes `verify` and can be extended."""

import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
from astropy.io import fits

import splusdist
from tests.compatibility.helpers import (
    STAMP_SIZE_PX,
    read_csv,
    read_json,
    run_command,
    summarise_cube,
    summarise_mask,
    summarise_stamps,
)

parametrize_runs = pytest.mark.parametrize("stored", ["detection", "targets"], indirect=True)


@pytest.fixture
def stored(request, extract_fixture):
    """Return a stored run (`detection` by default) and the values that the release read from it."""
    directory = extract_fixture(getattr(request, "param", "detection"))
    return SimpleNamespace(
        path=directory / "run",
        run=splusdist.open_run(directory / "run"),
        expected_directory=directory / "expected",
        expected=read_json(directory / "expected/values.json"),
        expected_catalogue=feather.read_table(directory / "expected/catalogue.arrow"),
    )


def assert_columns_equal(actual, expected):
    """Compare the type and the values of each column of `expected`; `actual` may have others."""
    for name in expected.column_names:
        assert actual[name].type == expected[name].type, name
        assert actual[name].to_pylist() == expected[name].to_pylist(), name


@parametrize_runs
def test_verify_passes(stored):
    run_command("verify", stored.path)


def test_verify_detects_corrupt_cube(stored):
    shard_path = max(
        (path for path in stored.path.glob("patches/*/cube-*.zarr/**/*") if path.is_file()),
        key=lambda path: path.stat().st_size,
    )
    content = bytearray(shard_path.read_bytes())
    content[len(content) // 2] ^= 1
    shard_path.write_bytes(content)
    assert str(shard_path) in run_command("verify", stored.path, expected_status=1).stdout


def test_status_lists_fields(stored):
    lines = run_command("status", stored.path, "--csv").stdout.splitlines()
    assert sorted(line.split(",")[0].strip('"') for line in lines[1:]) == [
        *stored.expected["cubes"]
    ]


@parametrize_runs
def test_catalogue_has_every_column_value_and_unit(stored):
    catalogue = stored.run.catalogue()
    assert_columns_equal(catalogue, stored.expected_catalogue)
    for field in stored.expected_catalogue.schema:
        assert catalogue.field(field.name).metadata[b"unit"] == field.metadata[b"unit"], field.name


@parametrize_runs
def test_rows_are_found_by_id_and_position(stored):
    expected = stored.expected_catalogue.sort_by([("id", "descending")])
    assert_columns_equal(stored.run.rows(expected["id"].to_pylist()), expected)
    for row in expected.select(["id", "ra", "dec"]).to_pylist():
        assert stored.run.cone(row["ra"], row["dec"], 1, ["id"])["id"].to_pylist() == [row["id"]]


def test_aliases_resolve(stored):
    expected = stored.expected["aliases"]
    assert stored.run.query("SELECT alias, id FROM aliases ORDER BY alias").to_pylist() == expected
    assert stored.run.resolve([row["alias"] for row in expected]) == [row["id"] for row in expected]


@parametrize_runs
def test_cubes_have_identical_pixels_and_attributes(stored):
    cubes = {field: summarise_cube(stored.run.cube(field)) for field in stored.run.fields}
    assert cubes == stored.expected["cubes"]


@parametrize_runs
def test_stamps_have_identical_pixels(stored):
    expected = stored.expected["stamps"]
    assert summarise_stamps(stored.run.stamps(expected["id"], size=STAMP_SIZE_PX)) == expected


@parametrize_runs
def test_masks_are_identical(stored):
    expected = stored.expected["masks"]
    assert {galaxy_id: summarise_mask(stored.run, galaxy_id) for galaxy_id in expected} == expected


@parametrize_runs
def test_embeddings_are_identical_in_table_and_index(stored):
    expected = stored.expected["embeddings"]
    assert {row["id"]: row["embedding"] for row in stored.run.embeddings().to_pylist()} == expected
    vectors = splusdist.open_index(stored.path / "index").vectors(list(expected))
    np.testing.assert_allclose(vectors, list(expected.values()), atol=1e-3)


@parametrize_runs
def test_similarity_search_returns_same_galaxies(stored):
    for galaxy_id, expected in stored.expected["similar"].items():
        actual = stored.run.similar(galaxy_id, k=3).to_pydict()
        assert actual["id"] == expected["id"]
        assert actual["similarity"] == pytest.approx(expected["similarity"], abs=1e-5)


def test_neighbour_table_is_readable_through_sql(stored, tmp_path):
    expected = read_json(stored.expected_directory / "neighbours.json")
    output_path = tmp_path / "neighbours.parquet"
    statement = f"SELECT {', '.join(expected[0])} FROM neighbours ORDER BY id"
    run_command("query", stored.path, statement, "-o", output_path)
    assert pq.read_table(output_path).to_pylist() == expected
    outlier = max(expected, key=lambda row: row["novelty"])
    assert stored.run.strangest(1)["id"].to_pylist() == [outlier["id"]]


def test_neighbours_command_reuses_stored_files(stored):
    def get_modification_times():
        return {path: path.stat().st_mtime for path in stored.path.glob("neighbours/**/*.parquet")}

    expected = get_modification_times()
    run_command("neighbours", stored.path, "-k", 3)
    assert expected and get_modification_times() == expected


def test_votes_give_same_export_labels_and_jclass(stored, tmp_path):
    """The votes include superseded ids, a replaced vote, an undone vote and a merger."""
    run_command(
        *("explore", stored.path, "--export-votes", tmp_path / "votes.csv"),
        *("--export-labels", tmp_path / "labels.csv"),
    )
    run_command(
        *("jellyfish", "jclass", tmp_path / "votes.csv", "--run", stored.path),
        *("-o", tmp_path / "jclass.csv"),
    )
    for name in ("votes.csv", "labels.csv", "jclass.csv"):
        expected = read_csv(stored.expected_directory / name)
        assert_columns_equal(read_csv(tmp_path / name), expected)


def test_sfr_recognises_stored_halpha_maps_and_keeps_their_format(stored, tmp_path):
    """`sfr` removes only the files that it recognises as maps of an earlier call."""
    map_directory = stored.path / "study/sfr_maps"
    expected_directory = shutil.copytree(map_directory, tmp_path / "expected_maps")
    fluxes = read_csv(stored.path / "study/sfr.csv").sort_by([("halpha_nii_flux", "descending")])
    galaxy_id = fluxes["id"][0].as_py()
    (tmp_path / "redshifts.csv").write_text(f"id,z,ebv\n{galaxy_id},0.005,0.05\n")
    assert len(list(map_directory.iterdir())) > 1

    run_command(
        *("jellyfish", "sfr", stored.path, tmp_path / "redshifts.csv", "--workers", 1),
        *("-o", stored.path / "study/sfr.csv"),
    )

    assert set(read_csv(stored.path / "study/sfr.csv").column_names) >= set(fluxes.column_names)
    (map_path,) = map_directory.iterdir()
    with fits.open(map_path) as actual, fits.open(expected_directory / map_path.name) as expected:
        for extension in expected:
            assert actual[extension.name].header.get("BUNIT") == extension.header.get("BUNIT")
        assert np.nansum(actual[0].data) / np.nansum(expected[0].data) == pytest.approx(1, abs=0.25)


def read_side_files(run_directory):
    paths = [run_directory / "votes.sqlite", *run_directory.glob("study/**/*.*")]
    return {path: path.read_bytes() for path in paths}


def read_measurement_paths(run_directory):
    patches = read_json(run_directory / "manifest.json")["patches"]
    return {name: patch["galaxies"] for name, patch in patches.items()}


def run_and_check_rows(stored, *arguments):
    """Apply `splusdist run` to a stored run; check that no row or column is lost; return the Run.

    A patch whose measurement file is reused must keep its exact values. A patch that a newer
    algorithm measures again must only keep its galaxies, positions and approximate magnitudes.
    """
    previous_paths = read_measurement_paths(stored.path)
    run_command("run", *arguments, "-o", stored.path, "--workers", 1, "--device", "cpu")
    run_command("verify", stored.path)

    run, expected = splusdist.open_run(stored.path), stored.expected_catalogue
    actual = run.rows(expected["id"].to_pylist())
    assert len(set(actual["id"].to_pylist())) == expected.num_rows
    assert run.count("field IS DISTINCT FROM 'SIM-0003'") == expected.num_rows
    for name in expected.column_names:
        assert actual[name].null_count < actual.num_rows or expected[name].null_count > 0, name
    for name, tolerance in {"ra": 1 / 3600, "dec": 1 / 3600, "mag_r": 0.3}.items():
        assert actual[name].to_pylist() == pytest.approx(expected[name].to_pylist(), abs=tolerance)
    if previous_paths.items() <= read_measurement_paths(stored.path).items():
        model_columns = [name for name in expected.column_names if name.startswith("p_")]
        assert_columns_equal(
            actual, expected.drop_columns([*model_columns, "morph_class", "flags"])
        )

    aliases = stored.expected["aliases"]
    assert run.resolve([row["alias"] for row in aliases]) == run.resolve(
        [row["id"] for row in aliases]
    )
    assert run.similar(run.embeddings()["id"][0].as_py(), k=1).num_rows == 1
    return run


def test_run_adds_new_field(stored, extract_fixture):
    """One stored field is given again with the same images, and the other is not an input."""
    inputs = extract_fixture("inputs")
    side_files = read_side_files(stored.path)
    run = run_and_check_rows(
        stored,
        *(inputs / "SIM-0001", inputs / "SIM-0003", "--zero-points", inputs / "zero_points.csv"),
    )
    assert run.fields == ["SIM-0001", "SIM-0002", "SIM-0003"]
    assert run.count("field = 'SIM-0003' AND mag_total_r IS NOT NULL") > 0
    assert run.count("field = 'SIM-0002' AND component_count IS NOT NULL") == 0
    assert read_side_files(stored.path) == side_files


def test_run_without_inputs_keeps_rows(stored):
    side_files = read_side_files(stored.path)
    assert run_and_check_rows(stored).fields == ["SIM-0001", "SIM-0002"]
    assert read_side_files(stored.path) == side_files


@pytest.mark.parametrize("stored", ["targets"], indirect=True)
def test_run_with_same_targets_and_bundle_keeps_rows_and_model_key(stored, extract_fixture):
    inputs = extract_fixture("inputs")
    expected_key = read_json(stored.path / "manifest.json")["classifier"]["key"]
    run = run_and_check_rows(
        stored,
        *inputs.glob("SIM-0001/*_[GRI]_swp.fz"),
        *("--zero-points", inputs / "zero_points.csv", "--targets", inputs / "targets.csv"),
        *("--model", extract_fixture("bundles") / "perceptron"),
    )
    assert sorted(run.catalogue(["id"])["id"].to_pylist()) == sorted(stored.expected["masks"])
    assert read_json(stored.path / "manifest.json")["classifier"]["key"] == expected_key


def test_rejected_explains_that_release_stored_none(stored, extract_fixture):
    message = run_command("rejected", stored.path, expected_status=2).stderr
    assert "no record of the rejections in SIM-0001, SIM-0002" in " ".join(message.split())

    inputs = extract_fixture("inputs")
    run = run_and_check_rows(
        stored, inputs / "SIM-0001", "--zero-points", inputs / "zero_points.csv"
    )
    assert set(run.rejected("SIM-0001")["field"].to_pylist()) <= {"SIM-0001"}
