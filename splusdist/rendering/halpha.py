"""H-alpha for display: a pink overlay on the colour image, and the three panels for voters."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter, maximum_filter

from splusdist.kernels.image.matching import match_psfs
from splusdist.kernels.image.noise import estimate_median_and_sigma
from splusdist.kernels.image.three_filter import CONTINUUM_WEIGHTS, NARROW_BAND
from splusdist.rendering.colour import (
    STANDARD_AXES,
    UNEXPOSED_COLOUR,
    orient_north_up,
    render_colour_image,
)

if TYPE_CHECKING:
    from splusdist.stores.cubes.cube import CubeInfo

_OVERLAY_COLOUR = np.array([255, 70, 170])
_MAX_OPACITY = 0.9
_OPACITY_STRETCH = 20  # scale factor inside the asinh
_CONTINUUM_BANDS = ("r", "i", "g", "j0861", "j0515", "z")  # in order of preference
_SMOOTHING_PX = 1.4
_THRESHOLD_SIGMA = 3.0  # of the smoothed excess, where the overlay starts
_RESIDUAL_FRACTION = 0.06  # of the continuum: the subtraction residual in a star's core
_SATURATED_CORE_SIZE_PX = 25  # the bands are clipped at different levels within it
_PANEL_GAP_PX = 4


def render_halpha_image(
    stamp: np.ndarray,
    bands: Sequence[str],
    cube: "CubeInfo | None" = None,
    moffat_profiles: np.ndarray | None = None,
) -> np.ndarray:
    """Render the colour image with the J0660 excess overlaid in pink.

    Parameters
    ----------
    stamp : (band, y, x) array
        NaN where unexposed.
    bands : sequence of str
        The band of each plane.
    cube : CubeInfo, optional
        Supplies the PSFs to match. Without it, `stamp` is assumed to be calibrated.
    moffat_profiles : (2, band) array, optional
        The FWHM in pixels and β of each band of `cube` at the stamp, instead of the header's.

    Returns
    -------
    (y, x, 3) uint8 array
        On the pixel grid of `stamp`. Equal to `render_colour_image` if J0660 is missing.
    """
    pixels = np.asarray(stamp, np.float32)
    opacity = _compute_opacity(pixels, list(bands), cube, moffat_profiles)[..., None]
    image = _render_continuum_image(stamp, list(bands))
    overlay = np.maximum(_OVERLAY_COLOUR, 0.7 * image)
    return np.round(image + opacity * (overlay - image)).astype(np.uint8)


def render_three_panels(
    stamp: np.ndarray,
    bands: Sequence[str],
    cube: "CubeInfo | None" = None,
    axes: np.ndarray = STANDARD_AXES,
    panel_size_px: int = 400,
    moffat_profiles: np.ndarray | None = None,
) -> np.ndarray:
    """Render J0660 above the colour image, beside a double-size H-alpha overlay, all north up.

    Parameters
    ----------
    stamp, bands, cube, moffat_profiles
        As for `render_halpha_image`.
    axes : (2, 2) array
        From `compute_sky_axes`.
    panel_size_px : int
        The size of each small panel.

    Returns
    -------
    (2 * panel_size_px, 3 * panel_size_px, 3) uint8 array
    """
    bands = list(bands)
    if NARROW_BAND in _find_exposed_bands(stamp, bands):
        narrow_image = render_colour_image(stamp[[bands.index(NARROW_BAND)]], [NARROW_BAND])
        narrow_label, overlay_label = "J0660", "colour + H-alpha"
    else:
        narrow_image = np.full((*stamp.shape[1:], 3), UNEXPOSED_COLOUR, np.uint8)
        narrow_label, overlay_label = "no J0660", "colour"
    montage = Image.new("RGB", (3 * panel_size_px, 2 * panel_size_px), "grey")
    drawing = ImageDraw.Draw(montage)
    font = ImageFont.load_default(max(panel_size_px // 22, 8))
    overlay_image = render_halpha_image(stamp, bands, cube, moffat_profiles)
    for image, label, left, top, size_px in (
        (narrow_image, narrow_label, 0, 0, panel_size_px),
        (_render_continuum_image(stamp, bands), "colour", 0, panel_size_px, panel_size_px),
        (overlay_image, overlay_label, panel_size_px, 0, 2 * panel_size_px),
    ):
        panel = Image.fromarray(np.ascontiguousarray(orient_north_up(image, axes)))
        inner_size_px = size_px - _PANEL_GAP_PX
        panel = panel.resize((inner_size_px, inner_size_px), Image.Resampling.BICUBIC)
        montage.paste(panel, (left + _PANEL_GAP_PX // 2, top + _PANEL_GAP_PX // 2))
        drawing.text((left + 3 * _PANEL_GAP_PX, top + 2 * _PANEL_GAP_PX), label, "white", font)
    return np.asarray(montage)


def _render_continuum_image(stamp: np.ndarray, bands: list[str]) -> np.ndarray:
    """Exclude J0660 unless it is the only band, so that the line does not appear as a colour."""
    plane_indices = list(range(len(bands)))
    if _find_exposed_bands(stamp, bands) - {NARROW_BAND}:
        plane_indices = [index for index in plane_indices if bands[index] != NARROW_BAND]
    return render_colour_image(stamp[plane_indices], [bands[index] for index in plane_indices])


def _find_exposed_bands(stamp: np.ndarray, bands: list[str]) -> set[str]:
    exposed_fractions = np.isfinite(stamp).mean(axis=(1, 2))
    return {
        band
        for band, fraction in zip(bands, exposed_fractions, strict=True)
        if fraction > 0.5 * exposed_fractions.max()
    }


def _compute_opacity(
    stamp: np.ndarray, bands: list[str], cube: "CubeInfo | None", moffat_profiles: np.ndarray | None
) -> np.ndarray:
    """Return the overlay's opacity in each pixel, from 0 to `_MAX_OPACITY`."""
    transparent = np.zeros(stamp.shape[1:])
    exposed_bands = _find_exposed_bands(stamp, bands)
    continuum_bands = [band for band in _CONTINUUM_BANDS if band in exposed_bands]
    if NARROW_BAND not in exposed_bands or not continuum_bands:
        return transparent
    is_three_filter = continuum_bands[:2] == ["r", "i"] and (cube is None or cube.calibrated)
    weights = CONTINUUM_WEIGHTS if is_three_filter else {continuum_bands[0]: 1.0}
    planes = stamp[[bands.index(band) for band in (NARROW_BAND, *weights)]]
    valid_mask = np.isfinite(planes).all(axis=0)
    if not valid_mask.any():
        return transparent
    sky_levels = np.median(planes[:, valid_mask], axis=1)
    planes = np.where(valid_mask, planes - sky_levels[:, None, None], 0)
    if cube is not None:
        band_indices = [cube.bands.index(band) for band in (NARROW_BAND, *weights)]
        is_saturated = (planes > 0.8 * cube.saturation[band_indices, None, None]).any(axis=0)
        valid_mask &= ~maximum_filter(is_saturated, _SATURATED_CORE_SIZE_PX)
        if not valid_mask.any():
            return transparent
        if moffat_profiles is None:
            moffat_profiles = np.array([cube.psf_fwhm / cube.pixel_scale, cube.psf_beta])
        planes = match_psfs(planes, *moffat_profiles[:, band_indices])

    narrow, *continuum_planes = gaussian_filter(planes, (0, _SMOOTHING_PX, _SMOOTHING_PX))
    continuum = np.tensordot(list(weights.values()), continuum_planes, 1)
    if not is_three_filter:
        continuum = continuum * _estimate_continuum_scale(narrow[valid_mask], continuum[valid_mask])
    excess = narrow - continuum
    sigma = estimate_median_and_sigma(excess[valid_mask])[1]
    significant_excess = valid_mask * np.maximum(
        excess - _THRESHOLD_SIGMA * sigma - _RESIDUAL_FRACTION * np.abs(continuum), 0
    )
    central_box = tuple(slice(length // 4, length - length // 4) for length in excess.shape)
    opaque_level = max(float(significant_excess[central_box].max()), 6 * sigma, 1e-30)
    stretched = np.arcsinh(_OPACITY_STRETCH * np.minimum(significant_excess / opaque_level, 1))
    return _MAX_OPACITY * stretched / np.arcsinh(_OPACITY_STRETCH)


def _estimate_continuum_scale(narrow: np.ndarray, broad: np.ndarray) -> float:
    """Return J0660 over the broad band, in the bright pixels with the weakest line."""
    is_bright = broad > 10 * estimate_median_and_sigma(broad)[1]
    if not is_bright.any():
        return 1.0
    return float(np.percentile(narrow[is_bright] / broad[is_bright], 30))
