"""RGB images of stamps for display, with the asinh stretch of Lupton et al. (2004).

Network inputs come from `networks.colour`, whose constants are fixed. The stretch here adapts to
each stamp's noise and peak, so it needs no calibration.
"""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from scipy.ndimage import affine_transform, gaussian_filter

from splusdist.core.bands import BANDS

if TYPE_CHECKING:
    from astropy.wcs import WCS

    from splusdist.stores.cubes.cube import Cube

UNEXPOSED_COLOUR = (38, 38, 44)
STANDARD_AXES = np.array([[-1.0, 0.0], [0.0, 1.0]])  # sky axes where +y is north and -x is east

_RGB_BANDS = ("i", "r", "g")
_MIN_RELATIVE_COVERAGE = 0.8  # of the band with the most exposed pixels
_BALANCE_EXPONENT = -1.35  # of wavelength: renders old stars gold and young stars blue
_SOFTENING_SIGMA = 2.5  # where the stretch changes from linear to logarithmic
_WHITE_LEVEL_RANGE_SIGMA = (12, 1000)
_COLOUR_SATURATION = 1.5
_LUMINANCE_SMOOTHING_PX, _CHROMA_SMOOTHING_PX = 0.5, 1.2
_PEAK_MARGIN_FRACTION = 0.42  # of each side, excluded from the search for the target's peak
_SIGMA_PER_MEDIAN_DIFFERENCE = 1.048  # 1.4826 / √2
_MAX_IGNORED_ROTATION_RAD = 0.02  # one degree does not justify the blur of resampling
_STAMP_SIZE_IN_RADII = 5
_STAMP_SIZE_RANGE_PX = (48, 768)


def render_colour_image(stamp: np.ndarray, bands: Sequence[str]) -> np.ndarray:
    """Render i, r and g, or the nearest exposed bands, as RGB. A single band renders as grey.

    Parameters
    ----------
    stamp : (band, y, x) array
        Pixels in any unit, NaN where unexposed.
    bands : sequence of str
        The band of each plane.

    Returns
    -------
    (y, x, 3) uint8 array
        On the pixel grid of `stamp`; `orient_north_up` rotates it.
    """
    stamp = np.asarray(stamp, np.float32)
    is_exposed = np.isfinite(stamp)
    if not is_exposed.any():
        return np.full((*stamp.shape[1:], 3), UNEXPOSED_COLOUR, np.uint8)
    plane_indices = _select_planes(bands, is_exposed.mean((1, 2)))
    wavelength_ratios = [BANDS[bands[index]].pivot / BANDS["r"].pivot for index in plane_indices]
    weights = np.array(wavelength_ratios, "f4") ** _BALANCE_EXPONENT
    planes = np.where(is_exposed[plane_indices], stamp[plane_indices], 0) * weights[:, None, None]
    if len(planes) < 3:
        planes = np.stack([planes[0], planes.mean(0), planes[-1]])
    intensity, valid_mask = planes.mean(0), is_exposed[plane_indices].any(0)
    sky_sigma = _estimate_sky_sigma(np.where(valid_mask, intensity, np.nan))

    luminance = _stretch_intensity(intensity, sky_sigma)
    chroma = _compute_chroma(planes, sky_sigma)
    rgb = luminance * (1 + _COLOUR_SATURATION * (1 - 0.6 * luminance) * chroma)
    image = np.moveaxis(np.round(255 * rgb.clip(0, 1)), 0, -1).astype(np.uint8)
    image[~valid_mask] = UNEXPOSED_COLOUR
    return image


def orient_north_up(image: np.ndarray, axes: np.ndarray = STANDARD_AXES) -> np.ndarray:
    """Rotate or mirror `image` about its centre so that row 0 is north and column 0 is east.

    Parameters
    ----------
    image : (y, x) or (y, x, 3) array
        A mask, resampled by nearest neighbour, or an RGB image, resampled linearly.
    axes : (2, 2) array
        From `compute_sky_axes`.
    """
    rotation = -axes[::-1, ::-1]  # maps output (row, column) to input (y, x)
    if abs(rotation - rotation.round()).max() < _MAX_IGNORED_ROTATION_RAD:
        rotation = rotation.round().astype(int)
        if rotation[0, 0]:
            return image[:: rotation[0, 0], :: rotation[1, 1]]
        return image.swapaxes(0, 1)[:: rotation[1, 0], :: rotation[0, 1]]
    matrix, centre = np.eye(image.ndim), (np.array(image.shape) - 1) / 2
    matrix[:2, :2] = rotation
    spline_order = int(image.ndim == 3)
    return affine_transform(image, matrix, centre - matrix @ centre, order=spline_order)


