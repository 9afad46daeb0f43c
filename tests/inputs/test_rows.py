"""`read_rows` is compared with astropy."""

import gzip

import fsspec
import numpy as np
import pytest
from astropy.io import fits
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

from splusdist.core.errors import InputError
from splusdist.inputs.discovery import find_files
from splusdist.inputs.fits.hdus import read_hdus
from splusdist.inputs.fits.rows import read_rows


def read_image(path, strips=None):
    (file,) = find_files([path])
    hdu = next(hdu for hdu in read_hdus(file) if hdu.shape)
    return read_rows(file.url, hdu, strips or [range(hdu.shape[0])])


def simulate_image(seed, shape):
    """Return noise with spikes, constant runs and NaN, which make codes long, raw or absent."""
    rng = np.random.default_rng(seed)
    image = rng.normal(size=shape) * 10 ** rng.uniform(-12, 3)
    image *= np.where(rng.random(shape) < 0.02, 10 ** rng.uniform(0, 7.5, shape), 1)
    image[:, rng.integers(shape[1]) :][:, :70] = 0
    image[rng.random(shape) < 0.003] = np.nan
    image[rng.random(shape[0]) < 0.3] = rng.integers(2)
    return image.astype(np.float32)


@given(
    st.integers(0, 2**32),
    st.one_of(st.integers(1, 400), st.just(21_000)),
    st.sampled_from([1, 2]),
    st.sampled_from([0.5, 4, 16, 4096]),
    st.sampled_from([1, 777, 9995, 10_000]),
)
def test_rice_rows_match_astropy(tmp_path_factory, seed, width, method, level, dither):
    path = tmp_path_factory.getbasetemp() / "rice.fz"
    options = {"quantize_method": method, "quantize_level": level, "dither_seed": dither}
    fits.CompImageHDU(simulate_image(seed, (9, width)), **options).writeto(path, overwrite=True)
    expected = fits.getdata(path)[[5, 6, 7, 8, 0, 1, 2]]
    atol = 1e-6 * fits.getdata(path, disable_image_compression=True)["ZSCALE"].max()
    np.testing.assert_allclose(
        read_image(path, [range(5, 9), range(3)]), expected, rtol=2e-7, atol=atol
    )


def test_uncoded_blocks_are_decoded(tmp_path):
    image = np.random.default_rng(0).uniform(-1, 1, (3, 100)).astype(np.float32)
    options = {"quantize_level": -2e-9, "quantize_method": 1, "dither_seed": 5}
    fits.CompImageHDU(image, **options).writeto(tmp_path / "a.fz")
    np.testing.assert_allclose(read_image(tmp_path / "a.fz"), image, atol=1e-7)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("a.fits", "f4", None),
        ("a.fits", "f8", None),
        ("a.fits", "u2", None),
        ("a.fits", "u1", None),
        ("a.fits.gz", "i4", None),
        ("a.fits.bz2", "f4", None),
        ("a.fz", "i2", {}),
        ("a.fz", "f8", {"quantize_method": 1}),
        ("a.fz", "f4", {"quantize_method": -1}),
        ("a.fz", "f4", {"quantize_method": 1, "tile_shape": (16, 16)}),
        ("a.fz", "f4", {"compression_type": "GZIP_2", "quantize_level": 0}),
    ],
)
def test_other_storage_formats_match_astropy(tmp_path, name, dtype, options):
    image = np.random.default_rng(0).uniform(0, 250, (40, 50)).astype(dtype)
    hdu = fits.PrimaryHDU(image) if options is None else fits.CompImageHDU(image, **options)
    hdu.writeto(tmp_path / name)
    expected = fits.getdata(tmp_path / name)[[*range(3, 20), 39]].astype(np.float32)
    np.testing.assert_array_equal(
        read_image(tmp_path / name, [range(3, 20), range(39, 40)]), expected
    )


def test_real_survey_files_match_astropy(real_data):
    paths = sorted(real_data.glob("splus-*/*_R.fits*"))
    assert len(paths) == 8
    for path in paths:
        np.testing.assert_allclose(read_image(path), fits.getdata(path), rtol=2e-7)


@pytest.mark.parametrize("filler", [b"\0", b"\xff", b"\x08"])
def test_overwritten_bytes_raise_input_error(tmp_path, write_fits, filler):
    path = write_fits(tmp_path / "a.fz", np.random.default_rng(0).normal(size=(100, 300)))
    content = path.read_bytes()
    table_start = list(read_hdus(*find_files([path])))[1].start
    for start in (table_start + 24, table_start + 9000):  # in the table, and in the heap
        path.write_bytes(content[:start] + filler * 512 + content[start + 512 :])
        with pytest.raises(InputError, match=r"a\.fz is corrupt"):
            read_image(path)


def test_truncated_gzip_file_raises_input_error(tmp_path, write_fits):
    path = write_fits(tmp_path / "a.fits", np.random.default_rng(0).normal(size=(300, 300)))
    (tmp_path / "a.fits.gz").write_bytes(gzip.compress(path.read_bytes())[:200_000])
    with pytest.raises(InputError, match=r"a\.fits\.gz is corrupt"):
        read_image(tmp_path / "a.fits.gz")


@pytest.mark.parametrize("name", ["a.fz", "a.fits"])
def test_only_the_bytes_of_the_rows_are_fetched(tmp_path, write_fits, monkeypatch, name):
    image = np.random.default_rng(0).normal(size=(1000, 1000))
    image[::7] = 0
    path = write_fits(tmp_path / name, image)
    fsspec.filesystem("memory").pipe(f"/rows/{name}", path.read_bytes())
    responses, cat_file = [], MemoryFileSystem.cat_file

    def record_read(*args, **kwargs):
        responses.append(cat_file(*args, **kwargs))
        return responses[-1]

    monkeypatch.setattr(MemoryFileSystem, "cat_file", record_read)
    rows = read_image(f"memory://rows/{name}", [range(500, 600)])
    np.testing.assert_allclose(rows, fits.getdata(path)[500:600], rtol=2e-7)
    assert len(responses) <= 4 and 0.08 < sum(map(len, responses[1:])) / path.stat().st_size < 0.11
