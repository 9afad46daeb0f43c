"""One galaxy's PSF-matched J0660 and continuum images, and the masks of its disc and tail.

`planes` is a (plane, y, x) array: J0660 first, then the broad bands of the continuum model.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from splusdist.core.halpha_flags import HalphaFlag
from splusdist.jellyfish.halpha.continuum import ContinuumModel
from splusdist.kernels.image.apertures import Ellipse, compute_radii
from splusdist.kernels.image.filters import dilate_mask, smooth_gaussian
from splusdist.kernels.image.matching import match_psfs
from splusdist.kernels.image.noise import estimate_median_and_sigma
from splusdist.kernels.image.three_filter import NARROW_BAND
from splusdist.kernels.segmentation.masks import Masks
from splusdist.kernels.segmentation.sky import MIN_SKY_PIXELS, find_sky_mask, measure_local_sky
from splusdist.stages.bright_stars import BrightStars
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.optics import find_saturated_pixels
from splusdist.stages.window import read_clean_pixels
from splusdist.stores.cubes.cube import Box, Cube

# The columns of the measure stage that `build_line_images` reads.
INPUT_COLUMNS = (
    *("id", "x", "y", "mask", "r90_ellip_r", "sersic_ellip_r", "sersic_theta_r"),
    *("ellipticity_asymmetry_r", "orientation_asymmetry_r"),
)
_SATURATION_MARGIN_PX = 5
_MAX_BAD_FRACTION = 0.5  # of the disc; above it the galaxy is not measured
_MAX_FILLED_FRACTION = 0.1  # of the disc; above it the galaxy is flagged
_FALLBACK_SKY_ERROR_SIGMA = 0.1  # for a window with too few sky pixels
_SELF_MATCH_RADIUS_PX = 3  # a catalogue position within it is the target itself
_OUTER_DISC_R90 = 1.3  # encloses 96% of an exponential disc's flux
_MAX_TAIL_GAP_R90 = 1.5  # between the galaxy's mask and emission assigned to it
_EMISSION_SMOOTHING_PX = 2.5
_EMISSION_SEED_SIGMA, _EMISSION_GROWTH_SIGMA = 5, 2
_EMISSION_DILATION_PX = 4.0
# Excess over continuum, about 100 Angstrom: exceeded by star-forming knots, not by normal galaxies.
_MIN_KNOT_EXCESS_RATIO = 0.6

PixelIndices = tuple[np.ndarray, np.ndarray]  # y, x


class LineImages(NamedTuple):
    """(y, x) images of a window in J0660's unit, with neighbours and bad pixels filled in."""

    box: Box
    ellipse: Ellipse
    r90_px: float
    relative_radius: np.ndarray  # elliptical radius over r90
    narrow: np.ndarray
    continuum: np.ndarray
    # Each pixel's contribution to the variance of a large sum, including noise correlation.
    narrow_variance: np.ndarray
    excess_variance: np.ndarray
    sky_error: float  # of the excess, common to all pixels
    disc_mask: np.ndarray  # within r90
    tail_mask: np.ndarray  # the galaxy's starlight and line emission beyond r90
    filled_mask: np.ndarray
    removed_flux: np.ndarray  # (2, y, x): the neighbours' J0660 and continuum that filling removed
    flags: HalphaFlag

    @property
    def excess(self) -> np.ndarray:
        return self.narrow - self.continuum

    @property
    def galaxy_mask(self) -> np.ndarray:
        return self.disc_mask | self.tail_mask

    @property
    def offsets(self) -> np.ndarray:
        """Each pixel's offset from the centre, as x + iy."""
        y, x = (np.arange(length, dtype=np.float32) for length in self.disc_mask.shape)
        return x - float(self.ellipse.x) + 1j * (y[:, None] - float(self.ellipse.y))


