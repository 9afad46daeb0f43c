"""Reading a rectangle of a sharded array, by decoding each chunk while it is in the CPU cache.

Indexing the Zarr array returns the same pixels, but takes four times as long.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import zarr
from numcodecs import Blosc
from numcodecs.checksum32 import CRC32C
from numpy.typing import ArrayLike

from splusdist.core.errors import ExpiredVersionError
from splusdist.kernels.jit import f32, kernel
from splusdist.storage.filesystems import open_filesystem
from splusdist.stores.cubes.shards import MISSING_CHUNK

INDEX_ENTRY_BYTES = 16  # a chunk's offset and size, as uint64
INDEX_CHECKSUM_BYTES = 4

ChunkPosition = tuple[int, int]  # the row and column in the array's grid of chunks
ByteRange = list[int]  # the offset and size in a shard


class WindowReader:
    """A reader of one (band, y, x) `array` of the cube at `url`."""

    def __init__(self, url: str, array: zarr.Array) -> None:
        assert array.shards
        self._fs, root = open_filesystem(url)
        self._directory = f"{root}/{array.path}"
        self.shape = array.shape
        self._chunk_shape = array.chunks
        self._shard_grid = array.shards[1] // array.chunks[1], array.shards[2] // array.chunks[2]
        self._stored_dtype = array.dtype
        self._shard_indexes: dict[int, np.ndarray] = {}
        attributes: dict[str, Any] = array.attrs.asdict()
        self.unit = attributes.get("units")
        self._scale = attributes.get("scale_factor", 1.0)
        self._zero_level = round(-attributes.get("add_offset", 0) / self._scale)
        self._fill_value = attributes.get("_FillValue", 0)

    def read_window(
        self,
        box: Iterable[int],
        band_indices: ArrayLike | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return float32 (band, y, x) of `box` (y0, y1, x0, x1); NaN where unexposed or outside."""
        y0, y1, x0, x1 = map(int, box)
        band_count, height, width = self.shape
        _, chunk_height, chunk_width = self._chunk_shape
        bands = np.arange(band_count) if band_indices is None else np.array(band_indices, int)
        rows = range(max(y0, 0) // chunk_height, -(-min(y1, height) // chunk_height))
        columns = range(max(x0, 0) // chunk_width, -(-min(x1, width) // chunk_width))
        byte_ranges = {
            (row, column): byte_range
            for row in rows
            for column in columns
            if (byte_range := self._find_byte_range(row, column))[0] != MISSING_CHUNK
        }

        window = np.empty((len(bands), y1 - y0, x1 - x0), f32) if out is None else out
        has_missing_chunk = len(byte_ranges) < len(rows) * len(columns)
        if has_missing_chunk or min(y0, x0, height - y1, width - x1) < 0:
            window[:] = np.nan

        chunk, blosc = np.empty(self._chunk_shape, self._stored_dtype), Blosc()
        for (row, column), content in zip(
            byte_ranges, self._fetch_chunks(byte_ranges), strict=True
        ):
            blosc.decode(content, chunk)
            top, left = row * chunk_height - y0, column * chunk_width - x0
            if chunk.dtype.kind == "i":
                packing = self._zero_level, self._scale, self._fill_value
                _unpack_chunk(chunk, bands, *packing, top, left, window)
            else:
                _copy_chunk(chunk, bands, top, left, window)
        return window

    def _fetch_chunks(self, byte_ranges: dict[ChunkPosition, ByteRange]) -> Iterator[memoryview]:
        """Yield the encoded chunks, fetched with one concurrent request per row of chunks."""
        ranges_by_row = {
            row: [byte_ranges[position] for position in positions]
            for row, positions in groupby(byte_ranges, lambda position: position[0])
        }
        starts = [min(offset for offset, _ in ranges) for ranges in ranges_by_row.values()]
        stops = [max(offset + size for offset, size in ranges) for ranges in ranges_by_row.values()]
        paths = [self._get_shard_path(row // self._shard_grid[0]) for row in ranges_by_row]
        contents = self._fs.cat_ranges(paths, starts, stops) if paths else []
        for content, start, ranges in zip(contents, starts, ranges_by_row.values(), strict=True):
            if isinstance(content, Exception):
                self._require_array()
                raise content
            for offset, size in ranges:
                yield memoryview(content)[offset - start : offset - start + size]

    def _find_byte_range(self, row: int, column: int) -> ByteRange:
        shard_number, row_in_shard = divmod(row, self._shard_grid[0])
        if shard_number not in self._shard_indexes:
            self._shard_indexes[shard_number] = self._read_shard_index(shard_number)
        return self._shard_indexes[shard_number][row_in_shard, column].tolist()

    def _read_shard_index(self, shard_number: int) -> np.ndarray:
        """Return the (row, column, 2) byte ranges of the chunks, from the end of the shard."""
        row_count, column_count = self._shard_grid
        size = INDEX_ENTRY_BYTES * row_count * column_count + INDEX_CHECKSUM_BYTES
        try:
            content = self._fs.cat_file(self._get_shard_path(shard_number), start=-size)
        except FileNotFoundError:  # a shard without an exposed pixel is not stored
            self._require_array()
            return np.full((row_count, column_count, 2), MISSING_CHUNK, np.uint64)
        return np.frombuffer(CRC32C().decode(content), "<u8").reshape(row_count, column_count, 2)

    def _require_array(self) -> None:
        """Raise if the cube was deleted after it was opened: it would read as unexposed sky."""
        if not self._fs.exists(f"{self._directory}/zarr.json"):
            raise ExpiredVersionError(f"the array {self._directory}")

    def _get_shard_path(self, shard_number: int) -> str:
        return f"{self._directory}/c/0/{shard_number}/0"


def _copy_chunk(
    chunk: np.ndarray, band_indices: np.ndarray, top: int, left: int, window: np.ndarray
) -> None:
    """Copy a float chunk whose first pixel is at (top, left) in `window`."""
    _, height, width = chunk.shape
    destination = window[:, max(top, 0) : top + height, max(left, 0) : left + width]
    source = chunk[band_indices, max(-top, 0) :, max(-left, 0) :]
    destination[:] = source[:, : destination.shape[1], : destination.shape[2]]


@kernel
def _unpack_chunk(
    chunk: np.ndarray,
    band_indices: np.ndarray,
    zero_level: int,
    scale: float,
    fill_value: int,
    top: int,
    left: int,
    window: np.ndarray,
) -> None:
    """Invert the CF packing of an integer chunk whose first pixel is at (top, left) in `window`."""
    x_start, x_stop = max(left, 0), min(left + chunk.shape[2], window.shape[2])
    for window_band, chunk_band in enumerate(band_indices):
        for y in range(max(top, 0), min(top + chunk.shape[1], window.shape[1])):
            levels = chunk[chunk_band, y - top, x_start - left :]
            out = window[window_band, y, x_start:x_stop]
            for x in range(x_stop - x_start):
                value = f32(np.int32(levels[x] - np.int32(zero_level))) * f32(scale)
                out[x] = f32(np.nan) if levels[x] == np.int32(fill_value) else value
