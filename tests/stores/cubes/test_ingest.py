import zlib
from itertools import groupby, pairwise

import numpy as np
import pytest
import xarray
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from splusdist.core.errors import InputError
from splusdist.inputs.discovery import find_files
from splusdist.inputs.exposure import estimate_sky_sigma, mask_unexposed, select_sample_strips
from splusdist.inputs.fits.checksums import compute_partial_sum
from splusdist.inputs.fits.hdus import read_hdus
from splusdist.inputs.patches import group_images
from splusdist.stages.ingest import begin_cube, finish_cube, ingest_shard
from splusdist.stores.cubes.cube import Box
from splusdist.stores.cubes.writing import list_shard_rows


def simulate_noise(shape, sigma, seed=0):
    """Return noise that is correlated, as after resampling."""
    smooth = gaussian_filter(np.random.default_rng(seed).normal(size=shape), 0.5)
    return (smooth * sigma / smooth.std()).astype(np.float32)


def get_full_box(cube):
    return Box(0, cube.shape[0], 0, cube.shape[1])


def test_cube_is_calibrated_and_readable_by_xarray(tmp_path, write_fits, ingest):
    images = np.stack([simulate_noise((600, 150), 0.15), simulate_noise((600, 150), 0.013, 1)])
    images[:, 300, 70] = 1500
    for band, image in zip(("R", "F660"), images, strict=True):
        write_fits(tmp_path / f"in/a_{band}.fits", image, band)
    cube = ingest(tmp_path / "in", (25.0, 20.0))
    factors = np.array([0.1, 10])
    assert (cube.bands, cube.calibrated, cube.field) == (("r", "j0660"), True, "STRIPE82-0001")
    assert cube.pixel_scale == pytest.approx(0.55)
    np.testing.assert_allclose(cube.sky_sigma, [0.015, 0.13], rtol=0.03)
    np.testing.assert_allclose([cube.gain, cube.saturation], [120 / factors, 1600 * factors])
    pixels = cube.read_window(get_full_box(cube))
    error = abs(pixels - images * factors[:, None, None]).max(axis=(1, 2))
    assert (error <= cube.sky_sigma / 32).all()
    dataset = xarray.open_zarr(tmp_path / "cube.zarr", consolidated=False)
    np.testing.assert_allclose(dataset.image.sel(band="j0660"), pixels[1], rtol=2e-7)
    np.testing.assert_allclose(cube.to_xarray().image, pixels, rtol=2e-7)
    assert cube.read_sky_variance(get_full_box(cube)) is None

    exact = ingest(tmp_path / "in", exact=True)
    np.testing.assert_array_equal(exact.read_window(get_full_box(exact)), images)
    assert not exact.calibrated


@pytest.mark.parametrize("margin", [20, 280])
def test_dithered_margins_become_nan(tmp_path, write_fits, ingest, margin):
    image = simulate_noise((200, 800), 0.16)
    exposed = np.zeros(image.shape, bool)
    exposed[30:170, margin:-20] = True
    path = write_fits(tmp_path / "in/a_R.fz", image * exposed)
    assert (fits.getdata(path)[100, :margin] != 0).all()
    cube = ingest(tmp_path / "in")
    is_blank = np.isnan(cube.read_window(get_full_box(cube))[0])
    assert is_blank[~exposed].all()
    assert is_blank[exposed].mean() < 0.003 and not is_blank[30:170, margin + 10 : -30].any()
    assert cube.sky_sigma[0] == pytest.approx(0.16, rel=0.04)


def test_sky_sigma_is_correct_if_cut_out_is_mostly_margin():
    image = simulate_noise((256, 256), 0.16)
    image[:, 48:] = np.random.default_rng(1).uniform(-0.02, 0.02, (256, 208))
    strips = [image[rows.start : rows.stop] for rows in select_sample_strips(256)]
    assert estimate_sky_sigma(strips) == pytest.approx(0.16, rel=0.08)


