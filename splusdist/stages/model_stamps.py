"""The stamps that models take, from a cube or from the table that the measure stage stores."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from splusdist.core.extinction import EXTINCTION
from splusdist.models.config import STORED_PREPROCESSING, Preprocessing
from splusdist.models.stamps import (
    MAX_UNEXPOSED_FRACTION,
    RegisteredStamp,
    extract_cube_stamp,
    extract_registered_stamp,
    get_required_columns,
)
from splusdist.stages.bright_stars import BrightStars
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.window import read_clean_pixels
from splusdist.stores.cubes.cube import Box
from splusdist.stores.run.stamps import STAMP_COLUMN

MIN_CLEANED_SIZE_PX = 64  # a trail is detected by its length
_FLOAT16_MAX = float(np.finfo(np.float16).max)


class StampExtractor:
    """Extracts the stamps of one cube's galaxies, which are rows of the measure stage."""

    def __init__(self, cube: ModelledCube, preprocessing: Preprocessing) -> None:
        self._cube, self._preprocessing = cube, preprocessing

    def extract_stamp(self, galaxy: Mapping[str, Any]) -> np.ndarray | None:
        """Return the result of `extract_cube_stamp`, not yet dereddened."""
        if not self._preprocessing.is_corrected:
            return extract_cube_stamp(self._cube, galaxy, self._preprocessing)
        registered = self.extract_registered_stamp(galaxy)
        return registered.stamp if registered else None

    def extract_registered_stamp(self, galaxy: Mapping[str, Any]) -> RegisteredStamp | None:
        """Return the stamp with its matrix. It is float16, as stored, if it is corrected."""
        cube, preprocessing = self._cube, self._preprocessing
        if not preprocessing.is_corrected:
            return extract_registered_stamp(cube, galaxy, preprocessing)
        if not (result := extract_registered_stamp(cube, galaxy, preprocessing, self._read_clean)):
            return None
        return result._replace(stamp=result.stamp.clip(-_FLOAT16_MAX, _FLOAT16_MAX).astype("f2"))

    @cached_property
    def _bright_stars(self) -> BrightStars:
        return BrightStars(self._cube)

    def _read_clean(self, box: Box, bands: Sequence[str]) -> np.ndarray:
        """Read a square `box` without dead pixels, satellite trails and diffraction spikes."""
        size_px = box.x1 - box.x0
        margin = max(MIN_CLEANED_SIZE_PX - size_px + 1, 0) // 2
        x, y = box.x0 + size_px // 2, box.y0 + size_px // 2
        pixels, _ = read_clean_pixels(
            self._cube,
            self._bright_stars,
            Box(box.y0 - margin, box.y1 + margin, box.x0 - margin, box.x1 + margin),
            x,
            y,
            self._cube.get_detection_psf(x, y).fwhm,
            bands,
        )
        return _fill_from_other_bands(
            pixels[:, margin : margin + size_px, margin : margin + size_px]
        )


def _fill_from_other_bands(pixels: np.ndarray) -> np.ndarray:
    """Fill pixels that only some bands are missing, in the mean colours of the central source.

    An erased trail would otherwise cross the galaxy as a coloured lane.
    """
    is_valid = np.isfinite(pixels)
    if is_valid.all() or 1 - is_valid.mean((1, 2)).min() > MAX_UNEXPOSED_FRACTION:
        return pixels  # a wide gap is the edge of a band's image
    quarter = pixels.shape[-1] // 4
    centre = pixels[:, quarter:-quarter, quarter:-quarter]
    fluxes = centre[:, np.isfinite(centre).all(0)].sum(1)[:, None, None]
    if not (fluxes > 0).all():
        return pixels
    with np.errstate(invalid="ignore"):  # a pixel that no band has stays NaN
        profile = np.nansum(pixels, 0) / (fluxes * is_valid).sum(0)
    return np.where(is_valid, pixels, fluxes * profile)


def select_model_rows(galaxies: pa.Table, preprocessing: Preprocessing) -> list[dict[str, Any]]:
    """Return the rows of `galaxies` with only the few columns that a stamp needs."""
    required = {"id", *get_required_columns(preprocessing)}
    return galaxies.select([name for name in galaxies.column_names if name in required]).to_pylist()


def compute_dereddening_gains(ebv: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """Return (n, channel, 1, 1) factors that undo the reddening `ebv`, where it is not NaN.

    They are 1 for a rendering that is not corrected.
    """
    extinction = np.zeros(preprocessing.channel_count)
    if preprocessing.is_corrected:
        extinction += [EXTINCTION[band] for band in preprocessing.bands]
    return (10 ** (0.4 * np.outer(np.nan_to_num(ebv), extinction))).astype("f4")[:, :, None, None]


def append_stamp_column(cube: ModelledCube, galaxies: pa.Table) -> pa.Table:
    """Add each galaxy's stamp of STORED_PREPROCESSING as bytes; null if it has none."""
    extractor = StampExtractor(cube, STORED_PREPROCESSING)
    stamps = map(extractor.extract_stamp, select_model_rows(galaxies, STORED_PREPROCESSING))
    cells = [None if stamp is None else stamp.tobytes() for stamp in stamps]
    return galaxies.append_column(STAMP_COLUMN, pa.array(cells, pa.large_binary()))


def view_stamp_column(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n,) mask of the rows that have a stamp, and those stamps as an array."""
    cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    _, offsets, content = cells.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[[cells.offset, cells.offset + len(cells)]]
    size_px = STORED_PREPROCESSING.stamp_size
    values = np.frombuffer(content[start:stop] if stop > start else b"", np.float16)
    stamps = values.reshape(-1, 3, size_px, size_px)
    return cells.is_valid().to_numpy(zero_copy_only=False), stamps
