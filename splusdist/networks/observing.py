"""Simulate S-PLUS's seeing, pixel sampling and sky noise on an SDSS image."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.networks.constants import get_constant

PIXEL_SCALE_ARCSEC = 0.55
SDSS_SEEING_ARCSEC = 1.3  # the median, assumed for every RGB image
SKY_NOISE = (0.11, 0.125, 0.19)  # nanomaggies in a square arcsec of g, r and i


def compute_added_blur(seeing_arcsec: Tensor, size_factor: Tensor) -> Tensor:
    """Compute the FWHM that degrades an SDSS image, scaled by `size_factor`, to `seeing_arcsec`."""
    return (seeing_arcsec**2 - (SDSS_SEEING_ARCSEC * size_factor) ** 2).clamp(min=0).sqrt()


def compute_scale_at_magnitude(stamps: Tensor, magnitudes: Tensor) -> Tensor:
    """Compute the arcsec per pixel at which each (gri, y, x) stamp has its r magnitude."""
    flux = 10 ** (0.4 * (NANOMAGGY_ZERO_POINT - magnitudes))
    blocks = avg_pool2d(stamps[:, 1], 4, divisor_override=1)
    symmetric = torch.minimum(blocks, blocks.flip(1, 2))  # excludes the neighbours' flux
    return (flux / symmetric.sum((1, 2)).clamp(min=1)).sqrt()


def simulate_observation(
    images: Tensor, scale_arcsec: Tensor, seeing_arcsec: Tensor, noise_factor: Tensor
) -> Tensor:
    """Blur images and add sky noise, in addition to the blur and noise that they have.

    Parameters
    ----------
    images
        Square (n, gri, y, x) surface brightness in nanomaggies per square arcsec.
    scale_arcsec, seeing_arcsec
        (n,) pixel scale, and FWHM of the Kolmogorov blur.
    noise_factor
        (n,) noise in units of `SKY_NOISE`.
    """
    size_px = images.shape[-1]
    scale, seeing, noise = (
        values[:, None, None, None] for values in (scale_arcsec, seeing_arcsec, noise_factor)
    )
    frequency_y = torch.fft.fftfreq(size_px, device=images.device)[:, None] / scale  # per arcsec
    frequency_x = torch.fft.rfftfreq(size_px, device=images.device) / scale
    frequency = torch.hypot(frequency_y, frequency_x)
    kolmogorov = torch.exp(-3.44 * (frequency * seeing / 0.976) ** (5 / 3))
    is_below_nyquist = torch.maximum(frequency_y.abs(), frequency_x) < 0.5 / PIXEL_SCALE_ARCSEC
    sigma = get_constant(SKY_NOISE, images)[:, None, None] * noise / scale
    spectrum = torch.fft.rfft2(images) * kolmogorov
    spectrum += torch.fft.rfft2(torch.randn_like(images)) * (sigma * is_below_nyquist)
    return torch.fft.irfft2(spectrum, (size_px, size_px))
