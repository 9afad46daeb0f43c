"""One band of a galaxy, binned into the cells that the joint fits read."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from splusdist.core.bands import BANDS
from splusdist.kernels.image.noise import MAX_LAG
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Image, Vector
from splusdist.kernels.morphometry.cutout import Cutout
from splusdist.kernels.morphometry.photometry import Apertures
from splusdist.kernels.profiles.cells import PIXEL_COUNT, VALUE, WEIGHT, X, Y, bin_cells

EXPECTED_CHI2 = WEIGHT + 1  # the last field of `BandCells.cells`: a cell's mean χ² due to noise

# The half-width of the unbinned core increases with the band's S/N: the error of a coarse cell
# matters only where it exceeds the noise. Elongated galaxies need finer cells for their minor axis.
_CORE_RADII_PX = 4, 8, 12, 16
_CORE_SNR_THRESHOLDS = 60, 1000
_EDGE_ON_ELONGATION = 3
_LAGS = np.abs(np.arange(-MAX_LAG, MAX_LAG + 1))


def compute_log_wavelength(band: str) -> float:
    """Return ln(λ / λ of r) for the pivot wavelength λ of `band`."""
    return math.log(BANDS[band].pivot / BANDS["r"].pivot)


class BandCells(NamedTuple):
    """The data of one band. Values are in units of `scale`."""

    cells: Image  # the first fields of `bin_cells`, relative to the apertures' centre
    cell_sizes: Vector  # (chunk,) pixels
    psf: Psf
    scale: float
    sky_error: float  # the width of the prior on a constant sky, whose mean is 0
    snr: float  # of the flux within the Petrosian radius
    log_wavelength: float  # ln(λ / λ of r)
    psf_error: float = 0.0  # of ln FWHM
    neighbour_errors: Vector | None = None  # (cell,) of the subtracted neighbours, all correlated

    @classmethod
    def from_cutout(
        cls,
        cutout: Cutout,
        apertures: Apertures,
        psf: Psf,
        sky_error: float,
        log_wavelength: float,
        gain: float = math.nan,
        neighbour_errors: Image | None = None,
    ) -> "BandCells":
        """Bin `cutout` around `apertures`. `sky_error` is positive, in the unit of the input.

        `gain`, in electrons per that unit, is set if the shot noise was computed from the pixels.
        `neighbour_errors` has the shape and the unit of the input image.
        """
        ellipse = apertures.ellipse.translate(-cutout.x0, -cutout.y0)
        box = ellipse.get_bounding_box(apertures.petrosian_radius / 2, cutout.image.shape)
        variance = float(cutout.variance[box].sum(where=cutout.good_mask[box]))
        snr = 0.0
        if variance > 0:
            snr = float(cutout.image[box].sum()) / math.sqrt(variance * cutout.sky.correlation)
        level = sum(snr > threshold for threshold in _CORE_SNR_THRESHOLDS)
        core_radius = _CORE_RADII_PX[level + (ellipse.elongation > _EDGE_ON_ELONGATION)]
        x0, y0 = math.ceil(ellipse.x), math.ceil(ellipse.y)
        cells, chunks = bin_cells(
            cutout.image, cutout.variance, cutout.good_mask, x0, y0, core_radius
        )
        cells[:, X] += x0 - ellipse.x
        cells[:, Y] += y0 - ellipse.y
        cells, sizes = cells[:, : EXPECTED_CHI2 + 1], np.ascontiguousarray(chunks[:, 0])
        overlaps = np.maximum(1 - _LAGS / sizes[:, None, None], 0)
        correlations = (overlaps @ cutout.sky.autocorrelation) ** 2
        if gain > 0:
            # A cell that noise lowers gets a higher weight. That biases a fit by one electron for
            # each cell whose pixels are positive.
            counts = np.maximum(cells[:, PIXEL_COUNT], 1)
            positive_fractions = ndtr(cells[:, VALUE] * np.sqrt(cells[:, WEIGHT] / counts))
            cells[:, VALUE] += positive_fractions * correlations / (counts * gain * cutout.scale)
        # These weights give the right errors of smooth models, but overstate a small cell's noise.
        cells[:, WEIGHT] /= cutout.sky.correlation
        cells[:, EXPECTED_CHI2] = correlations / cutout.sky.correlation
        band = cls(cells, sizes, psf, cutout.scale, sky_error / cutout.scale, snr, log_wavelength)
        if neighbour_errors is None:
            return band
        height, width = cutout.image.shape
        errors = np.nan_to_num(neighbour_errors[cutout.y0 :, cutout.x0 :][:height, :width])
        errors = (errors / cutout.scale).astype(np.float32)
        error_cells, _ = bin_cells(errors, cutout.variance, cutout.good_mask, x0, y0, core_radius)
        return band._replace(neighbour_errors=error_cells[:, VALUE].ravel().astype(float))
