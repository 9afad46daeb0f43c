"""`measure` compared with other programs, with GalSim's parameters and with analytic results."""

import numpy as np
import pytest
import sep
from astropy.io import fits
from scipy import ndimage
from scipy.special import gammainc, gammaincinv

import splusdist
from benchmarks.kernels.accuracy import STATMORPH_TOLERANCES, measure_mock, run_statmorph
from benchmarks.mocks import simulate_mock, simulate_mocks
from splusdist.core.flags import Flag
from splusdist.core.quantities import LENGTH, QUANTITIES
from splusdist.kernels.image.apertures import Ellipse, GrowthCurve
from splusdist.kernels.image.ranks import argsort_descending
from splusdist.kernels.morphometry.gini_m20 import compute_gini
from splusdist.kernels.morphometry.mid import _compute_multimode
from splusdist.kernels.morphometry.morfometryka import compute_entropy
from splusdist.kernels.profiles import mixture

pytestmark = pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")


def test_matches_statmorph_on_its_test_image(real_data):
    import statmorph

    with fits.open(real_data / "reference/statmorph/data_slice.fits") as file:
        image, segmentation, mask = (hdu.data for hdu in file)
        expected = statmorph.SourceMorphology(image, segmentation, 1, mask.astype(bool), gain=1.0)
        sigma = np.sqrt(np.abs(image) + expected.sky_sigma**2)
        result = splusdist.measure(image, None, sigma, segmentation, mask, quantities="statmorph")
    assert result.pop("flags") == 0
    assert set(result) == set(statmorph.statmorph._quantity_names)
    for name, value in result.items():
        tolerance = 0.012 if name == "sersic_chi2_dof" else 0.005
        assert value == pytest.approx(expected[name], rel=tolerance, abs=0.003), name


def test_matches_morfometryka_on_its_example(real_data):
    directory = real_data / "reference/morfometryka"
    image, psf = (
        fits.getdata(directory / name) for name in ("lenticular.fits", "psf_efigi_s13.fits")
    )
    result = splusdist.measure(image, psf)
    published = {
        "rpetro_ellip": (101.95, 1.0),
        "c1": (1.0755, 0.01),
        "c2": (0.5141, 0.03),
        "gini_mfmtk": (0.7967, 0.03),
        "entropy": (0.0533, 0.002),
        "a3": (0.0795, 0.02),
        "sersic_ellip": (0.050, 0.01),
        "sersic_xc": (412.71, 0.1),
        "sersic_yc": (413.05, 0.1),
    }
    for name, (value, tolerance) in published.items():
        assert result[name] == pytest.approx(value, abs=tolerance), name


def test_matches_sextractor_aperture_and_kron_fluxes(real_data):
    directory = real_data / "reference/sep"
    background = fits.getdata(directory / "back.fits")
    image = (fits.getdata(directory / "image.fits") - background).astype("f4")
    table = np.loadtxt(directory / "image.cat")
    x, y, aperture, auto, flags = table[:, 1] - 1, table[:, 2] - 1, *table[:, [12, 15, 20]].T
    is_selected = (
        (flags == 0) & (aperture > 20_000) & (np.minimum(x, y) > 24) & (np.maximum(x, y) < 231)
    )
    assert is_selected.sum() >= 7
    fixed_fluxes = [
        GrowthCurve(image).measure_flux(Ellipse(*position), 5)
        for position in zip(x[is_selected], y[is_selected], strict=True)
    ]
    np.testing.assert_allclose(fixed_fluxes, aperture[is_selected], rtol=0.01)
    kron_fluxes = [
        splusdist.measure(image[j - 24 : j + 25, i - 24 : i + 25])["flux"]
        for i, j in np.round([x[is_selected], y[is_selected]]).astype(int).T
    ]
    assert np.median(np.abs(kron_fluxes / auto[is_selected] - 1)) < 0.04


def test_matches_statmorph_on_galsim_galaxies():
    pairs = [(measure_mock(mock), run_statmorph(mock, mock.image)) for mock in simulate_mocks(5, 7)]
    for name, tolerance in STATMORPH_TOLERANCES.items():
        differences = [abs(actual[name] - expected[name]) for actual, expected in pairs]
        assert np.median(differences) < tolerance, name


@pytest.mark.parametrize("n", [0.5, 1, 2.5, 4, 6])
def test_sersic_fit_recovers_galsim_parameters(n):
    galaxy = simulate_mock(2, mag=13.5, n=n, rhalf=10)
    result, truth = measure_mock(galaxy), galaxy.truth
    assert (result["sersic_n"], result["sersic_rhalf"]) == pytest.approx((n, 10), rel=0.025)
    assert result["sersic_mag"] == pytest.approx(13.5, abs=0.02)
    assert result["sersic_chi2_dof"] == pytest.approx(1, abs=0.06)
    for name, truth_key in (("xc", "x"), ("yc", "y"), ("ellip", "ellip"), ("theta", "theta")):
        assert result[f"sersic_{name}"] == pytest.approx(truth[truth_key], abs=0.015)


def test_sersic_fit_with_undersampled_psf():
    result = measure_mock(simulate_mock(2, mag=14, n=3, rhalf=6, fwhm=0.72))
    assert (result["sersic_n"], result["sersic_rhalf"]) == pytest.approx((3, 6), rel=0.04)


