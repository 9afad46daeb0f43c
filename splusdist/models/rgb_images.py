"""Read SDSS-like RGB images as gri surface brightness, and estimate their pixel scale."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from splusdist.core.errors import InputError
from splusdist.core.sdss_colours import BAND_WEIGHTS, SLOPE, SOFTENING

BLOCKS_PER_AXIS = 8
SKY_BLOCK_COUNT = 24  # the faintest blocks
NOISE_LAGS_PX = 1, 8
# scale = REFERENCE_SCALE_ARCSEC × (ratio / REFERENCE_NOISE_RATIO) ** SCALE_EXPONENT
REFERENCE_SCALE_ARCSEC, REFERENCE_NOISE_RATIO, SCALE_EXPONENT = 0.171, 0.095, 0.6
NOISE_RATIO_RANGE = 0.2, 10  # in units of REFERENCE_NOISE_RATIO

_WEIGHTS = np.array(BAND_WEIGHTS, np.float32)
# The inverse of the stretch, as a factor on a pixel's bytes, by their sum.
_INTENSITIES = np.maximum(np.arange(3 * 255 + 1) / (3 * 255), 1e-6)
_GAINS = (SOFTENING * np.sinh(_INTENSITIES / SLOPE) / _INTENSITIES / 255).astype(np.float32)


def read_rgb_image(path: Path) -> np.ndarray:
    """Read the central square of a JPEG or PNG as (gri, y, x) nanomaggies per square arcsec."""
    try:
        with Image.open(path) as file:
            is_greyscale = Image.getmodebase(file.mode) == "L"
            image = ImageOps.exif_transpose(file).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an RGB image: {error}") from error
    if is_greyscale:
        raise InputError(f"{path} is greyscale, so the bands g, r and i cannot be recovered")
    planes = np.array(ImageOps.fit(image, (min(image.size),) * 2).split()[::-1])
    gri = planes * _GAINS.take(planes.sum(0, np.uint16))
    gri /= _WEIGHTS[:, None, None]
    return gri


def estimate_pixel_scale(image: np.ndarray) -> float:
    """Estimate the arcsec per pixel of a square (gri, y, x) image from its noise correlation.

    Galaxy Zoo's images are upsampled SDSS pixels. The power law was fitted to upsampled white
    noise. Its factor puts the faint ends of both Galaxy Zoo 2 and 1 at their magnitude limits,
    r = 17 and 17.77.
    """
    block_px = max(image.shape[-1] // BLOCKS_PER_AXIS, max(NOISE_LAGS_PX) + 1)
    count = image.shape[-1] // block_px
    intensity = np.tensordot(_WEIGHTS / 3, image, 1)[: count * block_px, : count * block_px]
    block_grid = intensity.reshape(count, block_px, count, block_px).swapaxes(1, 2)
    blocks = block_grid.reshape(-1, block_px, block_px)
    sky = np.arcsinh(blocks[blocks.max((1, 2)).argsort()[:SKY_BLOCK_COUNT]] / SOFTENING)
    sky = np.concatenate([sky, sky.mT])
    short_lag_variance, long_lag_variance = (
        np.square(sky[:, lag:] - sky[:, :-lag]).mean() for lag in NOISE_LAGS_PX
    )
    if not long_lag_variance:
        return REFERENCE_SCALE_ARCSEC
    ratio = short_lag_variance / long_lag_variance / REFERENCE_NOISE_RATIO
    return float(REFERENCE_SCALE_ARCSEC * np.clip(ratio, *NOISE_RATIO_RANGE) ** SCALE_EXPONENT)
