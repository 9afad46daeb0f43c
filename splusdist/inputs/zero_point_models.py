"""iDR6 zero-point models: one JSON file per image, with a median and a grid of offsets from it."""

import json
import posixpath
import re
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates

from splusdist.core.errors import InputError, wrap_read_errors
from splusdist.core.hashing import compute_digest
from splusdist.inputs.discovery import list_files
from splusdist.inputs.grids import Grid, interpolate_from_mesh
from splusdist.inputs.names import normalise_field_name, parse_file_name
from splusdist.storage.filesystems import open_filesystem

MODEL_SUFFIXES = (".json", "_zp", "_zp_model")
MAX_MODEL_BYTES = 2**24  # the survey's grids have a few hundred numbers
MAX_OFFSET_MAG = 2
MAX_DISTANCE_DEG = 0.5  # from a grid to the centre of an image that it calibrates
DEFAULT_BIN_COUNT = 15


class OffsetGrid(NamedTuple):
    """Zero-point offsets at cell centres. Stored keys depend on the order of the fields."""

    ra: np.ndarray  # degrees, ascending
    dec: np.ndarray
    offsets: np.ndarray  # (ra, dec), mag

    def interpolate_offsets(self, ra: np.ndarray, dec: np.ndarray) -> np.ndarray:
        """Return offsets in mag: bilinear between the centres, and constant beyond them."""
        axes = (self._wrap_ra(ra), self.ra), (dec, self.dec)
        indices = [np.interp(values, centres, np.arange(centres.size)) for values, centres in axes]
        return map_coordinates(self.offsets, indices, order=1, mode="nearest")

    def compute_flux_factors(self, grid: Grid, rows: range) -> np.ndarray:
        """Return the (row, x) float32 factors that apply the offsets to `rows` of `grid`."""

        def compute_factors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            offsets = self.interpolate_offsets(*grid.wcs.all_pix2world(x, y, 0))
            return (10 ** (-0.4 * offsets)).astype(np.float32)

        return interpolate_from_mesh(compute_factors, rows, range(grid.shape[1]))

    def compute_distance(self, ra: float, dec: float) -> float:
        """Return the distance of a position from the grid in degrees; 0 inside it."""
        wrapped_ra = self._wrap_ra(np.array(ra))
        delta_ra = (wrapped_ra - wrapped_ra.clip(self.ra[0], self.ra[-1])) * np.cos(np.radians(dec))
        return float(np.hypot(delta_ra, dec - np.clip(dec, self.dec[0], self.dec[-1])))

    def _wrap_ra(self, ra: np.ndarray) -> np.ndarray:
        """Wrap `ra` to within 180° of the grid's centre."""
        centre = (self.ra[0] + self.ra[-1]) / 2
        return (ra - centre + 180) % 360 - 180 + centre


class VaryingZeroPoint(NamedTuple):
    """A reference to a model. The grids of all images would exhaust the client's memory."""

    median: float
    key: str  # a digest of the grid
    url: str

    def read_grid(self) -> OffsetGrid:
        """Read the offsets; raise InputError if they no longer match `key`."""
        _, grid = read_model(self.url)
        if grid is None or _compute_grid_key(grid) != self.key:
            raise InputError(f"{self.url} has changed since the run began")
        return grid


ZeroPoint = float | VaryingZeroPoint


def find_models(location: str) -> dict[tuple[str, str], list[str]]:
    """Return the URLs of the files named `<FIELD>_<BAND>_zp[_model][.json]`, by field and band."""
    models: dict[tuple[str, str], list[str]] = {}
    for file in list_files(location, MODEL_SUFFIXES, "zero points"):
        name = re.sub(r"(?i)(_zp(_model)?)?(\.json)?$", "", posixpath.basename(file.url), count=1)
        stem, band, _ = parse_file_name(name)
        if band and file.size <= MAX_MODEL_BYTES:
            models.setdefault((normalise_field_name(stem), band), []).append(file.url)
    if not models:
        raise InputError(
            f"{location} contains no zero-point model named <FIELD>_<BAND>_zp.json or "
            "<FIELD>_<BAND>_zp_model.json"
        )
    return models


def read_model_zero_point(url: str, centre: tuple[float, float]) -> ZeroPoint:
    """Return the zero point of the model at `url`, for an image at `centre` (RA, Dec, degrees)."""
    median, grid = read_model(url)
    if grid is None:
        return median
    if (distance := grid.compute_distance(*centre)) > MAX_DISTANCE_DEG:
        raise InputError(f"{url} is for another part of the sky, {distance:.1f}° from its image")
    return VaryingZeroPoint(median, _compute_grid_key(grid), url)


def read_model(url: str) -> tuple[float, OffsetGrid | None]:
    """Return a model's median zero point in mag, and its offsets if it has any."""
    fs, path = open_filesystem(url)
    with wrap_read_errors(url):
        model = json.loads(fs.cat_file(path))
    try:
        median = float(model["global_median"])
        if not np.size(model.get("grid") or []):
            return median, None
        offsets = np.nan_to_num(np.array(model["grid"], float))  # a cell without stars is NaN
        ra_count, dec_count = offsets.shape
        ra = _get_cell_centres(model, "ra", ra_count)
        dec = _get_cell_centres(model, "dec", dec_count)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{url} is not a zero-point model: {reason}") from None
    if abs(offsets).max() > MAX_OFFSET_MAG:
        raise InputError(f"{url} has an offset of {abs(offsets).max():g} mag in its grid")
    ra_order, dec_order = np.argsort(ra), np.argsort(dec)
    return median, OffsetGrid(ra[ra_order], dec[dec_order], offsets[ra_order][:, dec_order])


def _get_cell_centres(model: dict[str, Any], axis: str, count: int) -> np.ndarray:
    """Return the centres along `axis`, from its range if the listed ones omit the padding."""
    centres = np.unwrap(np.array(model.get(f"{axis}_centers", []), float), period=360)
    if centres.shape != (count,):
        low, high, padding = model[f"{axis}_min"], model[f"{axis}_max"], model.get("padding", 1)
        margin = padding * (high - low) / (model.get("bins", DEFAULT_BIN_COUNT) - 1)
        centres = np.linspace(low - margin, high + margin, 2 * count + 1)[1::2]
    if not np.isfinite(centres).all() or np.unique(centres).size < count:
        raise ValueError(f"its {axis}_centers are not distinct numbers")
    return centres


def _compute_grid_key(grid: OffsetGrid) -> str:
    return compute_digest([array.tobytes().hex() for array in grid])
