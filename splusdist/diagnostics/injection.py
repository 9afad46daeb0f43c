"""Injecting galaxies of known flux into a cube's pixels, and testing which a run would detect."""

import math
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from splusdist.core.spectra import compute_spectrum
from splusdist.kernels.morphometry.photometry import compute_magnitude
from splusdist.simulation.conditions import PIXEL_SCALE, TYPICAL_CONDITIONS
from splusdist.simulation.defects import PsfShape
from splusdist.simulation.profiles import draw_sources
from splusdist.simulation.sources import GalaxyModel
from splusdist.stages.conditions import BLOCK_SIZE_PX, ModelledCube
from splusdist.stages.detect import detect_candidates
from splusdist.stages.measure import measure_candidates
from splusdist.stores.cubes.cube import Box
from splusdist.stores.cubes.overview import OVERVIEW_CELL_PX

SURFACE_BRIGHTNESS_RANGE = 19.0, 26.0  # mean r mag/arcsec² within the half-light ellipse
RHALF_RANGE_ARCSEC = 0.5, 20.0
AXIS_RATIO_RANGE = 0.35, 1.0
MAX_SPHEROID_RHALF_ARCSEC = 8.0  # larger galaxies are discs
SPHEROID_FRACTION = 0.4  # of the smaller ones
MIN_MATCH_RADIUS_ARCSEC = 2.0  # or a quarter of the half-light radius, if that is larger
_MIN_SEPARATION_PX = 150  # so that injected galaxies do not blend with each other
_BLOCK_MARGIN_PX = 192  # rendered around a detection block
_MAX_PEAK_OFFSET_PX = 4
_CANDIDATE_RADIUS_PX = 20  # candidates within this plus the half-light radius are measured
_MIN_MOFFAT_BETA = 1.5  # a smaller value is replaced by the survey's typical one
TRIAL_SCHEMA = pa.schema(
    {"field": pa.string()}
    | dict.fromkeys(("ra", "dec", "true_mag_r", "true_brightness"), pa.float64())
    | dict.fromkeys(("true_rhalf", "true_n", "true_ellip"), pa.float64())
    | {"found": pa.bool_(), "flags": pa.int32()}
    | dict.fromkeys(("mag_r", "sersic_mag_r", "sersic_rhalf_r", "sersic_n_r"), pa.float64())
)


@dataclass(frozen=True, eq=False)
class _InjectedCube(ModelledCube):
    """A cube whose windows include `injected_flux`. The stored pixels are not modified."""

    injected_flux: np.ndarray  # (band, y, x), covering `injected_box`
    injected_box: Box

    def read_window(self, box: Box, bands: None = None) -> np.ndarray:  # type: ignore[override]
        window, source = super().read_window(box), self.injected_box
        # The intersection of the two boxes, which is empty if they are disjoint.
        y0, x0 = max(box.y0, source.y0), max(box.x0, source.x0)
        y1, x1 = max(min(box.y1, source.y1), y0), max(min(box.x1, source.x1), x0)
        window[:, y0 - box.y0 : y1 - box.y0, x0 - box.x0 : x1 - box.x0] += self.injected_flux[
            :, y0 - source.y0 : y1 - source.y0, x0 - source.x0 : x1 - source.x0
        ]
        return window


