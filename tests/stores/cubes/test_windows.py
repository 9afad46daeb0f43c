import pickle

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from splusdist.core.errors import InputError
from splusdist.stores.cubes.cube import CUBE_FORMAT, Box, open_cube
from splusdist.stores.cubes.stamps import cut_stamps
from splusdist.stores.cubes.windows import WindowReader


@pytest.fixture(scope="module", params=[True, False])
def stored_cube(make_cube, request):
    """Return a cube with an empty shard and empty chunks, and its pixels as read by xarray."""
    image = np.random.default_rng(0).normal(0, 0.05, (2, 1100, 300))
    image[:, 512:1024] = image[:, :128, 128:256] = image[0, 200, 7] = np.nan
    cube = make_cube(image, ["g", "r"], exact=request.param)
    return cube, xarray.open_zarr(cube.url, consolidated=False).image.values


@given(st.integers(-300, 1200), st.integers(-300, 400), st.integers(0, 900), st.integers(0, 500))
def test_window_equals_xarray_slice(stored_cube, y, x, height, width):
    cube, pixels = stored_cube
    padded = np.pad(pixels, ((0, 0), (300, 1000), (300, 600)), constant_values=np.nan)
    expected = padded[:, 300 + y : 300 + y + height, 300 + x : 300 + x + width]
    np.testing.assert_allclose(
        cube.read_window(Box(y, y + height, x, x + width)), expected, rtol=2e-7
    )


def test_truncated_shard_raises_checksum_error(make_cube):
    url = make_cube(np.ones((1, 200, 200)), ["r"]).url
    with open(f"{url}/image/c/0/0/0", "r+b") as shard:
        shard.truncate(shard.seek(-5, 2))
    with pytest.raises(RuntimeError, match="checksum"):
        open_cube(url).read_window(Box(0, 9, 0, 9))


def test_newer_cube_format_is_rejected(make_cube):
    url = make_cube(np.ones((1, 9, 9)), ["r"]).url
    zarr.open_group(url).attrs["splusdist_cube"] = CUBE_FORMAT + 1
    with pytest.raises(
        InputError, match=f"{url} was written by a newer .*format {CUBE_FORMAT + 1}"
    ):
        open_cube(url)


def test_stamps_are_nan_for_missing_bands_and_cubes(make_cube):
    image = np.random.default_rng(0).normal(size=(2, 90, 90)).astype(np.float32)
    cubes = [make_cube(image, ["g", "r"]), make_cube(image[1:], ["r"]), None]
    stamps = cut_stamps([*"abc"], cubes, [60, 80, None], [70, 20, None], 30).values
    expected = np.full((3, 2, 30, 30), np.nan)
    expected[0], expected[1, 1, :, :25] = image[:, 55:85, 45:75], image[1, 5:35, 65:]
    np.testing.assert_array_equal(stamps, expected)


@given(basic_indices((2, 1100, 300), allow_ellipsis=False))
def test_lazy_cube_selection_equals_xarray(stored_cube, selection):
    cube, pixels = stored_cube
    np.testing.assert_allclose(
        cube.to_xarray().image[selection].values, pixels[selection], rtol=2e-7
    )


def test_lazy_cube_reads_only_selected_pixels(stored_cube, monkeypatch):
    cube, pixels = stored_cube
    indexers = {"band": [1, 0], "y": [700, 3, 3]}
    np.testing.assert_allclose(
        cube.to_xarray().image.isel(indexers), pixels[::-1, [700, 3, 3]], rtol=2e-7
    )
    calls, read_window = [], WindowReader.read_window
    monkeypatch.setattr(
        WindowReader, "read_window", lambda *args: calls.append(args) or read_window(*args)
    )
    image = pickle.loads(pickle.dumps(cube.to_xarray())).image
    window = image.isel(band=1, y=slice(20, 30), x=slice(5, 9))
    assert not calls
    np.testing.assert_allclose(window.values, pixels[1, 20:30, 5:9], rtol=2e-7)
    assert [(*box, bands.tolist()) for _, box, bands in calls] == [(20, 30, 5, 9, [1])]
