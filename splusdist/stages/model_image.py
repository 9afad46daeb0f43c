"""Rendering the fits that a catalogue row describes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from splusdist.core.bands import BANDS
from splusdist.kernels.image.apertures import Ellipse
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.profiles import mixture
from splusdist.kernels.profiles.components import add_gaussians
from splusdist.kernels.structure.bands import compute_log_wavelength
from splusdist.rendering.colour import compute_sky_axes
from splusdist.stages.conditions import ModelledCube
from splusdist.stores.cubes.cube import Box

SERSIC_PARAMETERS = ("amplitude", "rhalf", "n", "xc", "yc", "ellip", "theta")

_RENDERED_FLUX = 1e12  # makes the absolute cut-off of `add_gaussians` negligible

type Row = Mapping[str, Any]


class StructureImages(NamedTuple):
    """(y, x) float32 images in the unit of the cube."""

    model: np.ndarray
    bulge: np.ndarray | None  # None for a galaxy of one component
    disc: np.ndarray | None


def render_sersic_model(cube: ModelledCube, row: Row, band: str, box: Box) -> np.ndarray | None:
    """Render a galaxy's Sérsic fit, convolved with the PSF of `band`.

    Parameters
    ----------
    cube
        The cube in which the galaxy was measured.
    row
        A catalogue row with `sersic_<parameter>_<band>` for each of `SERSIC_PARAMETERS`.
    band
        A band of `cube`.
    box
        The pixels to render.

    Returns
    -------
    np.ndarray or None
        (y, x) float32 in the unit of `cube`; None if a parameter is null.
    """
    values = [row.get(f"sersic_{name}_{band}") for name in SERSIC_PARAMETERS]
    if None in values:
        return None
    amplitude, rhalf_arcsec, sersic_n, x, y, ellip, theta = np.array(values, float).tolist()
    rhalf_px, ellipse = rhalf_arcsec / cube.pixel_scale, Ellipse(x, y, 1 / (1 - ellip), theta)
    flux = amplitude * rhalf_px**2 * (1 - ellip) / mixture.compute_amplitude_per_flux(sersic_n)
    psf = cube.get_band_psfs(x, y)[cube.bands.index(band)] or Psf.from_pixel_response()
    return _render_profile(flux, sersic_n, rhalf_px, ellipse, psf, box)


def render_structure_model(
    cube: ModelledCube, row: Row, band: str, box: Box
) -> StructureImages | None:
    """Render a galaxy's best model and its components, convolved with the PSF of `band`.

    `row` is a whole catalogue row, and the other parameters are those of `render_sersic_model`.
    The result is None if `flux_total_<band>` is null. A band that is too faint to have a bulge
    fraction uses that of the nearest band.
    """
    if (flux := row.get(f"flux_total_{band}")) is None:
        return None
    x, y, log_wavelength = row["model_x"], row["model_y"], compute_log_wavelength(band)
    psf = cube.get_band_psfs(x, y)[cube.bands.index(band)] or cube.get_detection_psf(x, y)

    def render_component(name: str, flux: float, n: float, size_factor: float = 1) -> np.ndarray:
        rhalf_px = size_factor * row[f"{name}_rhalf"] / cube.pixel_scale
        return _render_profile(flux, n, rhalf_px, get_component_ellipse(cube, row, name), psf, box)

    if row["component_count"] == 1:
        n_factor, size_factor = (
            math.exp((row[f"multiband_{name}_slope"] or 0) * log_wavelength)
            for name in ("n", "rhalf")
        )
        model = render_component("multiband", flux, n_factor * row["multiband_n"], size_factor)
        return StructureImages(model, None, None)
    nearest_bands = sorted(BANDS, key=lambda name: abs(BANDS[name].pivot - BANDS[band].pivot))
    fractions = (row.get(f"bulge_fraction_{name}") for name in nearest_bands)
    if (fraction := next((value for value in fractions if value is not None), None)) is None:
        return None
    bulge = render_component("bulge", fraction * flux, row["bulge_n"])
    disc = render_component("disc", (1 - fraction) * flux, 1.0)
    return StructureImages(bulge + disc, bulge, disc)


def get_component_ellipse(cube: ModelledCube, row: Row, name: str) -> Ellipse:
    """Return the centre and shape of "multiband", "bulge" or "disc", in pixels of `cube`."""
    x, y, angle = row["model_x"], row["model_y"], math.radians(row[f"{name}_pa"])
    dx, dy = compute_sky_axes(cube.wcs, x, y) @ (math.sin(angle), math.cos(angle))
    return Ellipse(x, y, 1 / (1 - row[f"{name}_ellip"]), math.atan2(dy, dx))


def _render_profile(
    flux: float, n: float, rhalf_px: float, ellipse: Ellipse, psf: Psf, box: Box
) -> np.ndarray:
    cos, sin = math.cos(ellipse.theta), math.sin(ellipse.theta)
    axes = rhalf_px * np.array([[cos, -sin], [sin, cos]]) / (1, ellipse.elongation)
    shape_matrix = (axes @ axes.T)[[0, 0, 1], [0, 1, 1]]
    fractions, variances = mixture.interpolate_mixture(math.log(n))[0]
    covariances = variances[:, None, None] * shape_matrix + psf.covariances
    terms = np.column_stack([np.outer(fractions, psf.weights).ravel(), covariances.reshape(-1, 3)])
    image = np.zeros((box.y1 - box.y0, box.x1 - box.x0), np.float32)
    add_gaussians(image, ellipse.x - box.x0, ellipse.y - box.y0, _RENDERED_FLUX, terms)
    return image * np.float32(flux / _RENDERED_FLUX)
