"""The images of a galaxy. All kinds show the same pixels, north up and east left."""

import threading
from contextlib import suppress
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np
from matplotlib import colormaps
from scipy.ndimage import binary_erosion

from splusdist.core.errors import InputError, SplusdistError, wrap_read_errors
from splusdist.explore.caching import cache_results
from splusdist.explore.columns import ColumnCache
from splusdist.explore.gradcam import RunExplainer
from splusdist.rendering.colour import (
    choose_stamp_size,
    compute_sky_axes,
    encode_image,
    orient_north_up,
    render_colour_image,
)
from splusdist.rendering.halpha import render_halpha_image, render_three_panels
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.model_image import render_sersic_model, render_structure_model
from splusdist.stores.cubes.cube import Box

ImageKind = Literal[
    "thumbnail", "colour", "halpha", "mask", "gradcam", "inspection",
    "band", "data", "model", "residual", "structure", "bulge", "disc", "structure_residual",
]  # fmt: skip
STAMP_COLUMNS = ("id", "patch", "x", "y", "radius")
THUMBNAIL_SIZE_PX = 192
IMAGE_SIZE_PX = 640
INSPECTION_SIZE_FACTOR = 1.4  # includes the tails of jellyfish galaxies

TARGET_COLOUR = (64, 224, 208)
NEIGHBOUR_COLOUR = (255, 110, 90)
MASK_FILL_OPACITY = 0.16
MASK_OUTLINE_OPACITY = 0.84  # in addition to the fill
MASK_OUTLINE_WIDTH_PX = 3

GRADCAM_LAYER_WEIGHT = 0.6  # of both the grey image and the heat map
GRADCAM_COLORMAP_RANGE = 0.85

# In units of the sky's noise.
RESIDUAL_RANGE_SIGMA = 5
STRETCH_SOFTENING_SIGMA = 2
MIN_STRETCH_PEAK_SIGMA = 10


class StampLocation(NamedTuple):
    galaxy: dict  # the values of STAMP_COLUMNS
    cube: ModelledCube
    box: Box

    @property
    def moffat_profiles(self) -> np.ndarray:
        return self.cube.get_moffat_profiles(self.galaxy["x"], self.galaxy["y"])