def compute_sky_axes(wcs: "WCS", x: float, y: float) -> np.ndarray:
    """Return the unit (x, y) vectors towards east and north at a pixel, as two columns."""
    ra, dec = np.radians(wcs.all_pix2world([x, x + 1, x], [y, y, y + 1], 0))
    delta_ra = ra[1:] - ra[0]
    east = np.cos(dec[1:]) * np.sin(delta_ra)
    north = np.sin(dec[1:]) * np.cos(dec[0]) - np.cos(dec[1:]) * np.sin(dec[0]) * np.cos(delta_ra)
    vectors = np.linalg.inv([east, north])
    return vectors / np.linalg.norm(vectors, axis=0)


def render_galaxy_image(cube: "Cube", x: float, y: float, size_px: int) -> np.ndarray:
    """Render the square of `size_px` pixels centred on (`x`, `y`) as uint8 RGB, north up."""
    from splusdist.stores.cubes.cube import Box

    y0, x0 = round(y) - size_px // 2, round(x) - size_px // 2
    stamp = cube.read_window(Box(y0, y0 + size_px, x0, x0 + size_px))
    image = render_colour_image(stamp, cube.bands)
    return orient_north_up(image, compute_sky_axes(cube.wcs, x, y))


def choose_stamp_size(radius_arcsec: float | None, pixel_scale: float) -> int:
    """Return the stamp size in pixels for a galaxy whose Petrosian radius is `radius_arcsec`."""
    size_px = _STAMP_SIZE_IN_RADII * (radius_arcsec or 0) / pixel_scale
    return int(np.clip(size_px, *_STAMP_SIZE_RANGE_PX))


def resize_image(image: np.ndarray, size_px: int) -> np.ndarray:
    """Return a writable copy of an RGB image, resampled to `size_px` square."""
    pillow_image = Image.fromarray(np.ascontiguousarray(image))
    return np.array(pillow_image.resize((size_px, size_px), Image.Resampling.LANCZOS))


def encode_image(image: np.ndarray, format: str = "png", size_px: int | None = None) -> bytes:
    """Encode an RGB image in the file `format`, resized to `size_px` square unless that is None."""
    image = resize_image(image, size_px) if size_px else np.ascontiguousarray(image)
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, format, quality=88, compress_level=3)
    return buffer.getvalue()


def _select_planes(bands: Sequence[str], exposed_fractions: np.ndarray) -> list[int]:
    """Return the indices of up to three well-exposed planes, reddest first."""
    pivots = np.array([BANDS[band].pivot for band in bands])
    is_usable = exposed_fractions >= _MIN_RELATIVE_COVERAGE * exposed_fractions.max()
    usable_indices = np.flatnonzero(is_usable).tolist()
    selected_indices = [index for index in usable_indices if bands[index] in _RGB_BANDS]
    for band in _RGB_BANDS:
        substitutes = [index for index in usable_indices if index not in selected_indices]
        if substitutes and band not in [bands[index] for index in selected_indices]:
            wavelength_offsets = abs(pivots[substitutes] - BANDS[band].pivot)
            selected_indices.append(substitutes[wavelength_offsets.argmin()])
    return sorted(selected_indices, key=lambda index: -pivots[index])


def _estimate_sky_sigma(image: np.ndarray) -> float:
    """Estimate σ from differences at a lag of two pixels, which a galaxy barely affects."""
    differences = abs(image[:, 2:] - image[:, :-2])
    differences = differences[np.isfinite(differences)]
    sigma = _SIGMA_PER_MEDIAN_DIFFERENCE * np.median(differences) if differences.size else 0
    return float(max(sigma, 1e-5 * np.nanmax(abs(image)))) or 1.0


def _stretch_intensity(intensity: np.ndarray, sky_sigma: float) -> np.ndarray:
    """Return the luminance: near 0 for the sky, and just below 1 at the central peak."""
    intensity = gaussian_filter(intensity, _LUMINANCE_SMOOTHING_PX)
    margin_y, margin_x = (int(_PEAK_MARGIN_FRACTION * length) for length in intensity.shape)
    height, width = intensity.shape
    peak = intensity[margin_y : height - margin_y, margin_x : width - margin_x].max()
    white_level = np.clip(1.2 * peak / sky_sigma, *_WHITE_LEVEL_RANGE_SIGMA)
    stretched = np.arcsinh((intensity / sky_sigma + 0.2) / _SOFTENING_SIGMA)
    return (stretched / np.arcsinh(white_level / _SOFTENING_SIGMA)).clip(0, 1.2)


def _compute_chroma(planes: np.ndarray, sky_sigma: float) -> np.ndarray:
    """Return each channel's relative deviation from grey, damped near the noise level.

    Perceived detail comes from luminance, so chroma can be smoothed to suppress its noise.
    """
    smoothed = gaussian_filter(planes, (0, _CHROMA_SMOOTHING_PX, _CHROMA_SMOOTHING_PX))
    grey = smoothed.mean(0)
    chroma = (smoothed - grey) * abs(grey) / (grey**2 + (1.5 * sky_sigma) ** 2)
    chroma[1] = (2 * chroma[1] + chroma[0] + chroma[2]) / 4  # suppresses an unnatural green cast
    return chroma
