"""Detection and measurement on cubes that contain difficult cases."""

import math

import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.wcs import WCS

import splusdist
from benchmarks.mocks import simulate_mock
from splusdist.core.bands import BANDS
from splusdist.core.flags import Flag
from splusdist.kernels.image.psf import render_moffat
from splusdist.kernels.segmentation.masks import Masks
from splusdist.stages.conditions import model_cube
from splusdist.stages.detect import detect_candidates
from splusdist.stages.measure import measure_candidates, measure_galaxies
from splusdist.stages.model_image import render_sersic_model
from splusdist.stores.cubes.cube import Box, open_cube

SIGMA, FWHM = 0.054, 1.4 / 0.55


@pytest.fixture
def make_cube(make_cube):
    return lambda *arguments, **options: model_cube(make_cube(*arguments, **options))


def convert_to_flux(mag):
    return 10 ** (-0.4 * (mag - 22.5))


def add_stamp(image, stamp, x, y):
    y0, x0 = y - len(stamp) // 2, x - len(stamp) // 2
    image[y0 : y0 + len(stamp), x0 : x0 + len(stamp)] += stamp


def add_noise(model, seed=0):
    return model + np.random.default_rng(seed).normal(size=model.shape) * np.sqrt(
        SIGMA**2 + np.maximum(model, 0) / 300
    )


def detect_and_measure(cube):
    rows = measure_candidates(cube, detect_candidates(cube, Box(0, 9999, 0, 9999), 19.5), 19.5)[
        0
    ].to_pylist()
    return list({(round(row["x"]), round(row["y"])): row for row in rows}.values())


def test_giant_clumpy_spiral_across_blocks_yields_one_row(make_cube):
    rng = np.random.default_rng(1)
    y, x = np.mgrid[-1000:1100, -1030:1070]
    r = np.hypot(x, y / 0.75) + 2
    arms = 1 + 0.7 * np.cos(2 * (np.arctan2(y / 0.75, x) - 2 * np.log(r)))
    model = 6 * np.exp(-r / 110) * arms + 60 * np.exp(-np.sqrt(r / 4))
    knot_positions = np.argwhere((arms > 1.5) & (r > 60) & (r < 420))
    for knot_y, knot_x in knot_positions[rng.integers(len(knot_positions), size=60)]:
        add_stamp(
            model,
            render_moffat(rng.uniform(4, 9), 3, 61) * convert_to_flux(rng.uniform(17.3, 20)),
            knot_x,
            knot_y,
        )
    (row,) = detect_and_measure(make_cube(add_noise(model)[None], ["r"]))
    assert (row["x"], row["y"]) == pytest.approx((1030, 1000), abs=1)
    assert row["flux_r"] == pytest.approx(model.sum(), rel=0.1)
    assert Masks.from_bytes(row["mask"]).target.sum(axis=1).max() > 1100


@pytest.mark.parametrize(("star_mag", "distance"), [(15, 11), (17, 9), (13, 25), (10, 40)])
def test_galaxy_is_measured_and_superposed_star_is_rejected(make_cube, star_mag, distance):
    model = simulate_mock(2, mag=14, n=1, rhalf=20, fwhm=1.4, size=400).galaxy
    add_stamp(model, render_moffat(FWHM, 3, 201) * convert_to_flux(star_mag), 200 + distance, 200)
    image = np.minimum(add_noise(model), 580)
    (row,) = detect_and_measure(make_cube(image[None], ["r"], saturation=580))
    assert (row["x"], row["y"]) == pytest.approx((199.5, 199.5), abs=1)
    assert row["mag_r"] == pytest.approx(14.05, abs=0.1)


def test_companion_is_measured_without_host_flux(make_cube):
    model = simulate_mock(2, mag=13, n=2, rhalf=22, fwhm=1.4, size=400).galaxy
    add_stamp(model, simulate_mock(3, mag=16.5, n=1, rhalf=4, fwhm=1.4, size=81).galaxy, 255, 215)
    host, companion = sorted(
        detect_and_measure(make_cube(add_noise(model)[None], ["r"])), key=lambda row: row["mag_r"]
    )
    assert (host["mag_r"], companion["mag_r"]) == pytest.approx((13.1, 16.55), abs=0.12)


