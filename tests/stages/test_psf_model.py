"""The PSF model, against GalSim and real stars."""

import galsim
import numpy as np
import pytest
from astropy.io import fits
from astropy.modeling.fitting import TRFLSQFitter
from astropy.modeling.models import Moffat2D

import splusdist
from splusdist.core.errors import InputError
from splusdist.stages.conditions import Conditions, fit_conditions, model_cube, sample_conditions
from splusdist.stages.measure import measure_galaxies
from splusdist.stores.cubes.cube import Box

SIGMA, PIXEL_SCALE = 0.054, 0.55


def compute_enclosed_fractions(psf, radii):
    """Return the fraction of a star's flux within each of `radii`, for a circular PSF."""
    variances = (psf.covariances[:, 0] + psf.covariances[:, 2]) / 2 + 1 / 12
    return (1 - np.exp(-0.5 * radii[:, None] ** 2 / variances)) @ psf.weights


def render_sources(sources, shape, seed=0):
    """Render (profile, x, y, magnitude) tuples, with the noise of the r band."""
    image = galsim.ImageF(*shape[::-1], xmin=0, ymin=0)
    for profile, x, y, mag in sources:
        stamp = profile.withFlux(10 ** (0.4 * (22.5 - mag))).drawImage(
            nx=96, ny=96, scale=PIXEL_SCALE, center=galsim.PositionD(x, y)
        )
        image[stamp.bounds & image.bounds] += stamp[stamp.bounds & image.bounds]
    noise = np.random.default_rng(seed).normal(size=shape)
    return image.array + noise * np.sqrt(SIGMA**2 + image.array.clip(0) / 300)


def list_stars(get_psf, columns, rows, mags=(15, 18.5)):
    rng = np.random.default_rng(1)
    positions = [(x + rng.random(), y + rng.random()) for x in columns for y in rows]
    return [(get_psf(x), x, y, rng.uniform(*mags)) for x, y in positions]


def render_star_grid(psf, seed=0, mags=(15, 18.5)):
    stars = list_stars(lambda x: psf, range(50, 400, 100), range(50, 300, 100), mags)
    return render_sources(stars, (300, 400), seed)


@pytest.mark.parametrize("profile", ["moffat", "kolmogorov"])
def test_galaxies_are_unbiased_at_both_edges_of_a_seeing_gradient(make_cube, profile):
    def get_psf(x):
        fwhm, ellipticity = 1.2 + 0.5 * x / 1200, 0.1 * abs(x / 600 - 1)
        psf = galsim.Moffat(3, fwhm=fwhm) if profile == "moffat" else galsim.Kolmogorov(fwhm=fwhm)
        return psf.shear(q=1 - ellipticity, beta=(20 if x < 600 else 110) * galsim.degrees)

    sources = list_stars(get_psf, range(20, 1200, 165), (30, 200, 400, 570))
    positions = [(x, y) for x in (100, 1100) for y in (110, 300, 490)]
    for index, (x, y) in enumerate(positions):
        galaxy = galsim.Sersic(2, half_light_radius=2).shear(q=0.7, beta=index * galsim.radians)
        sources.append((galsim.Convolve(galaxy, get_psf(x)), x, y, 15))
    cube = model_cube(make_cube(render_sources(sources, (600, 1200))[None], ["r"]))
    rows = measure_galaxies(cube, np.array(positions))
    for name, expected, tolerance in [
        ("sersic_rhalf_r", [2 / 0.7**0.5] * 2, 0.02 if profile == "moffat" else 0.03),
        ("sersic_n_r", [2, 2], 0.05),
        ("seeing_r", [1.242, 1.658], 0.01 if profile == "moffat" else 0.08),
        ("psf_ellip_r", [0.083, 0.083], 0.2),
    ]:
        edge_means = rows[name].to_numpy().reshape(2, 3).mean(axis=1)
        assert edge_means == pytest.approx(expected, rel=tolerance), name


def test_stars_override_the_header_and_faint_bands_share_them(make_cube):
    image = np.stack(
        [
            render_star_grid(galsim.Moffat(3, fwhm=1.5), 1, mags=(19, 20)),
            render_star_grid(galsim.Moffat(2.5, fwhm=2.4), 2),
            render_star_grid(galsim.Moffat(3.5, fwhm=1.7), 3),
            *np.random.default_rng(0).normal(0, SIGMA, (2, 300, 400)),
        ]
    )
    image[:, [5, 100, 200], [300, 21, 381]] = 20  # cosmic rays
    cube = make_cube(image, list("ugriz"), psf_fwhm=[np.nan, np.nan, 1.4, 1.3, np.nan])
    u, g, r, i, z = model_cube(cube).get_band_psfs(200, 150)
    assert [psf.seeing * PIXEL_SCALE for psf in (g, r, i)] == pytest.approx([2.4, 1.7, 1.3], 0.01)
    assert [g.beta, r.beta] == pytest.approx([2.5, 3.5], rel=0.05)
    assert u.seeing * PIXEL_SCALE == pytest.approx(1.5, rel=0.08)
    assert z is None and i.ellipticity == 0


