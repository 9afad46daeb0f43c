"""A galaxy's masks, and their binary serialisation."""

import struct
import zlib
from dataclasses import dataclass

import numpy as np

from splusdist.core.errors import check_format_version
from splusdist.kernels.jit import Mask

_HEADER = struct.Struct("<B4i")  # version, y0, x0, height, width
_FORMAT_VERSION = 1
_COMPRESSION_LEVEL = 3


@dataclass(frozen=True)
class Masks:
    """Two disjoint boolean (y, x) images. The remaining pixels are sky."""

    target: Mask
    neighbours: Mask
    origin: tuple[int, int] = (0, 0)  # (y, x) of the first pixel, in the cube

    def to_bytes(self) -> bytes:
        """Serialise as a header followed by the compressed bits of both masks."""
        header = _HEADER.pack(_FORMAT_VERSION, *self.origin, *self.target.shape)
        bits = np.packbits([self.target, self.neighbours]).tobytes()
        return header + zlib.compress(bits, _COMPRESSION_LEVEL)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Masks":
        """Deserialise the result of `to_bytes`."""
        version, y0, x0, ny, nx = _HEADER.unpack_from(data)
        check_format_version("this mask", version, _FORMAT_VERSION)
        bits = np.frombuffer(zlib.decompress(data[_HEADER.size :]), np.uint8)
        target, neighbours = np.unpackbits(bits, count=2 * ny * nx).view(bool).reshape(2, ny, nx)
        return cls(target, neighbours, (y0, x0))
