"""Random augmentations of a batch of (n, channel, y, x) stamps, computed on its device."""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from splusdist.networks.constants import get_constant
from splusdist.networks.observing import (
    compute_added_blur,
    compute_scale_at_magnitude,
    simulate_observation,
)
from splusdist.networks.resampling import warp_images

# Framed stamps
LOG_ZOOM_RANGE = -0.12, 0.1
MAX_SHIFT = 0.03  # fraction of the half-width
MAX_LOG_GAIN, MAX_LOG_BAND_GAIN = 0.3, 0.07
MAGNITUDE_RANGE = 15, 19.6  # in r
TYPICAL_MAGNITUDE = 16.5  # of Galaxy Zoo 2, at z = 0.08
MAX_DIMMING_PER_MAGNITUDE = (0.36, 0.22, 0.18)  # of the surface brightness in g, r and i
POINT_SOURCE_HALF_WIDTH_FWHM = 2.4  # of the frame of a star
MIN_SEEING_ARCSEC, SEEING_SPAN_ARCSEC = 1.2, 1.1
NOISE_FACTOR_RANGE = 0.6, 1.4

# SimCLR
SIMCLR_STEPS = ("crop", "flip", "rotation", "jitter", "blur")
MIN_CROP_AREA_FRACTION = 0.08
MAX_CROP_ASPECT_RATIO = 4 / 3
JITTER_GAIN_RANGE, JITTER_PROBABILITY = (0.8, 1.2), 0.8
BLUR_SIGMA_RANGE_PX, BLUR_PROBABILITY = (0.1, 2.0), 0.5
BLUR_REFERENCE_SIZE_PX = 72  # the view size at which the paper defines the blur
BLUR_RADIUS_PX = 4


def flip_randomly(stamps: Tensor) -> Tensor:
    """Apply random horizontal and vertical flips, hence also 180° rotations (Bom et al. 2021)."""
    for axis in (-1, -2):
        stamps = torch.where(_sample_mask(stamps, 0.5, 1, 1, 1), stamps.flip(axis), stamps)
    return stamps


def augment_framed_stamps(stamps: Tensor, zoom: Tensor | float = 1.0) -> Tensor:
    """Rotate, mirror, zoom and shift framed gri stamps, and vary their brightness and colour.

    `zoom` is a further (n, 1) factor on the width of the frame.
    """
    scales = zoom * _sample_uniform(stamps, *LOG_ZOOM_RANGE, 1).exp() * _sample_signs(stamps)
    angles = _sample_uniform(stamps, 0, 2 * math.pi)
    shifts = _sample_uniform(stamps, -MAX_SHIFT, MAX_SHIFT, 2)
    matrices = _build_affine_matrices(scales, angles, shifts)
    warped = warp_images(stamps, matrices, stamps.shape[-1], "bilinear", "zeros")
    log_gain = _sample_uniform(stamps, -MAX_LOG_GAIN, MAX_LOG_GAIN, 1, 1, 1)
    log_band_gain = _sample_uniform(stamps, -MAX_LOG_BAND_GAIN, MAX_LOG_BAND_GAIN, 3, 1, 1)
    return warped * (log_gain + log_band_gain).exp()


class DegradedStamps(NamedTuple):
    stamps: Tensor
    half_widths: Tensor  # (n,), in units of the seeing FWHM


def degrade_stamps(
    stamps: Tensor, native_scales: Tensor, magnitudes: Tensor | None = None
) -> DegradedStamps:
    """Sample an augmented view of framed RGB images as S-PLUS would observe them farther away.

    The final seeing must be independent of the class. Galaxy Zoo's early types are smaller, so a
    blur that ignored the pixel scale would correlate poor seeing with the early class.

    Parameters
    ----------
    stamps
        (n, gri, y, x) surface brightness in nanomaggies per square arcsec.
    native_scales
        (n,) pixel scales of the stamps in arcsec.
    magnitudes
        (n,) r magnitudes to which brighter galaxies are moved; by default in MAGNITUDE_RANGE.
    """
    if magnitudes is None:
        magnitudes = _sample_uniform(stamps, *MAGNITUDE_RANGE)
    # A fainter galaxy is either less luminous, or more distant and thus redder and dimmer.
    distance = (magnitudes - TYPICAL_MAGNITUDE).clamp(min=0) * _sample_uniform(stamps, 0, 1)
    dimming = distance[:, None] * get_constant(MAX_DIMMING_PER_MAGNITUDE, stamps)
    stamps = stamps * 10 ** (-0.4 * dimming[:, :, None, None])
    scales = torch.minimum(native_scales, compute_scale_at_magnitude(stamps, magnitudes))
    seeing = MIN_SEEING_ARCSEC + SEEING_SPAN_ARCSEC * _sample_uniform(stamps, 0, 1) ** 2
    blur = compute_added_blur(seeing, scales / native_scales)
    # A survey's stamp is framed to the blurred galaxy, which is larger.
    sharp_half_widths = scales * stamps.shape[-1] / 2
    half_widths = torch.hypot(sharp_half_widths, POINT_SOURCE_HALF_WIDTH_FWHM * blur)
    zoom = half_widths / sharp_half_widths
    views = augment_framed_stamps(stamps, zoom[:, None])
    noise_factors = _sample_uniform(stamps, *NOISE_FACTOR_RANGE)
    views = simulate_observation(views, scales * zoom, blur, noise_factors)
    return DegradedStamps(views, half_widths / seeing)


