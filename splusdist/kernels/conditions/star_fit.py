"""Fitting elliptical Moffat profiles to the stamps of one band's stars."""

from typing import NamedTuple

import numpy as np

from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Vector
from splusdist.kernels.profiles import moffat
from splusdist.kernels.profiles import sersic_model as model
from splusdist.kernels.profiles.cells import bin_cells

# No profile describes a bright star to within its noise, so each pixel's error has a floor. It
# declines with the radius: a Moffat that fits only the core lacks flux in the wings of a real PSF,
# which makes galaxies appear larger.
_MODEL_ERROR_FRACTION = 0.05  # of the peak, at the centre
_MODEL_ERROR_RADIUS = 0.2  # of the stamp's; beyond it the floor declines as the radius cubed
_MAX_STEP_PX = 0.7  # of a position, also its prior: bands are registered to a few tenths
_MAX_OFFSET_PX = 2.0
_MIN_FLUX_SNR = 8.0
_MIN_PIXEL_SIGMAS = -15.0  # lower values are dead pixels
_SHAPE_COLUMNS = [model.LOG_R, model.LOG_N, model.E1, model.E2]  # in the order of a Moffat shape
_NUISANCE_COLUMNS = [model.FLUX, model.SKY, model.X, model.Y]
_COLUMN_ORDER = np.array([*_NUISANCE_COLUMNS, *_SHAPE_COLUMNS, model.RESIDUAL])
_NUISANCE_PRECISIONS = np.diag([1e-12, 1e-12, _MAX_STEP_PX**-2, _MAX_STEP_PX**-2])


class StarEquations(NamedTuple):
    """The normal equations for a step in each star's shape; flux, position and sky are free."""

    matrices: Vector  # (star, 4, 4)
    vectors: Vector  # (star, 4)
    is_detected: np.ndarray  # (star,)


class StarFitter:
    """Holds the flux and position of each of (star, y, x) `stamps` from `cut_star_stamps`."""

    def __init__(self, stamps: np.ndarray, offsets: Vector) -> None:
        """`offsets` are the initial (star, 2) x and y, relative to the centres of the stamps."""
        radius = stamps.shape[1] // 2
        is_good = stamps > _MIN_PIXEL_SIGMAS
        stamps = np.where(is_good, stamps, np.float32(0))
        centres = stamps[:, radius - 1 : radius + 2, radius - 1 : radius + 2]
        self.peaks = centres.max(axis=(1, 2))
        radii = np.hypot(*np.ogrid[-radius:radius, -radius:radius]) / radius
        floor = _MODEL_ERROR_FRACTION * (1 + (radii / _MODEL_ERROR_RADIUS) ** 2) ** -1.5
        variances = (1 + (self.peaks[:, None, None] * floor) ** 2).astype(np.float32)
        self._cells = [
            bin_cells(stamp, variance, good_mask, radius, radius, radius // 2)
            for stamp, variance, good_mask in zip(stamps, variances, is_good, strict=True)
        ]
        self._parameters = np.zeros((len(stamps), model.SKY))
        self._parameters[:, model.FLUX] = 1
        self._parameters[:, [model.X, model.Y]] = offsets

    @property
    def offsets(self) -> Vector:
        return self._parameters[:, [model.X, model.Y]]

    def linearise(self, shapes: Vector) -> StarEquations:
        """Refine the fluxes and positions for (star, 4) `shapes`; return the shapes' equations."""
        parameters = self._parameters
        parameters[:, _SHAPE_COLUMNS] = shapes
        matrices = self._compute_normal_matrices()[:, _COLUMN_ORDER[:, None], _COLUMN_ORDER]

        # The model is linear in flux, so its best value is substituted without a new evaluation.
        covariances = np.linalg.inv(matrices[:, :2, :2] + _NUISANCE_PRECISIONS[:2, :2])
        fluxes = parameters[:, model.FLUX] + (covariances[:, 0] * matrices[:, :2, -1]).sum(axis=1)
        is_detected = fluxes > _MIN_FLUX_SNR * np.sqrt(abs(covariances[:, 0, 0]))
        scales = np.ones(matrices.shape[:2])
        scales[:, 2:-1] = np.where(is_detected, fluxes / parameters[:, model.FLUX], 0)[:, None]
        matrices[:, :, -1] -= (fluxes - parameters[:, model.FLUX])[:, None] * matrices[:, :, 0]
        matrices *= scales[:, :, None] * scales[:, None]

        steps = np.linalg.solve(matrices[:, :4, :4] + _NUISANCE_PRECISIONS, matrices[:, :4, 4:])
        offsets = self.offsets + steps[:, 2:, -1].clip(-_MAX_STEP_PX, _MAX_STEP_PX)
        parameters[:, [model.X, model.Y]] = offsets.clip(-_MAX_OFFSET_PX, _MAX_OFFSET_PX)
        parameters[:, model.FLUX] = np.where(is_detected, fluxes, 1)
        reduced = matrices[:, 4:-1, 4:] - matrices[:, 4:-1, :4] @ steps
        return StarEquations(reduced[:, :, :-1], reduced[:, :, -1], is_detected)

    def _compute_normal_matrices(self) -> Vector:
        """Evaluate each Moffat as a profile whose PSF is the pixel response."""
        table, pixel = moffat.get_mixture_table(), Psf.from_pixel_response()
        log_betas = self._parameters[:, model.LOG_N].tolist()
        mixtures = {value: moffat.interpolate_moffat(table, value) for value in set(log_betas)}
        matrices = np.empty((len(log_betas), _COLUMN_ORDER.size, _COLUMN_ORDER.size))
        for index, (cells, parameters) in enumerate(
            zip(self._cells, self._parameters, strict=True)
        ):
            matrices[index] = model.compute_normal_equations(
                *cells, parameters, *mixtures[log_betas[index]], pixel.weights, pixel.covariances
            )[0]
        return matrices
