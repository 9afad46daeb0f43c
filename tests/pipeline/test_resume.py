"""Repeated runs: only changed work is redone, and a fault affects only its field."""

import csv
import os
import shutil

import pyarrow.parquet as pq
import pytest
from astropy.io import fits

import splusdist
from splusdist.core.flags import Flag
from splusdist.pipeline.patches import tasks


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def read_catalogue(output_directory, *columns):
    return splusdist.open_run(output_directory).catalogue(columns or None)


def test_only_changed_work_is_redone(measure, fields, output_directory):
    assert measure("--dry-run").status == 0 and not output_directory.exists()
    assert "(ingest 2)" in measure("--until", "ingest").out
    assert not (output_directory / "catalogue").exists()
    assert "(measure 2)" in measure().out
    first_run = splusdist.open_run(output_directory)
    before = first_run.catalogue()
    assert len(before) == 8

    assert "done already" in measure().out
    assert splusdist.open_run(output_directory).manifest.version == 1

    assert "(measure 2)" in measure("--mag-limit", 17, "--allow-loss").out
    assert len(read_catalogue(output_directory)) == 4
    assert first_run.catalogue() == before  # a reader keeps the version that it opened

    os.utime(fields / "SIM-0002_G_swp.fz")
    assert "(ingest 1, measure 1)" in measure("--mag-limit", 19.5).out
    assert read_catalogue(output_directory) == before

    table = fields / "zero_points.csv"
    header, first_line, second_line = table.read_text().splitlines()
    cells, column = first_line.split(","), header.split(",").index("ZP_r")
    cells[column] = str(float(cells[column]) - 0.25)
    table.write_text("\n".join([header, second_line, ",".join(cells)]))
    assert "(ingest 1, measure 1)" in measure().out
    old_magnitudes = dict(zip(*before.select(["id", "mag_r"]).to_pydict().values(), strict=True))
    for galaxy in read_catalogue(output_directory, "id", "field", "mag_r").to_pylist():
        shift = -0.25 * (galaxy["field"] == "SIM-0001")
        assert min(abs(galaxy["mag_r"] - shift - mag) for mag in old_magnitudes.values()) < 0.01

    assert (
        sorted(path.name[:6] for path in (output_directory / "versions").iterdir())
        == ["000003"] * 2 + ["000004"] * 2
    )
    assert len(list(output_directory.glob("patches/SIM-0002*/*.zarr"))) == 1


def test_fields_are_added_and_unchanged_files_reused(measure, fields, output_directory, tmp_path):
    def list_partition_inodes():
        return {path.stat().st_ino for path in (output_directory / "catalogue").rglob("Npix*")}

    (config := tmp_path / "a.toml").write_text("partition_rows = 4")
    measure("--config", config, inputs=[fields / "SIM-0001_*"])
    assert "(ingest 1, measure 1)" in measure("--config", config, inputs=[fields / "*2_*"]).out
    assert splusdist.open_run(output_directory).fields == ["SIM-0001", "SIM-0002"]
    assert pq.read_table(output_directory / "catalogue/dataset", columns=["id"]).num_rows == 8

    previous_inodes = list_partition_inodes()
    allow_options = "--allow-loss", "--allow-mixed"
    measure("--config", config, "--mag-limit", 17, *allow_options, inputs=[fields / "*2_*"])
    assert len(read_catalogue(output_directory)) == 4 + 2
    assert (
        len(previous_inodes & list_partition_inodes())
        == len(list_partition_inodes() - previous_inodes)
        == 1
    )


def test_better_detection_becomes_primary_and_old_id_resolves(measure, fields, output_directory):
    cutout_directory = fields.parent / "cut"
    cutout_directory.mkdir()
    pixels, header = fits.getdata(fields / "SIM-0001_R_swp.fz", header=True)
    header["CRPIX1"] -= 10
    header.update(OBJECT="NEIGHBOUR", MAGZP=23.6)
    fits.writeto(cutout_directory / "a_R.fits", pixels[:, 10:], header)
    measure(inputs=[cutout_directory])
    old_rows = read_catalogue(output_directory, "id", "ra", "dec")
    assert len(old_rows) >= 3

    measure(inputs=[fields / "SIM-0001_*"])
    run = splusdist.open_run(output_directory)
    assert read_catalogue(output_directory, "field")["field"].to_pylist() == ["SIM-0001"] * 4
    new_rows = run.rows(old_rows["id"].to_pylist(), ["id", "dec"])
    assert new_rows["dec"].to_pylist() == pytest.approx(old_rows["dec"].to_pylist(), abs=1 / 3600)
    assert run.query("SELECT count(*) AS n FROM aliases")["n"][0].as_py() == len(old_rows)
    assert run.mask(old_rows["id"][0].as_py()).target.any()


