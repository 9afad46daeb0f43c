"""The trail vector (Roman-Oliveira et al. 2021): a tail offsets the centroid from the peak."""

import math

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.image.apertures import Moments
from splusdist.kernels.image.filters import compute_gaussian_taps, crop_image, smooth_gaussian
from splusdist.kernels.image.regions import find_bounding_box, find_maximum
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry

_SMOOTHING_SIGMA = 0.1  # Petrosian radii
_MIN_SIGMA_PX, _MAX_SIGMA_PX = 1.0, 3.5
_MAX_CENTRED_LENGTH = 0.2  # Petrosian radii
_UNIFORM_ANGLE_SIGMA = 360 / math.sqrt(12)  # degrees, of a uniformly random direction
# Noise also perturbs the segment's boundary, which triples the centroid's variance in mocks.
_BOUNDARY_VARIANCE_FACTOR = 3.0


def compute_position_angle(dx: float, dy: float) -> float:
    """Return degrees from +y towards -x: east of north if north is up and east is left."""
    return math.degrees(math.atan2(-dx, dy)) % 360


def _find_smoothed_peak(galaxy: GalaxyGeometry) -> tuple[float, float, np.ndarray]:
    """Return x, y and their covariance for the maximum of the segment smoothed by σ = Rp / 10.

    A paraboloid through the 3 × 3 pixels at the maximum refines it symmetrically, without a
    half-pixel offset. Its error is the noise of the gradient divided by the curvature.
    """
    cutout = galaxy.cutout
    sigma = min(max(_SMOOTHING_SIGMA * galaxy.rpetro_ellip, _MIN_SIGMA_PX), _MAX_SIGMA_PX)
    rows, columns = galaxy.ellipse.get_bounding_box(galaxy.rpetro_ellip, galaxy.image.shape)
    margin = int(3 * sigma) + 1
    box = rows.start - margin, rows.stop + margin, columns.start - margin, columns.stop + margin
    smoothed = smooth_gaussian(crop_image(galaxy.image, *box), sigma)
    interior = np.s_[margin:-margin, margin:-margin]
    segment = crop_image(cutout.segment, *box)[interior]
    j, i = find_maximum(np.where(segment, smoothed[interior], -np.inf))
    y, x = j + rows.start, i + columns.start

    # The negative Hessian and the gradient, by central differences.
    stencil = smoothed[j + margin - 1 :, i + margin - 1 :][:3, :3].tolist()
    xx = 2 * stencil[1][1] - stencil[1][0] - stencil[1][2]
    yy = 2 * stencil[1][1] - stencil[0][1] - stencil[2][1]
    xy = (stencil[0][2] + stencil[2][0] - stencil[0][0] - stencil[2][2]) / 4
    gradient = [(stencil[1][2] - stencil[1][0]) / 2, (stencil[2][1] - stencil[0][1]) / 2]
    determinant = xx * yy - xy * xy
    if not (xx > 0 and determinant > 0):
        return x, y, np.eye(2) * galaxy.rpetro_ellip**2
    inverse = np.array([[yy, -xy], [-xy, xx]]) / determinant
    dx, dy = np.clip(inverse @ gradient, -1, 1)

    taps, sky = compute_gaussian_taps(sigma), cutout.sky
    gradient_taps = np.convolve(taps, [0.5, 0, -0.5])
    noise_gain = sky.compute_variance_factor(taps) * sky.compute_variance_factor(gradient_taps)
    return x + dx, y + dy, float(cutout.variance[y, x]) * abs(noise_gain) * inverse @ inverse


def _compute_centroid_covariance(galaxy: GalaxyGeometry) -> np.ndarray:
    cutout, moments = galaxy.cutout, galaxy.moments
    rows, columns = box = find_bounding_box(cutout.segment)
    noise = Moments.from_image(cutout.variance[box], cutout.segment[box])
    offset = np.array([noise.x + columns.start - moments.x, noise.y + rows.start - moments.y])
    covariance = np.array([[noise.xx, noise.xy], [noise.xy, noise.yy]]) + np.outer(offset, offset)
    covariance *= _BOUNDARY_VARIANCE_FACTOR * noise.flux * cutout.sky.correlation / moments.flux**2
    return covariance


def measure_trail_vector(galaxy: GalaxyGeometry) -> QuantityValues:
    """Measure the vector from the segment's centre of light to the peak, with 1σ errors.

    Sets OFF_CENTRE if it is significantly longer than Rp / 5 (Morfometryka's A4 > 20).
    """
    moments = galaxy.moments
    x, y, peak_covariance = _find_smoothed_peak(galaxy)
    covariance = peak_covariance + _compute_centroid_covariance(galaxy)
    dx, dy = x - moments.x, y - moments.y
    length, angle = math.hypot(dx, dy), math.atan2(dy, dx)
    direction = np.array([math.cos(angle), math.sin(angle)])
    length_variance = abs(direction @ covariance @ direction)
    length_error = math.sqrt(length_variance)
    transverse_error = math.sqrt(abs(covariance.trace() - length_variance))
    angle_error = math.degrees(transverse_error / max(length, 1e-9))
    if length - 2 * length_error > _MAX_CENTRED_LENGTH * galaxy.rpetro_ellip:
        galaxy.flags |= Flag.OFF_CENTRE
    return {
        "x_peak": x,
        "y_peak": y,
        "x_col": moments.x,
        "y_col": moments.y,
        "trail_pa": compute_position_angle(dx, dy),
        "trail_pa_err": min(angle_error, _UNIFORM_ANGLE_SIGMA),
        "trail_length": length,
        "trail_length_err": length_error,
    }
