"""The errors of a fit: noise, structure that the model lacks, the PSF and removed neighbours."""

import math
from functools import cached_property

import numpy as np

from splusdist.kernels.image.apertures import PIXEL_VARIANCE
from splusdist.kernels.image.psf import Psf
from splusdist.kernels.jit import Image, Vector, f32
from splusdist.kernels.segmentation.isolate import Isolation
from splusdist.kernels.structure.arms import measure_arm_chi2
from splusdist.kernels.structure.joint_fit import MISFIT_MODE_COUNT, JointData, JointFit

_MIN_ARM_SNR = 60  # of all bands together
_ARM_FRACTION = 0.6  # of the χ² of simulated arms, that the test of all cells finds
# For the misfit that is not arms or a bar. Real discs deviate from an exponential, which changes
# the extrapolated flux.
_IRREGULARITY_SENSITIVITY = 0.3
_MIN_PSF_ERROR = 0.002  # smaller errors of ln FWHM are not worth an evaluation
_PIXEL_COVARIANCE = PIXEL_VARIANCE * np.array([1, 0, 1])
# Relative. A neighbour's measured radial profile also contains the wings of the target.
_PROFILE_ERROR = 0.7


class FitWithErrors:
    """A fit with its errors. Each term is computed on first use."""

    def __init__(self, fit: JointFit) -> None:
        self.fit = fit

    @cached_property
    def arm_chi2(self) -> float:
        """The result of `measure_arm_chi2`; 0 if the S/N is too low to detect arms."""
        return measure_arm_chi2(self.fit) if self.fit.data.snr > _MIN_ARM_SNR else 0.0

    def compute_variances(self, gradients: Vector, sensitivity: Vector | float) -> Vector:
        """Return the variances of quantities with (quantity, parameter) `gradients`.

        That due to noise is multiplied by 1 + `sensitivity` × sqrt(χ² per mode of the misfit).
        """
        variances = np.abs(((gradients @ self.fit.covariance) * gradients).sum(axis=1))
        misfit = max(self.fit.excess_chi2, _ARM_FRACTION * self.arm_chi2) / MISFIT_MODE_COUNT
        irregularity = max(self.fit.excess_chi2 - self.arm_chi2, 0) / MISFIT_MODE_COUNT
        variances *= 1 + sensitivity * math.sqrt(misfit) + _IRREGULARITY_SENSITIVITY * irregularity
        return variances + np.square(gradients @ self._shifts).sum(axis=1)

    @cached_property
    def _shifts(self) -> Vector:
        """The (parameter, cause) changes for 1σ of each band's PSF and of the neighbours."""
        fit, bands = self.fit, self.fit.data.bands
        chi2_gradients = np.zeros((fit.parameters.size, 1))  # of -χ²/2
        for index, band in enumerate(bands):
            if band.neighbour_errors is not None:
                terms = fit.data.linearise_band(fit, index)
                chi2_gradients[:, 0] += terms.jacobian @ (
                    terms.root_weights * band.neighbour_errors
                )
        if any(band.psf_error > _MIN_PSF_ERROR for band in bands):
            widened = [band._replace(psf=_widen_psf(band.psf, band.psf_error)) for band in bands]
            changed, original = (
                data.compute_band_matrices(fit.profiles)[0][:, :-1, -1]
                for data in (JointData(widened, fit.data.model_error), fit.data)
            )
            mapping = fit.model.mapping.reshape(len(bands), -1, fit.parameters.size)
            chi2_gradients = np.hstack(
                [chi2_gradients, np.einsum("bkp,bk->pb", mapping, changed - original)]
            )
        return fit.covariance @ chi2_gradients


def compute_neighbour_error_fractions(isolation: Isolation, psf: Psf) -> Image | None:
    """Return the (y, x) relative error of what `subtract_neighbours` removes; None if nothing."""
    if (overlap := isolation.overlap) is None or not overlap.neighbours:
        return None
    fractions = np.zeros(isolation.masks.target.shape, f32)
    errors, totals = fractions[overlap.box], np.zeros_like(overlap.error)
    limits = slice(0, errors.shape[0]), slice(0, errors.shape[1])
    for neighbour in overlap.neighbours:
        box, model = neighbour.render(psf, limits)
        totals[box] += abs(model)
        errors[box] += neighbour.error * abs(model)
        if neighbour.component and neighbour.profile:
            box, profile = neighbour._replace(component=None).render(psf, limits)
            errors[box] += _PROFILE_ERROR * abs(profile)
    np.divide(errors, np.maximum(totals, errors), out=errors, where=errors > 0)
    return fractions


def _widen_psf(psf: Psf, log_factor: float) -> Psf:
    covariances = (psf.covariances - _PIXEL_COVARIANCE) * math.exp(2 * log_factor)
    return psf._replace(covariances=covariances + _PIXEL_COVARIANCE)
