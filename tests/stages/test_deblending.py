"""Blends, stars and flags, on GalSim scenes and on real pixels."""

import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import splusdist
from benchmarks.real_sky.drawing import SATURATION, Galaxy, Scene, Star, draw_band
from benchmarks.real_sky.scenes import build_crowded_scene, build_pair_scene
from splusdist.core.flags import Flag
from splusdist.core.rejections import Rejection
from splusdist.kernels.image.psf import render_moffat
from splusdist.pipeline.publish.detections import remove_duplicate_detections
from splusdist.stages.conditions import model_cube
from splusdist.stages.detect import detect_candidates
from splusdist.stages.measure import measure_candidates, measure_galaxies
from splusdist.stores.cubes.cube import Box

SIGMA = {"g": 0.047, "r": 0.054, "i": 0.080}


@pytest.fixture(scope="module")
def measure_image(make_cube):
    """A function that returns the rows, brightest first, and the rejections of an image."""

    def measure_image(image, bands="r", mag_limit=19.5, **overrides):
        overrides = {"sky_sigma": [SIGMA[band] for band in bands], **overrides}
        cube = model_cube(make_cube(image.reshape(-1, *image.shape[-2:]), list(bands), **overrides))
        candidates = detect_candidates(cube, Box(0, 9999, 0, 9999), mag_limit)
        galaxies, rejections = measure_candidates(cube, candidates, mag_limit)
        rows = remove_duplicate_detections(galaxies).to_pylist()
        return sorted(rows, key=lambda row: row["mag_r"] or 0), rejections.to_pylist()

    return measure_image


@pytest.fixture(scope="module")
def measure_scene(measure_image):
    def measure_scene(scene):
        image = np.stack([draw_band(scene, band) for band in scene.bands])
        return measure_image(image, scene.bands, saturation=SATURATION)

    return measure_scene


def build_disc(x=100, y=100, mag=16, rhalf=4, n=1, g_i=1.0):
    return Galaxy(x, y, mag, g_i, n, rhalf, ellip=0.2, theta=1.0)


def build_scene(galaxies, stars=(), bands="r", size=200, **options):
    return Scene((size, size), list(galaxies), list(stars), 0, bands, **options)


def find_row(rows, source, radius_px=3):
    matches = (row for row in rows if math.dist((row["x"], row["y"]), source[:2]) < radius_px)
    return next(matches, None)


def test_close_pairs_get_their_own_rows(measure_scene):
    scene = build_pair_scene(seed=7, count=16, bands="r")
    rows, _ = measure_scene(scene)
    matches = [find_row(rows, galaxy) for galaxy in scene.galaxies]
    assert len(rows) == len(list(filter(None, matches))) >= 31
    errors = [
        (abs(row["sersic_mag_r"] - galaxy.mag), row["flags"])
        for galaxy, row in zip(scene.galaxies, matches, strict=True)
        if row
    ]
    assert np.mean([error < 0.15 for error, _ in errors]) >= 0.9
    assert all(flags for error, flags in errors if error > 0.3)


def test_each_galaxy_of_a_pair_keeps_its_colour(measure_scene):
    pair = build_disc(94, mag=16, g_i=0.7), build_disc(106, mag=16.6, rhalf=2.5, g_i=1.4)
    rows, _ = measure_scene(build_scene(pair, bands="gri"))
    assert [row["mag_r"] for row in rows] == pytest.approx([16.04, 16.64], abs=0.05)
    assert [row["mag_g"] - row["mag_i"] for row in rows] == pytest.approx([0.7, 1.4], abs=0.04)


@settings(max_examples=12)
@given(st.floats(5, 14), st.floats(0, 0.8), st.floats(0, math.pi))
def test_blend_has_correct_fluxes_or_a_flag(measure_scene, separation_px, mag_difference, angle):
    dx, dy = separation_px * math.cos(angle), separation_px * math.sin(angle)
    pair = build_disc(rhalf=3, n=2), build_disc(100 + dx, 100 + dy, 16 + mag_difference, 3, n=2)
    rows, _ = measure_scene(build_scene(pair))
    assert rows
    for galaxy, row in zip(pair, rows, strict=False):
        is_correct = abs(row["sersic_mag_r"] - galaxy.mag) < 0.3
        assert is_correct or row["flags"]


@pytest.mark.parametrize("shrink_factor", [1, 3])
def test_real_spirals_stay_whole(real_data, measure_image, shrink_factor):
    for path in islice(sorted(real_data.glob("sdss-bulge-disc/*.fits")), 0, None, 6):
        image = fits.getdata(path).astype(np.float32)
        if shrink_factor > 1:  # the same galaxy further away, at the survey's depth
            image = 1.93 * gaussian_filter(image, 3.3)[::shrink_factor, ::shrink_factor]
            image = np.pad(image, 50)
            image = image + SIGMA["r"] * np.random.default_rng(0).normal(size=image.shape)
        rows, _ = measure_image(image, sky_sigma=0.025 if shrink_factor == 1 else SIGMA["r"])
        assert len(rows) == 1, path.name


