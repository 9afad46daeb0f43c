"""Writing cubes: the layout of the shards, and the quantisation that makes them compressible.

A shard is a strip of complete rows, since a compressed FITS image is decoded by rows.
"""

from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.abc.buffer import Buffer
from zarr.core.sync import sync
from zarr.storage import MemoryStore

from splusdist.core.errors import InputError
from splusdist.kernels.jit import Image, f32, kernel
from splusdist.stores.cubes.cube import CubeInfo, open_store
from splusdist.stores.cubes.overview import create_overview, write_overview
from splusdist.stores.cubes.shards import CODEC, FileChecksums, write_shard

CHUNK_PX = 64  # a read decodes complete chunks; at 128, small windows take twice as long
SHARD_ROWS = 512
STEPS_PER_SIGMA = 16  # so the rounding error is at most σ/32
UNEXPOSED = np.iinfo(np.int32).min
# The integer that represents 0. Its bits alternate, so noise around it never carries into the
# higher bit planes, which stay constant and compress to almost nothing.
ZERO_LEVEL = 0x555555
MAX_LEVEL = 2**31 - 2**24  # relative to ZERO_LEVEL, so that the sum fits in int32
VARIANCE_DROPPED_BITS = 16  # of a float32 mantissa: a relative error of at most 0.4%


def create_cube(url: str, info: CubeInfo, exact: bool = False, variance: bool = False) -> None:
    """Create the metadata of an empty cube.

    Existing shards are not deleted, since Dask may repeat this task after some are written.

    Parameters
    ----------
    url
        The path or URL of the Zarr group.
    info
        The metadata. Its `sky_sigma` sets the quantisation step of each band.
    exact
        Store the pixels as float32 instead of quantising them.
    variance
        Also create the array `sky_variance`.
    """
    files: dict[str, Buffer] = {}  # built in memory: zarr would send an object store 50 requests
    group = zarr.create_group(MemoryStore(files), zarr_format=3, attributes=info.to_attributes())
    names = group.create_array("band", shape=len(info.bands), dtype="T", dimension_names=["band"])
    names[:] = np.array(info.bands, dtype=object)
    unit = {"units": "nanomaggy" if info.calibrated else "adu / s"}
    if exact or not np.isfinite(info.sky_sigma).any():
        _create_array(group, "image", info, np.float32(np.nan), unit)
    else:
        scale = _select_common_scale(info.sky_sigma)
        packing = {
            "scale_factor": scale,
            "add_offset": -ZERO_LEVEL * scale,
            "_FillValue": UNEXPOSED,
        }
        _create_array(group, "image", info, np.int32(UNEXPOSED), unit | packing)
    create_overview(group, info.shape, SHARD_ROWS)
    if variance:
        _create_array(group, "sky_variance", info, np.float32(np.nan), {})
    store = open_store(url)
    for name, content in files.items():
        sync(store.set(name, content))


def list_shard_rows(height: int) -> list[range]:
    """Return the rows of each shard. A shard must be written whole, by one task."""
    return [range(y, min(y + SHARD_ROWS, height)) for y in range(0, height, SHARD_ROWS)]


def write_image(url: str, rows: range, image: np.ndarray) -> FileChecksums:
    """Write one shard of the image, and its part of the overview.

    Parameters
    ----------
    url
        The path or URL of a cube from `create_cube`.
    rows
        One of the ranges from `list_shard_rows`.
    image
        float32 (band, row, x), in the unit of the cube; NaN where unexposed.

    Returns
    -------
    dict
        The size and CRC-32 of the shard by its path in the cube; empty if no pixel is exposed.
    """
    group = zarr.open_group(open_store(url), mode="r+", zarr_format=3, use_consolidated=False)
    array = zarr.open_array(group.store, path="image", mode="r+", zarr_format=3)
    write_overview(group, rows, image)
    if array.dtype.kind == "f":
        return write_shard(array, rows.start, partial(_fill_float_chunk, image, 0))
    packing: dict[str, Any] = array.attrs.asdict()
    scale = packing["scale_factor"]
    doublings = _count_doublings(np.array(group.attrs["sky_sigma"], float), scale)
    strides = 2 ** np.nan_to_num(doublings).astype(np.int32)

    def fill_chunk(y: int, x: int, chunk: np.ndarray) -> bool:
        is_exposed, has_overflow = _quantise_chunk(image, scale, strides, y, x, chunk)
        if has_overflow:
            raise InputError(
                "a pixel is too bright to be quantised in steps of the sky noise; "
                "set exact_cubes = true"
            )
        return is_exposed

    return write_shard(array, rows.start, fill_chunk)


