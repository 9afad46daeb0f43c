"""Resampling of batches of (n, channel, y, x) images, on their device."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

# A foveated image samples each axis of the stamp at x = u (CENTRAL_STEP + (1 - CENTRAL_STEP) u²),
# for u from -1 to 1. Stored models depend on these values.
CENTRAL_STEP = 0.6
APERTURE_TAPER = 0.1  # fraction of the half-width


def resize_images(images: Tensor, size_px: int) -> Tensor:
    """Resize images to a square, with antialiasing."""
    if images.shape[-2:] == (size_px, size_px):
        return images
    return functional.interpolate(images, (size_px, size_px), mode="bilinear", antialias=True)


def warp_images(images: Tensor, matrices: Tensor, size_px: int, mode: str, padding: str) -> Tensor:
    """Resample each image with its (2, 3) affine matrix, in coordinates from -1 to 1."""
    grid = functional.affine_grid(matrices, [len(images), 1, size_px, size_px], align_corners=False)
    return functional.grid_sample(images, grid, mode, padding, align_corners=False)


def foveate_images(images: Tensor, size_px: int) -> Tensor:
    """Reduce images to `size_px`, finely at the centre and coarsely at the border.

    A network then resolves a bar and still sees a companion, in under half the pixels. The corners
    are blanked, since a rotated stamp has no data there.
    """
    weights, aperture = _build_foveation(images.shape[-1], size_px, images.device)
    return weights @ images @ weights.T * aperture


def unfoveate_images(images: Tensor, stamp_size_px: int) -> Tensor:
    """Return foveated images to the geometry of their stamps."""
    weights, _ = _build_foveation(stamp_size_px, images.shape[-1], images.device)
    inverse = (weights / weights.sum(0)).T
    return inverse @ images @ inverse.T


@cache
def _build_foveation(source_px: int, size_px: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the (size, source) triangular filters along an axis, and the (size, size) aperture."""
    with torch.inference_mode(False):  # autograd rejects inference tensors
        u, source_x = (
            (torch.arange(count) + 0.5) * 2 / count - 1 for count in (size_px, source_px)
        )
        x = u * (CENTRAL_STEP + (1 - CENTRAL_STEP) * u**2)
        steps = (CENTRAL_STEP + 3 * (1 - CENTRAL_STEP) * u**2) * 2 / size_px
        distances = (source_x - x[:, None]).abs() / steps.clamp(min=2 / source_px)[:, None]
        weights = (1 - distances).clamp(min=0)
        aperture = ((1 - torch.hypot(x, x[:, None])) / APERTURE_TAPER + 1).clamp(0, 1)
        return (weights / weights.sum(1, keepdim=True)).to(device), aperture.to(device)