@pytest.mark.parametrize("separation_px", [1.5, 2.5, 4, 6])
@pytest.mark.parametrize("mags", [(17, 17), (15.5, 17)])
def test_close_pair_of_stars_is_rejected(measure_scene, separation_px, mags):
    stars = Star(100, 100, mags[0], 1), Star(100 + separation_px, 100.3, mags[1], 1)
    rows, rejections = measure_scene(build_scene([], stars))
    assert not rows
    assert {rejection["reason"] for rejection in rejections} == {Rejection.STAR}


def test_every_source_above_the_limit_has_a_row_or_a_reason(measure_scene):
    stars = [Star(40, 40, 10.5, 1), Star(250, 50, 16, 1), Star(50, 250, 21, 1)]
    galaxies = [build_disc(150, 150), build_disc(250, 1, mag=17, rhalf=2)]
    rows, rejections = measure_scene(build_scene(galaxies, stars, size=300))
    assert len(rows) == 1 and find_row(rows, galaxies[0])
    reasons = [find_row(rejections, source)["reason"] for source in (*stars[:2], galaxies[1])]
    assert reasons == [Rejection.SATURATED_STAR, Rejection.STAR, Rejection.EDGE]
    assert find_row(rejections, stars[1])["mag"] == pytest.approx(16, abs=0.1)
    assert not find_row(rejections, stars[2])


def test_galaxy_without_a_maximum_beside_a_star_is_found(measure_scene):
    galaxy = build_disc(mag=17.5, rhalf=3)
    rows, _ = measure_scene(build_scene([galaxy], [Star(109, 100, 14.5, 1)]))
    (row,) = rows
    assert find_row(rows, galaxy) and row["mag_r"] == pytest.approx(17.55, abs=0.2)


@pytest.mark.parametrize(("rhalf", "n"), [(8, 1), (3, 1), (1.2, 4)])
def test_isolated_galaxy_is_no_star_and_has_no_flag(measure_scene, rhalf, n):
    (row,), _ = measure_scene(build_scene([build_disc(mag=16.5, rhalf=rhalf, n=n)], bands="gri"))
    assert row["flags"] & ~Flag.LOW_SIGNAL == 0 and row["stellarity"] < 0.1


@pytest.mark.parametrize(("mag", "rhalf", "n"), [(13, 4, 4), (15, 1.5, 4), (13, 3, 1)])
def test_bright_compact_galaxy_is_no_saturated_star(measure_scene, mag, rhalf, n):
    (row,), _ = measure_scene(build_scene([build_disc(mag=mag, rhalf=rhalf, n=n)], bands="gri"))
    assert row["sersic_mag_r"] == pytest.approx(mag, abs=0.05)


@pytest.mark.parametrize(("mag", "rhalf"), [(17, 15), (18, 10), (18.5, 8)])
def test_diffuse_galaxy_gets_one_row(measure_scene, mag, rhalf):
    (row,), _ = measure_scene(
        build_scene([build_disc(200, 200, mag, rhalf)], bands="gri", size=400)
    )
    assert row["mag_r"] == pytest.approx(mag + 0.1, abs=0.2)


def test_galaxy_with_most_of_its_light_in_its_nucleus_is_no_star(measure_scene):
    (row,), _ = measure_scene(build_scene([build_disc(mag=17, rhalf=5)], [Star(100, 100, 16.6, 1)]))
    assert row["flags"] & Flag.CLUMP


@pytest.mark.parametrize("g_i", [0.3, 1.0])
def test_blue_or_aligned_disc_is_no_part_of_an_elliptical(measure_scene, g_i):
    host = build_disc(mag=15, n=4, g_i=1.3)
    disc = build_disc(125, mag=16.7, rhalf=5, g_i=g_i)._replace(ellip=0.5, theta=0.0)
    rows, _ = measure_scene(build_scene([host, disc], bands="gri"))
    assert [row["sersic_mag_r"] for row in rows] == pytest.approx([15, 16.7], abs=0.1)


def test_undersampled_pair_is_deblended():
    y, x = np.mgrid[-60:61, -60:61]
    image = sum(40 * np.exp(-np.hypot(x - offset, y) / 2.5) for offset in (0, 14))
    masks = splusdist.isolate(image + np.random.default_rng(0).normal(size=x.shape), psf_fwhm=1.2)
    assert masks.target[60, 60] and masks.neighbours[60, 74]


def test_crowded_field_yields_its_galaxies_and_few_other_rows(measure_scene):
    stars = build_crowded_scene(seed=3, size=512, star_factor=40).stars
    galaxies = [build_disc(x, y, mag=16.5, rhalf=3) for x in (130, 380) for y in (130, 380)]
    rows, rejections = measure_scene(build_scene(galaxies, stars, size=512))
    assert sum(bool(find_row(rows, galaxy)) for galaxy in galaxies) >= 3
    spurious = [row for row in rows if not any(find_row([row], galaxy) for galaxy in galaxies)]
    assert len(spurious) <= 3 and all(row["flags"] for row in spurious)
    assert len(rejections) > 200


