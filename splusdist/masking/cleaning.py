"""Two published methods to remove neighbours from a stamp."""

import numpy as np
from numpy.typing import ArrayLike

from splusdist.core.errors import InputError
from splusdist.kernels.image.arrays import convert_to_floats, validate_pixel_map
from splusdist.kernels.segmentation.isolate import isolate
from splusdist.kernels.segmentation.masks import Masks
from splusdist.kernels.segmentation.sky import MIN_SKY_PIXELS, find_sky_mask, measure_local_sky


def replace_neighbours(image: ArrayLike, masks: Masks | None = None, seed: int = 0) -> np.ndarray:
    """Replace neighbours and bad pixels by Gaussian sky noise (Bom et al. 2021).

    Parameters
    ----------
    image
        (y, x) or (band, y, x) pixels.
    masks
        By default `isolate(image)`.
    seed
        The seed of the noise.

    Returns
    -------
    numpy.ndarray
        A new array with the shape of `image`. A band without any finite pixel stays NaN.

    Raises
    ------
    InputError
        If pixels must be replaced in a band that has no sky pixels.
    """
    pixels, masks = _validate_inputs(image, masks)
    cleaned, rng = pixels.copy(), np.random.default_rng(seed)
    sky_mask = find_sky_mask(masks)
    if np.count_nonzero(sky_mask) < MIN_SKY_PIXELS:
        sky_mask = ~(masks.target | masks.neighbours)
    for plane in cleaned.reshape(-1, *sky_mask.shape):
        fill_mask = masks.neighbours | ~np.isfinite(plane)
        sky = measure_local_sky(plane, sky_mask)
        if sky.pixel_count:
            plane[fill_mask] = rng.normal(sky.level, sky.sigma, np.count_nonzero(fill_mask))
        elif fill_mask.any() and np.isfinite(plane).any():
            raise InputError("image has no sky pixels from which to estimate the noise")
    return cleaned


def keep_target(image: ArrayLike, masks: Masks | None = None) -> np.ndarray:
    """Set everything except the target's finite pixels to zero (Gondhalekar et al. 2024).

    Parameters
    ----------
    image
        (y, x) or (band, y, x) pixels.
    masks
        By default `isolate(image)`.

    Returns
    -------
    numpy.ndarray
        A new array with the shape of `image`.
    """
    pixels, masks = _validate_inputs(image, masks)
    return np.where(masks.target & np.isfinite(pixels), pixels, 0)


def _validate_inputs(image: ArrayLike, masks: Masks | None) -> tuple[np.ndarray, Masks]:
    pixels = convert_to_floats(image, "image", (2, 3))
    if masks is None:
        return pixels, isolate(pixels)
    validate_pixel_map(masks.target, "masks.target", pixels.shape[-2:])
    return pixels, masks