def inject_galaxies(
    cube: ModelledCube,
    galaxy_count: int,
    magnitude_range: tuple[float, float],
    mag_limit: float,
    seed: list[int],
) -> pa.Table:
    """Inject galaxies at random exposed positions, regardless of the sources there.

    Parameters
    ----------
    cube : ModelledCube
        A calibrated cube.
    galaxy_count : int
    magnitude_range : tuple[float, float]
        The true r magnitudes are uniform in this range.
    mag_limit : float
        The magnitude limit of detection.
    seed : list[int]

    Returns
    -------
    pa.Table
        A row for each galaxy, with TRIAL_SCHEMA; empty if the cube has no exposed pixel.
    """
    rng = np.random.default_rng(seed)
    rows: list[dict] = []
    exposed_cells = np.argwhere(np.isfinite(cube.read_overview()))
    block_origins = exposed_cells * OVERVIEW_CELL_PX // BLOCK_SIZE_PX * BLOCK_SIZE_PX
    while exposed_cells.size and len(rows) < galaxy_count:
        origin = np.asarray(rng.choice(block_origins))
        block_cells = exposed_cells[(block_origins == origin).all(axis=1)]
        positions: list[np.ndarray] = []
        for cell in rng.choice(block_cells, galaxy_count - len(rows)):
            position = np.minimum((cell + rng.random(2)) * OVERVIEW_CELL_PX, cube.shape) - 0.5
            if all(math.dist(position, other) > _MIN_SEPARATION_PX for other in positions):
                positions.append(position)
        galaxies = [
            _sample_galaxy(rng, x, y, magnitude_range, cube.pixel_scale) for y, x in positions
        ]
        y0, x0 = origin
        block = Box(y0, y0 + BLOCK_SIZE_PX, x0, x0 + BLOCK_SIZE_PX)
        rows += _recover_galaxies(_add_galaxies(cube, block, galaxies, rng), galaxies, mag_limit)
    return pa.Table.from_pylist(rows, TRIAL_SCHEMA)


def _sample_galaxy(
    rng: np.random.Generator,
    x: float,
    y: float,
    magnitude_range: tuple[float, float],
    pixel_scale: float,
) -> GalaxyModel:
    """Sample uniformly in magnitude and, within RHALF_RANGE_ARCSEC, in surface brightness."""
    magnitude, axis_ratio = rng.uniform(*magnitude_range), rng.uniform(*AXIS_RATIO_RANGE)
    area_factor = 2 * math.pi * axis_ratio  # the ellipse contains half of the flux
    brightness_limits = magnitude + 2.5 * np.log10(area_factor * np.square(RHALF_RANGE_ARCSEC))
    surface_brightness = rng.uniform(*np.clip(SURFACE_BRIGHTNESS_RANGE, *brightness_limits))
    rhalf_arcsec = math.sqrt(10 ** (0.4 * (surface_brightness - magnitude)) / area_factor)
    is_spheroid = rhalf_arcsec < MAX_SPHEROID_RHALF_ARCSEC and rng.random() < SPHEROID_FRACTION
    kind, sersic_n, redness = ("elliptical", 3.5, 1.0) if is_spheroid else ("spiral", 1.0, 0.3)
    fluxes, halpha = compute_spectrum(magnitude, redness=redness)
    rhalf_px, angle = rhalf_arcsec / pixel_scale, rng.uniform(0, np.pi)
    return GalaxyModel(kind, x, y, fluxes, halpha, sersic_n, rhalf_px, axis_ratio, angle)


def _add_galaxies(
    cube: ModelledCube, block: Box, galaxies: list[GalaxyModel], rng: np.random.Generator
) -> ModelledCube:
    """Return `cube` with `galaxies` added, with shot noise and the PSF model at their positions."""
    height, width = cube.shape
    y0, y1 = max(block.y0 - _BLOCK_MARGIN_PX, 0), min(block.y1 + _BLOCK_MARGIN_PX, height)
    x0, x1 = max(block.x0 - _BLOCK_MARGIN_PX, 0), min(block.x1 + _BLOCK_MARGIN_PX, width)
    flux = np.empty((len(cube.bands), y1 - y0, x1 - x0), np.float32)
    for index, (plane, gain) in enumerate(zip(flux, cube.gain, strict=True)):
        plane[:] = _draw_band(cube, index, Box(y0, y1, x0, x1), galaxies)
        if gain > 0:
            has_flux = plane > 0
            plane[has_flux] = rng.normal(plane[has_flux], np.sqrt(plane[has_flux] / gain))
    attributes = {field.name: getattr(cube, field.name) for field in fields(cube)}
    return _InjectedCube(**attributes, injected_flux=flux, injected_box=Box(y0, y1, x0, x1))


