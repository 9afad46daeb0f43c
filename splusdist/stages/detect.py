"""The detection stage: every source above the limit, as a galaxy candidate or with a rejection."""

import math
from functools import cache, partial

import numpy as np
import pyarrow as pa
from scipy.ndimage import label

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.core.rejections import Rejection
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Image, Vector, kernel
from splusdist.kernels.segmentation.colours import is_star_forming
from splusdist.kernels.segmentation.deblending import Deblender
from splusdist.kernels.segmentation.detection_image import DetectionImage, build_detection_image
from splusdist.kernels.segmentation.footprints import find_source_mask
from splusdist.kernels.segmentation.scene import Scene
from splusdist.kernels.segmentation.sources import Kind
from splusdist.stages import optics
from splusdist.stages.conditions import BLOCK_SIZE_PX, ModelledCube, list_blocks
from splusdist.stores.cubes.cube import Box

CANDIDATE_SCHEMA = pa.schema(
    {"x": pa.float64(), "y": pa.float64(), "mag": pa.float32(), "reason": pa.string()}
)
REJECTIONS = {
    Kind.STAR: Rejection.STAR,
    Kind.KNOT: Rejection.KNOT,
    Kind.ARTEFACT: Rejection.STAR_ARTEFACT,
    Kind.CONFUSED: Rejection.CONFUSED,
}

_HALO_PX = 64
_BORDER_MARGIN_PX = 3
_PSF_GRID_PX = 64
# Magnitudes here are approximate, and those before the fit more so. The measure stage applies the
# limit.
_MAG_MARGIN, _UNFITTED_MAG_MARGIN = 0.5, 1.25
_MIN_SNR = 15.0  # the only limit for an uncalibrated cube
_COLOUR_RADIUS_PX = 3
_MAX_COLOUR_FACTOR = 4.0  # of the r flux, relative to that of a typical galaxy's colours


def detect_candidates(cube: ModelledCube, tile: Box, mag_limit: float) -> pa.Table:
    """Detect and deblend the sources.

    Parameters
    ----------
    cube
        The cube of a patch.
    tile
        Selects the blocks of `BLOCK_SIZE_PX` whose first pixel it contains.
    mag_limit
        The faintest r magnitude; ignored if `cube` is uncalibrated.

    Returns
    -------
    pa.Table
        With CANDIDATE_SCHEMA: the centre in pixels of the cube, the approximate r magnitude, and
        the `Rejection`, which is null for a galaxy that is to be measured.
    """
    blocks = [_detect_in_block(cube, y, x, mag_limit) for y, x in list_blocks(cube, tile)]
    return pa.concat_tables([CANDIDATE_SCHEMA.empty_table(), *blocks])


