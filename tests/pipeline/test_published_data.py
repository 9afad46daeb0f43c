"""A later command keeps what is published, or is rejected unless an option permits the change."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits

import splusdist
from splusdist.core.flags import Flag
from splusdist.pipeline.patches import inference, tasks
from tests.pipeline.inputs import write_targets, write_zero_points

FIRST_FIELD, SECOND_FIELD = "SIM-0001", "SIM-0002"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def first_inputs(fields):
    return [fields / f"{FIRST_FIELD}_*"]


@pytest.fixture
def second_inputs(fields):
    return [fields / f"{SECOND_FIELD}_*"]


@pytest.fixture
def classify(measure, bundles):
    return lambda *options, **inputs: measure(
        "--until", "infer", "--model", bundles.classifier, *options, **inputs
    )


@pytest.fixture
def remove(command, run, cluster, output_directory):
    return lambda *arguments: command(
        "remove", output_directory, *arguments, "--scheduler", cluster.scheduler_address
    )


def read_catalogue(output_directory, *columns):
    return splusdist.open_run(output_directory).catalogue(columns or None)


def read_provenance(output_directory):
    metadata = pq.read_schema(output_directory / "catalogue/dataset/_common_metadata").metadata
    return json.loads(metadata[b"provenance"])


def list_magnitudes(catalogue, band="r"):
    return catalogue.sort_by([("field", "ascending"), ("y", "ascending")])[f"mag_{band}"].to_numpy()


def delete_files(directory, pattern):
    paths = list(directory.glob(pattern))
    assert paths
    for path in paths:
        path.unlink()


def assert_rejected(run_command, output_directory, *fragments):
    """Assert that a run and its dry run exit with 2 and the same message, and publish nothing."""
    manifest = splusdist.open_run(output_directory).manifest
    dry_run, result = run_command("--dry-run"), run_command()
    assert dry_run.status == result.status == 2
    assert dry_run.err.partition("error:")[2] == result.err.partition("error:")[2]
    for fragment in fragments:
        assert fragment in result.err
    assert splusdist.open_run(output_directory).manifest == manifest


def fail_on_second_field(monkeypatch, function_name, module=tasks):
    """Make a stage function that `module` calls with a cube raise OSError for `SECOND_FIELD`."""
    original_function = getattr(module, function_name)

    def call_or_fail(cube, *arguments):
        if cube.field == SECOND_FIELD:
            raise OSError("injected fault")
        return original_function(cube, *arguments)

    monkeypatch.setattr(module, function_name, call_or_fail)


@pytest.mark.parametrize("source", ["images", "cube"])
def test_new_zero_points_apply_to_patches_outside_the_inputs(
    measure, command, fields, first_inputs, undisturbed, output_directory, tmp_path, source
):
    measure(*["--drop-cubes"] * (source == "images"))
    if source == "cube":
        delete_files(fields, f"{SECOND_FIELD}_*")
    table = write_zero_points(tmp_path / "shifted.csv", fields, shift=-0.3)
    result = measure("--zero-points", table, inputs=first_inputs)
    assert result.status == 0 and "2 published patch(es) will be measured again" in result.err
    actual = list_magnitudes(read_catalogue(output_directory))
    np.testing.assert_allclose(actual, list_magnitudes(undisturbed) - 0.3, atol=0.005)
    assert read_provenance(output_directory)["calibration"] == {
        "shifted.csv": [FIRST_FIELD, SECOND_FIELD]
    }
    assert bool(list(output_directory.glob(f"patches/{SECOND_FIELD}*/*.zarr"))) == (
        source == "cube"
    )
    assert command("verify", output_directory).status == 0
    assert "done already" in measure("--zero-points", table, inputs=first_inputs).out


@pytest.mark.parametrize("scenario", ["no pixels", "no row"])
def test_mixed_calibration_is_rejected_and_recorded_if_allowed(
    measure, fields, first_inputs, undisturbed, output_directory, tmp_path, scenario
):
    measure("--drop-cubes")
    if scenario == "no pixels":
        delete_files(fields, f"{SECOND_FIELD}_*")
    names = [FIRST_FIELD] if scenario == "no row" else [FIRST_FIELD, SECOND_FIELD]
    table = write_zero_points(tmp_path / "shifted.csv", fields, -0.3, names)

    def run_command(*options):
        return measure("--zero-points", table, *options, inputs=first_inputs)

    assert_rejected(run_command, output_directory, f"1 patch(es) ({SECOND_FIELD})", "--allow-mixed")
    assert run_command("--allow-mixed").status == 0
    shifts = list_magnitudes(read_catalogue(output_directory)) - list_magnitudes(undisturbed)
    np.testing.assert_allclose(shifts, [-0.3] * 4 + [0] * 4, atol=0.005)
    provenance = read_provenance(output_directory)
    assert provenance["calibration"] == {
        "shifted.csv": [FIRST_FIELD],
        "zero_points.csv": [SECOND_FIELD],
    }
    assert provenance["settings"]["zero_points"] == ["shifted.csv", "zero_points.csv"]


@pytest.mark.parametrize("source", ["same path", "headers"])
def test_table_that_corrects_only_some_fields_is_rejected(
    measure, run, fields, output_directory, tmp_path, source
):
    table = tmp_path / "table.csv"
    if source == "headers":
        for path in fields.glob("*.fz"):
            with fits.open(path, "update", disable_image_compression=True) as hdus:
                hdus[1].header["MAGZP"] = 23.6
        measure("--zero-points", "none")
    else:
        measure("--zero-points", write_zero_points(table, fields, 0))
    write_zero_points(table, fields, -0.3, [FIRST_FIELD])
    assert_rejected(
        lambda *options: run(
            "-o", output_directory, "--zero-points", table, "--until", "measure", *options
        ),
        output_directory,
        f"1 patch(es) ({SECOND_FIELD})",
    )


def test_field_overwritten_by_a_crop_is_rejected(measure, fields, output_directory):
    inputs = [fields / f"{FIRST_FIELD}_R_swp.fz"]
    measure(inputs=inputs)
    pixels, header = fits.getdata(inputs[0], header=True)
    header.update(CRPIX1=header["CRPIX1"] - 150, CRPIX2=header["CRPIX2"] - 150)
    fits.CompImageHDU(pixels[150:250, 150:250], header).writeto(inputs[0], overwrite=True)
    assert_rejected(
        lambda *options: measure(*options, inputs=inputs), output_directory, "by smaller ones"
    )


def test_model_that_needs_missing_bands_is_rejected(
    classify, run, fields, first_inputs, output_directory
):
    classify(inputs=[*first_inputs, fields / f"{SECOND_FIELD}_[GR]_*"])
    assert_rejected(
        lambda *options: run("-o", output_directory, "--model", "default", *options),
        output_directory,
        "lack bands",
    )


def test_discarded_predictions_are_not_dropped_silently(classify, measure, output_directory):
    classify()
    delete_files(output_directory, f"patches/{FIRST_FIELD}*/predictions-*")
    result = measure()
    assert result.status == 2 and "embeddings of 4 galaxies" in result.err
    assert "(infer 1)" in classify().out


def test_one_table_for_each_field_is_one_calibration_unless_they_disagree(
    measure, fields, first_inputs, second_inputs, undisturbed, output_directory, tmp_path
):
    measure(inputs=first_inputs)
    shifted = write_zero_points(tmp_path / "shifted.csv", fields, -0.3, [SECOND_FIELD])
    assert_rejected(
        lambda *options: measure("--zero-points", shifted, *options, inputs=second_inputs),
        output_directory,
        "zero_points.csv), which differ",
    )
    table = write_zero_points(tmp_path / "second.csv", fields, 0, [SECOND_FIELD])
    assert measure("--zero-points", table, inputs=second_inputs).status == 0
    assert "done already" in measure("--zero-points", table).out
    assert read_catalogue(output_directory) == undisturbed


def test_edited_inherited_table_does_not_recalibrate_other_patches_implicitly(
    measure, run, fields, first_inputs, second_inputs, output_directory
):
    measure(inputs=first_inputs)
    write_zero_points(fields / "zero_points.csv", fields, shift=-0.3)
    assert_rejected(
        lambda *options: run(
            *second_inputs, "-o", output_directory, "--until", "measure", *options
        ),
        output_directory,
        "pass --zero-points",
    )


def test_rows_that_new_zero_points_move_beyond_the_limit_are_reported(measure, fields, tmp_path):
    measure()
    result = measure("--zero-points", write_zero_points(tmp_path / "shifted.csv", fields, 0.3))
    assert result.status == 0 and "2 fewer than before" in result.out


def test_failed_recalibration_publishes_no_mix(
    measure, fields, output_directory, tmp_path, monkeypatch
):
    measure()
    fail_on_second_field(monkeypatch, "detect_candidates")
    result = measure("--zero-points", write_zero_points(tmp_path / "shifted.csv", fields, -0.3))
    assert result.status == 2 and "--allow-mixed" in result.err
    assert splusdist.open_run(output_directory).manifest.version == 1


@pytest.mark.parametrize("is_deleted", [False, True], ids=["omitted", "deleted"])
def test_omitted_bands_are_kept(classify, fields, output_directory, is_deleted):
    classify()
    before = read_catalogue(output_directory)
    if is_deleted:
        delete_files(fields, f"{FIRST_FIELD}_I_*")
    two_bands = [fields / f"{FIRST_FIELD}_[GR]_*"]
    assert "done already" in classify(inputs=two_bands).out
    assert read_catalogue(output_directory) == before

    path = fields / f"{FIRST_FIELD}_G_swp.fz"
    pixels, header = fits.getdata(path, header=True)
    path.unlink()
    fits.writeto(fields / f"{FIRST_FIELD}_G_swp.fits", 2 * pixels, header)
    assert "(ingest 1, measure 1, infer 1)" in classify(inputs=two_bands).out
    after = read_catalogue(output_directory)
    shifts = {band: list_magnitudes(after, band) - list_magnitudes(before, band) for band in "gri"}
    np.testing.assert_allclose(shifts["g"], [-0.753] * 4 + [0] * 4, atol=0.005)
    np.testing.assert_allclose([shifts["r"], shifts["i"]], 0, atol=0.005)
    assert after["p_round"].null_count == 0
    assert "done already" in classify(inputs=two_bands).out


def test_bands_on_separate_grids_are_kept(measure, fields, output_directory):
    for band, shift_px in (("G", 3), ("I", -5)):
        with fits.open(fields / f"{FIRST_FIELD}_{band}_swp.fz") as hdus:
            pixels, header = hdus[1].data, hdus[1].header
        header["CRPIX1"] += shift_px
        delete_files(fields, f"{FIRST_FIELD}_{band}_*")
        fits.writeto(
            fields / f"{FIRST_FIELD}_{band}_swp.fits", np.roll(pixels, shift_px, 1), header
        )
    measure()
    before = splusdist.open_run(output_directory)
    assert "done already" in measure(inputs=[fields / f"{FIRST_FIELD}_[GI]_*"]).out
    assert splusdist.open_run(output_directory).manifest == before.manifest


def test_unavailable_band_is_dropped_only_if_allowed(
    measure, fields, first_inputs, output_directory
):
    measure("--drop-cubes")
    delete_files(fields, f"{FIRST_FIELD}_I_*")
    assert "done already" in measure(inputs=first_inputs).out
    (fields / f"{FIRST_FIELD}_G_swp.fz").touch()
    assert_rejected(
        lambda *options: measure(*options, inputs=first_inputs),
        output_directory,
        "1 band(s) (i)",
        "--allow-loss",
    )
    assert measure("--allow-loss", inputs=first_inputs).status == 0
    assert read_catalogue(output_directory)["mag_i"].null_count == 4


def test_targets_replace_detections_only_if_allowed(
    measure, undisturbed, output_directory, tmp_path
):
    measure()
    table = write_targets(tmp_path / "one.csv", undisturbed[:1])
    assert_rejected(
        lambda *options: measure("--targets", table, *options),
        output_directory,
        "drop 8 of the 8 published rows",
        "--allow-loss",
    )
    assert measure("--targets", table, "--allow-loss").status == 0
    assert len(read_catalogue(output_directory)) == 1
    assert_rejected(
        lambda *options: measure("--targets", "none", *options), output_directory, "drop 1 of the 1"
    )


def test_mixed_selection_is_rejected_and_recorded_if_allowed(
    measure, run, first_inputs, second_inputs, output_directory
):
    measure("--mag-limit", 17, inputs=first_inputs)

    def run_command(*options):
        return measure("--mag-limit", 19.5, *options, inputs=second_inputs)

    assert_rejected(run_command, output_directory, "detections to r = 17", "--allow-mixed")
    assert run_command("--allow-mixed").status == 0
    assert read_provenance(output_directory)["selection"] == {
        "r < 17": [FIRST_FIELD],
        "r < 19.5": [SECOND_FIELD],
    }
    assert (
        "(measure 1)" in run("-o", output_directory, "--mag-limit", 19.5, "--until", "measure").out
    )
    assert len(read_catalogue(output_directory)) == 8


def test_targets_of_all_tables_are_kept(
    measure, first_inputs, second_inputs, undisturbed, output_directory, tmp_path
):
    in_first, in_second = (
        undisturbed.filter(pa.compute.field("field") == name)
        for name in (FIRST_FIELD, SECOND_FIELD)
    )
    off_image = {"id": "off-image", "ra": 200.0, "dec": 45.0}
    table = write_targets(tmp_path / "a.csv", in_first[:1], in_second[:1], [off_image])
    measure("--targets", table, inputs=first_inputs)
    table.unlink()
    other_table = write_targets(tmp_path / "b.csv", in_first[1:2], in_second[1:])
    assert measure("--targets", other_table, inputs=second_inputs).status == 0
    rows = read_catalogue(output_directory, "id", "flags", "mag_r").to_pylist()
    assert len(rows) == 7
    assert [row for row in rows if row["mag_r"] is None] == [
        {"id": "off-image", "flags": Flag.NOT_COVERED, "mag_r": None}
    ]
    assert read_provenance(output_directory)["settings"]["targets"] == ["a.csv", "b.csv"]

    write_targets(other_table, in_second[1:])
    assert_rejected(
        lambda *options: measure("--targets", other_table, *options, inputs=second_inputs),
        output_directory,
        "drop 1 of the 7",
    )
    reused_id = write_targets(tmp_path / "c.csv", [off_image | {"dec": 46.0}])
    assert_rejected(
        lambda *options: measure("--targets", reused_id, *options), output_directory, "two targets"
    )
    write_targets(other_table, in_first[1:2], in_second[1:], [off_image])
    assert measure("--targets", other_table).status == 0
    write_targets(other_table, in_first[1:2], in_second[1:], [off_image | {"dec": 46.0}])
    assert_rejected(
        lambda *options: measure("--targets", other_table, *options), output_directory, "drop 1 of"
    )


def test_classes_survive_another_limit_without_inference(
    classify, measure, command, output_directory
):
    classify()
    before = splusdist.open_run(output_directory).catalogue()
    assert_rejected(
        lambda *options: measure("--mag-limit", 17, *options), output_directory, "drop 4 of the 8"
    )
    assert measure("--mag-limit", 17, "--allow-loss").status == 0
    assert read_catalogue(output_directory) == before.filter(pa.compute.field("mag_r") < 17)
    assert (
        len(splusdist.open_run(output_directory).index) == 4
        and command("verify", output_directory).status == 0
    )
    assert measure("--mag-limit", 19.5).status == 0
    assert read_catalogue(output_directory) == before
    assert measure("--mag-limit", 20).status == 0
    assert splusdist.open_run(output_directory).rows(before["id"]) == before
    assert "(infer 2)" in classify().out


def test_classes_survive_a_better_detection_without_inference(
    classify, measure, fields, first_inputs, output_directory
):
    neighbour = fields.parent / "neighbour"
    neighbour.mkdir()
    for band in "GR":
        pixels, header = fits.getdata(fields / f"{FIRST_FIELD}_{band}_swp.fz", header=True)
        header.update(OBJECT="NEIGHBOUR", MAGZP=23.6)
        fits.writeto(neighbour / f"a_{band}.fits", pixels, header)
    classify(inputs=[neighbour])
    before = read_catalogue(output_directory, "id", "p_round")
    measure(inputs=first_inputs)
    after = splusdist.open_run(output_directory).rows(before["id"], ["field", "p_round"])
    assert after["field"].to_pylist() == [FIRST_FIELD] * 4
    assert after["p_round"] == before["p_round"] and before["p_round"].null_count == 0


def test_new_model_reads_recorded_images_or_is_rejected(
    classify, run, bundles, fields, output_directory
):
    classify("--drop-cubes")
    assert "(ingest 2, infer 2)" in run("-o", output_directory, "--model", bundles.encoder).out
    assert not list(output_directory.rglob("*.zarr"))
    run("-o", output_directory, "--model", bundles.other_encoder)
    delete_files(fields, f"{SECOND_FIELD}_*")
    assert "done already" in run("-o", output_directory, "--model", bundles.encoder).out
    delete_files(output_directory, f"patches/{SECOND_FIELD}*/stamps-*")
    assert_rejected(
        lambda *options: run("-o", output_directory, "--model", "default", *options),
        output_directory,
        "embeddings of 4 galaxies",
        "--allow-loss",
    )


def test_failed_inference_drops_no_published_class(
    classify, run, bundles, output_directory, monkeypatch
):
    classify()
    fail_on_second_field(monkeypatch, "run_inference", inference)
    result = run("-o", output_directory, "--model", bundles.encoder)
    assert result.status == 2 and "--allow-loss" in result.err
    assert splusdist.open_run(output_directory).manifest.version == 1


def test_interrupted_first_run_resumes_with_its_options(
    measure, run, bundles, fields, undisturbed, output_directory, tmp_path, monkeypatch
):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    table = write_targets(tmp_path / "targets.csv", undisturbed[:3])
    with monkeypatch.context() as patch:
        patch.setattr("splusdist.pipeline.driver.process_patches", raise_interrupt)
        result = measure("--targets", table, "--until", "infer", "--model", bundles.classifier)
    assert result.status == 130
    assert run(fields, "-o", output_directory).status == 0
    catalogue = read_catalogue(output_directory, "id", "p_round")
    assert sorted(catalogue["id"].to_pylist()) == sorted(pa.csv.read_csv(table)["id"].to_pylist())
    assert catalogue["p_round"].null_count == 0


def test_exported_stamps_change_nothing(measure, command, fields, undisturbed, output_directory):
    measure()
    assert (
        command("stamps", output_directory, "--where", "true", "-o", fields / "stamps").status == 0
    )
    result = measure()
    assert result.status == 0 and "Skipped 24 file(s) that splusdist exported" in result.err
    assert read_catalogue(output_directory) == undisturbed


def test_cutouts_do_not_displace_their_field_and_can_be_removed(
    measure, remove, command, fields, undisturbed, output_directory, tmp_path
):
    measure()
    command("stamps", output_directory, "--where", "true", "-o", tmp_path / "stamps")
    assert measure(inputs=sorted((tmp_path / "stamps").glob("*.fits"))).status == 0
    run = splusdist.open_run(output_directory)
    assert len(run.manifest.patches) == 10 and run.catalogue() == undisturbed

    cutouts = run.manifest.patches.keys() - set(undisturbed["patch"].to_pylist())
    assert remove(*(f"--patch={name}" for name in cutouts)).status == 0
    assert len(splusdist.open_run(output_directory).manifest.patches) == 2
    assert read_catalogue(output_directory) == undisturbed


def test_remove_publishes_a_version_without_the_field(
    classify, remove, command, fields, output_directory
):
    classify()
    expected = splusdist.open_run(output_directory).catalogue(where=f"field = '{FIRST_FIELD}'")
    shutil.rmtree(fields)
    for arguments, message in (
        ([], "--field or --patch"),
        (["--field", "SIM-0003"], "no field 'SIM-0003'"),
        (["--patch", FIRST_FIELD], "no patch"),
        (["--field", FIRST_FIELD, "--field", SECOND_FIELD], "every patch"),
    ):
        result = remove(*arguments)
        assert result.status == 2 and message in result.err
    assert "1 patch(es) with 4 galaxies" in remove("--field", SECOND_FIELD, "--dry-run").out
    assert splusdist.open_run(output_directory).manifest.version == 1

    assert remove("--field", "sim_0002").status == 0
    run = splusdist.open_run(output_directory)
    assert run.catalogue() == expected and len(run.index) == 4
    assert command("verify", output_directory).status == 0
    assert SECOND_FIELD not in command("status", output_directory).out


def test_each_cutout_of_an_overwritten_file_is_replaced(
    measure, fields, output_directory, tmp_path
):
    def write_cutouts(shift_px):
        hdus = [fits.PrimaryHDU()]
        for name in (FIRST_FIELD, SECOND_FIELD):
            pixels, header = fits.getdata(fields / f"{name}_R_swp.fz", header=True)
            header["CRPIX1"] += shift_px
            hdus.append(fits.ImageHDU(pixels, header))
        fits.HDUList(hdus).writeto(tmp_path / "cutouts.fits", overwrite=True)
        return [tmp_path / "cutouts.fits"]

    measure(inputs=write_cutouts(0))
    names = splusdist.open_run(output_directory).manifest.patches.keys()
    assert measure(inputs=write_cutouts(20)).err.count("replaces") == 2
    patches = splusdist.open_run(output_directory).manifest.patches
    assert len(patches) == 2 and not names & patches.keys()


@pytest.mark.parametrize("defect", ["noise only", "wrong zero point"])
def test_field_without_any_detection_is_a_fault(
    measure, write_fits, fields, output_directory, defect
):
    rng = np.random.default_rng(0)
    pixels = rng.normal(0, 1, (1500, 1500) if defect == "wrong zero point" else (200, 200))
    if defect == "wrong zero point":
        y, x = np.indices(pixels.shape)
        pixels += 20 * np.exp(-np.hypot(x - 700, y - 700) / 5)
    write_fits(fields / "empty_R.fits", pixels, MAGZP=33.0)
    result = measure()
    assert result.status == 1 and "STRIPE82-0001 failed" in result.err
    assert "yield no detection" in result.err
    assert splusdist.open_run(output_directory).fields == [FIRST_FIELD, SECOND_FIELD]
