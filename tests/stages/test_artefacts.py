"""Halos, spikes and satellite trails yield no galaxies, and affected galaxies are flagged."""

import galsim
import numpy as np
import pytest
from astropy.io import fits
from scipy.ndimage import gaussian_filter

from splusdist.core.flags import Flag
from splusdist.kernels.segmentation.masks import Masks
from splusdist.kernels.segmentation.spikes import find_spikes
from splusdist.kernels.segmentation.trails import erase_trails
from splusdist.stages.conditions import model_cube
from splusdist.stages.detect import detect_candidates
from splusdist.stages.measure import measure_candidates, measure_galaxies
from splusdist.stores.cubes.cube import Box

BANDS, SIGMA = ["g", "r", "j0660", "i"], np.array([0.047, 0.054, 0.06, 0.08])
FWHM, SATURATION, SIZE_PX = 1.4 / 0.55, 580, 900
PSF = galsim.Moffat(3, fwhm=FWHM)
STAR = PSF.drawImage(nx=61, ny=61, scale=1).array
Y, X = np.mgrid[:SIZE_PX, :SIZE_PX]


@pytest.fixture
def make_cube(make_cube):
    return lambda *arguments, **options: model_cube(make_cube(*arguments, **options))


def convert_to_flux(mag):
    return 10 ** (-0.4 * (mag - 22.5))


def render_galaxy(x, y, mag=17.5, rhalf=5, q=0.7, angle=30):
    disc = galsim.Exponential(half_light_radius=rhalf, flux=convert_to_flux(mag))
    convolved = galsim.Convolve(disc.shear(q=q, beta=angle * galsim.degrees), PSF)
    stamp = convolved.drawImage(nx=301, ny=301, scale=1).array
    return np.pad(stamp, SIZE_PX)[SIZE_PX + 150 - y :, SIZE_PX + 150 - x :][:SIZE_PX, :SIZE_PX]


def render_streak(x, y, degrees):
    """Return a streak as wide as the seeing, 1 on its ridge."""
    offset = (Y - y) * np.cos(np.radians(degrees)) - (X - x) * np.sin(np.radians(degrees))
    return np.exp(-0.5 * (offset / (FWHM / 2.355)) ** 2)


def render_bright_star(x, y, mag, spike_angle):
    """Return a star with an aureole, an off-centre pupil ghost and four modulated spikes."""
    r = np.hypot(X - x, Y - y)
    core = 0.1 / (1 + r**2 / 6.2) ** 3 + 2e-4 / (1 + r**2 / 50) ** 1.4
    pupil = np.hypot(X - x - 25, Y - y + 15)
    ghost = 1.5e-7 * ((pupil < 170) & (pupil > 60))
    spikes = (
        (render_streak(x, y, spike_angle) + render_streak(x, y, spike_angle + 90))
        * 8e-4
        / (1 + r / 8) ** 1.8
    )
    return convert_to_flux(mag) * (core + ghost + spikes * (1 + 0.3 * np.cos(r / 6)))


@pytest.fixture
def build_catalogue(make_cube):
    def build_catalogue(model, seed=0, saturated_value=SATURATION, saturation=SATURATION):
        model = np.broadcast_to(model, (len(BANDS), SIZE_PX, SIZE_PX))
        noise = np.sqrt(SIGMA[:, None, None] ** 2 + model / 300)
        image = model + noise * np.random.default_rng(seed).normal(size=model.shape)
        image[image > SATURATION] = saturated_value
        cube = make_cube(image, BANDS, sky_sigma=SIGMA, saturation=saturation)
        rows = measure_candidates(
            cube, detect_candidates(cube, Box(0, SIZE_PX, 0, SIZE_PX), 19.5), 19.5
        )[0].to_pylist()
        return {(round(row["x"], -1), round(row["y"], -1)): row for row in rows}

    return build_catalogue


