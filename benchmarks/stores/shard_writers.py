"""The CPU time of writing one cube shard, against zarr's codec pipelines.

Usage: `python -m benchmarks.stores.shard_writers`. It needs 1.5 GB of memory.
"""

import time
import zlib
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory

import numba
import numpy as np
import zarr
from astropy.wcs import WCS
from zarr.abc.buffer import Buffer
from zarr.storage import WrapperStore

from splusdist.core.bands import BANDS
from splusdist.stores.cubes import writing
from splusdist.stores.cubes.cube import PER_BAND_UNITS, Box, CubeInfo, open_cube, open_store
from splusdist.stores.cubes.overview import write_overview
from splusdist.stores.cubes.writing import MAX_LEVEL, SHARD_ROWS, UNEXPOSED, ZERO_LEVEL

WIDTH_PX = 11_000
SKY_SIGMA = 0.05
REPEATS = 5
FUSED = {
    "codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline",
    "codec_pipeline.max_workers": 1,
}
ZARR_CONFIGS = {
    "default pipeline": {},
    "default pipeline, batches of 64": {"codec_pipeline.batch_size": 64},
    "fused pipeline": FUSED,
    "fused pipeline, storing empty chunks": FUSED | {"array.write_empty_chunks": True},
}


class ChecksumStore(WrapperStore):
    """A store that computes the CRC-32 of what it writes, as a completion marker requires."""

    async def set(self, key: str, value: Buffer) -> None:
        self.checksum = zlib.crc32(value.as_buffer_like())
        await super().set(key, value)

    def set_sync(self, key: str, value: Buffer) -> None:
        self.checksum = zlib.crc32(value.as_buffer_like())
        super().set_sync(key, value)


@numba.njit
def quantise_pixels(pixels: np.ndarray, scale: float, stride: int, out: np.ndarray) -> None:
    """Quantise a flat array in one pass, with the arithmetic of `write_image`."""
    inverse_step, max_steps = np.float32(1 / (scale * stride)), np.float32(MAX_LEVEL // stride)
    for index in range(len(pixels)):
        steps = np.rint(pixels[index] * inverse_step)
        is_valid = abs(steps) <= max_steps
        level = np.int32(np.int32(steps if is_valid else np.float32(0)) * stride + ZERO_LEVEL)
        out[index] = level if is_valid else np.int32(UNEXPOSED)


def write_with_zarr(config: dict, url: str, rows: range, image: np.ndarray) -> None:
    with zarr.config.set(config):
        write_overview(zarr.open_group(open_store(url), mode="r+"), rows, image)
        array = zarr.open_array(ChecksumStore(open_store(url)), path="image", mode="r+")
        levels = np.empty(image.shape, np.int32)
        # All bands have the same noise, so each has a stride of 1.
        quantise_pixels(image.ravel(), array.attrs["scale_factor"], 1, levels.ravel())
        array[:, rows.start : rows.stop] = levels


def time_writer(write_shard: Callable, image: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the CPU seconds to write `image` to a new cube, and a window of the stored pixels."""
    info = CubeInfo(
        field="TEST",
        bands=tuple(BANDS),
        shape=image.shape[1:],
        wcs=WCS(naxis=2),
        calibrated=True,
        **dict.fromkeys(PER_BAND_UNITS, np.full(len(BANDS), SKY_SIGMA)),
    )
    with TemporaryDirectory() as url:
        writing.create_cube(url, info)
        start = time.process_time()
        write_shard(url, range(SHARD_ROWS), image)
        seconds = time.process_time() - start
        return seconds, open_cube(url).read_window(Box(0, 200, WIDTH_PX - 200, WIDTH_PX))


def main() -> None:
    shape = len(BANDS), SHARD_ROWS, WIDTH_PX
    image = SKY_SIGMA * np.random.default_rng(0).standard_normal(shape, np.float32)
    writers: dict[str, Callable] = {"splusdist": writing.write_image}
    for name, config in ZARR_CONFIGS.items():
        writers[f"zarr, {name}"] = partial(write_with_zarr, config)
    _, expected = time_writer(writing.write_image, image)
    timings: dict[str, list[float]] = {name: [] for name in writers}
    for _ in range(REPEATS):
        for name, write_shard in writers.items():
            seconds, actual = time_writer(write_shard, image)
            np.testing.assert_array_equal(actual, expected)
            timings[name].append(seconds)
    for name, times in timings.items():
        print(f"{name}: minimum {min(times):.3f} s, median {np.median(times):.3f} s")


if __name__ == "__main__":
    main()