def write_variance(url: str, rows: range, variance: np.ndarray) -> FileChecksums:
    """Write one shard of float32 sky variances, rounded to 0.4%. See `write_image`."""
    array = zarr.open_array(open_store(url), path="sky_variance", mode="r+", zarr_format=3)
    fill_chunk = partial(_fill_float_chunk, variance, VARIANCE_DROPPED_BITS)
    return write_shard(array, rows.start, fill_chunk)


def _create_array(
    group: zarr.Group, name: str, info: CubeInfo, fill_value: np.generic, attributes: dict[str, Any]
) -> None:
    band_count, (height, width) = len(info.bands), info.shape
    group.create_array(
        name,
        shape=(band_count, height, width),
        dtype=fill_value.dtype,
        fill_value=fill_value,
        chunks=(band_count, CHUNK_PX, CHUNK_PX),
        shards=(band_count, SHARD_ROWS, -(-width // CHUNK_PX) * CHUNK_PX),
        compressors=CODEC,
        dimension_names=["band", "y", "x"],
        attributes=attributes,
    )


def _count_doublings(sky_sigma: np.ndarray, scale: float) -> np.ndarray:
    """Return how many times `scale` can be doubled in each band without exceeding σ/16."""
    return np.log2(sky_sigma / STEPS_PER_SIGMA / scale)


def _select_common_scale(sky_sigma: np.ndarray) -> float:
    """Return the CF `scale_factor` of all bands. Each band's step is a power of two times it.

    Each candidate is optimal for one band; the result wastes the fewest bits on the others.
    """
    sigma = sky_sigma[np.isfinite(sky_sigma)]
    margin = 0.999  # so that rounding to float32 cannot cost a doubling
    scales = margin * sigma / STEPS_PER_SIGMA / 2 ** np.ceil(np.log2(sigma / sigma.min()))
    best_scale = min(scales, key=lambda scale: (_count_doublings(sigma, scale) % 1).sum())
    return float(np.float32(best_scale))


def _fill_float_chunk(
    image: np.ndarray, dropped_bits: int, y: int, x: int, chunk: np.ndarray
) -> bool:
    """Copy pixels to `chunk`, rounding off `dropped_bits`. Return whether any is exposed."""
    pixels = image[:, y : y + CHUNK_PX, x : x + CHUNK_PX]
    if pixels.shape != chunk.shape:
        chunk[:] = np.nan
    chunk[:, : pixels.shape[1], : pixels.shape[2]] = pixels
    if dropped_bits:
        bits = chunk.view(np.uint32)
        bits += 1 << (dropped_bits - 1)
        bits &= 2**32 - 2**dropped_bits
    return not np.isnan(chunk).all()


@kernel
def _quantise_chunk(
    image: Image, scale: float, strides: np.ndarray, y: int, x: int, chunk: np.ndarray
) -> tuple[bool, bool]:
    """Round to each band's step, `scale * stride`. Return (is_exposed, has_overflow)."""
    height, width = min(CHUNK_PX, image.shape[1] - y), min(CHUNK_PX, image.shape[2] - x)
    if height < CHUNK_PX or width < CHUNK_PX:
        chunk[:] = UNEXPOSED
    is_exposed = has_overflow = False
    for band, stride in enumerate(strides):
        inverse_step, max_steps = f32(1 / (scale * stride)), f32(MAX_LEVEL // stride)
        for row in range(height):
            for column in range(width):
                steps = np.rint(image[band, y + row, np.uint64(x + column)] * inverse_step)
                is_valid = abs(steps) <= max_steps  # False for NaN
                is_exposed |= is_valid
                has_overflow |= abs(steps) > max_steps
                level = np.int32(np.int32(steps if is_valid else f32(0)) * stride + ZERO_LEVEL)
                chunk[band, row, column] = level if is_valid else np.int32(UNEXPOSED)
    return is_exposed, has_overflow
