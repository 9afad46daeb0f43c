"""Writing one Zarr shard, by encoding each chunk while it is in the CPU cache.

Assigning to the array would copy all pixels three more times. The result is a standard shard.
"""

import zlib
from collections.abc import Callable

import numpy as np
import zarr
from numcodecs import Blosc
from numcodecs.checksum32 import CRC32C
from zarr.codecs import BloscCodec
from zarr.core.buffer import cpu
from zarr.core.sync import sync

from splusdist.storage.directory import Checksum

CODEC = BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle", typesize=4, blocksize=2**16)
MISSING_CHUNK = 2**64 - 1  # the offset and size, in a shard's index, of a chunk that is not stored

ChunkFiller = Callable[[int, int, np.ndarray], bool]
FileChecksums = dict[str, Checksum]  # by path in the cube


def write_shard(array: zarr.Array, first_row: int, fill_chunk: ChunkFiller) -> FileChecksums:
    """Write one shard of `array` in a single request.

    Parameters
    ----------
    array
        A (band, y, x) array whose shards span all bands and columns.
    first_row
        The first row of the shard in `array`.
    fill_chunk
        `fill_chunk(y, x, chunk)` fills the chunk whose first pixel is at (y, x) in the shard, and
        returns whether it has an exposed pixel. Other chunks are not stored.

    Returns
    -------
    dict
        The size and CRC-32 of the shard by its path; empty if it has no chunk and is not stored.
    """
    assert array.shards
    _, shard_height, shard_width = array.shards
    _, chunk_height, chunk_width = array.chunks
    blosc = Blosc("lz4", CODEC.clevel, Blosc.BITSHUFFLE, CODEC.blocksize)
    chunk = np.empty(array.chunks, array.dtype)
    grid_shape = shard_height // chunk_height, shard_width // chunk_width
    shard_index = np.full((*grid_shape, 2), MISSING_CHUNK, "<u8")
    encoded_chunks, offset = [], 0
    for row, column in np.ndindex(grid_shape):
        y, x = row * chunk_height, column * chunk_width
        if first_row + y < array.shape[1] and fill_chunk(y, x, chunk):
            encoded = blosc.encode(chunk)
            encoded_chunks.append(encoded)
            shard_index[row, column] = offset, len(encoded)
            offset += len(encoded)
    if not encoded_chunks:
        return {}
    content = b"".join([*encoded_chunks, CRC32C().encode(shard_index.tobytes())])
    path = array.store_path / array.metadata.encode_chunk_key((0, first_row // shard_height, 0))
    sync(path.set(cpu.Buffer.from_bytes(content)))
    return {path.path: (len(content), zlib.crc32(content))}
