"""A .gz or .bz2 file is rejected from its headers, before its data are decompressed.

The compressed streams are truncated, so reading past the oversized HDU raises another error.
"""

import bz2
import gzip

import numpy as np
import pytest
from astropy.io import fits

from splusdist.core.errors import InputError
from splusdist.inputs.discovery import find_files
from splusdist.inputs.dust import sample_reddening
from splusdist.inputs.patches import group_images

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress}


def format_header(first_card, *lengths):
    axes = {f"NAXIS{number}": length for number, length in enumerate(lengths, 1)}
    return fits.Header(first_card | {"BITPIX": 8, "NAXIS": len(lengths)} | axes).tostring().encode()


PRIMARY, IMAGE, TABLE = {"SIMPLE": True}, {"XTENSION": "IMAGE"}, {"XTENSION": "BINTABLE"}
CASES = {
    "image": (format_header(PRIMARY, 100_000, 100_000), "10,000,002,880 bytes of data"),
    "side": (format_header(PRIMARY, 30_000, 30_000), "20,000 on a side"),
    "cube": (format_header(PRIMARY, 10_000, 10_000, 50), "is 4,294,967,296"),
    "table": (format_header(PRIMARY) + format_header(TABLE, 100, 10**8), "is 4,294,967,296"),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ["a_R", "a_R_weight"])
def test_oversized_file_is_rejected_from_its_header(tmp_path, write_fits, suffix, case, name):
    headers, expected = CASES[case]
    if name.endswith("weight"):
        write_fits(tmp_path / "a_R.fits", np.zeros((8, 8)))
    truncated = COMPRESSORS[suffix](bytes(10**6))[:-12]
    content = COMPRESSORS[suffix](headers + bytes(10**5)) + truncated
    (tmp_path / f"{name}.fits.{suffix}").write_bytes(content)
    ((_, actual),) = group_images(find_files([tmp_path])).faults
    assert expected in actual and f"{name}.fits.{suffix}" in actual


def test_total_size_of_headers_is_limited(tmp_path):
    content = format_header(PRIMARY) + format_header(IMAGE) * 12_000
    (tmp_path / "a_R.fits.gz").write_bytes(gzip.compress(content, compresslevel=1))
    assert "bytes of headers" in group_images(find_files([tmp_path])).faults[0][1]


def test_oversized_dust_map_is_rejected(tmp_path):
    (tmp_path / "dust.fits.gz").write_bytes(gzip.compress(CASES["image"][0]))
    with pytest.raises(InputError, match=r"dust\.fits\.gz expands to at least"):
        sample_reddening([str(tmp_path / "dust.fits.gz")], np.zeros(1), np.zeros(1))
