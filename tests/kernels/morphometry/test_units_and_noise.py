"""`measure` and `isolate` on Quantities, and `sigma` checked against the pixels."""

import astropy.units as u
import galsim
import numpy as np
import pytest
from astropy.nddata import CCDData
from astropy.utils.masked import Masked
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from splusdist import isolate, measure
from splusdist.core.errors import InputError
from splusdist.core.flags import Flag

SIGMA = 0.05
PROFILE = galsim.Convolve(
    galsim.Exponential(half_light_radius=7, flux=400), galsim.Moffat(3, fwhm=2.5)
)
MODEL = PROFILE.drawImage(nx=128, ny=128, scale=1).array
NOISE = np.random.default_rng(0).normal(0, 1, MODEL.shape)
IMAGE = (MODEL + SIGMA * NOISE).astype(np.float32)
NANOMAGGY = (22.5 * u.ABmag).to(u.uJy)
FLUX_UNITS = [u.uJy, u.Jy, u.W / u.m**2 / u.Hz]
COLUMNS = ("mag", "mag_err", "flux", "sersic_mag", "sersic_rhalf", "sn_per_pixel", "flags")


def assert_same_result(actual, expected):
    assert [actual[name] for name in COLUMNS] == pytest.approx(
        [expected[name] for name in COLUMNS], rel=1e-3
    )


@pytest.fixture(scope="module")
def expected():
    result = measure(IMAGE, sigma=SIGMA, pixel_scale=0.55)
    assert result["mag"] == pytest.approx(22.5 - 2.5 * np.log10(400), abs=0.1)
    return result


@given(
    st.sampled_from(FLUX_UNITS),
    st.sampled_from([*FLUX_UNITS, None]),
    st.sampled_from([u.arcsec, u.deg, u.mas]),
    st.sampled_from([u.one, u.pix]),
    st.sampled_from([(), IMAGE.shape]),
)
def test_quantities_are_converted_to_nanomaggies(
    expected, image_unit, sigma_unit, angle_unit, pixel_unit, sigma_shape
):
    image = (IMAGE * NANOMAGGY).to(image_unit).astype(np.float32)
    sigma = (np.full(sigma_shape, SIGMA) * NANOMAGGY).to(sigma_unit or image_unit)
    scale = (0.55 * u.arcsec).to(angle_unit) / pixel_unit
    result = measure(image, sigma=sigma if sigma_unit else sigma.value, pixel_scale=scale)
    assert_same_result(result, expected)


@pytest.mark.parametrize(
    "make_container", [Masked, np.ma.array, lambda image, mask: CCDData(image, mask=mask)]
)
def test_containers_preserve_unit_and_mask(make_container):
    mask = np.zeros(IMAGE.shape, bool)
    mask[60:63, 72:75] = True
    result = measure(make_container(IMAGE * NANOMAGGY, mask=mask))
    assert_same_result(result, measure(np.where(mask, np.nan, IMAGE)))
    assert result["flags"] & Flag.BAD_PIXELS


def test_counts_return_shapes_without_magnitudes(expected):
    result = measure(IMAGE * u.adu / u.s, sigma=SIGMA * u.adu / u.s, pixel_scale=0.55)
    assert result["flags"] == expected["flags"] | Flag.UNCALIBRATED
    assert np.isnan([result["mag"], result["flux"], result["sersic_mag"]]).all()
    assert result["sersic_rhalf"] == expected["sersic_rhalf"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": IMAGE * u.MJy / u.sr}, "image is in MJy / sr"),
        ({"image": IMAGE * u.ABmag}, r"image is in mag\(AB\)"),
        ({"sigma": SIGMA * u.uJy**2}, "sigma is in uJy2"),
        ({"sigma": SIGMA * u.adu}, "sigma is in adu, but image is in nanomaggy"),
        ({"pixel_scale": 3 * u.kg}, "pixel_scale is in kg"),
    ],
)
def test_incompatible_unit_is_rejected_by_name(arguments, message):
    with pytest.raises(InputError, match=message):
        measure(**{"image": IMAGE} | arguments)


def test_isolate_accepts_quantities():
    expected_mask = isolate([IMAGE, IMAGE.T], 2.5, "gr").target
    planes = [(IMAGE * NANOMAGGY).to(FLUX_UNITS[2]), IMAGE.T * NANOMAGGY]
    assert expected_mask.sum() > 1000
    assert (isolate(planes, 2.5 * u.pix, "gr").target != expected_mask).sum() < 10
    with pytest.raises(InputError, match="psf_fwhm is in arcsec"):
        isolate(IMAGE, 1.4 * u.arcsec)
    with pytest.raises(InputError, match="must be linear in flux"):
        isolate(IMAGE * u.mag)
    with pytest.raises(InputError, match="image is in adu, which cannot be converted to Jy"):
        isolate([IMAGE * u.Jy, IMAGE * u.adu])


@pytest.mark.parametrize("sky_sigma", [1e-3, 0.05, 0.3, 4, 150])
@pytest.mark.parametrize("power", [2, -2], ids=["variance", "weight"])
@pytest.mark.parametrize("shape", [(), IMAGE.shape])
def test_variance_or_weight_as_sigma_is_rejected(sky_sigma, power, shape):
    with pytest.raises(InputError, match="times the noise measured in the sky pixels"):
        measure(IMAGE * (sky_sigma / SIGMA), sigma=np.full(shape, float(sky_sigma) ** power))


@pytest.mark.parametrize(
    ("image", "sigma"),
    [
        (MODEL, SIGMA),
        (MODEL + SIGMA * gaussian_filter(NOISE, 0.9), SIGMA),
        (MODEL + np.sqrt(SIGMA**2 + MODEL / 2) * NOISE, np.sqrt(SIGMA**2 + MODEL / 2)),
        (MODEL + np.linspace(0.02, 0.2, 128) * NOISE, np.linspace(0.02, 0.2, 128) + 0 * MODEL),
        (IMAGE[44:84, 44:84], SIGMA),
    ],
    ids=["noise-free", "resampled", "shot noise", "varying depth", "no sky"],
)
def test_correct_sigma_is_accepted(image, sigma):
    assert measure(image, sigma=sigma)["sersic_n"] == pytest.approx(0.9, abs=0.2)
