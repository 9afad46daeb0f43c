"""Reading selected rows of a FITS image, fetching only their bytes."""

import gzip
import re
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from splusdist.inputs.fits import rice
from splusdist.inputs.fits.checksums import PartialSums, compute_partial_sum, has_datasum
from splusdist.inputs.fits.hdus import (
    Cards,
    CorruptFitsError,
    Hdu,
    read_exact_ranges,
    wrap_parse_errors,
)
from splusdist.storage.filesystems import open_filesystem

_COLUMN_DTYPES = {"P": "2>u4", "Q": "2>i8", "D": ">f8", "E": ">f4", "J": ">i4"}
_REQUIRED_RICE_COLUMNS = {"COMPRESSED_DATA", "ZSCALE", "ZZERO"}
_OPTIONAL_RICE_COLUMNS = {"GZIP_COMPRESSED_DATA", "ZBLANK"}
_MAX_COLUMN_COUNT = 9  # parsed from a header; a Rice table has at most five
_NO_BLANK = 2**40  # equal to no int32 level

RangeFetcher = Callable[[list[tuple[int, int]]], list[bytes]]


def read_rows(
    url: str,
    hdu: Hdu,
    strips: Sequence[range],
    plane: int = 0,
    out: np.ndarray | None = None,
    partial_sums: PartialSums | None = None,
) -> np.ndarray:
    """Read and decode rows of the image in `hdu`.

    Parameters
    ----------
    url
        The file that contains `hdu`.
    hdu
        An image, uncompressed or tile-compressed.
    strips
        Ranges of row indices.
    plane
        The index of the image in a 3-D array.
    out
        A (row, x) float32 array for the result.
    partial_sums
        Updated with the checksum of each byte range that is read.

    Returns
    -------
    np.ndarray
        (row, x) float32: the rows of all strips, concatenated.
    """

    def fetch_ranges(ranges: list[tuple[int, int]]) -> list[bytes]:
        contents = read_exact_ranges(url, ranges)
        if partial_sums is not None and has_datasum(hdu):
            for (start, length), content in zip(ranges, contents, strict=True):
                partial_sums[url, start, length] = compute_partial_sum(start, content)
        return contents

    if out is None:
        out = np.empty((sum(map(len, strips)), hdu.shape[-1]), np.float32)
    outputs = np.split(out, np.cumsum([len(rows) for rows in strips[:-1]], dtype=int))
    if not hdu.is_compressed:
        _read_uncompressed_rows(fetch_ranges, hdu, strips, plane, outputs)
    elif table_dtype := _get_rice_table_dtype(hdu):
        _read_rice_rows(url, fetch_ranges, hdu, table_dtype, strips, outputs)
    else:
        _read_rows_with_astropy(url, hdu, strips, plane, outputs)
    return out


def _fetch_records(
    fetch_ranges: RangeFetcher, start: int, dtype: np.dtype, strips: Sequence[range]
) -> list[np.ndarray]:
    ranges = [(start + rows.start * dtype.itemsize, len(rows) * dtype.itemsize) for rows in strips]
    return [np.frombuffer(content, dtype) for content in fetch_ranges(ranges)]


def _read_uncompressed_rows(
    fetch_ranges: RangeFetcher,
    hdu: Hdu,
    strips: Sequence[range],
    plane: int,
    outputs: list[np.ndarray],
) -> None:
    cards, (height, width) = hdu.cards, hdu.shape[-2:]
    bitpix = int(cards.get_number("BITPIX"))
    type_code = "f" if bitpix < 0 else "u" if bitpix == 8 else "i"
    row_dtype = np.dtype((f">{type_code}{abs(bitpix) // 8}", width))
    plane_start = hdu.start + plane * height * row_dtype.itemsize
    raw_strips = _fetch_records(fetch_ranges, plane_start, row_dtype, strips)
    scale, zero = cards.get_number("BSCALE", 1), cards.get_number("BZERO", 0)
    for values, out in zip(raw_strips, outputs, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):  # such pixels are masked later
            out[:] = values if (scale, zero) == (1, 0) else values * np.float64(scale) + zero
        if bitpix > 0:
            out[values == cards.get_number("BLANK")] = np.nan


def _get_rice_table_dtype(hdu: Hdu) -> np.dtype | None:
    """Return the table's dtype if `hdu` has the survey's format: Rice-coded float32 rows."""
    cards, width = hdu.cards, hdu.shape[-1]
    options = {cards.get_text(f"ZNAME{n}"): cards.get_number(f"ZVAL{n}") for n in (1, 2, 3)}
    column_count = min(int(cards.get_number("TFIELDS", 0)), _MAX_COLUMN_COUNT)
    columns = tuple(
        (cards.get_text(f"TTYPE{n}"), cards.get_text(f"TFORM{n}"))
        for n in range(1, column_count + 1)
    )
    dtype = _build_table_dtype(columns)
    is_supported = (
        cards.get_text("ZCMPTYPE") in ("RICE_1", "RICE_ONE")
        and cards.get_text("ZQUANTIZ").startswith("SUBTRACTIVE_DITHER")
        and cards.get_number("ZBITPIX") == -32
        and (cards.get_number("BSCALE", 1), cards.get_number("BZERO", 0)) == (1, 0)
        and (cards.get_number("ZTILE1", width), cards.get_number("ZTILE2", 1)) == (width, 1)
        and options.get("BLOCKSIZE", rice.BLOCK_SIZE_PX) == rice.BLOCK_SIZE_PX
        and options.get("BYTEPIX", 4) == 4
        and len(hdu.shape) == 2
        and cards.get_number("ZDITHER0") > 0
        and cards.get_number("NAXIS1") == dtype.itemsize
        and set(dtype.names or ()) - _OPTIONAL_RICE_COLUMNS == _REQUIRED_RICE_COLUMNS
    )
    return dtype if is_supported else None