def test_compact_companion_is_detected_and_star_pair_is_rejected(make_cube):
    model = simulate_mock(2, mag=13.8, n=3, rhalf=20, fwhm=1.4, size=400).galaxy
    add_stamp(model, simulate_mock(3, mag=16.7, n=2, rhalf=5, fwhm=1.4, size=81).galaxy, 224, 200)
    for x in (50, 53):
        add_stamp(model, render_moffat(FWHM, 3, 41) * convert_to_flux(18), x, 60)
    rows = detect_and_measure(make_cube(add_noise(model)[None], ["r"]))
    assert sorted(row["x"] for row in rows) == pytest.approx([199.5, 224], abs=1)


def test_real_spiral_is_not_over_deblended(make_cube, real_data):
    names = {"g": "G", "r": "R", "j0660": "F660", "i": "I"}
    directory = real_data / "splus-s24s32"
    image = np.stack([fits.getdata(next(directory.glob(f"*_{n}.fits.fz"))) for n in names.values()])
    image *= np.float32([0.34, 0.36, 3.5, 0.43])[:, None, None]
    rows = detect_and_measure(make_cube(image, list(names), sky_sigma=0.06, psf_fwhm=2.0))
    centres = sorted((row["x"], row["y"]) for row in rows)
    np.testing.assert_allclose(centres, [(33, 119), (150.5, 150.3)], atol=1.5)


def test_every_target_gets_a_row_and_bands_are_flagged_independently(make_cube):
    model = np.zeros((256, 400))
    add_stamp(model, simulate_mock(4, mag=15.5, n=1, fwhm=1.4, size=129).galaxy, 100, 128)
    image = np.stack(
        [add_noise(model * factor, seed) for seed, factor in enumerate((0, 1, 1, 1, 1))]
    )
    image[1], image[3, 126:131, 98:103], image[:, :, 340:] = np.nan, np.nan, np.nan
    saturation = [np.nan] * 4 + [image[4, 128, 100]]
    cube = make_cube(image + 0.02, ["u", "g", "r", "i", "z"], saturation=saturation)
    targets = [(100, 128), (250, 128), (380, 128), (-50, 9), (np.nan, 0)]
    galaxy, blank, *outside = measure_galaxies(cube, np.array(targets)).to_pylist()
    flags = [galaxy[f"flags_{band}"] for band in "ugriz"]
    assert flags == [Flag.NO_SIGNAL, Flag.NOT_COVERED, 0, Flag.RUINED, Flag.SATURATED]
    assert galaxy["mag_r"] == pytest.approx(15.55, abs=0.05)  # despite the residual sky
    assert abs(galaxy["flux_u"]) < 3 * galaxy["flux_err_u"]
    assert galaxy["gini_u"] is galaxy["flux_g"] is galaxy["flux_i"] is None
    assert blank["flags"] == Flag.NO_SIGNAL
    assert abs(blank["flux_r"]) < 3 * blank["flux_err_r"]
    assert [(row["flags"], row["flux_r"]) for row in outside] == [(Flag.NOT_COVERED, None)] * 3


@pytest.mark.parametrize(("east", "north"), [(-1, 1j), (1, 1j), (1j, 1), (-0.6 + 0.8j, 0.8 + 0.6j)])
def test_position_angles_are_converted_through_the_wcs(make_cube, east, north):
    model = simulate_mock(5, mag=15, n=1, rhalf=6, fwhm=1.4).galaxy
    add_stamp(
        model, render_moffat(16, 4, 81) * convert_to_flux(17.5), 148, 128
    )  # a lobe towards +x
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [0.0, -40.0]
    wcs.wcs.cd = np.array([[east.real, east.imag], [north.real, north.imag]]) * 0.55 / 3600
    (row,) = detect_and_measure(make_cube(add_noise(model)[None], ["r"], wcs=wcs))
    expected = np.degrees(np.arctan2(-east.real, -north.real))
    assert abs((row["trail_pa_r"] - expected + 180) % 360 - 180) < 10