def build_line_images(
    cube: ModelledCube,
    bright_stars: BrightStars,
    galaxy: dict[str, Any],
    galaxy_positions: np.ndarray,
    continuum_model: ContinuumModel,
) -> LineImages | HalphaFlag:
    """Build a galaxy's line images, in the window and with the masks of the measure stage.

    Parameters
    ----------
    galaxy : dict
        A row with INPUT_COLUMNS.
    galaxy_positions : (galaxy, 2) array
        The pixel (x, y) of all the cube's galaxies, whose emission is not assigned to the target.

    Returns
    -------
    LineImages or HalphaFlag
        NOT_MEASURED or SATURATED if the galaxy cannot be measured.
    """
    if not (galaxy["mask"] and galaxy["r90_ellip_r"]):
        return HalphaFlag.NOT_MEASURED
    masks = Masks.from_bytes(galaxy["mask"])
    (y0, x0), (height, width) = masks.origin, masks.target.shape
    box, ellipse = Box(y0, y0 + height, x0, x0 + width), _get_ellipse(galaxy).translate(-x0, -y0)
    r90_px = galaxy["r90_ellip_r"] / cube.pixel_scale
    outer_radius_px = _OUTER_DISC_R90 * r90_px
    radii_px = compute_radii(ellipse, height, width)
    disc_mask = radii_px <= r90_px

    band_indices = [cube.bands.index(band) for band in (NARROW_BAND, *continuum_model.weights)]
    weights = np.array([1, *continuum_model.weights.values()], np.float32)
    # A satellite trail in J0660, or a diffraction spike that is brighter there, would mimic a tail.
    psf_fwhm = cube.get_detection_psf(galaxy["x"], galaxy["y"]).fwhm
    pixels, replaced_mask = read_clean_pixels(
        cube, bright_stars, box, x0 + width // 2, y0 + height // 2, psf_fwhm
    )
    saturated_mask = find_saturated_pixels(cube, pixels)[band_indices].max(axis=0)
    if saturated_mask[disc_mask & masks.target].any():
        return HalphaFlag.SATURATED
    if saturated_mask.any():  # PSF matching fails on a star without its core
        saturated_mask = ndimage.binary_dilation(saturated_mask, iterations=_SATURATION_MARGIN_PX)
    planes = pixels[band_indices]
    bad_mask = saturated_mask | replaced_mask | np.isnan(planes).any(axis=0)
    if not disc_mask.any() or bad_mask[disc_mask].mean() > _MAX_BAD_FRACTION:
        return HalphaFlag.NOT_MEASURED

    planes[:, bad_mask] = np.nan
    variances, sky_errors = _subtract_sky(cube, box, band_indices, planes, find_sky_mask(masks))
    planes[:, bad_mask] = 0
    planes *= weights[:, None, None]
    variances *= weights[:, None, None] ** 2

    other_centres = _find_other_centres(galaxy_positions - (x0, y0), ellipse, (height, width))
    emission_mask = _find_emission_mask(planes, masks, ~disc_mask & ~bad_mask)
    if (emission_mask & ~masks.target).any():
        max_gap_px = _MAX_TAIL_GAP_R90 * r90_px
        emission_mask &= _find_target_region(planes, masks, other_centres, bad_mask, max_gap_px)
    filled_mask = bad_mask | (masks.neighbours & ~emission_mask)
    tail_mask = (masks.target | emission_mask | (radii_px <= outer_radius_px)) & ~disc_mask
    # Neighbours are filled after the matching, or their wider wings in one band would be an excess.
    filled_planes = planes.copy()
    _fill_from_rings(filled_planes, filled_mask, radii_px, outer_radius_px)
    fwhms_px, betas = cube.get_moffat_profiles(galaxy["x"], galaxy["y"])[:, band_indices]
    planes = match_psfs(np.where(bad_mask, filled_planes, planes), fwhms_px, betas)
    unfilled_planes = planes.copy()
    _fill_from_rings(planes, filled_mask & ~bad_mask, radii_px, outer_radius_px)
    removed_flux = np.add.reduceat(unfilled_planes - planes, [0, 1])

    flags = HalphaFlag(0) if continuum_model.is_three_filter else HalphaFlag.TWO_FILTERS
    if not (fwhms_px > 0).all():
        flags |= HalphaFlag.NO_PSF
    if bright_stars.find_contaminating(galaxy["x"], galaxy["y"], outer_radius_px):
        flags |= HalphaFlag.BRIGHT_STAR
    if filled_mask[disc_mask].mean() > _MAX_FILLED_FRACTION:
        flags |= HalphaFlag.FILLED
    is_within_r90 = np.hypot(other_centres[0] - ellipse.y, other_centres[1] - ellipse.x) < r90_px
    if (is_within_r90 | ((disc_mask | tail_mask) & ~filled_mask)[other_centres]).any():
        flags |= HalphaFlag.SHARED
    if _touches_border(disc_mask | emission_mask):
        flags |= HalphaFlag.EDGE
    return LineImages(
        box=box,
        ellipse=ellipse,
        r90_px=r90_px,
        relative_radius=radii_px / r90_px,
        narrow=planes[0],
        continuum=planes[1:].sum(axis=0),
        narrow_variance=variances[0],
        excess_variance=variances.sum(axis=0),
        sky_error=math.hypot(*(weights * sky_errors)),
        disc_mask=disc_mask,
        tail_mask=tail_mask,
        filled_mask=filled_mask,
        removed_flux=removed_flux,
        flags=flags,
    )


def _get_ellipse(galaxy: dict[str, Any]) -> Ellipse:
    """Return the ellipse in which r90 was measured."""
    ellipticity, theta = galaxy["sersic_ellip_r"], galaxy["sersic_theta_r"]
    if ellipticity is None:
        ellipticity, theta = galaxy["ellipticity_asymmetry_r"], galaxy["orientation_asymmetry_r"]
    return Ellipse(galaxy["x"], galaxy["y"], 1 / (1 - (ellipticity or 0.0)), theta or 0.0)


def _touches_border(mask: np.ndarray) -> bool:
    return bool(np.count_nonzero(mask) > np.count_nonzero(mask[1:-1, 1:-1]))


