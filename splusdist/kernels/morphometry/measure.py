"""The public `measure` function: all quantities of one galaxy in one image."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.core.errors import InputError
from splusdist.core.flags import Flag
from splusdist.core.quantities import FLUX, MAG, QUANTITIES, STATMORPH
from splusdist.core.units import get_unit_zero_point
from splusdist.kernels.image.arrays import (
    convert_to_floats,
    convert_to_unit,
    get_unit,
    validate_pixel_map,
)
from splusdist.kernels.image.missing import replace_fill_values
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.image.supplied_noise import check_sigma
from splusdist.kernels.image.supplied_psf import subtract_psf_sky
from splusdist.kernels.jit import Mask
from splusdist.kernels.morphometry.cutout import Cutout, UnmeasurableError
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.photometry import Apertures, measure_photometry
from splusdist.kernels.morphometry.shapes import convert_to_catalogue_units, measure_shapes
from splusdist.kernels.segmentation.isolate import DEFAULT_FWHM_PX, isolate

_QUANTITY_NAMES = {
    "all": list(QUANTITIES),
    "statmorph": [name for name, quantity in QUANTITIES.items() if quantity.source == STATMORPH],
}


def measure(
    image: ArrayLike,
    psf: ArrayLike | None = None,
    sigma: ArrayLike | None = None,
    segmentation: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    pixel_scale: float = 1.0,
    quantities: Literal["all", "statmorph"] = "all",
) -> dict[str, float]:
    """Measure the galaxy at the centre of a sky-subtracted image.

    Parameters
    ----------
    image
        (y, x) pixels. NaN, infinite and masked pixels are bad, as are constant margins and values
        far below the sky. A plain array is in nanomaggies. A Quantity in a flux density is
        converted to them; one in counts results in NaN fluxes and the flag UNCALIBRATED.
    psf
        An image of a star at the same pixel scale, from which any sky is subtracted. Without it
        the Sérsic fit is not deconvolved.
    sigma
        The standard deviation of a pixel, as a number or a (y, x) map; 0 in a map marks a bad
        pixel. Plain values are in the unit of `image`. It must agree with the sky's noise to a
        factor of 2. By default it is the sky's noise, so errors omit the galaxy's shot noise.
    segmentation
        (y, x), True on the galaxy. With several labels, the one nearest the centre is the galaxy
        and the others are masked. By default from `isolate`.
    mask
        (y, x), True on pixels to ignore. By default the neighbours that `isolate` finds outside
        `segmentation`.
    pixel_scale
        The factor applied to lengths; positions stay in 0-based pixels. A Quantity is converted
        to arcsec.
    quantities
        "statmorph" computes only the quantities that statmorph has, which is faster.

    Returns
    -------
    dict
        The catalogue's quantities by name, NaN where unmeasured, and `flags`, a sum of Flag bits.
        Position angles are in degrees from +y towards -x, and orientations in radians from +x
        towards +y.

    Raises
    ------
    InputError
        If an argument has an invalid shape, value or unit.
    """
    if quantities not in _QUANTITY_NAMES:
        raise InputError(f'quantities must be "all" or "statmorph", not {quantities!r}')
    names = _QUANTITY_NAMES[quantities]
    pixel_scale = validate_pixel_scale(pixel_scale)
    factor = get_nanomaggy_factor(image, "image")
    calibration_flag = Flag.UNCALIBRATED if math.isnan(factor) else Flag(0)
    pixels = convert_to_floats(image, "image")
    if not calibration_flag and factor != 1:
        pixels = pixels * factor
    pixels = replace_fill_values(pixels)

    psf_model = Psf.from_pixel_response() if psf is None else fit_psf(psf)
    noise = None
    if sigma is not None:
        noise = validate_sigma(sigma, pixels.shape) * get_sigma_factor(sigma, image)
    fwhm = DEFAULT_FWHM_PX if psf is None else psf_model.fwhm
    segment, ignore_mask = _resolve_masks(pixels, segmentation, mask, fwhm)
    if noise is not None:
        check_sigma(pixels, noise, segment, ignore_mask)

    try:
        galaxy = GalaxyGeometry(Cutout.from_image(pixels, noise, segment, ignore_mask))
    except UnmeasurableError as error:
        return {**dict.fromkeys(names, math.nan), "flags": int(error.flag | calibration_flag)}
    shapes = measure_shapes(galaxy, psf_model, statmorph_only=quantities == "statmorph")
    values = convert_to_catalogue_units(shapes, galaxy.cutout, pixel_scale)
    if quantities == "all":
        values |= measure_photometry(galaxy.cutout, Apertures.from_galaxy(galaxy))
    if calibration_flag:
        values |= {name: math.nan for name in QUANTITIES if QUANTITIES[name].unit in (FLUX, MAG)}
    flags = int(galaxy.flags | calibration_flag)
    return {name: values.get(name, math.nan) for name in names} | {"flags": flags}


def get_nanomaggy_factor(array: ArrayLike, name: str) -> float:
    """Return the factor from the unit of `array` to nanomaggies: 1 without one, NaN for counts."""
    if (unit := get_unit(array)) is None:
        return 1.0
    zero_point = get_unit_zero_point(unit, f"{name} is in {unit}")
    return 10 ** (0.4 * (NANOMAGGY_ZERO_POINT - zero_point))


def get_sigma_factor(sigma: ArrayLike, image: ArrayLike) -> float:
    """Return the factor from the unit of `sigma` to that in which `image` is measured."""
    image_unit, sigma_unit = get_unit(image), get_unit(sigma)
    image_factor = get_nanomaggy_factor(image, "image")
    if sigma_unit is None or sigma_unit == image_unit:
        return 1.0 if math.isnan(image_factor) else image_factor
    sigma_factor = get_nanomaggy_factor(sigma, "sigma")
    if math.isnan(image_factor + sigma_factor):
        raise InputError(f"sigma is in {sigma_unit}, but image is in {image_unit or 'nanomaggy'}")
    return sigma_factor


def fit_psf(psf: ArrayLike) -> Psf:
    image = convert_to_floats(psf, "psf").astype(float)
    if image.size and np.isfinite(image).all() and (image := subtract_psf_sky(image)).sum() > 0:
        return Psf.from_image(image)
    raise InputError("psf must be finite and have a positive sum")


def validate_pixel_scale(pixel_scale: ArrayLike) -> float:
    """Return a positive number, in arcsec if it is a Quantity."""
    value = np.asarray(convert_to_unit(pixel_scale, "pixel_scale", ["arcsec", "arcsec / pix"]))
    if value.size != 1 or value.dtype.kind not in "fiu" or not 0 < value.item() < math.inf:
        raise InputError(f"pixel_scale must be a positive number, not {pixel_scale!s}")
    return float(value.item())


def validate_sigma(sigma: ArrayLike, shape: tuple[int, ...]) -> np.ndarray | float:
    noise = convert_to_floats(sigma, "sigma", (0, 2))
    if noise.ndim:
        return validate_pixel_map(noise, "sigma", shape)
    if not 0 <= noise < math.inf:
        raise InputError(f"sigma must be finite and non-negative, not {noise}")
    return float(noise)


def _resolve_masks(
    pixels: np.ndarray, segmentation: ArrayLike | None, mask: ArrayLike | None, fwhm: float
) -> tuple[Mask, Mask]:
    """Return the segment and the pixels to ignore, with defaults from `isolate`."""
    shape = pixels.shape
    ignore_mask = None
    if mask is not None:
        ignore_mask = validate_pixel_map(mask, "mask", shape).astype(bool, copy=False)
    if segmentation is None:
        if ignore_mask is None:
            masks = isolate(pixels, fwhm)
            return masks.target, masks.neighbours
        masks = isolate(np.where(ignore_mask, np.nan, pixels), fwhm)
        return masks.target, masks.neighbours | ignore_mask

    labels = validate_pixel_map(segmentation, "segmentation", shape)
    segment = labels.astype(bool, copy=False)
    if ignore_mask is None:
        ignore_mask = isolate(pixels, fwhm).neighbours & ~segment
    if labels.dtype != bool and segment.any():
        ys, xs = segment.nonzero()
        nearest = np.argmin((ys - shape[0] // 2) ** 2 + (xs - shape[1] // 2) ** 2)
        other_sources = segment & (labels != labels[ys[nearest], xs[nearest]])
        return segment & ~other_sources, ignore_mask | other_sources
    return segment, ignore_mask