def test_weights_determine_variance_and_unexposed_pixels(tmp_path, write_fits, ingest):
    weights = 25 + simulate_noise((100, 200), 1.0)
    weights[:, 150:] /= 3
    weights[40:43, 60:63] = 0
    weights[70, 70] *= -1
    write_fits(tmp_path / "in/a_R_swp.fz", simulate_noise((100, 200), 0.2))
    write_fits(tmp_path / "in/a_R_swpweight.fz", weights)
    write_fits(tmp_path / "in/a_G_swp.fz", simulate_noise((100, 200), 0.1), "G")
    cube = ingest(tmp_path / "in", (22.5, 25.0))
    g, r = cube.read_sky_variance(get_full_box(cube))
    np.testing.assert_array_equal(
        np.isnan(cube.read_window(get_full_box(cube), ["r"])[0]), weights == 0
    )
    np.testing.assert_allclose(r[weights != 0], 0.01 / abs(weights[weights != 0]), rtol=0.04)
    np.testing.assert_allclose(g, cube.sky_sigma[0] ** 2, rtol=0.004)


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (64, 64)])
def test_image_without_finite_pixels_yields_valid_cube(tmp_path, write_fits, ingest, shape):
    write_fits(tmp_path / "in/a_G.fits", np.full(shape, np.nan), "G")
    write_fits(tmp_path / "in/a_R.fits", np.full(shape, np.inf))
    cube = ingest(tmp_path / "in")
    assert np.isnan(cube.read_window(get_full_box(cube))).all() and np.isnan(cube.sky_sigma).all()


def test_all_zero_band_is_unexposed_and_others_are_unaffected(tmp_path, write_fits, ingest):
    write_fits(tmp_path / "in/a_G.fz", np.zeros((64, 64)), "G")
    write_fits(tmp_path / "in/a_R.fz", simulate_noise((64, 64), 1.0))
    g, r = ingest(tmp_path / "in").read_window(Box(0, 64, 0, 64))
    assert np.isnan(g).all() and np.isfinite(r).all()


def test_pixel_beyond_quantisation_range_is_rejected(tmp_path, write_fits, ingest):
    image = simulate_noise((64, 64), 1.0)
    image[5, 5] = 1e12
    write_fits(tmp_path / "in/a_R.fits", image)
    with pytest.raises(InputError, match="exact_cubes"):
        ingest(tmp_path / "in")


@pytest.mark.parametrize("patch", range(5))
def test_sky_sigma_of_galaxy_filled_stamps_matches_survey(real_data, ingest, patch):
    cube = ingest(real_data / "splus-stamps", patch=patch)
    files = sorted((real_data / "splus-stamps").glob(f"*{cube.field}*.fits"))
    expected = [fits.getval(file, "OAJ QC NCNOISE") for file in files]
    np.testing.assert_allclose(cube.sky_sigma, expected, rtol=0.06)


@pytest.fixture(scope="module")
def numbered_cube(make_cube):
    image = np.arange(2 * 530 * 140, dtype=np.float32).reshape(2, 530, 140)
    return make_cube(image, ["g", "r"]), np.pad(
        image, [(0, 0), (700, 700), (700, 700)], constant_values=np.nan
    )


@given(st.integers(-200, 600), st.integers(0, 300), st.integers(-200, 200), st.integers(0, 300))
def test_window_is_a_slice_padded_with_nan(numbered_cube, y, height, x, width):
    cube, padded = numbered_cube
    window = cube.read_window(Box(y, y + height, x, x + width), ["r", "g"])
    assert window.flags.c_contiguous and window.dtype == np.float32
    expected = padded[::-1, 700 + y : 700 + y + height, 700 + x : 700 + x + width]
    np.testing.assert_array_equal(window, expected)


@given(st.lists(st.integers(0, 45), min_size=1, max_size=9))
def test_only_long_near_zero_runs_are_unexposed(lengths):
    row = np.concatenate([[*[0.1] * length, 1] for length in lengths[:-1]] + [[0.1] * lengths[-1]])
    runs = [(value, len(list(group))) for value, group in groupby(row)]
    expected = [
        np.nan if value < 1 and length >= (12 if n in (0, len(runs) - 1) else 32) else 2 * value
        for n, (value, length) in enumerate(runs)
        for _ in range(length)
    ]
    rows = np.array([row, row], np.float32)
    if row.size:
        mask_unexposed(rows, 1.0, 2.0)
    np.testing.assert_allclose(rows, [expected, expected], rtol=1e-6)