@lru_cache(64)
def _build_table_dtype(columns: tuple[tuple[str, str], ...]) -> np.dtype:
    """Convert (TTYPE, TFORM) pairs to a dtype, omitting unsupported formats."""
    matches = {name: re.fullmatch(r"1?([PQ](?=B)|[DEJ]$).*", tform) for name, tform in columns}
    return np.dtype([(name, _COLUMN_DTYPES[match[1]]) for name, match in matches.items() if match])


def _read_rice_rows(
    url: str,
    fetch_ranges: RangeFetcher,
    hdu: Hdu,
    table_dtype: np.dtype,
    strips: Sequence[range],
    outputs: list[np.ndarray],
) -> None:
    tables = _fetch_records(fetch_ranges, hdu.start, table_dtype, strips)
    heap_offset = int(hdu.cards.get_number("THEAP", table_dtype.itemsize * hdu.shape[0]))
    tile_ranges = [_get_tile_ranges(url, table, hdu.size - heap_offset) for table in tables]
    spans = [(int(starts.min()), int((starts + lengths).max())) for starts, lengths in tile_ranges]
    heap_start = hdu.start + heap_offset
    streams = fetch_ranges([(heap_start + start, end - start) for start, end in spans])
    for stream, (starts, lengths), table, rows, out in zip(
        streams, tile_ranges, tables, strips, outputs, strict=True
    ):
        with wrap_parse_errors(url):
            _decode_strip(hdu.cards, stream, starts - starts.min(), lengths, table, rows, out)


def _get_tile_ranges(url: str, table: np.ndarray, heap_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the start in the heap and the length of each row's compressed bytes."""
    descriptors = table["COMPRESSED_DATA"].astype(np.int64)
    if "GZIP_COMPRESSED_DATA" in (table.dtype.names or ()):
        descriptors = np.where(descriptors[:, :1] > 0, descriptors, table["GZIP_COMPRESSED_DATA"])
    lengths, starts = descriptors.T
    if ((lengths <= 0) | (starts < 0) | (starts > heap_size - lengths)).any():
        raise CorruptFitsError.from_reason(url, "a tile descriptor points outside the heap")
    return starts, lengths


def _decode_strip(
    cards: Cards,
    stream: bytes,
    starts: np.ndarray,
    lengths: np.ndarray,
    table: np.ndarray,
    rows: range,
    out: np.ndarray,
) -> None:
    is_rice_coded = table["COMPRESSED_DATA"][:, 0] > 0
    tiles = np.empty((len(rows), 4), np.int64)
    tiles[:, 0], tiles[:, 1] = starts, lengths * is_rice_coded
    tiles[:, 2] = np.array(rows) + cards.get_count("ZDITHER0") - 1
    has_blank_column = "ZBLANK" in (table.dtype.names or ())
    tiles[:, 3] = table["ZBLANK"] if has_blank_column else cards.get_number("ZBLANK", _NO_BLANK)
    scaling = np.column_stack([table["ZSCALE"], table["ZZERO"]]).astype(float)
    padded_stream = np.frombuffer(stream + bytes(8), np.uint8)
    exact_zeros = cards.get_text("ZQUANTIZ").endswith("2")
    dithers = rice.get_dither_sequence()
    corrupt_index = rice.decode_rows(padded_stream, tiles, scaling, dithers, exact_zeros, out)
    if corrupt_index >= 0:
        raise ValueError(f"row {rows[corrupt_index] + 1} does not decode")
    # Rows without noise are gzipped. Most are identical rows of the margin, so decode a run once.
    previous_tile, values = b"", out[0]
    for y in np.flatnonzero(~is_rice_coded):
        if (tile := stream[starts[y] : starts[y] + lengths[y]]) != previous_tile:
            previous_tile = tile
            values = np.frombuffer(gzip.decompress(tile), ">f4").astype(np.float32)
        out[y] = values


def _read_rows_with_astropy(
    url: str, hdu: Hdu, strips: Sequence[range], plane: int, outputs: list[np.ndarray]
) -> None:
    """Decode any tile compression that `rice` does not support."""
    from astropy.io import fits

    fs, path = open_filesystem(url)
    with (
        fs.open(path, compression="infer", block_size=2**18) as file,
        wrap_parse_errors(url),
        warnings.catch_warnings(action="ignore"),
        fits.open(file) as hdus,
    ):
        plane_index = (plane,) * (len(hdu.shape) - 2)
        for rows, out in zip(strips, outputs, strict=True):
            out[:] = hdus[hdu.number].section[*plane_index, rows.start : rows.stop]
