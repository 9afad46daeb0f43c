"""Maintaining a finished run: `verify`, dropped cubes, dust maps, and the user's files."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from mocpy import MOC

import splusdist
from splusdist.dask_runtime.timing import TimedResult
from splusdist.pipeline.patches import tasks
from splusdist.storage.directory import Directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink()  # so that its other hard links stay intact
    path.write_bytes(content)


def test_verify_detects_any_missing_or_altered_file(measure, bundles, command, output_directory):
    measure("--until", "infer", "--model", bundles.classifier)
    assert command("verify", output_directory).status == 0
    # The journal, the copies and the partitions' completion markers are used only by the next run.
    transient_patterns = (
        "journal/**/*",
        "worker-copies/**/*",
        "partitions/*.done",
        "splusdist.lock",
    )
    files = {
        path for path in output_directory.rglob("*") if path.is_file() and not path.is_symlink()
    }
    files -= {path for pattern in transient_patterns for path in output_directory.glob(pattern)}
    assert len(files) > 40
    for path in sorted(files):
        original = path.read_bytes()
        path.unlink()
        assert command("verify", output_directory).status, f"{path} was deleted undetected"
        if path.suffix != ".done":
            path.write_bytes(original)
            flip_bit(path)
            assert command("verify", output_directory).status, f"{path} was altered undetected"
        path.write_bytes(original)
    shutil.copy(
        next(output_directory.glob("catalogue/dataset/*/*/*")),
        output_directory / "catalogue/dataset/copy.parquet",
    )
    result = command("verify", output_directory, "--discard")
    assert f"unexpected: {output_directory}/catalogue/dataset/copy.parquet" in result.out
    assert (output_directory / "catalogue/dataset/copy.parquet").exists()  # it is the user's


@pytest.mark.parametrize(
    ("corrupted_patterns", "expected_summary"),
    [
        (["patches/SIM-0001*/*.zarr/image/c/0/0/0", "choices/*/views.parquet"], "(ingest 1)"),
        (["patches/SIM-0002*/galaxies-*.arrow", "current/ids.parquet"], "(measure 1, infer 1)"),
        (["partitions/*/catalogue/*/*/*/*", "index/files/*"], "done already"),
    ],
)
def test_next_run_rebuilds_files_discarded_by_verify(
    measure, bundles, command, output_directory, corrupted_patterns, expected_summary
):
    model_options = "--until", "infer", "--model", bundles.classifier
    measure(*model_options)
    run = splusdist.open_run(output_directory)
    before = run.catalogue(), run.similar(run.catalogue(["id"])["id"][0].as_py(), 3)
    for pattern in corrupted_patterns:
        flip_bit(next(output_directory.glob(pattern)))
    result = command("verify", output_directory, "--discard")
    assert result.status == 1 and result.out.count("altered: ") == len(corrupted_patterns)
    assert (
        expected_summary in measure(*model_options).out
        and command("verify", output_directory).status == 0
    )
    run = splusdist.open_run(output_directory)
    assert (run.catalogue(), run.similar(before[0]["id"][0].as_py(), 3)) == before


def test_cube_with_missing_shard_is_not_read_as_blank_sky(
    measure, bundles, fields, undisturbed, output_directory
):
    measure("--until", "ingest")
    (shard := next(output_directory.glob("patches/SIM-0001*/*.zarr/image/c/0/0/0"))).unlink()
    assert "(ingest 1, measure 2)" in measure().out
    assert splusdist.open_run(output_directory).catalogue() == undisturbed

    shard.unlink()
    with pytest.raises(splusdist.InputError, match="no complete cube of SIM-0001"):
        splusdist.open_run(output_directory).stamps(undisturbed["id"].to_pylist(), 8)
    (fields / "SIM-0001_R_swp.fz").unlink()
    result = measure("--until", "infer", "--model", bundles.classifier, inputs=[fields / "*2_*"])
    assert result.status == 1 and "SIM-0001 failed: its cube is gone" in result.err


@pytest.mark.parametrize("size_fraction", [0, 0.5, 0.99])
def test_truncated_batch_is_recomputed(tmp_path, size_fraction):
    output_directory, table = Directory(str(tmp_path)), pa.table({"x": range(100)})
    tasks.store_part_once(output_directory, "part.arrow", lambda: table)
    output_directory.write(
        "part.arrow",
        (content := output_directory.read("part.arrow"))[: int(size_fraction * len(content))],
    )
    tasks.store_part_once(output_directory, "part.arrow", lambda: table)
    parts = [TimedResult([tasks.TablePart(0, "part.arrow")], {})]
    assert tasks.concatenate_parts(output_directory, "table.arrow", parts) == table


def test_dropped_cubes_are_rebuilt_only_when_needed(
    measure, bundles, command, fields, undisturbed, output_directory
):
    assert measure("--drop-cubes").status == 0 and not list(output_directory.rglob("*.zarr"))
    run, first_id = splusdist.open_run(output_directory), undisturbed["id"][0].as_py()
    assert run.catalogue() == undisturbed and run.mask(first_id).target.any()
    with pytest.raises(splusdist.InputError, match="without --drop-cubes"):
        run.stamps([first_id])
    assert (
        "done already" in measure("--drop-cubes").out
        and command("verify", output_directory).status == 0
    )

    model_options = "--until", "infer", "--model", bundles.classifier
    moved_path = (fields / "SIM-0002_R_swp.fz").rename(fields / "moved")
    result = measure("--drop-cubes", *model_options, inputs=[fields / "SIM-0001_*"])
    moved_path.rename(fields / "SIM-0002_R_swp.fz")
    assert result.status == 1 and "SIM-0002 failed: its cube is gone" in result.err
    assert len(splusdist.open_run(output_directory).index) == 4 and not list(
        output_directory.rglob("*.zarr")
    )

    assert "(ingest 2, infer 1)" in measure(*model_options).out
    assert splusdist.open_run(output_directory).stamps([first_id], 8).notnull().all()
    assert measure("--drop-cubes", *model_options).status == 0 and not list(
        output_directory.rglob("*.zarr")
    )


def test_dust_map_update_preserves_target_ebv_footprint_and_user_files(
    measure, write_dust_map, undisturbed, output_directory, tmp_path
):
    targets = undisturbed.select(["id", "ra", "dec"])
    targets = targets.append_column("ebv", pa.array([0.5] + [None] * 7))
    uncovered = pa.table({"id": ["far"], "ra": [200.0], "dec": [45.0], "ebv": [0.75]})
    pq.write_table(pa.concat_tables([targets, uncovered]), table := tmp_path / "targets.parquet")
    ids = [*targets["id"].to_pylist(), "far"]
    measure("--targets", table)
    assert splusdist.open_run(output_directory).rows(ids)["ebv"].to_pylist() == [
        0.5,
        *[None] * 7,
        0.75,
    ]

    user_paths = [
        output_directory / name
        for name in ("votes.csv", "jellyfish/a/b.parquet", "models/model.json")
    ]
    user_paths += [
        output_directory / "catalogue/notes.txt",
        output_directory / "embeddings/2027-01.parquet",
    ]
    for path in user_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user data")
    for ebv in (0.125, 0.25):
        write_dust_map(tmp_path / "dust.fits", ebv)
        result = measure("--targets", table, "--dust-map", tmp_path / "dust.fits")
        assert "done already" in result.out
        assert splusdist.open_run(output_directory).rows(ids)["ebv"].to_pylist() == [
            0.5,
            *[ebv] * 7,
            0.75,
        ]
    assert [path.read_text() for path in user_paths] == ["user data"] * 5
    assert (
        len(list(output_directory.glob("partitions/*.done"))) == 2 * 2
    )  # two cells in two versions

    footprint = MOC.from_fits(output_directory / "catalogue/footprint.fits")
    positions = SkyCoord(
        *splusdist.open_run(output_directory).rows(ids, ["ra", "dec"]).columns, unit="deg"
    )
    assert footprint.contains_skycoords(positions).tolist() == [True] * 8 + [False]
    area = footprint.sky_fraction * 41253 * 3600**2
    assert 0.6 < area / (2 * (400 * 0.55) ** 2) < 1.1
    result = measure("--dust-map", table)
    assert result.status == 2 and str(table) in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["s3://key:hun/ter2@bucket/in", "-o", "out"],
        ["in", "-o", "s3://key:hunter2@bucket/out"],
        ["in", "-o", "out", "--zero-points", "https://127.0.0.1/zp.csv?signature=hunter2"],
        ["in", "-o", "out", "--model", "s3://key:hunter2@bucket/model"],
    ],
)
def test_credential_in_url_is_rejected_and_not_echoed(command, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    result = command("run", *arguments)
    assert result.status == 2 and "contains a password" in result.err and "ter2" not in result.err


@pytest.mark.parametrize("part", ["catalogue", "catalogue/dataset"])
def test_opening_catalogue_directory_suggests_run_directory(measured, part):
    with pytest.raises(splusdist.InputError, match="open the run's directory"):
        splusdist.open_run(measured / part)