@pytest.mark.parametrize("exposed", [0, 6, 16, 26])
def test_dither_is_not_taken_as_sky_in_mostly_unexposed_cut_out(
    tmp_path, write_fits, ingest, exposed
):
    field = simulate_noise((128, 1200), 0.16) * (np.arange(1200) >= 500)
    dithered = fits.getdata(write_fits(tmp_path / "field.fz", field))
    write_fits(tmp_path / "in/a_R.fz", dithered[:, 244 + exposed : 500 + exposed])
    cube = ingest(tmp_path / "in")
    is_exposed = np.isfinite(cube.read_window(get_full_box(cube))[0])
    assert not is_exposed[:, : 256 - exposed].any() and is_exposed.sum() >= 128 * (exposed - 1)
    assert cube.sky_sigma[0] == pytest.approx(0.16 if exposed else np.nan, rel=0.2, nan_ok=True)


@pytest.mark.parametrize(
    ("name", "compression"),
    [("a_R.fz", "RICE_1"), ("a_R_weight.fz", "RICE_1"), ("a_G.fz", "RICE_1"), ("a_R.fz", "GZIP_2")],
)
def test_checksum_detects_one_flipped_bit(tmp_path, write_fits, ingest, name, compression):
    """The g band is resampled, so its shards read overlapping rows."""
    (tmp_path / "in").mkdir()
    for file_name, origin in (("a_R.fz", 0), ("a_R_weight.fz", 0), ("a_G.fz", 0.5)):
        uncompressed_path = write_fits(
            tmp_path / "a.fits", 9 + simulate_noise((1100, 63), 1.0), None, (origin, 0)
        )
        compressed_hdu = fits.CompImageHDU(
            *fits.getdata(uncompressed_path, header=True),
            compression_type=compression,
            quantize_method=1,
            dither_seed=1,
        )
        compressed_hdu.writeto(tmp_path / "in" / file_name, checksum=True)
    assert ingest(tmp_path / "in").bands == ("g", "r")
    path = tmp_path / "in" / name
    content, (_, hdu) = bytearray(path.read_bytes()), read_hdus(*find_files([path]))
    zzero_offset = hdu.start + 600 * hdu.cards.get_count("NAXIS1") - 1
    content[zzero_offset] ^= 1  # the row still decodes
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is corrupt.*checksum"):
        ingest(tmp_path / "in")


@given(st.binary(max_size=40), st.lists(st.integers(0, 40), max_size=4))
def test_partial_sums_add_up_for_any_split(content, offsets):
    expected_sum = sum(int.from_bytes(content[n : n + 4].ljust(4, b"\0")) for n in range(0, 40, 4))
    partial_sums = [
        compute_partial_sum(start, content[start:end])
        for start, end in pairwise([0, *sorted(offsets), 40])
    ]
    assert (sum(partial_sums) - expected_sum) % (2**32 - 1) == 0


def test_ingest_returns_checksums_of_stored_shards(tmp_path, write_fits):
    for name in ("a_R.fits", "a_R_weight.fits"):
        write_fits(tmp_path / name, 9 + simulate_noise((600, 63), 1.0))
    (patch,), cube = group_images(find_files([tmp_path])).patches, tmp_path / "cube"
    bands = begin_cube(str(cube), patch, None, exact=False)
    checksums = finish_cube(
        bands, [ingest_shard(str(cube), bands, rows) for rows in list_shard_rows(600)]
    )
    shards = {str(path.relative_to(cube)): path.read_bytes() for path in cube.glob("*/c/0/*/0")}
    assert len(shards) == 4
    assert checksums == {
        name: (len(content), zlib.crc32(content)) for name, content in shards.items()
    }


@pytest.mark.parametrize("directory", ["splus-s24s32", "splus-stripe82-0001"])
def test_real_checksums_are_valid_or_ignored(real_data, ingest, directory):
    assert (ingest(real_data / directory).sky_sigma > 0).all()


def test_band_with_zero_weights_is_not_the_deepest(tmp_path, write_fits, ingest):
    write_fits(tmp_path / "in/a_G.fz", simulate_noise((64, 64), 1.0), "G")
    write_fits(tmp_path / "in/a_R.fz", simulate_noise((64, 64), 1.0))
    write_fits(tmp_path / "in/a_R_weight.fz", np.zeros((64, 64)))
    cube = ingest(tmp_path / "in")
    assert np.isnan(cube.sky_sigma[1]) and np.isfinite(cube.read_overview()).all()