@pytest.mark.parametrize("n", [0.4, 0.61, 1, 2, 4, 8])
def test_gaussian_mixture_matches_sersic_enclosed_flux(n):
    (fractions, variances), _ = mixture.interpolate_mixture(np.log(n))
    r = np.geomspace(0.05, 8, 50)
    enclosed = (1 - np.exp(-0.5 * r[:, None] ** 2 / variances)) @ fractions
    expected = gammainc(2 * n, gammaincinv(2 * n, 0.5) * r ** (1 / n))
    np.testing.assert_allclose(enclosed, expected, atol=0.002)


def test_gini_and_entropy_match_analytic_values():
    uniform, point = np.linspace(0, 1, 20_000, dtype="f4"), np.float32([0] * 999 + [1])
    ginis = [compute_gini(values) for values in (np.ones(9, "f4"), point, uniform)]
    assert ginis == pytest.approx([0, 1, 1 / 3], abs=1e-3)
    assert (compute_entropy(uniform), compute_entropy(point)) == pytest.approx((1, 0), abs=0.002)


@pytest.mark.parametrize("seed", range(8))
def test_multimode_matches_exhaustive_search(seed):
    image = np.pad(np.random.default_rng(seed).integers(0, 12, (14, 14)), 1).astype("f4")
    pairs = []
    for threshold in range(11, 0, -1):
        labels, _ = ndimage.label(image >= threshold, np.ones((3, 3)))
        pairs.append(np.sort([0, 0, *np.bincount(labels.ravel())[1:]])[-2:])
    second_area, largest_area = max(pairs, key=lambda pair: pair[0] ** 2 / max(pair[1], 1))
    assert _compute_multimode(image, argsort_descending(image, image > 0)) == pytest.approx(
        second_area / largest_area
    )


def test_debiased_asymmetry_is_zero_for_faint_symmetric_disc():
    results = [
        measure_mock(mock)
        for mock in simulate_mocks(6, 15, mag=17, n=1, rhalf=9, size=128, correlated=True)
    ]
    assert np.median([result["asymmetry"] for result in results]) < -0.05
    assert abs(np.median([result["asymmetry_debiased"] for result in results])) < 0.03


def test_debiased_asymmetry_recovers_lopsided_disc():
    discs = list(simulate_mocks(6, 9, mag=16.5, n=1, lopsided=True, size=128))
    ratios = [
        measure_mock(mock)["asymmetry_debiased"] / run_statmorph(mock, mock.galaxy)["asymmetry"]
        for mock in discs
    ]
    assert np.median(ratios) == pytest.approx(1, abs=0.2)


def test_peak_is_unbiased_and_trail_vector_opposes_tail():
    for galaxy in simulate_mocks(7, 5, mag=16, n=1, tail=True):
        result, truth = splusdist.measure(galaxy.image, galaxy.psf), galaxy.truth
        assert (result["x_peak"], result["y_peak"]) == pytest.approx(
            (truth["x"], truth["y"]), abs=0.1
        )
        y, x = ndimage.center_of_mass(galaxy.tail)
        expected_angle = np.degrees(np.arctan2(x - truth["x"], truth["y"] - y))
        angle_error = abs((result["trail_pa"] - expected_angle + 180) % 360 - 180)
        assert angle_error < 3 * result["trail_pa_err"] < 45


def test_arms_increase_spirality():
    y, x = np.mgrid[-80:81, -80:81]
    r = np.hypot(x, y) + 1
    arms = 1 + 0.6 * np.cos(2 * (np.arctan2(y, x) - 1.5 * np.log(r)))
    noise = np.random.default_rng(0).normal(0, 0.002, r.shape)
    smooth, spiral = (splusdist.measure(np.exp(-r / 9) * k + noise)["spirality"] for k in (1, arms))
    assert smooth < 0.05 < 0.15 < spiral


def test_pixel_scale_affects_only_lengths():
    image = simulate_mock(8, size=128).image
    in_pixels, in_arcsec = splusdist.measure(image), splusdist.measure(image, pixel_scale=0.55)
    for name, quantity in QUANTITIES.items():
        expected = in_pixels[name] * (0.55 if quantity.unit == LENGTH else 1)
        assert in_arcsec[name] == pytest.approx(expected, nan_ok=True)


def test_other_segmentation_labels_are_masked():
    galaxy = simulate_mock(9, mag=16, n=1, stars=6)
    _, labels = sep.extract(galaxy.image, 0.8, err=galaxy.sky_sigma, segmentation_map=True)
    result = splusdist.measure(galaxy.image, galaxy.psf, segmentation=labels, mask=labels < 0)
    assert result["sersic_rhalf"] == pytest.approx(galaxy.truth["rhalf"], rel=0.1)
    assert not result["flags"] & ~Flag.BLENDED


def test_debiased_asymmetry_of_real_galaxy_is_not_biased_negative(real_data):
    image = fits.getdata(real_data / "splus-stripe82-0001/iDR3.STRIPE82-0001.007767_R.fits")
    result = splusdist.measure(image)
    assert result["asymmetry"] < -0.05
    assert max(result["asymmetry"] + 0.05, -0.05) < result["asymmetry_debiased"] < 0.2