def test_real_globular_cluster_yields_no_flood_of_rows(real_data, measure_image):
    frame = fits.getdata(real_data / "sdss-m2/frame-r-002583-2-0136.fits.bz2")
    rows, rejections = measure_image(frame[700:1150, :700], sky_sigma=0.03, psf_fwhm=1.05)
    assert len(rows) <= 8 and all(row["flags"] for row in rows)
    assert Counter(rejection["reason"] for rejection in rejections)[Rejection.CONFUSED] > 300


def test_real_merger_is_flagged_and_saturated_stars_are_rejected(real_data, measure_image):
    frame = fits.getdata(real_data / "sdss-merger/frame-r-003918-3-0213.fits.bz2")
    rows, rejections = measure_image(frame[560:1120, 700:1900], sky_sigma=0.025, psf_fwhm=1.4)
    assert find_row(rows[:1], (146, 203), 10)["flags"] & Flag.DISTURBED
    assert find_row(rows, (1049, 211))["mag_r"] == pytest.approx(17.85, abs=0.15)
    stars = [(963, 167), (173, 514), (274, 471), (552, 431), (200, 277)]
    assert all(find_row(rejections, star, 6) and not find_row(rows, star, 15) for star in stars)
    assert not any(row["flags"] & Flag.CLUMP for row in rows if row["mag_r"] < 18.7)


def test_star_on_a_real_nucleus_is_flagged(real_data, measure_image):
    path = real_data / "splus-stripe82-0001/iDR3.STRIPE82-0001.007767_R.fits"
    image = 0.374 * fits.getdata(path).astype(float)
    star = np.pad(0.3 * 390 * render_moffat(2.9, 3, 41), (107, 108))
    for pixels, expected in ((image, False), (image + star, True)):
        rows, _ = measure_image(pixels, psf_fwhm=1.6)
        for flags in (rows[0]["flags"], splusdist.measure(pixels, render_moffat(2.9, 3))["flags"]):
            assert bool(flags & Flag.CLUMP) == expected


def test_ring_without_a_core_has_no_clean_row(measure_image):
    radii = np.hypot(*np.mgrid[-100:100, -100:100])
    ring = 0.8 * np.exp(-0.5 * ((radii - 20) / 3) ** 2)
    rows, _ = measure_image(ring + SIGMA["r"] * np.random.default_rng(0).normal(size=ring.shape))
    assert all(row["flags"] or abs(row["flux_r"] / ring.sum() - 1) < 0.1 for row in rows)


def test_oversubtracted_sky_is_flagged(measure_scene):
    bowl = -1.5 * np.exp(-0.5 * (np.hypot(*np.mgrid[-250:250, -250:250]) / 110) ** 2)
    galaxy = build_disc(250, 250, mag=13, rhalf=14, n=2)
    for sky, expected in ((0.0, False), (bowl, True)):
        (row,), _ = measure_scene(build_scene([galaxy], size=500, sky=sky))
        assert bool(row["flags"] & Flag.SKY) == expected


def test_ruined_band_shows_in_flags(measure_image):
    image = np.stack([draw_band(build_scene([build_disc()]), band) for band in "gri"])
    image[0, 97:104, 97:104] = np.nan
    (row,), _ = measure_image(image, "gri")
    assert row["flags_g"] & Flag.RUINED
    assert (row["flags"], row["flags_r"]) == (Flag.BAND_RUINED, 0)


def test_smoothness_of_a_small_galaxy_is_null(measure_scene):
    (row,), _ = measure_scene(build_scene([build_disc(rhalf=1)]))
    assert row["rpetro_circ_r"] < 8 * 0.55 and row["smoothness_r"] is None


@given(st.integers(0, 2**16), st.integers(3, 90), st.integers(3, 90), st.floats(0, 0.6))
def test_any_image_is_measured_without_error(
    measure_image, make_cube, seed, height, width, missing_fraction
):
    rng = np.random.default_rng(seed)
    points = (rng.random((height, width)) < 0.004) * 10 ** rng.uniform(1, 6, (height, width))
    image = gaussian_filter(points, rng.uniform(0, 4, 2)) + SIGMA["r"] * rng.normal(
        size=points.shape
    )
    image = np.minimum(image, SATURATION)
    image[gaussian_filter(rng.random(points.shape), 3) < 0.45 + missing_fraction / 12] = np.nan
    rows, rejections = measure_image(image)
    for source in (*rows, *rejections):
        assert -1 < source["x"] < width and -1 < source["y"] < height
    targets = rng.uniform(0, (width - 1, height - 1), (5, 2))
    assert len(measure_galaxies(model_cube(make_cube(image[None], ["r"])), targets)) == 5