class ImageRenderer:
    """Renders the images of a run's galaxies, with caches of open cubes and recent pixels."""

    def __init__(self, columns: ColumnCache) -> None:
        self._columns = columns
        self._run = columns.run
        self._explainer = RunExplainer(self._run)
        self._get_cube = cache_results(self._open_cube, max_size=256)
        self._get_pixels = cache_results(lambda cube, box: cube.read_window(box), max_size=8)
        self._wcs_lock = threading.Lock()  # a WCS is not thread-safe

    def locate_stamp(self, id: str, size_factor: float = 1) -> StampLocation:
        """Return the cube that contains the galaxy, and a square box centred on it."""
        galaxy = self._columns.get_record(id, STAMP_COLUMNS)
        if not galaxy["patch"]:
            raise InputError("No image covers this position.")
        cube = self._get_cube(galaxy["patch"])
        size_px = round(size_factor * choose_stamp_size(galaxy["radius"], cube.pixel_scale))
        y0, x0 = (round(galaxy[axis]) - size_px // 2 for axis in "yx")
        return StampLocation(galaxy, cube, Box(y0, y0 + size_px, x0, x0 + size_px))

    def find_readable_cube(self) -> ModelledCube | None:
        """Return the first cube of the run that can be opened, or None."""
        for patch in self._run.manifest.patches:
            with suppress(SplusdistError):
                return self._get_cube(patch)
        return None

    def render_jpeg(self, kind: ImageKind, id: str, band: str) -> bytes:
        """Render one image as JPEG. Raise InputError if the run has no data for it.

        `band` applies only to the kinds band and data, and to models and residuals.
        """
        stamp = self.locate_stamp(id, INSPECTION_SIZE_FACTOR if kind == "inspection" else 1)
        galaxy, cube, box = stamp
        with wrap_read_errors(f"the cube of {cube.field}"):
            pixels = self._get_pixels(cube, box)
        with self._wcs_lock:
            axes = compute_sky_axes(cube.wcs, galaxy["x"], galaxy["y"])
        if kind == "inspection":
            profiles = stamp.moffat_profiles
            panels = render_three_panels(pixels, cube.bands, cube, axes, moffat_profiles=profiles)
            return encode_image(panels, "jpeg")
        is_thumbnail = kind in ("thumbnail", "band")
        if is_thumbnail:
            pixels = _bin_for_thumbnail(pixels)
        image = orient_north_up(self._render_rgb(kind, stamp, pixels, band), axes)
        return encode_image(image, "jpeg", THUMBNAIL_SIZE_PX if is_thumbnail else IMAGE_SIZE_PX)

    def _render_rgb(
        self, kind: ImageKind, stamp: StampLocation, pixels: np.ndarray, band: str
    ) -> np.ndarray:
        """Convert `pixels`, shape (band, y, x), to a uint8 image of shape (y, x, 3)."""
        cube = stamp.cube
        match kind:
            case "halpha":
                _require_band(stamp, pixels, "j0660")
                return render_halpha_image(pixels, cube.bands, cube, stamp.moffat_profiles)
            case "band":
                return render_colour_image(_require_band(stamp, pixels, band)[None], [band])
            case "mask":
                return self._overlay_masks(stamp, render_colour_image(pixels, cube.bands))
            case "thumbnail" | "colour":
                return render_colour_image(pixels, cube.bands)
            case "gradcam":
                heat_map = self._explainer.compute_heat_map(stamp.galaxy["id"], cube, stamp.box)
                grey = render_colour_image(pixels, cube.bands).mean(2, keepdims=True)
                overlay = _apply_colormap(GRADCAM_COLORMAP_RANGE * heat_map, "inferno")
                return _clip_to_uint8(GRADCAM_LAYER_WEIGHT * grey + GRADCAM_LAYER_WEIGHT * overlay)
        return self._render_fit(kind, stamp, _require_band(stamp, pixels, band), band)

    def _overlay_masks(self, stamp: StampLocation, image: np.ndarray) -> np.ndarray:
        masks, box = self._run.mask(stamp.galaxy["id"]), stamp.box
        size_px = box.y1 - box.y0
        offset = np.subtract(masks.origin, (box.y0, box.x0))[:, None]
        upsampling = max(IMAGE_SIZE_PX // len(image), 1)  # allows sub-pixel outlines
        image = image.repeat(upsampling, 0).repeat(upsampling, 1).astype(np.float32)
        for mask, colour in ((masks.neighbours, NEIGHBOUR_COLOUR), (masks.target, TARGET_COLOUR)):
            y, x = np.argwhere(mask).T + offset
            is_in_box = (np.minimum(y, x) >= 0) & (np.maximum(y, x) < size_px)
            region = np.zeros((size_px, size_px), bool)
            region[y[is_in_box], x[is_in_box]] = True
            region = region.repeat(upsampling, 0).repeat(upsampling, 1)
            interior = binary_erosion(region, iterations=MASK_OUTLINE_WIDTH_PX, border_value=1)
            opacity = MASK_FILL_OPACITY * region + MASK_OUTLINE_OPACITY * (region & ~interior)
            image += opacity[..., None] * (colour - image)
        return _clip_to_uint8(image)

    def _render_fit(
        self, kind: ImageKind, stamp: StampLocation, band_image: np.ndarray, band: str
    ) -> np.ndarray:
        """Render the data, a model or a residual. The data and all models share one stretch."""
        sky_sigma = stamp.cube.sky_sigma[stamp.cube.bands.index(band)]
        snr = np.nan_to_num(band_image / sky_sigma)
        margin = len(snr) // 3
        peak_snr = max(snr[margin:-margin, margin:-margin].max(), MIN_STRETCH_PEAK_SIGMA)
        if kind != "data":
            model = self._render_model(kind, stamp, band)
            if kind.endswith("residual"):
                residual = np.nan_to_num((band_image - model) / sky_sigma)
                levels = 0.5 + residual / (2 * RESIDUAL_RANGE_SIGMA)
                return _clip_to_uint8(_apply_colormap(levels, "berlin"))
            snr = model / sky_sigma
        peak_level = np.arcsinh(peak_snr / STRETCH_SOFTENING_SIGMA)
        levels = np.arcsinh(snr / STRETCH_SOFTENING_SIGMA) / peak_level
        return _clip_to_uint8(_apply_colormap(levels, "magma"))

    def _render_model(self, kind: ImageKind, stamp: StampLocation, band: str) -> np.ndarray:
        """Return the model that `kind` shows or subtracts. Raise InputError if there is none."""
        row, band_name = self._columns.read_row(stamp.galaxy["id"]), format_band_name(band)
        if kind in ("model", "residual"):
            if (model := render_sersic_model(stamp.cube, row, band, stamp.box)) is None:
                raise InputError(f"There is no Sérsic fit in {band_name}; see the flags.")
            return model
        with self._wcs_lock:
            images = render_structure_model(stamp.cube, row, band, stamp.box)
        if images is None:
            raise InputError(f"There is no structure model in {band_name}; see the flags.")
        if (model := images._asdict().get(kind, images.model)) is None:
            raise InputError("The model of this galaxy has one component.")
        return model

    def _open_cube(self, patch: str) -> ModelledCube:
        with wrap_read_errors(f"the cube {patch}"):
            return self._run.open_modelled_cube(patch)


def format_band_name(band: str) -> str:
    return band.replace("j0", "J0")


def _require_band(stamp: StampLocation, pixels: np.ndarray, band: str) -> np.ndarray:
    """Return the image of `band`. Raise InputError if it is missing or has no valid pixel."""
    bands = stamp.cube.bands
    if band not in bands or np.isnan(pixels[bands.index(band)]).all():
        raise InputError(f"No {format_band_name(band)} image covers this galaxy.")
    return pixels[bands.index(band)]


def _bin_for_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Sum blocks of pixels down to a thumbnail's resolution, which makes rendering faster."""
    bin_size = max(pixels.shape[1] // THUMBNAIL_SIZE_PX, 1)
    end = pixels.shape[1] // bin_size * bin_size
    row_sums = reduce(np.add, (pixels[:, start:end:bin_size] for start in range(bin_size)))
    return reduce(np.add, (row_sums[:, :, start:end:bin_size] for start in range(bin_size)))


def _apply_colormap(levels: np.ndarray, colormap_name: str) -> np.ndarray:
    """Map `levels` from 0 to 1 to RGB values from 0 to 255."""
    return 255 * colormaps[colormap_name](levels.clip(0, 1))[..., :3]


def _clip_to_uint8(image: np.ndarray) -> np.ndarray:
    return image.clip(0, 255).astype(np.uint8)
