"""`fit_structure` on galaxies that GalSim rendered, and on invalid input."""

import math

import astropy.units as u
import numpy as np
import pytest

from benchmarks.structure_mocks import simulate_structure
from splusdist import Flag, InputError, fit_structure
from splusdist.core.bands import BANDS
from splusdist.core.quantities import BAND_STRUCTURE, STRUCTURE
from splusdist.kernels.structure import joint_fit


def fit_mocks(kind, count, bands="gri", mag_range=(14.5, 16)):
    mocks = [simulate_structure([7, index], kind, bands, mag_range) for index in range(count)]
    return [(fit_structure(*mock[:3], bands=bands), mock.truth) for mock in mocks]


def compute_errors(results, name):
    return np.array([values[name] - truth[name] for values, truth in results])


def compute_coverage(results, name):
    sigmas = np.array([values[f"{name}_err"] for values, _ in results])
    return np.mean(abs(compute_errors(results, name)) < sigmas)


@pytest.fixture(scope="module")
def mock():
    return simulate_structure(3, "bulge_disc")


def test_bulge_and_disc_are_recovered_with_calibrated_errors():
    results = fit_mocks("bulge_disc", 20)
    assert all(values["component_count"] == 2 for values, _ in results)
    assert np.median(abs(compute_errors(results, "bulge_fraction"))) < 0.03
    assert np.median(abs(compute_errors(results, "mag_total"))) < 0.01
    for name in results[0][1]:
        assert 0.45 <= compute_coverage(results, name) <= 0.95, name


@pytest.mark.parametrize("kind", ["disc", "elliptical"])
def test_single_profile_has_one_component_and_unbiased_total(kind):
    results = fit_mocks(kind, 8)
    for values, truth in results:
        assert values["component_count"] == 1
        assert math.isnan(values["bulge_n"]) and np.isnan(values["bulge_fraction"]).all()
        for name in ("multiband_n", "multiband_rhalf", "multiband_ellip"):
            assert values[name] == pytest.approx(truth[name], abs=4 * values[f"{name}_err"])
    assert abs(np.median(compute_errors(results, "mag_total"))) < 0.02


def test_arms_and_bars_enlarge_errors_and_keep_totals():
    results = fit_mocks("spiral", 12)
    assert np.median(abs(compute_errors(results, "mag_total"))) < 0.03
    assert compute_coverage(results, "disc_rhalf") >= 0.4


def test_twelve_bands_reduce_error_of_index():
    mock = simulate_structure(1, "disc", list(BANDS), (18.5, 18.5))
    joint = fit_structure(*mock[:3], bands=list(BANDS))
    r_only = fit_structure(*(part[list(BANDS).index("r")] for part in mock[:3]))
    assert joint["multiband_n_err"] < 0.6 * r_only["multiband_n_err"]


def test_radius_slope_is_recovered():
    """A wider profile in g is simulated by rendering the same galaxy brighter and scaling it."""
    g_mock = simulate_structure(2, "disc", "g", (14.8, 14.8))
    i_mock = simulate_structure(2, "disc", "i", (15, 15))
    parts = (np.concatenate(pair) for pair in zip(g_mock[:3], i_mock[:3], strict=True))
    radius_ratio = i_mock.truth["multiband_rhalf"] / g_mock.truth["multiband_rhalf"]
    expected_slope = math.log(radius_ratio) / math.log(BANDS["i"].pivot / BANDS["g"].pivot)
    values = fit_structure(*parts, bands="gi")
    assert values["multiband_rhalf_slope"] == pytest.approx(expected_slope, abs=0.04)


def test_plane_gives_every_key_as_scalar(mock):
    values = fit_structure(mock.image[1], mock.psf[1], pixel_scale=0.55)
    assert values.keys() == {"flags", *(q.name for q in (*STRUCTURE, *BAND_STRUCTURE))}
    assert all(isinstance(value, int | float) for value in values.values())
    assert values["disc_rhalf"] == pytest.approx(0.55 * mock.truth["disc_rhalf"], rel=0.05)
    assert math.isnan(values["multiband_n_slope"])


def test_result_is_independent_of_flux_unit(mock):
    expected = fit_structure(*mock[:3])
    factor = 3.630780547701e-6
    values = fit_structure(factor * mock.image * u.Jy, mock.psf, factor * mock.sigma * u.Jy)
    np.testing.assert_allclose(values["mag_total"], expected["mag_total"], atol=0.002)
    values = fit_structure(mock.image * u.adu, *mock[1:3])
    assert values["flags"] & Flag.UNCALIBRATED and np.isnan(values["flux_total"]).all()
    np.testing.assert_allclose(values["bulge_fraction"], expected["bulge_fraction"])


def test_masked_pixels_and_missing_band_are_ignored(mock):
    image, mask = mock.image.copy(), np.zeros(mock.image.shape[1:], bool)
    mask[100:104, 100:104] = True
    image[:, mask], image[0] = 1e4, np.nan
    values = fit_structure(image, *mock[1:3], mask=mask, bands="gri")
    assert values["flags"] & Flag.BAND_RUINED and math.isnan(values["mag_total"][0])
    np.testing.assert_allclose(values["mag_total"][1:], mock.truth["mag_total"][1:], atol=0.03)


@pytest.mark.parametrize("level", [0, np.nan, 1])
def test_image_without_galaxy_is_null_and_flagged(mock, level):
    values = fit_structure(level * np.random.default_rng(0).normal(size=(64, 64)), mock.psf[0])
    assert values.pop("flags") and np.isnan(list(values.values())).all()


def test_single_narrow_band_can_be_named(mock):
    values = fit_structure(mock.image[1], mock.psf[1], bands="j0660")
    assert values["mag_total"] == pytest.approx(mock.truth["mag_total"][1], abs=0.05)
    assert math.isnan(values["surface_brightness"])  # it is defined in r


def test_fit_on_bound_and_unsubtracted_sky_are_flagged(mock):
    assert fit_structure(*mock[:3])["flags"] == 0
    assert fit_structure(mock.image + 0.05, *mock[1:3])["flags"] & Flag.SKY
    radii = np.hypot(*np.mgrid[-48:48, -48:48])
    flat_disc = (radii < 12) + 0.05 * np.random.default_rng(0).normal(size=radii.shape)
    assert fit_structure(flat_disc, mock.psf[1])["flags"] & Flag.FIT_ON_BOUND


def test_unconverged_fit_is_null_and_flagged(mock, monkeypatch):
    monkeypatch.setattr(joint_fit, "_MAX_ITERATIONS", 0)
    values = fit_structure(mock.image[1], mock.psf[1])
    assert values.pop("flags") & Flag.STRUCTURE_FAILED and np.isnan(list(values.values())).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": "gr"}, "bands must name the image's 3 planes"),
        ({"bands": "ggr"}, "bands must name"),
        ({"psf": np.ones((2, 5, 5))}, "psf has 2 bands"),
        ({"psf": np.zeros((5, 5))}, "psf must be finite"),
        ({"sigma": [0.05, 0.05]}, "sigma has 2 bands"),
        ({"sigma": 50.0}, "times the noise"),
        ({"mask": np.zeros((3, 3))}, "mask has shape"),
        ({"pixel_scale": 0}, "pixel_scale must be"),
        ({"pixel_scale": "0.55"}, "pixel_scale must be"),
        ({"bands": 3}, "bands must name"),
        ({"bands": [["g"], "r", "i"]}, "bands must name"),
    ],
)
def test_invalid_argument_is_named_in_error(mock, options, message):
    with pytest.raises(InputError, match=message):
        fit_structure(**{"image": mock.image, "psf": mock.psf} | options)
