"""The pipeline on S-PLUS images, compared with the survey's published values."""

import csv
import shutil

import lsdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord

import splusdist
from splusdist.cli.main import main

REFERENCE_POSITION = SkyCoord(0.128628, -1.213017, unit="deg")


def find_nearest_row(catalogue, position):
    """Return the nearest row, and its separation in arcsec."""
    rows = SkyCoord(catalogue["ra"].to_numpy(), catalogue["dec"].to_numpy(), unit="deg")
    separations = position.separation(rows).arcsec
    return catalogue.take([separations.argmin()]).to_pylist()[0], separations.min()


@pytest.fixture(scope="module")
def calibration(real_data):
    return "--zero-points", str(real_data / "splus-tables/zero-points/iDR4_zero-points.csv")


@pytest.fixture(scope="module")
def output_directory(real_data, calibration, cluster, tmp_path_factory):
    """A run on all four data sets, with the default model."""
    output_directory = tmp_path_factory.mktemp("real")
    inputs = [str(path) for path in (real_data / "splus-stripe82-0001").glob("*.fits")]
    inputs += [str(real_data / f"splus-{name}") for name in ("s24s32", "stamps", "stripe82-blank")]
    arguments = [
        *inputs,
        *calibration,
        "-o",
        str(output_directory),
        "--scheduler",
        cluster.scheduler_address,
    ]
    assert main(["run", *arguments]) == 0
    return output_directory


def test_reference_galaxy_matches_survey_magnitude_and_colour(output_directory):
    galaxy, separation = find_nearest_row(
        splusdist.open_run(output_directory).catalogue(), REFERENCE_POSITION
    )
    assert separation < 0.5 and galaxy["field"] == "STRIPE82-0001"
    assert 15.8 < galaxy["mag_r"] < 16.3
    assert galaxy["mag_g"] - galaxy["mag_i"] == pytest.approx(1.06, abs=0.12)
    assert 4 < galaxy["sersic_n_r"] < 6.5
    assert galaxy["component_count"] == 2
    assert galaxy["mag_total_r"] == pytest.approx(galaxy["mag_r"], abs=0.25)
    assert galaxy["p_spiral"] + galaxy["p_early"] == pytest.approx(1, abs=1e-3)


def test_cube_stamp_and_mask_are_consistent(output_directory):
    run = splusdist.open_run(output_directory)
    galaxy, _ = find_nearest_row(run.catalogue(), REFERENCE_POSITION)
    r_image = run.cube("STRIPE82_0001").image.sel(band="r").values
    y, x = np.indices(r_image.shape)
    flux = r_image[np.hypot(x - 126.7, y - 126.5) < 30].sum()
    assert 22.5 - 2.5 * np.log10(flux) == pytest.approx(16.15, abs=0.02)

    stamp = run.stamps([galaxy["id"]], size=300).sel(id=galaxy["id"], band="r")
    np.testing.assert_allclose(
        stamp[-stamp.y0.item() :, -stamp.x0.item() :][:256, :256], r_image, 2e-7
    )
    assert np.isnan(stamp[0]).all() and stamp[150, 150] > 0.8 * stamp[140:160, 140:160].max()

    masks = run.mask(galaxy["id"])
    target_pixels = np.argwhere(masks.target) + masks.origin
    assert [126, 127] in target_pixels.tolist()
    assert 22.5 - 2.5 * np.log10(r_image[tuple(target_pixels.T)].sum()) == pytest.approx(
        16.15, abs=0.35
    )


def test_two_band_stamps_of_five_fields_are_measured(output_directory, real_data):
    catalogue = splusdist.open_run(output_directory).catalogue()
    for row in csv.DictReader((real_data / "splus-stamps/dr4_dual_rows.csv").open()):
        galaxy, separation = find_nearest_row(
            catalogue, SkyCoord(row["RA_dual"], row["DEC_dual"], unit="deg")
        )
        assert separation < 1.5
        colour = float(row["g_auto_dual"]) - float(row["r_auto_dual"])
        assert galaxy["mag_g"] - galaxy["mag_r"] == pytest.approx(colour, abs=0.1)
        assert galaxy["mag_i"] is None and galaxy["flags_i"] == splusdist.Flag.NOT_COVERED


def test_inclined_spiral_is_brightest_in_its_field(output_directory):
    run = splusdist.open_run(output_directory)
    galaxies = run.catalogue(["x", "y", "mag_r"], "field = 'SPLUS-s24s32'").sort_by("mag_r")
    assert galaxies.to_pylist()[0] == pytest.approx({"x": 150.5, "y": 150.3, "mag_r": 13.3}, 0.015)


def test_field_with_two_cutouts_has_two_cubes(output_directory):
    run = splusdist.open_run(output_directory)
    with pytest.raises(splusdist.InputError, match="several cubes of STRIPE82-0002"):
        run.cube("STRIPE82-0002")
    names = [name for name in run.manifest.patches if name.startswith("STRIPE82-0002")]
    assert sorted(run.cube(name).image.shape for name in names) == [(2, 100, 100), (12, 250, 250)]


def test_lsdb_finds_galaxies_on_both_sides_of_ra_zero(output_directory):
    cone = lsdb.ConeSearch(ra=359.0, dec=0.0, radius_arcsec=2 * 3600)
    cone_rows = lsdb.open_catalog(
        output_directory / "catalogue", columns=["id"], search_filter=cone
    ).compute()
    catalogue = pq.read_table(
        output_directory / "catalogue/dataset", columns=["id", "ra", "dec"]
    ).to_pandas()
    separations = SkyCoord(catalogue.ra, catalogue.dec, unit="deg").separation(SkyCoord("359d 0d"))
    assert set(cone_rows["id"]) == set(catalogue.id[separations.deg < 2])
    assert (
        cone_rows["ra"].min() < 1
        and cone_rows["ra"].max() > 357
        and len(cone_rows) < len(catalogue)
    )


def test_blank_patch_yields_valid_empty_catalogue(run, command, real_data, calibration, tmp_path):
    assert run(real_data / "splus-stripe82-blank", *calibration, "-o", tmp_path).status == 0
    assert (
        command("query", tmp_path, "SELECT id, p_spiral FROM galaxies").out == '"id","p_spiral"\n'
    )
    assert "mag_r" in pq.read_table(tmp_path / "catalogue/dataset").column_names
    assert len(lsdb.open_catalog(tmp_path / "catalogue", columns=["id"]).compute()) == 0


def test_uncalibrated_run_has_shapes_and_no_magnitudes(run, output_directory, real_data, tmp_path):
    for path in (real_data / "splus-stamps").glob("*0168*"):
        shutil.copy(path, tmp_path)
    assert run(tmp_path, "--uncalibrated", "-o", tmp_path / "out").status == 0
    (expected,) = (
        splusdist.open_run(output_directory).catalogue(where="field = 'STRIPE82-0168'").to_pylist()
    )
    position = SkyCoord(expected["ra"], expected["dec"], unit="deg")
    galaxy, _ = find_nearest_row(splusdist.open_run(tmp_path / "out").catalogue(), position)
    assert galaxy["mag_r"] is None and galaxy["flags_r"] & splusdist.Flag.UNCALIBRATED
    assert galaxy["concentration_r"] == pytest.approx(expected["concentration_r"], rel=0.02)
