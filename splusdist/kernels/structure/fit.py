"""The public `fit_structure` function: the joint fits of the galaxy at the centre of an array."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from splusdist.core.bands import BANDS
from splusdist.core.errors import InputError
from splusdist.core.flags import Flag
from splusdist.core.quantities import BAND_STRUCTURE, STRUCTURE
from splusdist.kernels.image.arrays import convert_to_floats, get_unit
from splusdist.kernels.image.missing import replace_fill_values
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.image.supplied_noise import check_sigma
from splusdist.kernels.morphometry.cutout import Cutout, UnmeasurableError
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry, compute_aperture_flags
from splusdist.kernels.morphometry.measure import (
    fit_psf,
    get_nanomaggy_factor,
    get_sigma_factor,
    validate_pixel_scale,
    validate_sigma,
)
from splusdist.kernels.morphometry.photometry import Apertures
from splusdist.kernels.morphometry.sersic import fit_sersic
from splusdist.kernels.segmentation.isolate import Isolation, isolate_at
from splusdist.kernels.segmentation.subtraction import get_measurement_masks, subtract_neighbours
from splusdist.kernels.structure.bands import BandCells, compute_log_wavelength
from splusdist.kernels.structure.quantities import (
    CALIBRATED_QUANTITIES,
    compute_band_quantities,
    compute_galaxy_quantities,
)
from splusdist.kernels.structure.selection import fit_models
from splusdist.kernels.structure.uncertainty import compute_neighbour_error_fractions

_SKY_ERROR_SIGMAS = 0.03  # the prior on the residual of the user's sky subtraction
_MAX_SKY_LEVEL_SIGMAS, _SKY_LEVEL_ERRORS = 0.2, 3  # their sum is the limit for the flag SKY


def fit_structure(
    image: ArrayLike,
    psf: ArrayLike,
    sigma: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    pixel_scale: float = 1.0,
    bands: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Fit one Sérsic profile, and a bulge plus a disc, to the galaxy at the centre of an image.

    Parameters
    ----------
    image
        (y, x) or (band, y, x) sky-subtracted pixels, with units and bad pixels as in `measure`.
    psf
        An image of a star at the same pixel scale, or a sequence of one for each band.
    sigma
        The standard deviation of a pixel: a number or a (y, x) map, or a sequence of one for each
        band. By default it is the sky's noise.
    mask
        (y, x) or (band, y, x), True on pixels to ignore. Neighbours are found and removed as well.
    pixel_scale
        The factor applied to lengths. A Quantity is converted to arcsec.
    bands
        The names of the planes, such as "gri". Without them, n and the radius are the same in all
        planes and the slopes are NaN.

    Returns
    -------
    dict
        The catalogue's quantities by name, NaN where unmeasured, and `flags`, a sum of Flag bits.
        `mag_total`, `flux_total`, `bulge_fraction` and their errors are (band,) arrays, or floats
        for a (y, x) image. Position angles are in degrees from +y towards -x.

    Raises
    ------
    InputError
        If an argument has an invalid shape, value or unit.
    """
    pixel_scale = validate_pixel_scale(pixel_scale)
    factor, pixels = get_nanomaggy_factor(image, "image"), convert_to_floats(image, "image", (2, 3))
    flags = Flag.UNCALIBRATED if math.isnan(factor) else Flag(0)
    planes = _mask_planes(pixels if flags else pixels * factor, mask)
    names = () if bands is None else _parse_bands(bands, len(planes))
    psfs = [fit_psf(band_psf) for band_psf in _split_by_band(psf, "psf", len(planes), (3,))]
    noises: list[Any] = [None] * len(planes)
    if sigma is not None:
        noises = [
            validate_sigma(noise, planes.shape[1:]) * get_sigma_factor(noise, image)
            for noise in _split_by_band(sigma, "sigma", len(planes), (1, 3))
        ]

    values: dict[str, Any] = {quantity.name: math.nan for quantity in STRUCTURE}
    values |= {quantity.name: np.full(len(planes), np.nan) for quantity in BAND_STRUCTURE}
    try:
        flags |= _fit_planes(planes, psfs, noises, names, pixel_scale, values)
    except UnmeasurableError as error:
        flags |= error.flag
    if flags & Flag.UNCALIBRATED:
        values |= {name: values[name] * math.nan for name in CALIBRATED_QUANTITIES}
    if pixels.ndim == 2:
        values |= {quantity.name: values[quantity.name].item() for quantity in BAND_STRUCTURE}
    return values | {"flags": int(flags)}


