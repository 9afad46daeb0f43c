"""Quality checks for effects that bias an H-alpha flux beyond its error without bad pixels."""

import numpy as np
import sep
from scipy import ndimage

from splusdist.jellyfish.halpha.line_images import LineImages
from splusdist.jellyfish.halpha.stripping import BRIGHT_CONTINUUM_SIGMA
from splusdist.kernels.image.filters import dilate_mask, smooth_gaussian

_MIN_OUTLYING_RADIUS_R90 = 0.9
_SMOOTHING_PX, _PEAK_WINDOW_PX, _APERTURE_RADIUS_PX = 1.5, 5, 8.0
_ADJACENCY_PX = 2.0
_MIN_FLUX_FRACTION = 0.07  # of the galaxy's line flux
_MIN_SIGNIFICANCE_SIGMA = 3
_TAIL_LENGTH_R90, _TAIL_HALF_ANGLE_RAD = 2.0, np.radians(20)
_MAX_MASKED_TAIL_FRACTION = 0.2
_STAR_RESIDUAL_FRACTION = 0.05  # of its continuum: the excess that its colour and wings can cause


def has_outlying_source(images: LineImages) -> bool:
    """Return whether a source near the edge, with a bright continuum, contributes much line flux.

    Only a spectrum distinguishes a giant H II region from a background galaxy with [OIII] in J0660.
    """
    galaxy_mask = images.galaxy_mask
    ring_labels = np.where(galaxy_mask, images.relative_radius * images.r90_px + 1, 0).astype(int)
    residual = smooth_gaussian(_subtract_ring_medians(images.continuum, ring_labels), _SMOOTHING_PX)
    threshold = BRIGHT_CONTINUUM_SIGMA * np.sqrt(np.median(images.excess_variance))
    outer_mask = galaxy_mask & (images.relative_radius > _MIN_OUTLYING_RADIUS_R90)
    bright_mask = outer_mask & (residual > threshold)
    if not bright_mask.any():
        return False
    y, x = np.nonzero(bright_mask & (residual == ndimage.maximum_filter(residual, _PEAK_WINDOW_PX)))
    line_fluxes, variances = (
        sep.sum_circle(np.where(galaxy_mask, image, 0), x, y, _APERTURE_RADIUS_PX, subpix=1)[0]
        for image in (_subtract_ring_medians(images.excess, ring_labels), images.excess_variance)
    )
    min_fluxes = np.maximum(
        _MIN_FLUX_FRACTION * images.excess[galaxy_mask].sum(),
        _MIN_SIGNIFICANCE_SIGMA * variances**0.5,
    )
    return bool(np.any(line_fluxes > min_fluxes))


def _subtract_ring_medians(image: np.ndarray, ring_labels: np.ndarray) -> np.ndarray:
    """Return `image` minus the median of each ring, and 0 where `ring_labels` is 0."""
    mask, residual = ring_labels > 0, np.zeros(image.shape, np.float32)
    labels, label_indices = np.unique(ring_labels[mask], return_inverse=True)
    medians = ndimage.median(image[mask], ring_labels[mask], labels)
    residual[mask] = image[mask] - medians[label_indices]
    return residual


def has_masked_emission(images: LineImages) -> bool:
    """Return whether masked sources adjacent to the galaxy have significant line emission.

    The deblender may have split off a merger's second nucleus, or a knot of a tail.
    """
    contact_mask = images.filled_mask & dilate_mask(images.galaxy_mask, _ADJACENCY_PX)
    if not contact_mask.any():
        return False
    is_in_range = abs(images.offsets) < _TAIL_LENGTH_R90 * images.r90_px
    labels, _ = ndimage.label(images.filled_mask & is_in_range)
    adjacent_mask = np.isin(labels, np.unique(labels[contact_mask])) & (labels > 0)
    narrow, continuum = images.removed_flux[:, adjacent_mask].sum(axis=1)
    sigma = np.sqrt(images.excess_variance[adjacent_mask].sum())
    min_flux = max(
        _MIN_FLUX_FRACTION * images.excess[images.galaxy_mask].sum(),
        _MIN_SIGNIFICANCE_SIGMA * sigma + _STAR_RESIDUAL_FRACTION * abs(continuum),
    )
    return bool(narrow - continuum > min_flux)


def is_tail_masked(images: LineImages, direction: complex) -> bool:
    """Return whether much of the wedge along `direction`, a unit x + iy, has been filled in."""
    rotated_offsets = images.offsets / direction
    wedge_mask = abs(np.angle(rotated_offsets)) < _TAIL_HALF_ANGLE_RAD
    wedge_mask &= abs(rotated_offsets) < _TAIL_LENGTH_R90 * images.r90_px
    filled_count = np.sum(images.filled_mask & wedge_mask)
    return bool(filled_count > _MAX_MASKED_TAIL_FRACTION * np.sum(wedge_mask))