def _draw_band(
    cube: ModelledCube, band_index: int, box: Box, galaxies: list[GalaxyModel]
) -> np.ndarray:
    """Draw `box` of one band. β is that at its centre; an unknown PSF is the survey's typical."""
    band = cube.bands[band_index]
    conditions = TYPICAL_CONDITIONS[band]
    psf = cube.get_band_psfs((box.x0 + box.x1) / 2, (box.y0 + box.y1) / 2)[band_index]
    if psf and psf.beta > _MIN_MOFFAT_BETA:
        conditions = conditions._replace(beta=psf.beta)

    def compute_psf_shape(x: float, y: float) -> PsfShape:
        if not (psf := cube.get_band_psfs(x + box.x0, y + box.y0)[band_index]):
            return PsfShape(PIXEL_SCALE / cube.pixel_scale)
        xx, xy, yy = psf.weights @ psf.covariances
        angle = math.atan2(2 * xy, xx - yy) / 2
        return PsfShape(psf.seeing * PIXEL_SCALE / conditions.fwhm, psf.ellipticity, angle)

    local_galaxies = [
        galaxy._replace(x=galaxy.x - box.x0, y=galaxy.y - box.y0) for galaxy in galaxies
    ]
    shape = box.y1 - box.y0, box.x1 - box.x0
    return draw_sources(shape, local_galaxies, band, conditions, compute_psf_shape)


def _recover_galaxies(
    cube: ModelledCube, galaxies: list[GalaxyModel], mag_limit: float
) -> list[dict]:
    """Detect and measure in `cube`, and return a trial row for each of the injected `galaxies`."""
    # A galaxy's peak may be in the block next to that of its centre.
    offsets = -_MAX_PEAK_OFFSET_PX, _MAX_PEAK_OFFSET_PX
    block_indices = {
        (int(galaxy.y + dy) // BLOCK_SIZE_PX, int(galaxy.x + dx) // BLOCK_SIZE_PX)
        for galaxy in galaxies
        for dy in offsets
        for dx in offsets
    }
    origins = [(row * BLOCK_SIZE_PX, column * BLOCK_SIZE_PX) for row, column in block_indices]
    tiles = (Box(y, y + 1, x, x + 1) for y, x in sorted(origins))
    candidates = pa.concat_tables(detect_candidates(cube, tile, mag_limit) for tile in tiles)
    rows = []
    for galaxy in galaxies:
        match = _measure_counterpart(cube, galaxy, candidates, mag_limit)
        rows.append(match | _describe_truth(cube, galaxy) | {"found": bool(match)})
    return rows


def _measure_counterpart(
    cube: ModelledCube, galaxy: GalaxyModel, candidates: pa.Table, mag_limit: float
) -> dict:
    """Return the measured row at the position of `galaxy`; empty if there is none."""
    centre = galaxy.x, galaxy.y
    offsets = candidates["x"].to_numpy() - galaxy.x, candidates["y"].to_numpy() - galaxy.y
    nearby = candidates.filter(np.hypot(*offsets) < _CANDIDATE_RADIUS_PX + galaxy.rhalf)
    rhalf_arcsec = galaxy.rhalf * cube.pixel_scale
    match_radius_px = max(MIN_MATCH_RADIUS_ARCSEC, rhalf_arcsec / 4) / cube.pixel_scale
    for row in measure_candidates(cube, nearby, mag_limit)[0].to_pylist():
        if math.dist((row["x"], row["y"]), centre) < match_radius_px:
            return row
    return {}


def _describe_truth(cube: ModelledCube, galaxy: GalaxyModel) -> dict:
    ra, dec = map(float, cube.wcs.pixel_to_world_values(galaxy.x, galaxy.y))
    magnitude = compute_magnitude(galaxy.fluxes["r"], 0)[0]
    rhalf_arcsec = galaxy.rhalf * cube.pixel_scale
    area_term = 2.5 * math.log10(2 * math.pi * galaxy.axis_ratio * rhalf_arcsec**2)
    return {
        "field": cube.field,
        "ra": ra,
        "dec": dec,
        "true_mag_r": magnitude,
        "true_brightness": magnitude + area_term,
        "true_rhalf": rhalf_arcsec,
        "true_n": galaxy.sersic_n,
        "true_ellip": 1 - galaxy.axis_ratio,
    }