def _fit_planes(
    planes: np.ndarray,
    psfs: Sequence[Psf],
    noises: Sequence[np.ndarray | float | None],
    names: Sequence[str],
    pixel_scale: float,
    values: dict[str, Any],
) -> Flag:
    """Write the measured quantities to `values`, and return the flags of the usable planes."""
    median_psf = sorted(psfs, key=lambda psf: psf.fwhm)[len(psfs) // 2]
    _, height, width = planes.shape
    isolation = isolate_at(planes, height // 2, width // 2, median_psf, names)
    apertures = _measure_apertures(isolation, median_psf)
    segment, ignored_mask = get_measurement_masks(isolation)
    radius = max(apertures.kron_radius, apertures.petrosian_radius)
    box = apertures.ellipse.get_bounding_box(radius, (height, width))
    bands, flags = {}, Flag(0)
    error_fractions = compute_neighbour_error_fractions(isolation, median_psf)
    for index, (plane, psf, noise) in enumerate(zip(planes, psfs, noises, strict=True)):
        if noise is not None:
            check_sigma(plane, noise, segment, ignored_mask)
        with suppress(UnmeasurableError):
            cleaned = subtract_neighbours(plane, isolation, psf)
            cutout = Cutout.from_image(cleaned, noise, segment, ignored_mask, box)
            ellipse = apertures.ellipse.translate(-cutout.x0, -cutout.y0)
            flags |= compute_aperture_flags(cutout, ellipse, apertures.kron_radius)
            sky, noise_level = cutout.sky, math.sqrt(cutout.variance.min())
            max_level = _MAX_SKY_LEVEL_SIGMAS * noise_level + _SKY_LEVEL_ERRORS * sky.level_error
            flags |= Flag.SKY if abs(sky.level) > max_level else Flag(0)
            sky_error = _SKY_ERROR_SIGMAS * cutout.scale * noise_level
            log_wavelength = compute_log_wavelength(names[index]) if names else 0.0
            errors = None if error_fractions is None else error_fractions * (plane - cleaned)
            bands[index] = BandCells.from_cutout(
                cutout, apertures, psf, sky_error, log_wavelength, neighbour_errors=errors
            )
    if not bands:
        return Flag.RUINED
    flags |= Flag.BAND_RUINED if len(bands) < len(planes) else Flag(0)
    if (structure := fit_models(list(bands.values()), apertures)) is None:
        return flags | Flag.STRUCTURE_FAILED
    values |= compute_galaxy_quantities(structure, apertures.ellipse, pixel_scale)
    for index, row in zip(bands, compute_band_quantities(structure), strict=True):
        for name, value in row.items():
            values[name][index] = value
    return flags | structure.flags


def _measure_apertures(isolation: Isolation, psf: Psf) -> Apertures:
    """Return the apertures and the Sérsic fit of the detection image, which start the fits."""
    if isolation.detection is None:
        raise UnmeasurableError(Flag.NO_SIGNAL)
    image = subtract_neighbours(isolation.detection.image, isolation, psf)
    galaxy = GalaxyGeometry(Cutout.from_image(image, 1.0, *get_measurement_masks(isolation)))
    return Apertures.from_galaxy(galaxy, fit_sersic(galaxy, psf))


def _parse_bands(bands: Any, plane_count: int) -> tuple[str, ...]:
    """Return the names in a sequence, in a string of one-letter names, or in one name."""
    is_single = not isinstance(bands, Iterable) or (isinstance(bands, str) and bands in BANDS)
    names = tuple(map(str, [bands] if is_single else bands))
    if not len(set(names) & set(BANDS)) == len(names) == plane_count:
        raise InputError(f"bands must name the image's {plane_count} planes, from {list(BANDS)}")
    return names


def _mask_planes(pixels: np.ndarray, mask: ArrayLike | None) -> np.ndarray:
    """Return (band, y, x) `pixels` with NaN for fill values and where `mask` is set."""
    planes = np.stack(
        [replace_fill_values(plane) for plane in pixels.reshape(-1, *pixels.shape[-2:])]
    )
    if mask is not None:
        is_masked = np.ma.filled(mask, 0).astype(bool)
        if is_masked.shape not in (pixels.shape, pixels.shape[-2:]):
            raise InputError(f"mask has shape {is_masked.shape}, but the image has {pixels.shape}")
        np.copyto(planes, np.nan, where=is_masked)
    return planes


def _split_by_band(
    value: Any, name: str, band_count: int, per_band_ndims: tuple[int, ...]
) -> list[Any]:
    """Return one element for each band; `value` is shared unless it has `per_band_ndims` axes."""
    is_list = isinstance(value, list | tuple) and len(value) > 0
    ndim = 1 + np.ndim(value[0]) if is_list else np.ndim(value)
    if ndim not in per_band_ndims:
        return [value] * band_count
    if not is_list and not hasattr(value, "__len__"):  # NDData
        value = convert_to_floats(value, name, (3,)) * (get_unit(value) or 1)
    if len(value) != band_count:
        raise InputError(f"{name} has {len(value)} bands, but the image has {band_count}")
    return list(value)
