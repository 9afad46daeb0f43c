"""`measure` on unusual arrays: an unchanged result, a flag with nulls, or an InputError."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import splusdist
from benchmarks.mocks import simulate_mock
from splusdist.core.errors import InputError
from splusdist.core.flags import Flag
from splusdist.core.quantities import FLUX, MAG, QUANTITIES
from splusdist.masking.cleaning import keep_target

GALAXY = simulate_mock(3, mag=15, n=1.5, rhalf=9, size=160, lopsided=True)
STABLE_QUANTITIES = (
    "rpetro_circ",
    "concentration",
    "gini",
    "m20",
    "c1",
    "c2",
    "sersic_n",
    "sersic_rhalf",
)


def measure_with_psf(image, **keywords):
    return splusdist.measure(image, psf=GALAXY.psf, **keywords)


def is_null(result):
    return all(np.isnan(value) for name, value in result.items() if name != "flags")


@pytest.fixture(scope="module")
def baseline():
    result = measure_with_psf(GALAXY.image)
    assert result["flags"] == 0
    assert set(result) == {*QUANTITIES, "flags"}
    assert np.isfinite(list(result.values())).all()
    return result


@given(
    st.sampled_from(["<f4", ">f4", "<f8", ">f8"]),
    st.sampled_from(["C", "F", "strided", "masked", "list"]),
    st.floats(-19, 12),
)
def test_result_is_independent_of_dtype_layout_and_scale(baseline, dtype, layout, exponent):
    unit = 10.0**exponent
    image = (GALAXY.image * unit).astype(dtype, order="F" if layout == "F" else "C")
    image.flags.writeable = False  # so that any write to it is an error
    argument = {
        "strided": np.repeat(image, 2, axis=1)[:, ::2],
        "masked": np.ma.masked_array(image, False),
        "list": image.tolist(),
    }.get(layout, image)
    result = measure_with_psf(argument)
    for name, quantity in QUANTITIES.items():
        if quantity.unit != MAG:
            value = result[name] / (unit if quantity.unit == FLUX else 1)
            assert value == pytest.approx(baseline[name], rel=2e-3, abs=1e-5), name


@pytest.mark.parametrize("dtype", [np.int16, ">i4", np.int64])
def test_integer_pixels_match_floats(baseline, dtype):
    result = measure_with_psf(np.round(GALAXY.image * 1000).astype(dtype))
    assert [result[name] for name in STABLE_QUANTITIES] == pytest.approx(
        [baseline[name] for name in STABLE_QUANTITIES], rel=0.01
    )


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation_count", range(4))
def test_result_is_invariant_under_reflection_and_rotation(baseline, rotation_count, mirror):
    result = measure_with_psf(
        np.rot90(GALAXY.image[:, ::-1] if mirror else GALAXY.image, rotation_count)
    )
    assert [result[name] for name in STABLE_QUANTITIES] == pytest.approx(
        [baseline[name] for name in STABLE_QUANTITIES], rel=0.005
    )
    for name in ("asymmetry", "asymmetry_debiased", "smoothness", "a3", "entropy", "spirality"):
        assert result[name] == pytest.approx(baseline[name], abs=0.01), name
    expected = (-baseline["trail_pa"] if mirror else baseline["trail_pa"]) - 90 * rotation_count
    assert abs((result["trail_pa"] - expected + 180) % 360 - 180) < 0.5


@given(st.floats(0, 2 * np.pi), st.floats(7, 14), st.sampled_from([np.nan, np.inf, "masked"]))
@example(angle=3.0, distance=7.0, fill_value=np.nan)  # this hole reflects onto the bright core
def test_hole_is_flagged_and_flux_is_preserved(baseline, angle, distance, fill_value):
    hole = np.zeros(GALAXY.image.shape, bool)
    y, x = int(80 + distance * np.sin(angle)), int(80 + distance * np.cos(angle))
    hole[y - 3 : y + 3, x - 3 : x + 3] = True
    if fill_value == "masked":
        result = measure_with_psf(np.ma.masked_array(np.where(hole, 1e6, GALAXY.image), hole))
    else:
        result = measure_with_psf(np.where(hole, fill_value, GALAXY.image))
    assert result["flags"] == Flag.BAD_PIXELS
    assert result["flux"] == pytest.approx(baseline["flux"], rel=0.03)  # the disc is lopsided
    assert result["gini"] == pytest.approx(baseline["gini"], abs=0.015)


def test_cosmic_ray_is_excluded(baseline):
    image = GALAXY.image.copy()
    image[86, 88] = image[75, 76:78] = 500
    result = measure_with_psf(image, segmentation=GALAXY.segmentation, mask=GALAXY.mask)
    assert result["flags"] == Flag.BAD_PIXELS
    assert result["flux"] == pytest.approx(baseline["flux"], rel=0.01)


@pytest.mark.parametrize("hole", [np.s_[78:82, 78:82], np.s_[:, 86:], np.s_[::3]])
def test_bad_centre_or_fifth_of_aperture_returns_nulls(hole):
    image = GALAXY.image.copy()
    image[hole] = np.nan
    result = measure_with_psf(image)
    assert result["flags"] == Flag.RUINED
    assert is_null(result)


@pytest.mark.parametrize(
    ("image", "flag"),
    [
        (np.zeros((64, 64)), Flag.NO_SIGNAL),
        (np.ones((64, 64)), Flag.NO_SIGNAL),
        (np.full((64, 64), np.nan), Flag.NOT_COVERED),
        (GALAXY.image - GALAXY.galaxy, Flag.NO_SIGNAL),
        (-GALAXY.image, Flag.NO_SIGNAL),
    ],
)
def test_image_without_source_returns_nulls(image, flag):
    result = measure_with_psf(image)
    assert result["flags"] == flag
    assert is_null(result)


@pytest.mark.parametrize(
    ("image", "flag"),
    [
        (GALAXY.image[62:98], Flag.EDGE),
        (GALAXY.image + 0.08, Flag.SKY),
        (GALAXY.image + 100, Flag.SKY | Flag.NO_PETROSIAN),
        (GALAXY.image - 0.05, Flag.SKY),
        (GALAXY.image - 0.9 * GALAXY.galaxy, Flag.LOW_SIGNAL),
        (simulate_mock(3, mag=16, rhalf=0.05, n=1, size=96).image, Flag.UNRESOLVED),
        (simulate_mock(3, mag=16, rhalf=0.05, n=1, size=96).image, Flag.FIT_ON_BOUND),
    ],
)
def test_unreliable_measurement_is_flagged(image, flag):
    assert measure_with_psf(image)["flags"] & flag


def test_noise_free_model_is_measured():
    model = simulate_mock(4, n=2, rhalf=8, size=160)
    result = splusdist.measure(model.galaxy, psf=model.psf)
    assert (result["sersic_n"], result["sersic_rhalf"]) == pytest.approx((2, 8), rel=0.02)


@settings(max_examples=150)
@given(
    arrays(np.float32, array_shapes(min_dims=2, max_dims=2, max_side=40)),
    st.booleans(),
    st.integers(0, 99),
)
def test_arbitrary_array_is_flagged_without_exception(image, segmented, seed):
    original = image.copy()
    segmentation = np.random.default_rng(seed).random(image.shape) < 0.5 if segmented else None
    assert measure_with_psf(image, segmentation=segmentation)["flags"]
    assert keep_target(image).shape == image.shape
    np.testing.assert_array_equal(image, original)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"image": np.ones((3, 9, 9))}, r"image must be \(y, x\)"),
        ({"image": np.ones((0, 9))}, "its shape is"),
        ({"image": [["a"]]}, "real numbers"),
        ({"image": np.broadcast_to(0.0, (50_000, 50_000))}, "limit"),
        ({"mask": np.ones((9, 9))}, "mask has shape"),
        ({"sigma": np.ones((9, 9))}, "sigma has shape"),
        ({"sigma": -1}, "sigma must"),
        ({"psf": np.zeros((5, 5))}, "psf must"),
        ({"pixel_scale": 0}, "pixel_scale"),
        ({"quantities": "some"}, "quantities"),
    ],
)
def test_invalid_argument_is_named_in_error(keywords, message):
    with pytest.raises(InputError, match=message):
        splusdist.measure(**{"image": GALAXY.image} | keywords)


@pytest.mark.parametrize(
    ("region", "fill_value"),
    [(np.s_[:40, :40], 0), (np.s_[:, 125:], 0), (np.s_[:, 95], 0), (np.s_[9:12, 9:12], -9999)],
)
def test_fill_values_are_treated_as_nan(region, fill_value):
    filled_image, nan_image = GALAXY.image.copy(), GALAXY.image.copy()
    filled_image[region], nan_image[region] = fill_value, np.nan
    assert measure_with_psf(filled_image) == pytest.approx(measure_with_psf(nan_image), nan_ok=True)


def test_zero_in_sigma_map_marks_bad_pixel():
    sigma = GALAXY.sigma.copy()
    sigma[:, 90] = 0
    result = measure_with_psf(GALAXY.image, sigma=sigma)
    assert result["flags"] == Flag.BAD_PIXELS
    expected = measure_with_psf(GALAXY.image, sigma=GALAXY.sigma)
    assert result["sersic_n"] == pytest.approx(expected["sersic_n"], rel=0.02)


def test_clipped_peak_is_flagged_as_saturated():
    clipped = np.minimum(GALAXY.image, 0.7 * GALAXY.image.max())
    assert measure_with_psf(clipped)["flags"] & Flag.SATURATED


def test_incorrect_sigma_does_not_bias_debiased_asymmetry(baseline):
    result = measure_with_psf(GALAXY.image, sigma=1.5 * GALAXY.sigma)
    assert result["asymmetry_debiased"] == pytest.approx(baseline["asymmetry_debiased"], abs=0.002)