def _detect_in_block(cube: ModelledCube, block_y: int, block_x: int, mag_limit: float) -> pa.Table:
    y0, x0 = max(block_y - _HALO_PX, 0), max(block_x - _HALO_PX, 0)
    y1 = min(block_y + BLOCK_SIZE_PX + _HALO_PX, cube.shape[0])
    x1 = min(block_x + BLOCK_SIZE_PX + _HALO_PX, cube.shape[1])
    window = cube.read_window(Box(y0, y1, x0, x1))
    optics.remove_defects(cube, window)
    if not (detection := build_detection_image(window, cube.bands)):
        return CANDIDATE_SCHEMA.empty_table()
    spectrum, reference_band = (
        optics.get_typical_spectrum(cube),
        optics.sort_bands_by_depth(cube)[0],
    )
    typical_ratio = spectrum[reference_band] / (detection.weights @ spectrum)  # r over detection
    max_mag = mag_limit if cube.calibrated else math.inf
    min_flux = 10 ** (-0.4 * (max_mag + _UNFITTED_MAG_MARGIN - NANOMAGGY_ZERO_POINT))
    scene = _deblend_block(cube, window, detection, (x0, y0), min_flux / typical_ratio)

    # Each row is x, y, the flux, and the area that contains it.
    rows, reasons = [], []
    for source in scene.sources:
        if source.kind is not Kind.UNFITTED:
            rhalf, elongation = source.component.rhalf, source.component.ellipse.elongation
            area = math.pi * (rhalf**2 / elongation + source.psf.fwhm**2)
            rows.append((*source.position, max(source.component.flux, source.ambiguous_flux), area))
            reasons.append(REJECTIONS.get(source.kind))
    for _, profile in scene.saturated_stars:
        rows.append((*profile.position, profile.compute_flux(), 0.0))
        reasons.append(Rejection.SATURATED_STAR)
    x, y, fluxes, areas = np.reshape(rows, (-1, 4)).T.copy()
    ratios = _measure_flux_ratios(window[reference_band], detection.image, x, y, typical_ratio)
    with np.errstate(divide="ignore"):
        mags = NANOMAGGY_ZERO_POINT - 2.5 * np.log10(np.maximum(fluxes * ratios, 0))

    x, y = np.clip(x + x0, 0, cube.shape[1] - 1), np.clip(y + y0, 0, cube.shape[0] - 1)
    is_galaxy = np.array([reason is None for reason in reasons], bool)
    # Two blocks fit slightly different centres, so both keep a galaxy that is on their border.
    margins = _BORDER_MARGIN_PX * is_galaxy
    is_selected = (x >= block_x - margins) & (x < block_x + BLOCK_SIZE_PX + margins)
    is_selected &= (y >= block_y - margins) & (y < block_y + BLOCK_SIZE_PX + margins)
    is_selected &= (mags < max_mag + _MAG_MARGIN * is_galaxy) & (fluxes > _MIN_SNR * np.sqrt(areas))
    columns = x, y, pa.array(mags, mask=np.full(x.size, not cube.calibrated)), reasons
    return pa.table(list(columns), schema=CANDIDATE_SCHEMA).filter(is_selected)


def _deblend_block(
    cube: ModelledCube,
    window: np.ndarray,
    detection: DetectionImage,
    origin: tuple[int, int],
    min_flux: float,
) -> Scene:
    """Deblend a (band, y, x) window whose first pixel is at `origin` (x, y)."""

    @cache
    def get_grid_psf(column: int, row: int) -> Psf:
        return cube.get_detection_psf(*(origin + (np.array([column, row]) + 0.5) * _PSF_GRID_PX))

    def get_psf(x: float, y: float) -> Psf:
        return get_grid_psf(int(x) // _PSF_GRID_PX, int(y) // _PSF_GRID_PX)

    region = find_source_mask(detection)
    footprints = label(region)[0]
    region[0] = region[-1] = region[:, 0] = region[:, -1] = False
    scene = Scene(detection.image, detection, region, get_psf)
    is_knot = partial(is_star_forming, window, cube.bands)
    Deblender(scene, footprints, is_knot, min_flux).fit_galaxies()
    return scene


@kernel
def _measure_flux_ratios(
    band: Image, detection_image: Image, xs: Vector, ys: Vector, typical_ratio: float
) -> Vector:
    """Return each source's flux in `band` over that in the detection image, from its centre."""
    ratios, radius = np.empty(xs.size), _COLOUR_RADIUS_PX
    for k in range(xs.size):
        x0, y0, band_flux, detection_flux = int(xs[k] + 0.5), int(ys[k] + 0.5), 0.0, 0.0
        for y in range(max(y0 - radius, 0), min(y0 + radius + 1, band.shape[0])):
            for x in range(max(x0 - radius, 0), min(x0 + radius + 1, band.shape[1])):
                band_flux += band[y, x]
                detection_flux += detection_image[y, x]
        factor = band_flux / detection_flux / typical_ratio
        factor = factor if factor > 0 else 1.0  # also if the band has missing pixels
        ratios[k] = typical_ratio * min(max(factor, 1 / _MAX_COLOUR_FACTOR), _MAX_COLOUR_FACTOR)
    return ratios
