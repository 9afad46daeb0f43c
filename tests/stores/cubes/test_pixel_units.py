"""BUNIT is converted as astropy converts it, or rejected by name."""

import math
import re

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from splusdist.core.errors import InputError
from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.inputs.units import get_bunit_zero_point
from splusdist.stores.cubes.cube import Box

NANOMAGGIES = np.random.default_rng(0).normal(0, 0.2, (128, 128))


@pytest.mark.parametrize("bunit", ["W m-2 Hz-1", "erg/(s cm2 Hz)", "MJy", "10**-7 Jy"])
def test_flux_density_is_converted_to_nanomaggies(tmp_path, write_fits, ingest, bunit):
    pixels = NANOMAGGIES * (22.5 * u.ABmag).to_value(bunit)
    cube = ingest(write_fits(tmp_path / "a_R.fits", pixels, BUNIT=bunit, MAGZP=23.6), "headers")
    assert cube.sky_sigma[0] == pytest.approx(0.2, rel=0.05)
    np.testing.assert_allclose(cube.read_window(Box(0, 128, 0, 128))[0], NANOMAGGIES, atol=0.01)


@given(
    st.sampled_from([u.Jy, u.nJy, u.MJy, u.W / u.m**2 / u.Hz, u.erg / u.s / u.cm**2 / u.Hz]),
    st.integers(-9, 0),
    st.sampled_from(["generic", "fits"]),
    st.booleans(),
)
def test_zero_point_matches_astropy(base, exponent, notation, per_pixel):
    unit = u.Unit(10.0**exponent * base)
    bunit = (unit / u.pix if per_pixel else unit).to_string(notation)
    assert get_bunit_zero_point("a", bunit) == pytest.approx((1 * unit).to_value(u.ABmag))


def test_zero_points_in_cube_keys_are_exact():
    expected = {"nanomaggies": 22.5, "NMGY": 22.5, "maggy": 0.0, "JY/PIXEL": 8.9, "mJy": 16.4}
    expected |= {"microJy": 23.9, "uJy / pix": 23.9, "nJy": 31.4, "Jansky": 8.9}
    assert {bunit: repr(get_bunit_zero_point("a", bunit)) for bunit in expected} == {
        bunit: repr(zero_point) for bunit, zero_point in expected.items()
    }


@pytest.mark.parametrize(
    "bunit",
    ["", "ADU", "adu / s", "counts/sec", "ELECTRONS/S", "e-/s", "e/s/pix", "DN", "ct s-1", "cps"],
)
def test_counts_have_no_zero_point(bunit):
    assert math.isnan(get_bunit_zero_point("a", bunit))


@pytest.mark.parametrize(
    "bunit",
    [
        *("K", "W m-2 nm-1", "W/m2", "nanomaggy/arcsec2", "adu/arcsec2", "adu2", "1000 adu"),
        *("ABmag", "mag(AB)", "dex(Jy)", "MJY", "-1 Jy", "1e-60 Jy", "furlongs", "/", "Jy/0"),
    ],
)
def test_other_units_are_rejected_by_name(bunit):
    with pytest.raises(InputError, match=f"^a is in {re.escape(bunit)},"):
        get_bunit_zero_point("a", bunit)


@given(st.lists(st.sampled_from([*"/()*^-. 012e", "Jy", "adu", "mag", "s", "pix"]), max_size=6))
def test_malformed_units_raise_only_input_error(tokens):
    try:
        assert not math.isinf(get_bunit_zero_point("a", "".join(tokens)))
    except InputError as error:
        assert "".join(tokens) in str(error)


def test_bunit_that_contradicts_zpcalib_is_rejected(tmp_path, write_fits):
    path = write_fits(tmp_path / "a_R.fits", NANOMAGGIES, ZPCALIB=True, BUNIT="uJy")
    assert "its BUNIT is uJy" in group_images(find_files([path])).faults[0][1]


def test_s_cube_with_scaled_unit_is_rejected(tmp_path):
    header = fits.Header({"BUNIT": "1e-17 erg/s/cm2/A", "EXTNAME": "DATA"})
    fits.writeto(tmp_path / "a_cube.fits", np.zeros((3, 8, 8)), header)
    assert "is in 1e-17 erg/s/cm2/A" in group_images(find_files([tmp_path])).faults[0][1]


@pytest.mark.parametrize("bunit", ["unknown", "None", "1", "Data Value", "ADU per second"])
def test_placeholders_and_spelled_out_rates_are_counts(bunit):
    assert math.isnan(get_bunit_zero_point("a", bunit))