@pytest.mark.parametrize("size_bytes", [1000, 50_000], ids=["in the header", "in the pixels"])
def test_corrupt_file_fails_only_its_field(measure, command, fields, output_directory, size_bytes):
    path = fields / "SIM-0002_R_swp.fz"
    original = path.read_bytes()
    path.write_bytes(original[:size_bytes])
    result = measure()
    assert result.status == 1 and "Traceback" not in result.err
    assert f"SIM-0002 failed: {path} is corrupt" in result.err
    run = splusdist.open_run(output_directory)
    assert run.fields == ["SIM-0001"] and [fault.field for fault in run.manifest.faults] == [
        "SIM-0002"
    ]
    _, published, failed = csv.reader(command("status", output_directory, "--csv").out.splitlines())
    assert published == ["SIM-0001", "published", ""]
    assert failed[:2] == ["SIM-0002", "failed"] and f"{path} is corrupt" in failed[2]

    path.write_bytes(original)
    result = measure()
    assert result.status == 0 and "(ingest 1, measure 1)" in result.out
    assert len(read_catalogue(output_directory)) == 8


def test_unexpected_error_fails_one_field_and_stores_traceback(
    measure, output_directory, monkeypatch
):
    detect_candidates = tasks.detect_candidates
    monkeypatch.setattr(
        tasks,
        "detect_candidates",
        lambda cube, *arguments: (
            divide_by_zero_for_first_field(cube) and detect_candidates(cube, *arguments)
        ),
    )
    result = measure()
    assert result.status == 1 and "measure stage failed with ZeroDivisionError" in result.err
    (traceback_path,) = output_directory.glob("journal/tracebacks/SIM-0001*")
    assert "in divide_by_zero_for_first_field" in traceback_path.read_text() and splusdist.open_run(
        output_directory
    ).fields == ["SIM-0002"]


def divide_by_zero_for_first_field(cube):
    return 1 / (cube.field == "SIM-0002")


def test_run_copied_without_symlinks_can_be_updated(measure, output_directory, tmp_path):
    measure("--mag-limit", 17)
    shutil.copytree(output_directory.rename(tmp_path / "original"), output_directory)
    assert "(measure 2)" in measure("--mag-limit", 19.5).out
    assert pq.read_table(output_directory / "catalogue/dataset", columns=["id"]).num_rows == 8


def test_every_selected_target_gets_a_row(measure, fields, output_directory, tmp_path):
    truth = pq.read_table(fields / "truth.parquet").sort_by("mag_r").to_pylist()
    first_truth, second_truth = (
        next(row for row in truth if row["field"] == field and row["kind"] != "star")
        for field in ("SIM-0001", "SIM-0002")
    )
    rows = [
        f"587722953303916935,{first_truth['ra']},{first_truth['dec']},1",
        f"=duplicate's ../id,{first_truth['ra']},{first_truth['dec']},1",
        f"second,{second_truth['ra']},{second_truth['dec']},1",
        "far,200,45,1",
        f"excluded,{second_truth['ra']},{second_truth['dec']},0",
    ]
    (table := tmp_path / "targets.csv").write_text("\n".join(["ID,RA,Dec,keep", *rows]))
    assert "1 lie off the images" in measure("--targets", table, "--where", "keep = 1").out
    run = splusdist.open_run(output_directory)
    assert len(run.catalogue()) == 4
    ids = ["587722953303916935", "=duplicate's ../id", "second", "far"]
    first, duplicate, second, uncovered = run.rows(ids).to_pylist()
    assert first["mag_r"] == duplicate["mag_r"] == pytest.approx(first_truth["mag_r"], abs=0.2)
    assert second["field"] == "SIM-0002"
    assert (uncovered["ra"], uncovered["field"], uncovered["mag_r"]) == (200, None, None)
    assert uncovered["flags"] == uncovered["flags_r"] == Flag.NOT_COVERED
    assert run.stamps(["far", "second"], 8).isnull().all(["band", "y", "x"]).values.tolist() == [
        1,
        0,
    ]
    with pytest.raises(splusdist.InputError, match="has no mask"):
        run.mask("far")

    # Only the second field covers the added row.
    assert "(measure 1)" in measure("--targets", table).out