@pytest.mark.parametrize(("mag", "spike_angle"), [(7.5, 0), (9, 20), (11, 45)])
def test_bright_star_is_rejected_and_flags_its_neighbour(build_catalogue, mag, spike_angle):
    neighbour_position = {7.5: (540, 500), 9: (500, 490), 11: (480, 460)}[mag]
    rows = build_catalogue(
        render_bright_star(450, 450, mag, spike_angle)
        + render_galaxy(*neighbour_position, mag=16)
        + render_galaxy(60, 200)
    )
    assert set(rows) == {neighbour_position, (60, 200)}
    assert rows[neighbour_position]["flags"] & Flag.BRIGHT_STAR
    assert rows[neighbour_position]["mag_r"] == pytest.approx(16.03, abs=0.25)
    assert not rows[60, 200]["flags"] & Flag.BRIGHT_STAR


@pytest.mark.parametrize(
    "saturation_options", [{"saturation": np.nan}, {"saturated_value": np.nan}]
)
def test_star_with_unknown_or_masked_saturation_is_rejected(build_catalogue, saturation_options):
    model = (
        render_bright_star(450, 450, 9, 20)
        + render_bright_star(100, 700, 11, 0)
        + render_galaxy(510, 510, mag=16)
    )
    rows = build_catalogue(model, **saturation_options)
    assert set(rows) == {(510, 510)} and rows[510, 510]["flags"] & Flag.BRIGHT_STAR


@pytest.mark.parametrize(("mag", "distance"), [(15, 12), (13, 16), (11, 20)])
def test_large_galaxy_next_to_bright_star_is_detected(build_catalogue, mag, distance):
    star = (
        0.1 * convert_to_flux(mag) / (1 + ((X - 450 - distance) ** 2 + (Y - 450) ** 2) / 6.2) ** 3
    )
    rows = build_catalogue(render_galaxy(450, 450, mag=12.5, rhalf=35, q=0.5) + star)
    assert set(rows) == {(450, 450)}
    assert rows[450, 450]["mag_r"] == pytest.approx(12.55, abs=0.1)


def test_halo_of_naked_eye_star_yields_no_galaxy(build_catalogue):
    assert not build_catalogue(render_bright_star(450, 450, 5.5, 45))


@pytest.mark.parametrize(("amplitude", "angle"), [(0.1, 17), (0.5, 63), (5, 0), (60, 131)])
def test_trail_yields_no_galaxy_and_adds_no_flux(build_catalogue, amplitude, angle):
    model = np.stack(
        [render_galaxy(400, 400, mag=16, rhalf=8) + render_galaxy(700, 200)] * len(BANDS)
    )
    normal_angle = np.radians(angle + 90)
    model[1] += amplitude * render_streak(
        400 + 24 * np.cos(normal_angle), 400 + 24 * np.sin(normal_angle), angle
    )
    rows = build_catalogue(model)
    assert set(rows) == {(400, 400), (700, 200)}
    crossed_row = rows[400, 400]
    assert crossed_row["flags_r"] & Flag.BAD_PIXELS
    assert not crossed_row["flags_g"]
    assert crossed_row["mag_r"] == pytest.approx(crossed_row["mag_g"], abs=0.03)


def test_satellite_glints_yield_no_galaxy(build_catalogue):
    model = np.stack([render_galaxy(700, 200)] * len(BANDS))
    model[1] += 2 * render_streak(400, 400, 30) * (X % 320 < 80)
    assert set(build_catalogue(model)) == {(700, 200)}


@pytest.mark.parametrize("calibrated", [True, False])
def test_real_galaxy_faint_in_one_band_is_not_masked_as_trail(real_data, make_cube, calibrated):
    files = [next(real_data.glob(f"splus-stripe82-0001/*_{band}.fits")) for band in "UR"]
    units = np.array([5, 0.4] if calibrated else [1, 1])
    image = np.stack([fits.getdata(file) for file in files]) * units[:, None, None]
    sigma = units * [0.015, 0.15]
    cube = make_cube(image, ["u", "r"], sky_sigma=sigma, calibrated=calibrated)
    (row,) = measure_galaxies(cube, [(127, 127)]).to_pylist()
    assert not row["flags_r"] & (Flag.BAD_PIXELS | Flag.RUINED)


