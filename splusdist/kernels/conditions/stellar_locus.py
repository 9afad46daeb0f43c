"""Finding the stars among compact sources: the narrow locus of sizes at the small end."""

import math

import numpy as np

from splusdist.kernels.conditions.polynomials import fit_polynomial
from splusdist.kernels.jit import Mask, Vector
from splusdist.kernels.profiles.moffat import E1, E2, LOG_FWHM

MIN_STAR_COUNT = 3

# The search, in ln FWHM.
_LOCUS_HALF_WIDTH = 0.04
_SMALLER_MARGIN = 0.12  # a source this far below a locus contradicts it
_SMALLER_PENALTY = 2  # in members of the locus
_HEADER_SIGMA = 0.3
_PLANE_COUNT, _MIN_PLANE_MEMBERS = 400, 9
_MAX_SLOPE = 0.35  # from the centre of the patch to its edge

# The refinement.
_CLIP_SIGMAS = 3.5
_CLIP_ITERATIONS = 6
_MAD_TO_SIGMA = 1.4826
_MAX_SCATTER = 0.04  # of the stars about their polynomial, beyond their errors
_MAX_ELLIPTICITY = 0.35

# A locus that is wider than the header's PSF may consist of similar galaxies.
_MAX_CONFIRMED_RATIO = 1.12  # of the FWHM to the header's
_MAX_PLAUSIBLE_RATIO, _MIN_PLAUSIBLE_COUNT = 1.45, 5
_MIN_OVERRIDING_COUNT = 20
_MIN_PEAK_RATIO = 3.0  # stars of any brightness have one size; galaxies do not
_MIN_PURITY = 0.8  # of the sources of the locus's size: galaxies differ in shape


def find_stars(
    terms: Vector, shapes: Vector, errors: Vector, peaks: Vector, header_log_fwhm: float
) -> Mask:
    """Return which sources are stars; none if the evidence is insufficient.

    Parameters
    ----------
    terms
        (n, term) results of `compute_terms` at the sources.
    shapes, errors
        (n, 4) Moffat shapes, each fitted to one source, and their errors.
    peaks
        (n,) heights.
    header_log_fwhm
        ln of the header's FWHM in pixels; NaN if unknown.
    """
    sizes, no_stars = shapes[:, LOG_FWHM], np.zeros(len(shapes), bool)
    is_round = np.hypot(shapes[:, E1], shapes[:, E2]) < _MAX_ELLIPTICITY
    if is_round.sum() < MIN_STAR_COUNT:
        return no_stars
    locus = terms[:, :3] @ _search_locus(terms[is_round, :3], sizes[is_round], header_log_fwhm)
    is_star = is_round & (abs(sizes - locus) < 1.5 * _LOCUS_HALF_WIDTH)
    for _ in range(_CLIP_ITERATIONS):
        if is_star.sum() < MIN_STAR_COUNT:
            return no_stars
        is_inlier = is_round.copy()
        for index in (E1, E2, LOG_FWHM):
            values = shapes[:, index]
            locus = terms @ fit_polynomial(
                terms[is_star], values[is_star], errors[is_star, index], allow_zero=False
            )
            is_inlier &= find_inliers(values - locus, errors[:, index], is_star)
        is_star = is_inlier
    if (star_count := int(is_star.sum())) < MIN_STAR_COUNT:
        return no_stars

    ratio = math.exp(np.median(sizes[is_star]) - header_log_fwhm)
    has_wide_range = peaks[is_star].max() > _MIN_PEAK_RATIO * peaks[is_star].min()
    is_pure = star_count >= _MIN_PURITY * (sizes < locus + _SMALLER_MARGIN).sum()
    if math.isnan(ratio):
        is_accepted = bool(has_wide_range or is_pure)
    elif 1 / _MAX_PLAUSIBLE_RATIO < ratio < _MAX_CONFIRMED_RATIO:
        is_accepted = True
    elif ratio < _MAX_PLAUSIBLE_RATIO:
        is_accepted = star_count >= _MIN_PLAUSIBLE_COUNT and bool(has_wide_range or is_pure)
    else:
        is_accepted = star_count >= _MIN_OVERRIDING_COUNT and bool(has_wide_range)
    return is_star if is_accepted else no_stars


def find_inliers(residuals: Vector, errors: Vector, is_reference: Mask) -> Mask:
    """Return which `residuals` agree with their `errors` and the scatter of `is_reference`."""
    variance = (_MAD_TO_SIGMA * np.median(abs(residuals[is_reference]))) ** 2
    excess_variance = np.clip(variance - np.median(errors[is_reference]) ** 2, 0, _MAX_SCATTER**2)
    return abs(residuals) < _CLIP_SIGMAS * np.sqrt(errors**2 + excess_variance)


def _search_locus(terms: Vector, sizes: Vector, header_log_fwhm: float) -> Vector:
    """Return the plane with many sources on it and few below, by random sample consensus."""
    triples = np.random.default_rng(0).integers(len(sizes), size=(_PLANE_COUNT, 3))
    tilted = (np.linalg.pinv(terms[triples]) @ sizes[triples, None])[:, :, 0]
    tilted = tilted[np.hypot(tilted[:, 1], tilted[:, 2]) < _MAX_SLOPE]
    planes = np.vstack([np.outer(sizes[:_PLANE_COUNT], [1, 0, 0]), tilted])
    residuals = sizes - planes @ terms.T
    member_counts = (abs(residuals) < _LOCUS_HALF_WIDTH).sum(axis=1)
    # Any three sources lie on a plane, so a tilted one needs more members.
    is_tilted = planes[:, 1:].any(axis=1)
    scores = member_counts - _SMALLER_PENALTY * (residuals < -_SMALLER_MARGIN).sum(axis=1)
    scores = np.where(is_tilted, (scores - 2) * (member_counts >= _MIN_PLANE_MEMBERS), scores)
    header_offsets = np.nan_to_num(planes @ terms.mean(axis=0) - header_log_fwhm)
    priors = np.exp(-0.5 * (header_offsets / _HEADER_SIGMA) ** 2)
    return planes[np.argmax(np.where(scores > 0, scores * priors, scores))]