def test_uncalibrated_cube_has_shapes_but_no_fluxes(make_cube):
    cube = make_cube(
        simulate_mock(6, fwhm=1.4).image[None], ["r"], calibrated=False, psf_fwhm=np.nan
    )
    (row,) = detect_and_measure(cube)
    assert row["flags"] & ~Flag.LOW_SIGNAL == Flag.UNCALIBRATED | Flag.NO_PSF
    assert row["mag_r"] is row["flux_circ_r"] is None
    assert 0.4 < row["gini_r"] < 0.7


def test_stars_are_rejected_if_seeing_is_worse_than_in_header(make_cube):
    model = simulate_mock(7, mag=16, n=1, fwhm=1.9, size=400).galaxy
    for index, mag in enumerate(np.linspace(14, 19, 10)):
        add_stamp(
            model,
            render_moffat(1.9 / 0.55, 3, 61) * convert_to_flux(mag),
            40 + 80 * (index % 5),
            50 + 300 * (index // 5),
        )
    (row,) = detect_and_measure(make_cube(add_noise(model)[None], ["r"], psf_fwhm=1.4))
    assert (row["x"], row["y"]) == pytest.approx((199.5, 199.5), abs=1)


def test_equal_pair_has_correct_magnitudes(make_cube):
    model = np.zeros((256, 256))
    for x in (120, 134):
        add_stamp(model, simulate_mock(3, mag=15.5, n=1, rhalf=4, fwhm=1.4, size=81).galaxy, x, 128)
    rows = detect_and_measure(make_cube(add_noise(model)[None], ["r"]))
    assert [row["mag_r"] for row in rows] == pytest.approx([15.55, 15.55], abs=0.1)


def test_ring_is_segmented_with_its_core(make_cube):
    r = np.hypot(*np.mgrid[-128:128, -128:128])
    model = 8 * np.exp(-r / 3) + 0.8 * np.exp(-0.5 * ((r - 22) / 3) ** 2)
    (row,) = detect_and_measure(make_cube(add_noise(model)[None], ["r"]))
    masks = Masks.from_bytes(row["mask"])
    (y, x), (ny, nx) = masks.origin, masks.target.shape
    assert model[y : y + ny, x : x + nx][masks.target].sum() > 0.95 * model.sum()
    assert row["flux_r"] == pytest.approx(model.sum(), rel=0.06)


def test_galaxy_with_bright_nucleus_is_not_rejected_as_star(make_cube):
    model = simulate_mock(3, mag=15, n=1, rhalf=12, fwhm=1.4, size=257).galaxy
    add_stamp(model, render_moffat(FWHM, 3, 101) * convert_to_flux(15), 128, 128)
    assert len(detect_and_measure(make_cube(add_noise(model)[None], ["r"]))) == 1


@pytest.mark.parametrize("hole", [np.s_[1, 127, 127], np.s_[1, 60:200, 60:200]])
def test_galaxy_with_missing_r_pixels_keeps_its_row(make_cube, hole):
    image = np.stack([simulate_mock(4, mag=16, fwhm=1.4, band=band).image for band in "gri"])
    image[hole] = np.nan
    (row,) = detect_and_measure(make_cube(image, list("gri")))
    assert row["flags"] & (Flag.RUINED | Flag.NOT_COVERED)
    assert (row["mag_r"], row["flags_i"] & ~Flag.LOW_SIGNAL) == (None, 0)


def test_colours_are_corrected_when_only_the_seeing_of_r_is_unknown(make_cube):
    seeing = {"g": 2.2, "r": 1.4, "i": 1.0}
    mocks = [
        simulate_mock(4, mag=15, rhalf=2, fwhm=fwhm, band=band) for band, fwhm in seeing.items()
    ]
    cube = make_cube(
        np.stack([mock.image for mock in mocks]), list(seeing), psf_fwhm=[2.2, np.nan, 1]
    )
    (row,) = detect_and_measure(cube)
    assert row["mag_g"] - row["mag_i"] == pytest.approx(mocks[1].truth["g_i"], abs=0.03)


@pytest.mark.parametrize("n", [1, 4])
def test_sersic_model_residuals_match_noise(make_cube, n):
    mock = simulate_mock(6, mag=15, n=n, fwhm=1.4)
    cube = make_cube(mock.image[None], ["r"])
    (row,) = detect_and_measure(cube)
    box = Box(100, 150, 90, 170)
    residual = (cube.read_window(box)[0] - render_sersic_model(cube, row, "r", box)) / mock.sigma[
        100:150, 90:170
    ]
    assert abs(residual.mean()) < 0.1
    assert residual.std() < 1.1
    assert render_sersic_model(cube, row, "g", box) is None


def test_bright_demo_galaxies_next_to_stars_are_detected(finished_run):
    """Cover a sep peak that is on the star, and a galaxy and star that point to each other."""
    truth = pq.read_table(finished_run / "simulated/truth.parquet").to_pylist()
    for url in finished_run.glob("patches/*/cube-*.zarr"):
        cube = model_cube(open_cube(url))
        field_sources = [source for source in truth if source["field"] == cube.field]
        stars = [(star["x"], star["y"]) for star in field_sources if star["kind"] == "star"]
        candidates = detect_candidates(cube, Box(0, 9999, 0, 9999), 19.5)
        for source in field_sources:
            position = source["x"], source["y"]
            is_crowded = min(math.dist(position, star) for star in stars) < 32
            is_exposed = np.isfinite(
                cube.read_overview()[int(position[1]) // 8, int(position[0]) // 8]
            )
            if source["kind"] != "star" and source["mag_r"] < 17.3 and is_crowded and is_exposed:
                nearby_candidates = candidates.filter(
                    [
                        math.dist(position, (row["x"], row["y"])) < 20
                        for row in candidates.to_pylist()
                    ]
                )
                rows = measure_candidates(cube, nearby_candidates, 19.5)[0].to_pylist()
                assert any(math.dist(position, (row["x"], row["y"])) < 5 for row in rows), position


def test_similar_compact_galaxies_do_not_define_stellar_locus(make_cube):
    model = np.zeros((200, 500))
    for index, mag in enumerate(np.linspace(17.5, 18, 10)):
        compact = simulate_mock(index, mag=mag, n=1, rhalf=1.4, fwhm=1.4, size=61).galaxy
        add_stamp(model, compact, 50 + 100 * (index % 5), 50 + 100 * (index // 5))
    cube = make_cube(add_noise(model)[None], ["r"])
    assert detect_candidates(cube, Box(0, 9999, 0, 9999), 19.5)["reason"].null_count >= 8


@pytest.mark.parametrize(
    ("flux_fraction", "distance", "is_flagged"),
    [(0, 0, False), (0.2, 3, True), (0.1, 4, True), (1, 3, True)],
)
@pytest.mark.parametrize("n", [1, 4])
def test_star_blended_with_centre_is_flagged(make_cube, n, flux_fraction, distance, is_flagged):
    mock = simulate_mock(3, mag=15.5, n=n, rhalf=8, fwhm=1.4, size=257)
    model = mock.galaxy.copy()
    add_stamp(
        model,
        render_moffat(FWHM, 3, 61) * flux_fraction * convert_to_flux(15.5),
        128 + distance,
        128,
    )
    image = add_noise(model)
    (row,) = measure_galaxies(make_cube(image[None], ["r"]), [(128, 128)]).to_pylist()
    for flags in (row["flags"], splusdist.measure(image, mock.psf)["flags"]):
        assert bool(flags & (Flag.CLUMP | Flag.BLENDED)) == is_flagged


@pytest.mark.parametrize("slope", [-0.05, 0, 0.1])
def test_galaxy_of_any_colour_is_not_rejected_as_transient(make_cube, slope):
    model = simulate_mock(3, mag=15, n=1, fwhm=1.4, size=161).galaxy
    image = np.stack([add_noise(model * (1 + slope * index), index) for index in range(len(BANDS))])
    assert len(detect_and_measure(make_cube(image, list(BANDS)))) == 1
