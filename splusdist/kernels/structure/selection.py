"""The choice between one Sérsic profile and a bulge plus a disc."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.morphometry.photometry import Apertures
from splusdist.kernels.profiles.sersic_model import FLUX, LOG_N, LOG_R
from splusdist.kernels.structure.bands import BandCells
from splusdist.kernels.structure.bulge_disc import BULGE, DISC, LOG_RADIUS_RATIO, fit_bulge_disc
from splusdist.kernels.structure.joint_fit import JointData, JointFit
from splusdist.kernels.structure.single import fit_single_sersic
from splusdist.kernels.structure.uncertainty import FitWithErrors

_MIN_CELL_COUNT = 16
_MIN_BULGE_DISC_SNR = 60  # of all bands together
_BULGE_FRACTION_RANGE = 0.01, 0.9  # in the deepest band
_SHAPE_PARAMETER_EXCESS = 2  # of bulge plus disc over one profile, besides one flux per band
_THRESHOLD_SIGMAS = 2.5
# A bulge absorbs a fraction of the misfit's χ² by chance, which grows with its area over the
# disc's. It can imitate part of an arm beyond its own radius, so it absorbs more of that χ².
_ABSORBED_FRACTION_RANGE = 0.1, 0.5
_ARM_AREA_FACTOR, _MAX_ABSORBED_ARM_FRACTION = 1.7, 0.6
_MAX_SMOOTH_MISFIT = 2.0
_MODEL_ERROR = 0.03  # relative to a cell's value


class Structure(NamedTuple):
    """The fits of one galaxy."""

    single: FitWithErrors
    bulge_disc: FitWithErrors | None  # None unless it was fitted and has two components
    log_odds: float  # in favour of `bulge_disc`

    @property
    def component_count(self) -> int:
        """The number of components that the pixels support."""
        return 2 if self.log_odds > 0 else 1

    @property
    def best(self) -> FitWithErrors:
        """The fit with `component_count` components."""
        return self.bulge_disc if self.bulge_disc and self.log_odds > 0 else self.single

    @property
    def flags(self) -> Flag:
        """FIT_ON_BOUND if a limit set a radius, or the index of a single profile."""
        fit = self.best.fit
        indices = [LOG_R, LOG_RADIUS_RATIO if self.component_count == 2 else LOG_N]
        is_on_bound = (fit.parameters == fit.model.bounds)[:, indices].any()
        return Flag.FIT_ON_BOUND if is_on_bound else Flag(0)

    @property
    def rejected(self) -> FitWithErrors | None:
        """The other fit, if there is one."""
        return self.single if self.component_count == 2 else self.bulge_disc

    @property
    def rejected_probability(self) -> float:
        """The probability that `rejected` is the better model."""
        odds = math.exp(-abs(self.log_odds))
        return odds / (1 + odds)


def fit_models(bands: Sequence[BandCells], apertures: Apertures) -> Structure | None:
    """Fit one profile, and a bulge plus a disc if the S/N allows. None if the fits fail."""
    data = JointData(bands)
    if data.cell_count < _MIN_CELL_COUNT * len(bands):
        return None
    structure = _fit_both_models(data, apertures)
    if structure.best.fit.misfit > _MAX_SMOOTH_MISFIT:
        # Neither model fits. Without an error floor, the centre would decide the outer profile.
        data = JointData(bands, _MODEL_ERROR)
        structure = _fit_both_models(data, apertures)
        if structure.component_count == 1 and data.snr > _MIN_BULGE_DISC_SNR:
            # The bulge may be in a local minimum, on a bar or on the whole galaxy.
            bulge_disc = fit_bulge_disc(data, structure.single.fit, apertures, is_compact=True)
            restart = _compare_fits(structure.single.fit, bulge_disc)
            structure = max(structure, restart, key=lambda candidate: candidate.log_odds)
    single = structure.single.fit
    flux = single.profiles[data.deepest_index, 0, FLUX]
    return structure if single.is_converged and flux > 0 else None


def _fit_both_models(data: JointData, apertures: Apertures) -> Structure:
    single = fit_single_sersic(data, apertures)
    if data.snr <= _MIN_BULGE_DISC_SNR:
        return Structure(FitWithErrors(single), None, -math.inf)
    return _compare_fits(single, fit_bulge_disc(data, single, apertures))


def _compare_fits(single: JointFit, bulge_disc: JointFit) -> Structure:
    """Test the decrease of χ² against its distribution for a galaxy of one component."""
    data = single.data
    fluxes = bulge_disc.profiles[data.deepest_index, :, FLUX]
    low, high = _BULGE_FRACTION_RANGE
    total = fluxes[BULGE] + fluxes[DISC]
    if not low * total < fluxes[BULGE] < high * total:
        return Structure(FitWithErrors(single), None, -math.inf)
    degrees_of_freedom = len(data.bands) + _SHAPE_PARAMETER_EXCESS
    threshold = degrees_of_freedom + _THRESHOLD_SIGMAS * math.sqrt(2 * degrees_of_freedom)
    area_ratio = math.exp(2 * bulge_disc.parameters[LOG_RADIUS_RATIO])
    candidate, decrease = FitWithErrors(bulge_disc), single.chi2 - bulge_disc.chi2 - threshold
    absorbed_chi2 = float(np.clip(area_ratio, *_ABSORBED_FRACTION_RANGE)) * bulge_disc.excess_chi2
    if decrease > absorbed_chi2:
        arm_fraction = min(_ARM_AREA_FACTOR * area_ratio, _MAX_ABSORBED_ARM_FRACTION)
        absorbed_chi2 = max(absorbed_chi2, arm_fraction * candidate.arm_chi2)
    log_odds = (decrease - absorbed_chi2) / (2 * bulge_disc.misfit)
    # An unconverged fit is never selected, but its total still enlarges the errors.
    log_odds = log_odds if bulge_disc.is_converged else min(log_odds, 0)
    return Structure(FitWithErrors(single), candidate, log_odds)
