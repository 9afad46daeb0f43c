"""All morphological statistics of one galaxy in one band, and their conversion to output units."""

import math

from splusdist.core.flags import Flag
from splusdist.core.quantities import FLUX, LENGTH, SHAPE_ERROR_NAMES, SHAPES
from splusdist.kernels.image.psf import FWHM_PER_SIGMA, Psf
from splusdist.kernels.morphometry import cas
from splusdist.kernels.morphometry.clump import compute_clump_flag
from splusdist.kernels.morphometry.cutout import Cutout, QuantityValues
from splusdist.kernels.morphometry.debiased import measure_debiased_asymmetry
from splusdist.kernels.morphometry.errors import measure_errors
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry
from splusdist.kernels.morphometry.gini_m20 import find_gini_segment, measure_gini_m20
from splusdist.kernels.morphometry.mid import measure_mid
from splusdist.kernels.morphometry.morfometryka import measure_morfometryka
from splusdist.kernels.morphometry.outline import measure_outline_statistics
from splusdist.kernels.morphometry.photometry import compute_magnitude
from splusdist.kernels.morphometry.radius_errors import CurveNoise
from splusdist.kernels.morphometry.sersic import fit_sersic
from splusdist.kernels.morphometry.trail import compute_position_angle, measure_trail_vector

_MIN_SNR_PER_PIXEL = 2.5
_MIN_DISTURBED_ASYMMETRY, _MIN_DISTURBED_CHI2 = 0.35, 1.3  # the first is Conselice's (2003)
_POSITION_NAME_TEMPLATES = (  # {} is x or y
    "{}c_centroid",
    "{}c_asymmetry",
    "sersic_{}c",
    "{}min_stamp",
    "{}max_stamp",
    "{}_peak",
    "{}_col",
)


def measure_shapes(
    galaxy: GalaxyGeometry, psf: Psf, sky_error: float = 0.0, statmorph_only: bool = False
) -> QuantityValues:
    """Measure the non-parametric statistics and the Sérsic fit, and add to `galaxy.flags`.

    Parameters
    ----------
    sky_error
        The error of the subtracted sky level, in the unit of the input image.
    statmorph_only
        Whether to skip the quantities that statmorph does not have.

    Returns
    -------
    dict
        Values in the cut-out's pixels and scale. Unmeasured quantities are NaN or absent.
    """
    segment = find_gini_segment(galaxy)
    values = {
        **galaxy.get_quantities(),
        **cas.measure_concentration(galaxy),
        **cas.measure_asymmetry(galaxy),
        **cas.measure_smoothness(galaxy),
        **measure_gini_m20(galaxy, segment),
        **measure_mid(galaxy, segment),
        **measure_outline_statistics(galaxy),
    }
    if not values["sn_per_pixel"] >= _MIN_SNR_PER_PIXEL:
        galaxy.flags |= Flag.LOW_SIGNAL
    if galaxy.rpetro_circ < psf.fwhm:
        galaxy.flags |= Flag.UNRESOLVED
    if fit := fit_sersic(galaxy, psf, sky_error / galaxy.cutout.scale):
        values |= fit.get_quantities()
        flux, flux_error = fit.get_flux(galaxy.cutout.scale)
        values["sersic_mag"], values["sersic_mag_err"] = compute_magnitude(flux, flux_error)
        theta = fit.ellipse.theta
        values["sersic_pa"] = compute_position_angle(math.cos(theta), math.sin(theta)) % 180
        if fit.rhalf > 2 * galaxy.rpetro_ellip:
            galaxy.flags |= Flag.FIT_TOO_LARGE
        if fit.rhalf < psf.fwhm / 2:
            galaxy.flags |= Flag.UNRESOLVED
    if psf.fwhm > 1:  # otherwise no PSF was supplied, and a star's width is unknown
        galaxy.flags |= compute_clump_flag(galaxy, fit, psf)
    if not statmorph_only:
        is_fit_reliable = not galaxy.flags & (Flag.FIT_ON_BOUND | Flag.UNRESOLVED)
        ellipse = fit.ellipse if fit and is_fit_reliable else galaxy.ellipse
        noise = CurveNoise(galaxy, sky_error / galaxy.cutout.scale)
        values |= measure_errors(galaxy, noise, segment, values)
        values |= measure_morfometryka(galaxy, noise, ellipse, psf.fwhm / FWHM_PER_SIGMA)
        values |= measure_trail_vector(galaxy) | measure_debiased_asymmetry(galaxy)
        for name in SHAPE_ERROR_NAMES:
            if not math.isfinite(values.get(name, math.nan)):
                values[f"{name}_err"] = math.nan
        # Noise alone can make a faint galaxy asymmetric, but it does not spoil the fit.
        is_misfit = not values.get("sersic_chi2_dof", math.nan) < _MIN_DISTURBED_CHI2
        if is_misfit and values["asymmetry_debiased"] > _MIN_DISTURBED_ASYMMETRY:
            galaxy.flags |= Flag.DISTURBED
    return values


def convert_to_catalogue_units(
    values: QuantityValues, cutout: Cutout, pixel_scale: float, origin: tuple[int, int] = (0, 0)
) -> QuantityValues:
    """Convert the result of `measure_shapes` from the cut-out's scale and coordinates.

    Parameters
    ----------
    pixel_scale
        Arcsec per pixel.
    origin
        (y, x) of the input image's first pixel in the output coordinates.

    Returns
    -------
    dict
        Every quantity of SHAPES, NaN where absent or not finite.
    """
    y0, x0 = origin[0] + cutout.y0, origin[1] + cutout.x0
    factors = {FLUX: cutout.scale, LENGTH: pixel_scale}
    offsets = {
        template.format(axis): offset
        for template in _POSITION_NAME_TEMPLATES
        for axis, offset in (("x", x0), ("y", y0))
    }
    converted = {}
    for name, unit, _, _ in SHAPES:
        value = float(values.get(name, math.nan)) * factors.get(unit, 1) + offsets.get(name, 0)
        converted[name] = value if math.isfinite(value) else math.nan
    return converted