def test_thin_disc_and_one_sided_tail_are_not_masked_as_trails():
    disc = render_galaxy(450, 450, mag=13.5, rhalf=14, q=0.06)
    model = np.stack([disc * colour for colour in (0.5, 1, 1.2, 1.6)])
    model[2] += 0.5 * render_streak(450, 450, 100) * (Y > 450)
    for seed in range(20):
        noise = SIGMA[:, None, None] * np.random.default_rng(seed).normal(size=(4, 129, 129))
        pixels = (model[:, 386:515, 386:515] + noise).astype(np.float32)
        erase_trails(pixels, SIGMA, np.ones(4))
        assert np.isfinite(pixels).all()


def test_rows_contain_seeing_depth_and_stellarity(make_cube):
    star = np.pad(
        PSF.withFlux(convert_to_flux(17)).drawImage(nx=101, ny=101, scale=1).array,
        (50, SIZE_PX - 151),
    )
    image = (
        render_galaxy(400, 400) + star + 0.054 * np.random.default_rng(0).normal(size=star.shape)
    )
    cube = make_cube(image[None], ["r"])
    extended, point = measure_galaxies(cube, [(400, 400), (100, 100)]).to_pylist()
    assert extended["stellarity"] < 0.05
    assert point["stellarity"] > 0.95
    assert extended["seeing_r"] == pytest.approx(1.4)
    five_sigma = 5 * 0.054 * np.sqrt(np.pi) * 1.5 / 0.55
    assert extended["depth_r"] == pytest.approx(22.5 - 2.5 * np.log10(five_sigma), abs=0.08)


def test_neighbour_opposite_noise_is_not_detected_as_spikes():
    y, x = np.mgrid[-64:64, -64:64]
    model = 6000 / (1 + (x**2 + y**2) / 7) ** 2.6 + 25 * np.exp(-np.hypot(x - 25, y - 6) / 4)
    for seed in range(200):
        noise = gaussian_filter(np.random.default_rng(seed).normal(size=model.shape), 0.5)
        assert not find_spikes((model + noise / noise.std()).astype(np.float32), 64, 64, 0, 2.8)


def render_star_field(seed, count, size_px=SIZE_PX):
    """Return stars of r = 13 to 20."""
    rng, model = np.random.default_rng(seed), np.zeros((size_px + 60, size_px + 60))
    for (y, x), mag in zip(
        rng.integers(size_px, size=(count, 2)), rng.uniform(13, 20, count), strict=True
    ):
        model[y : y + 61, x : x + 61] += STAR * convert_to_flux(mag)
    return model[30:-30, 30:-30]


def test_opposite_stars_in_crowded_field_are_not_detected_as_spikes():
    star, rng = render_bright_star(64, 64, 11, 20)[:128, :128], np.random.default_rng(0)
    detection_counts = np.zeros(2, int)
    for seed in range(60):
        model = render_star_field(seed, 25, 128) + SIGMA[1] * rng.normal(size=star.shape)
        for index, image in enumerate((model, model + star)):
            detection_counts[index] += bool(
                find_spikes((image / SIGMA[1]).astype(np.float32), 64, 64, 0, FWHM)
            )
    assert detection_counts[0] <= 1 and detection_counts[1] >= 50


def test_windows_stay_small_in_crowded_field(make_cube):
    stars = render_star_field(1, 1100)
    positions = [(x, y) for x in range(200, 701, 100) for y in range(200, 701, 250)]
    model = stars + sum(render_galaxy(x, y) for x, y in positions)
    image = model + SIGMA[1] * np.random.default_rng(0).normal(size=model.shape)
    masks = measure_galaxies(make_cube(image[None], ["r"]), positions)["mask"].to_pylist()
    assert max(len(Masks.from_bytes(mask).target) for mask in masks) < 300


def test_faint_spikes_of_real_star_are_detected(real_data):
    frame = fits.getdata(real_data / "reference/sdss/frame-r-001006-6-0011.fits.bz2")
    spikes = find_spikes((frame[549:677, 1750:1878] / 0.028).astype(np.float32), 64, 64, 1.3, 4.0)
    assert np.sort(np.angle(spikes, deg=True)) == pytest.approx([-114, -24, 66, 156], abs=3)