@pytest.mark.parametrize(
    ("keyword", "offset", "patch_count"),
    [("CRPIX1", 20, 1), ("CRVAL2", 1, 2)],
    ids=["corrected astrometry", "same file names for another position"],
)
def test_overwritten_images_leave_no_stale_rows(
    measure, fields, output_directory, keyword, offset, patch_count
):
    measure(inputs=[fields / "SIM-0001_*"])
    for path in fields.glob("SIM-0001_*"):
        with fits.open(path, "update", disable_image_compression=True) as hdus:
            hdus[1].header[keyword] += offset
    result = measure(inputs=[fields / "SIM-0001_*"])
    assert ("replaces" in result.err) == (patch_count == 1)
    assert len(read_catalogue(output_directory)) == 4 * patch_count
    assert len(splusdist.open_run(output_directory).manifest.patches) == patch_count

    assert (
        len(list(output_directory.glob("patches/*"))) == 2
    )  # the previous version may still have readers
    measure("--until", "ingest", inputs=[fields / "SIM-0002_*"])
    measure("--mag-limit", 17, "--allow-loss", "--allow-mixed", inputs=[fields / "SIM-0001_*"])
    assert len(list(output_directory.glob("patches/SIM-0001*"))) == patch_count
    assert list(output_directory.glob("patches/SIM-0002*/*.done"))


def test_newer_output_format_is_rejected(measure, command, output_directory):
    measure("--until", "ingest")
    lock = output_directory / "splusdist.lock"
    assert lock.read_text() == "format 1\n"
    lock.write_text("format 2\n")
    for result in (
        measure(),
        command("status", output_directory),
        command("verify", output_directory),
    ):
        assert result.status == 2 and "written by a newer splusdist" in result.err


def test_changing_model_needs_no_images_and_reports_changes(
    measure, run, bundles, write_dust_map, undisturbed, fields, output_directory, tmp_path
):
    assert "does not exist" in run("-o", output_directory).err
    write_dust_map(dust := tmp_path / "dust.fits", 0.125)
    targets = undisturbed.select(["id", "ra", "dec"])
    pq.write_table(targets, table := tmp_path / "targets.parquet")
    measure("--targets", table, "--dust-map", dust, inputs=[fields / "SIM-0001_*"])
    before = read_catalogue(output_directory, "id", "mag_r", "ebv")

    result = run("-o", output_directory, "--model", bundles.classifier)
    assert result.status == 0 and "(infer 1)" in result.out and "will" not in result.err
    assert read_catalogue(output_directory, "id", "mag_r", "ebv") == before and len(before) == 8
    assert read_catalogue(output_directory, "p_round")["p_round"].null_count == 4
    assert splusdist.open_run(output_directory).manifest.settings["targets"] == str(table)
    assert "add --targets none" in run("-o", output_directory, "--mag-limit", 17).err

    result = run("-o", output_directory, "--model", bundles.classifier, "--model", bundles.encoder)
    assert "The embeddings of narrow will replace those of sorter" in result.err
    stderr = measure("--targets", "none", inputs=[fields / "SIM-0002_*"]).err
    assert "1 patch(es) (SIM-0001) on earlier targets" in stderr


def test_missing_sky_and_psf_models_are_reported_and_rebuilt(measure, command, output_directory):
    measure()
    path = min(output_directory.glob("patches/*/conditions-*.npz"))
    content = path.read_bytes()
    path.unlink()
    with pytest.raises(splusdist.InputError, match=f"{path.name} is missing"):
        splusdist.open_run(output_directory).open_modelled_cube(path.parent.name)
    verification = command("verify", output_directory)
    assert verification.status == 1 and path.name in verification.out + verification.err
    assert measure().status == 0
    assert path.read_bytes() == content