def sample_simclr_views(
    stamps: Tensor, size_px: int, steps: Collection[str] = SIMCLR_STEPS
) -> Tensor:
    """Sample one view of each centre-cropped stamp, as in Gondhalekar et al. (2024), §3.3.

    Returns
    -------
    Tensor
        (n, channel, `size_px`, `size_px`) views, with the augmentations named in `steps`.
    """
    scales = stamps.new_ones(len(stamps), 2)
    angles, shifts = stamps.new_zeros(len(stamps)), torch.zeros_like(scales)
    if "crop" in steps:
        signs = get_constant((1, -1), stamps)
        aspect = (_sample_uniform(stamps, -1, 1, 1) * signs * math.log(MAX_CROP_ASPECT_RATIO)).exp()
        area = _sample_uniform(stamps, MIN_CROP_AREA_FRACTION, 1, 1)
        scales = (area * aspect).sqrt().clamp(max=1)
        shifts = _sample_uniform(stamps, -1, 1, 2) * (1 - scales)
    if "flip" in steps:
        scales = scales * _sample_signs(stamps)
    if "rotation" in steps:
        angles = _sample_uniform(stamps, 0, 2 * math.pi)
    # One resampling applies all three steps, oversampled by 2 to limit aliasing.
    matrices = _build_affine_matrices(scales, angles, shifts)
    views = warp_images(stamps, matrices, 2 * size_px, "bilinear", "zeros")
    views = functional.avg_pool2d(views, 2)
    if "jitter" in steps:
        gain = _sample_uniform(stamps, *JITTER_GAIN_RANGE, stamps.shape[1], 1, 1)
        views = views * torch.where(_sample_mask(stamps, JITTER_PROBABILITY, 1, 1, 1), gain, 1)
    if "blur" in steps:
        sigmas = _sample_uniform(stamps, *BLUR_SIGMA_RANGE_PX) * size_px / BLUR_REFERENCE_SIZE_PX
        blurred = _blur_images(views, sigmas)
        views = torch.where(_sample_mask(stamps, BLUR_PROBABILITY, 1, 1, 1), blurred, views)
    return views


def _sample_uniform(batch: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(len(batch), *shape, device=batch.device).uniform_(low, high)


def _sample_mask(batch: Tensor, probability: float, *shape: int) -> Tensor:
    return _sample_uniform(batch, 0, 1, *shape) < probability


def _sample_signs(batch: Tensor) -> Tensor:
    return torch.where(_sample_mask(batch, 0.5, 2), -1.0, 1.0)


def _build_affine_matrices(scales: Tensor, angles: Tensor, shifts: Tensor) -> Tensor:
    cos, sin = angles.cos(), angles.sin()
    rotations = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
    return torch.cat([scales[:, :, None] * rotations, shifts[:, :, None]], 2)


def _blur_images(images: Tensor, sigmas: Tensor) -> Tensor:
    """Convolve each image with a 9 × 9 Gaussian, as two products with a banded matrix."""
    indices = torch.arange(images.shape[-1], device=images.device)
    distances = (indices[:, None] - indices).abs()
    kernel = torch.exp(-0.5 * (distances / sigmas[:, None, None, None]) ** 2)
    kernel = kernel * (distances <= BLUR_RADIUS_PX)
    kernel = kernel / kernel.sum(-1, keepdim=True)
    return kernel @ images @ kernel.mT