def _subtract_sky(
    cube: Cube, box: Box, band_indices: list[int], planes: np.ndarray, sky_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Subtract each plane's local sky in place; return the pixel variances and the sky errors."""
    variances, sky_errors = np.empty_like(planes), []
    variance_maps = cube.read_sky_variance(box)
    for band_index, plane, variance in zip(band_indices, planes, variances, strict=True):
        sky = measure_local_sky(plane, sky_mask)
        if sky.pixel_count < MIN_SKY_PIXELS:
            sky = sky._replace(level=0.0, sigma=float(cube.sky_sigma[band_index]))
            sky_errors.append(_FALLBACK_SKY_ERROR_SIGMA * sky.sigma)
        else:
            sky_errors.append(sky.level_error)
        plane -= sky.level
        variance[:] = sky.sigma**2
        if variance_maps is not None and np.isfinite(variance_maps[band_index]).any():
            variance_map = variance_maps[band_index]
            variance *= np.nan_to_num(variance_map / np.nanmedian(variance_map), nan=1)
        if cube.gain[band_index] > 0:
            variance += np.fmax(plane, 0) / cube.gain[band_index]
        variance *= sky.correlation
    return variances, np.array(sky_errors)


def _find_emission_mask(planes: np.ndarray, masks: Masks, allowed_mask: np.ndarray) -> np.ndarray:
    """Find regions dominated by line emission, which a mask made from the continuum may miss."""
    continuum = smooth_gaussian(planes[1:].sum(axis=0), _EMISSION_SMOOTHING_PX)
    excess = smooth_gaussian(planes[0], _EMISSION_SMOOTHING_PX) - continuum
    sky_mask = ~(masks.target | masks.neighbours) & (planes[0] != 0)
    if np.count_nonzero(sky_mask) < MIN_SKY_PIXELS:
        return np.zeros_like(allowed_mask)
    sigma = estimate_median_and_sigma(excess[sky_mask])[1]
    is_star_forming = allowed_mask & (excess > _MIN_KNOT_EXCESS_RATIO * continuum)
    emission_mask = ndimage.binary_propagation(
        is_star_forming & (excess > _EMISSION_SEED_SIGMA * sigma),
        mask=is_star_forming & (excess > _EMISSION_GROWTH_SIGMA * sigma),
    )
    # The dilation adds the faint outskirts; the continuum limit excludes an adjacent star.
    has_faint_continuum = continuum < 2 * excess + 4 * sigma
    outskirts_mask = dilate_mask(emission_mask, _EMISSION_DILATION_PX) & has_faint_continuum
    return allowed_mask & (emission_mask | outskirts_mask)


def _find_other_centres(
    positions: np.ndarray, target_ellipse: Ellipse, shape: tuple[int, int]
) -> PixelIndices:
    """Return the pixel indices of the other galaxies' centres within the window."""
    separations = np.hypot(*(positions - (target_ellipse.x, target_ellipse.y)).T)
    x, y = np.round(positions[separations > _SELF_MATCH_RADIUS_PX]).astype(int).T
    is_inside = (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
    return y[is_inside], x[is_inside]


def _find_target_region(
    planes: np.ndarray,
    masks: Masks,
    other_centres: PixelIndices,
    bad_mask: np.ndarray,
    max_gap_px: float,
) -> np.ndarray:
    """Find the pixels within `max_gap_px` of the target and nearer to it than to unrelated sources.

    A neighbour is classified by its total flux, since a star's wings can be much brighter in one
    band. A neighbour with bad pixels cannot be classified, and counts as unrelated.
    """
    labels, _ = ndimage.label(masks.neighbours)
    narrow_flux, *broad_fluxes = (np.bincount(labels.ravel(), plane.ravel()) for plane in planes)
    is_unrelated = narrow_flux < (1 + _MIN_KNOT_EXCESS_RATIO / 2) * np.sum(broad_fluxes, axis=0)
    is_unrelated[labels[other_centres]] = True
    is_unrelated[labels[bad_mask]] = True
    unrelated_mask = masks.neighbours & is_unrelated[labels]
    max_distance_px = max_gap_px
    if unrelated_mask.any():
        max_distance_px = np.minimum(ndimage.distance_transform_edt(~unrelated_mask), max_gap_px)
    return ndimage.distance_transform_edt(~masks.target) < max_distance_px


def _fill_from_rings(
    planes: np.ndarray, fill_mask: np.ndarray, radii_px: np.ndarray, max_radius_px: float
) -> None:
    """Set the pixels of `fill_mask` to the mean of their ring, or to 0 beyond `max_radius_px`."""
    ring_indices = radii_px.astype(int)
    valid_mask = ~fill_mask & (radii_px <= max_radius_px)
    pixel_counts = np.bincount(ring_indices[valid_mask])
    valid_rings = np.flatnonzero(pixel_counts)
    if not valid_rings.size:
        planes[:, fill_mask] = 0
        return
    for plane in planes:
        ring_sums = np.bincount(ring_indices[valid_mask], plane[valid_mask])
        ring_means = ring_sums[valid_rings] / pixel_counts[valid_rings]
        plane[fill_mask] = np.interp(ring_indices[fill_mask], valid_rings, ring_means, right=0)
