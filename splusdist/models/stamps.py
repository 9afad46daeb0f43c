"""Extraction of a galaxy's stamp, shared by training, `run` and `classify`.

Training stores and augments stamps, and `preprocess_batch` converts a batch of them to the
network's input. Stored models depend on each rendering: add one, never change one.

picture      gri surface brightness, framed to the galaxy, in the colours of an SDSS RGB image
foveated     the same without artefacts and Galactic reddening, sampled most finely at the centre
clipped      a fixed window, clipped at 1% and 99% and scaled to 0..1 (Bom et al. 2021)
masked       a fixed window without neighbours and sky, arcsinh-scaled (Gondhalekar et al. 2024)
morphometry  catalogue columns, as the channels of one pixel
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from splusdist.core.errors import InputError
from splusdist.core.flags import Flag
from splusdist.kernels.image.resampling import resize_image
from splusdist.models.config import Preprocessing
from splusdist.models.framing import compute_lower_medians, frame_galaxy

if TYPE_CHECKING:
    from splusdist.stores.cubes.cube import Box, Cube

WINDOW_HALF_WIDTH_RADII = 3.5  # of the window that is framed, in Petrosian radii
WINDOW_HALF_WIDTH_RANGE_PX = 16, 768
MAX_UNEXPOSED_FRACTION = 0.2  # of the pixels within the Petrosian radius, in any band
ARCSINH_SOFTENING = 0.2  # nanomaggies per square arcsec, about the sky noise of a pixel in r
CLIP_PERCENTILES = 1, 99


class RegisteredStamp(NamedTuple):
    stamp: np.ndarray
    matrix: np.ndarray  # (2, 3), from the stamp's (x, y), from -1 to 1, to its source image's


def get_required_columns(preprocessing: Preprocessing) -> set[str]:
    """Return the columns of a row that `extract_cube_stamp` reads."""
    mask_columns = ["mask"] if preprocessing.rendering == "masked" else []
    flag_columns = [f"flags_{band}" for band in preprocessing.bands]
    return {"x", "y", "radius", *preprocessing.columns, *flag_columns, *mask_columns}


def extract_cube_stamp(
    cube: "Cube", galaxy: Mapping[str, Any], preprocessing: Preprocessing
) -> np.ndarray | None:
    """Extract the stamp of `galaxy`, a row of the measure stage.

    Returns
    -------
    np.ndarray or None
        (channel, y, x). None if the cube is uncalibrated or is missing a band, or if the galaxy is
        unmeasured, partly unexposed or not detected.
    """
    if preprocessing.columns:
        is_usable = _is_usable(cube, galaxy, preprocessing)
        return _build_morphometry_stamp(galaxy, preprocessing) if is_usable else None
    registered = extract_registered_stamp(cube, galaxy, preprocessing)
    return registered.stamp if registered else None


def extract_registered_stamp(
    cube: "Cube",
    galaxy: Mapping[str, Any],
    preprocessing: Preprocessing,
    read_window: Callable[["Box", Sequence[str]], np.ndarray] | None = None,
) -> RegisteredStamp | None:
    """Extract a stamp of pixels, with the affine matrix to the cube's pixel coordinates.

    `read_window` replaces that of the cube.
    """
    from splusdist.stores.cubes.cube import Box

    if not _is_usable(cube, galaxy, preprocessing):
        return None
    radius_px = galaxy["radius"] / cube.pixel_scale
    # A galaxy that fills its cut-out is framed like an RGB image, with the border as its sky.
    half_width_px = min(WINDOW_HALF_WIDTH_RADII * radius_px, max(radius_px, max(cube.shape) / 2))
    size_px = preprocessing.field or 2 * int(np.clip(half_width_px, *WINDOW_HALF_WIDTH_RANGE_PX))
    y0, x0 = (int(np.floor(galaxy[axis] + 1 - size_px / 2)) for axis in "yx")
    box = Box(y0, y0 + size_px, x0, x0 + size_px)
    window = (read_window or cube.read_window)(box, preprocessing.bands)

    offsets = np.arange(size_px) - (size_px - 1) / 2
    aperture = np.hypot(offsets[:, None], offsets) <= max(radius_px, 1)
    if np.isnan(window[:, aperture]).mean(1).max() > MAX_UNEXPOSED_FRACTION:
        return None
    if preprocessing.rendering == "masked":
        target_mask, sky = _read_target_mask_and_sky(cube, galaxy["mask"], preprocessing, y0, x0)
        window = (window - sky[:, None, None]) * target_mask

    centre = (
        (galaxy["x"] + 0.5 - x0) * 2 / size_px - 1,
        (galaxy["y"] + 0.5 - y0) * 2 / size_px - 1,
    )
    surface_brightness = window / np.float32(cube.pixel_scale**2)
    if not (rendered := _render_stamp(surface_brightness, preprocessing, centre)):
        return None
    matrix = rendered.matrix * (size_px / 2)
    matrix[:, 2] += np.array([x0, y0]) + (size_px - 1) / 2
    return RegisteredStamp(rendered.stamp, matrix)


def extract_rgb_stamp(image: np.ndarray, preprocessing: Preprocessing) -> np.ndarray | None:
    """Extract the stamp from a result of `read_rgb_image`; None if it contains no source."""
    if preprocessing.bands != ("g", "r", "i") or preprocessing.rendering == "morphometry":
        raise InputError(
            "RGB images contain the bands g, r and i and no measurements, but this model takes "
            f"{preprocessing.rendering} input in {' '.join(preprocessing.bands)}: use FITS images."
        )
    if preprocessing.rendering == "masked":
        from splusdist.kernels.segmentation.isolate import isolate

        image = image * isolate(image).target
    if preprocessing.field:
        image = resize_image(image, preprocessing.field)
    rendered = _render_stamp(image, preprocessing, (0, 0))
    return rendered.stamp if rendered else None


def _is_usable(cube: "Cube", galaxy: Mapping[str, Any], preprocessing: Preprocessing) -> bool:
    has_bands = set(preprocessing.bands) <= set(cube.bands)
    return bool(galaxy["radius"] and cube.calibrated and has_bands)


def _build_morphometry_stamp(
    galaxy: Mapping[str, Any], preprocessing: Preprocessing
) -> np.ndarray | None:
    """Return NaN for a band that is too faint to measure, and None if a band is unusable."""
    values = np.array([galaxy[column] for column in preprocessing.columns], np.float32)
    has_unusable_band = any(
        galaxy[f"flags_{band}"] & (Flag.NOT_COVERED | Flag.RUINED) for band in preprocessing.bands
    )
    if has_unusable_band or np.isnan(values).all():
        return None
    import torch  # NumPy rounds asinh differently, and a checkpoint's key hashes these bytes

    return torch.from_numpy(values).asinh().numpy()[:, None, None]  # compresses outliers


def _render_stamp(
    image: np.ndarray, preprocessing: Preprocessing, centre: tuple[float, float]
) -> RegisteredStamp | None:
    if preprocessing.is_framed:
        framed = frame_galaxy(image, preprocessing.stamp_size, centre)
        return RegisteredStamp(framed.stamp, framed.matrix) if framed else None
    image, identity = np.nan_to_num(image), np.eye(2, 3, dtype=np.float32)
    if preprocessing.rendering == "masked":
        if not image.any():
            return None
        return RegisteredStamp(np.arcsinh(image / ARCSINH_SOFTENING), identity)
    low, high = np.percentile(image, CLIP_PERCENTILES).tolist()
    if high > low:
        return RegisteredStamp((image.clip(low, high) - low) / (high - low), identity)
    return None


def _read_target_mask_and_sky(
    cube: "Cube", encoded_masks: bytes, preprocessing: Preprocessing, y0: int, x0: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the target's mask in the window at (`y0`, `x0`), and each band's local sky level.

    The catalogue's `sky_median` is unsuitable: it is the residual after subtracting that level.
    """
    from splusdist.kernels.segmentation.masks import Masks
    from splusdist.stores.cubes.cube import Box

    masks, size_px = Masks.from_bytes(encoded_masks), preprocessing.field
    (top, left), (height, width) = masks.origin, masks.target.shape
    pixels = cube.read_window(Box(top, top + height, left, left + width), preprocessing.bands)
    sky = compute_lower_medians(pixels[:, ~(masks.target | masks.neighbours)])

    y, x = np.array(np.nonzero(masks.target)) + np.subtract(masks.origin, (y0, x0))[:, None]
    is_inside = (np.minimum(y, x) >= 0) & (np.maximum(y, x) < size_px)
    target_mask = np.zeros((size_px, size_px), bool)
    target_mask[y[is_inside], x[is_inside]] = True
    return target_mask, sky