def test_galaxies_pairs_and_saturated_stars_do_not_bias_the_psf(make_cube):
    psf = galsim.Moffat(3, fwhm=1.4)
    sources = list_stars(lambda x: psf, range(50, 600, 100), (50, 450))
    sources += list_stars(lambda x: psf, range(50, 600, 100), [250], mags=(11, 13))
    for index, x in enumerate(range(50, 600, 100)):
        galaxy = galsim.Exponential(half_light_radius=0.5 + 0.2 * index)
        sources += [(psf, x, 350, 17), (psf, x + 2, 351, 17.3)]
        sources += [(galsim.Convolve(galaxy, psf), x, 150, 17)]
    image = np.minimum(render_sources(sources, (500, 600)), 200)
    cube = model_cube(make_cube(image[None], ["r"], psf_fwhm=np.nan, saturation=200))
    assert set(cube.conditions.psf.star_positions[:, 1] // 100) == {0, 4}
    assert cube.get_band_psfs(0, 499)[0].seeing * PIXEL_SCALE == pytest.approx(1.4, rel=0.01)


@pytest.mark.parametrize(("rhalf_arcsec", "mags"), [(0.8, (17.5, 18)), (1.5, (15, 18))])
def test_identical_galaxies_do_not_replace_the_header(make_cube, rhalf_arcsec, mags):
    galaxy = galsim.Exponential(half_light_radius=rhalf_arcsec)
    image = render_star_grid(galsim.Convolve(galaxy, galsim.Moffat(3, fwhm=1.4)), mags=mags)
    (psf,) = model_cube(make_cube(image[None], ["r"])).get_band_psfs(200, 150)
    assert psf.seeing * PIXEL_SCALE == pytest.approx(1.4)


def test_detection_psf_matches_the_sum_of_the_bands(make_cube):
    cube = make_cube(np.zeros((3, 20, 20)), list("gri"), psf_fwhm=[1.8, 1.4, 1.1])
    cube, radii = model_cube(cube), np.linspace(0.5, 10, 20)
    fractions = [compute_enclosed_fractions(psf, radii) for psf in cube.get_band_psfs(9, 9)]
    expected = np.average(fractions, axis=0, weights=np.square([0.65, 1, 0.95]))
    actual = compute_enclosed_fractions(cube.get_detection_psf(9, 9), radii)
    np.testing.assert_allclose(actual, expected, atol=0.012)


def test_models_do_not_depend_on_the_tiling_and_survive_storage(make_cube):
    stars = list_stars(lambda x: galsim.Moffat(3, fwhm=1.2 + x / 3000), range(40, 1500, 90), [50])
    cube = make_cube(render_sources(stars, (100, 1500))[None], ["r"])
    tiles = Box(0, 100, 700, 1500), Box(0, 100, 0, 700)
    samples = [sample for tile in tiles for sample in sample_conditions(cube, tile)]
    content = fit_conditions(cube, samples).to_bytes()
    assert content == model_cube(cube).conditions.to_bytes()
    assert Conditions.from_bytes(content, "a.npz").to_bytes() == content
    with pytest.raises(InputError, match=r"a\.npz is corrupt"):
        Conditions.from_bytes(content[:-99], "a.npz")


def test_seeing_of_real_stars_matches_astropy(make_cube, real_data):
    image = fits.getdata(real_data / "reference/sdss/frame-r-001006-6-0011.fits.bz2")
    cube = model_cube(make_cube(image[None], ["r"], sky_sigma=0.025, psf_fwhm=np.nan))
    ratios = []
    for x, y in cube.conditions.psf.star_positions[::4]:
        rows, columns = np.mgrid[round(y) - 8 : round(y) + 9, round(x) - 8 : round(x) + 9]
        initial_model = Moffat2D(image[round(y), round(x)], x, y, 3, 3)
        expected = TRFLSQFitter()(initial_model, columns, rows, image[rows, columns]).fwhm
        # astropy's model includes the pixel, whose equivalent FWHM is about 0.8 for a Moffat.
        ratios.append(np.hypot(cube.get_band_psfs(x, y)[0].seeing, 0.8) / expected)
    assert len(ratios) > 10
    assert np.median(ratios) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("sky_sigmas", [0, 3, -2])
def test_sky_of_a_supplied_psf_is_subtracted(sky_sigmas):
    psf = galsim.Moffat(3, fwhm=1.4)
    galaxy = galsim.Convolve(galsim.Exponential(half_light_radius=3), psf)
    image = render_sources([(galaxy, 64, 64, 15)], (129, 129))
    star = render_sources([(psf, 20, 20, 15.5)], (41, 41)) + sky_sigmas * SIGMA
    result = splusdist.measure(image, star, pixel_scale=PIXEL_SCALE)
    assert (result["sersic_rhalf"], result["sersic_n"]) == pytest.approx((3, 1), rel=0.02)


def test_supplied_psf_without_a_clear_star_is_refused():
    star = render_sources([(galsim.Moffat(3, fwhm=1.4), 20, 20, 21.5)], (41, 41)) + 1
    with pytest.raises(InputError, match="its sky cannot be subtracted"):
        splusdist.measure(np.ones((50, 50)), star)
