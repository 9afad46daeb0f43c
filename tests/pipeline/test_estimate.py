"""A dry run's estimates, compared with what the run then uses."""

import tracemalloc

import pytest

from splusdist.core.settings import Settings
from splusdist.pipeline.estimate import WORKER_BYTES, describe_plan, estimate_resources
from splusdist.pipeline.plan import make_plan
from splusdist.simulation.fields import simulate_fields
from splusdist.stages.ingest import begin_cube, ingest_shard


def measure_disk_usage(output_directory):
    """Return the bytes of the cubes and of all other files. Hard links count once."""
    paths = [
        path
        for path in output_directory.rglob("*")
        if "simulated" not in path.relative_to(output_directory).parts
    ]
    sizes = {
        path.stat().st_ino: (".zarr" in str(path), path.stat().st_size)
        for path in paths
        if path.is_file()
    }
    return [
        sum(size for is_cube, size in sizes.values() if is_cube == kind) for kind in (True, False)
    ]


def test_disk_estimate_matches_full_run(finished_run):
    images = finished_run / "simulated"
    tables = {"zero_points": images / "zero_points.csv", "targets": images / "truth.parquet"}
    settings = Settings(where="kind != 'star'", **{key: str(path) for key, path in tables.items()})
    estimate = estimate_resources(plan := make_plan([images], settings), settings)
    cube_bytes, table_bytes = measure_disk_usage(finished_run)
    assert estimate.cube_bytes == pytest.approx(cube_bytes, rel=0.15)
    assert cube_bytes < 2 * sum(path.stat().st_size for path in images.glob("*.fz"))
    drop_settings = settings.model_copy(update={"drop_cubes": True, "patches_in_flight": 1})
    assert estimate_resources(plan, drop_settings).cube_bytes == pytest.approx(
        cube_bytes / 2, rel=0.15
    )
    assert estimate.table_bytes == pytest.approx(table_bytes, rel=0.5)


@pytest.mark.parametrize(("exact", "weights"), [(True, False), (False, True)])
def test_disk_estimate_matches_exact_and_weighted_cubes(run, tmp_path, exact, weights):
    simulate_fields(
        tmp_path / "in", size=640, galaxies=2, stars=2, weights=weights, bands=["g", "r"]
    )
    (tmp_path / "c.toml").write_text(f"exact_cubes = {str(exact).lower()}")
    settings = Settings(uncalibrated=True, exact_cubes=exact, until="ingest")
    estimate = estimate_resources(make_plan([tmp_path / "in"], settings), settings)
    options = "--uncalibrated", "--until", "ingest", "--config", tmp_path / "c.toml"
    assert run(tmp_path / "in", *options, "-o", tmp_path / "out").status == 0
    assert (estimate.cube_bytes, estimate.table_bytes) == (
        pytest.approx(measure_disk_usage(tmp_path / "out")[0], rel=0.2),
        0,
    )


@pytest.mark.parametrize("weights", [False, True])
def test_memory_estimate_matches_shard_peak(tmp_path, weights):
    simulate_fields(
        tmp_path / "in", size=640, galaxies=2, stars=2, weights=weights, bands=[*"ugriz"]
    )
    settings = Settings(uncalibrated=True, until="ingest")
    plan, cube = make_plan([tmp_path / "in"], settings), str(tmp_path / "cube")
    bands = begin_cube(cube, plan.jobs[0].patch, None, exact=False)
    ingest_shard(cube, bands, range(512, 640))  # loads the kernels
    tracemalloc.start()
    ingest_shard(cube, bands, range(512))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes == pytest.approx(
        estimate_resources(plan, settings).worker_memory_bytes - WORKER_BYTES, rel=0.3
    )


def test_plan_description_lists_fields_and_faults(fields):
    (fields / "SIM-0002_G_swp.fz").write_text("404")
    (fields / "SIM-0002_I_swp.fz").write_text("404")
    settings = Settings(uncalibrated=True)
    text = "\n".join(describe_plan(make_plan([fields], settings), settings))
    assert "1 field(s) in 1 patch(es): 3 files" in text
    assert "SIM-0001  400 × 400; g r i; uncalibrated" in text
    assert "Will fail: SIM-0002" in text and text.count("is corrupt") == 2
