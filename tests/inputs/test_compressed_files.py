import bz2
import gzip

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from splusdist.inputs import sources
from splusdist.inputs.contents import read_contents
from splusdist.inputs.discovery import find_files
from splusdist.inputs.fits import hdus

CONTENT = np.random.default_rng(0).bytes(10_000)
RANGES = [(9_000, 2_000), (0, 100), (4_000, 1_000), (20_000, 10)]


@pytest.mark.parametrize("cache_limit", [5_000, 50_000])
@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2)])
def test_ranges_are_the_same_with_and_without_the_cache(
    tmp_path, monkeypatch, suffix, module, cache_limit
):
    monkeypatch.setattr(hdus, "MAX_CACHED_BYTES", cache_limit)
    (path := tmp_path / f"image.fits{suffix}").write_bytes(module.compress(CONTENT))
    expected = [CONTENT[start : start + length] for start, length in RANGES]
    assert hdus.read_ranges(str(path), RANGES) == expected


def test_small_file_is_decompressed_once_until_it_changes(tmp_path, monkeypatch):
    decompressors = []
    create_decompressor = bz2.BZ2Decompressor

    def record_decompressor():
        decompressors.append(create_decompressor())
        return decompressors[-1]

    monkeypatch.setattr(bz2, "BZ2Decompressor", record_decompressor)
    (path := tmp_path / "image.fits.bz2").write_bytes(bz2.compress(CONTENT))
    for start in range(0, 10_000, 500):
        assert hdus.read_ranges(str(path), [(start, 10)]) == [CONTENT[start : start + 10]]
    assert len(decompressors) == 1

    path.write_bytes(bz2.compress(b"replaced"))
    assert hdus.read_ranges(str(path), [(0, 10)]) == [b"replaced"]


def test_calibrated_frame_without_zp_factor_is_not_searched_for_it(tmp_path, monkeypatch):
    wcs = WCS({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -1e-4, "CDELT2": 1e-4})
    cards = fits.Header([*wcs.to_header().items(), ("BUNIT", "nanomaggy")])
    fits.writeto(path := tmp_path / "a_R.fits.bz2", np.ones((64, 64), np.float32), cards)
    (image,) = read_contents(*find_files([str(path)])).images

    def read_until_image(file):
        yield next(hdus.read_hdus(file))
        pytest.fail("the file was decompressed beyond the header of its image")

    monkeypatch.setattr(sources, "read_hdus", read_until_image)
    assert np.isnan(sources.open_source(image, None).gain)
