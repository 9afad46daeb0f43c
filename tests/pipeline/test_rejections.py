"""The detections that get no row: storing, listing and repairing them."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.spatial import KDTree

import splusdist
from splusdist.core.rejections import Rejection
from splusdist.pipeline.patches.rejections import find_lost_duplicates
from splusdist.pipeline.publish.detections import remove_duplicate_detections
from splusdist.simulation.fields import simulate_fields

MAG_LIMIT = 19.5


@pytest.fixture
def output_directory(measured, tmp_path):
    return shutil.copytree(measured, tmp_path / "out", symlinks=True)


def get_sky_positions(table):
    """Return (n, 2) positions in arcsec, for a field near Dec -30°."""
    return np.column_stack([table["ra"], table["dec"]]) * 3600 * (np.cos(np.radians(30)), 1)


def test_every_bright_source_has_a_row_or_a_rejection(run, command, tmp_path):
    images, output_directory = tmp_path / "images", tmp_path / "out"
    simulate_fields(images, size=600, galaxies=4, stars=9, seed=5, bands="gri")
    options = "--zero-points", images / "zero_points.csv", "--until", "measure"
    assert run(images, *options, "-o", output_directory).status == 0
    assert command("rejected", output_directory, "-o", tmp_path / "a.parquet").status == 0

    rejections = pq.read_table(tmp_path / "a.parquet")
    assert rejections.column_names == ["field", "ra", "dec", "reason", "patch", "x", "y", "mag_r"]
    assert rejections.equals(splusdist.open_run(output_directory).rejected())
    assert set(rejections["reason"].to_pylist()) <= set(Rejection)
    assert max(rejections["mag_r"].to_pylist()) <= MAG_LIMIT
    truth = pq.read_table(images / "truth.parquet", filters=[("mag_r", "<", MAG_LIMIT - 0.5)])
    separations, indices = KDTree(get_sky_positions(rejections)).query(get_sky_positions(truth))
    for source, separation, index in zip(truth.to_pylist(), separations, indices, strict=True):
        assert (separation < 1) == (source["kind"] == "star")
        if source["kind"] == "star":
            (rejection,) = rejections.take([index]).to_pylist()
            assert rejection["reason"] in (Rejection.STAR, Rejection.SATURATED_STAR)
            for name, tolerance in {"x": 1, "y": 1, "mag_r": 0.5}.items():
                assert rejection[name] == pytest.approx(source[name], abs=tolerance)


def test_fields_are_selected_by_name(measured, command):
    run = splusdist.open_run(measured)
    assert set(run.rejected()["field"].to_pylist()) == {"SIM-0001", "SIM-0002"}
    assert set(run.rejected("SIM_0002")["field"].to_pylist()) == {"SIM-0002"}
    assert "SIM-0002" not in command("rejected", measured, "--field", "SIM-0001").out
    result = command("rejected", measured, "--field", "SIM-0003")
    assert result.status == 2 and "has no field SIM-0003" in result.err


def test_rejection_is_omitted_only_at_row_of_another_patch(output_directory):
    run = splusdist.open_run(output_directory)
    name, record = min(run.manifest.patches.items())
    own_row, other_row = (
        run.catalogue(["ra", "dec"], f"patch {operator} '{name}'").to_pylist()[0]
        for operator in ("=", "!=")
    )
    # A circle of the whole sky makes the two patches overlap.
    run.manifest.patches[name] = record.model_copy(update={"circle": (0, 0, 180)})
    distant_row = other_row | {"dec": other_row["dec"] + 3 / 3600}
    directory = run.published.output_directory
    schema = directory.read_table(record.rejections).schema
    rows = [own_row, other_row, distant_row]
    directory.write_table(record.rejections, pa.Table.from_pylist(rows, schema))
    assert run.rejected(record.field).select(["ra", "dec"]).to_pylist() == [own_row, distant_row]


def test_duplicate_is_rejected_only_if_no_row_remains_at_its_position():
    offsets_arcsec = np.array([0, 0.8, 1.6, 30, 30.1])
    columns = {"ra": np.zeros(5), "dec": offsets_arcsec / 3600, "x": np.zeros(5)}
    galaxies = pa.table(columns | {"y": offsets_arcsec})
    lost_duplicates = find_lost_duplicates(galaxies, remove_duplicate_detections(galaxies))
    assert lost_duplicates["y"].to_pylist() == [1.6]


def test_missing_rejections_are_rebuilt_without_rewriting_galaxies(measure, command, tmp_path):
    output_directory = tmp_path / "out"
    measure()
    expected = splusdist.open_run(output_directory).rejected()
    path = min(output_directory.glob("patches/*/rejections-*.arrow"))
    (galaxies_path,) = path.parent.glob("galaxies-*.arrow")
    modification_time = galaxies_path.stat().st_mtime_ns
    path.unlink()
    result = command("rejected", output_directory)
    assert result.status == 2 and path.name in result.err
    assert f"missing: {path}" in command("verify", output_directory).out

    assert "(measure 1)" in measure().out
    assert splusdist.open_run(output_directory).rejected().equals(expected)
    assert galaxies_path.stat().st_mtime_ns == modification_time
    assert command("verify", output_directory).status == 0


def test_rejections_are_deleted_with_their_galaxies(measure, tmp_path):
    for mag_limit in (18, 18.5, 19):
        assert measure("--mag-limit", mag_limit).status == 0
    galaxy_keys, rejection_keys = (
        {path.name.removeprefix(name) for path in tmp_path.glob(f"out/patches/*/{name}-*")}
        for name in ("galaxies", "rejections")
    )
    assert rejection_keys == galaxy_keys and len(galaxy_keys) == 8  # 2 patches, versions and files


def test_run_on_targets_is_an_error(measure, fields, command, tmp_path):
    assert measure("--targets", fields / "truth.parquet").status == 0
    result = command("rejected", tmp_path / "out")
    assert result.status == 2 and "each target has a row" in result.err
