"""The terms of the structure fits' errors, each against a perturbation of GalSim's pixels."""

from unittest.mock import patch

import numpy as np
import pytest

from benchmarks.mocks import GAIN, SKY_SIGMA, simulate_mock
from benchmarks.structure_mocks import simulate_structure
from splusdist import fit_structure
from splusdist.kernels.profiles.cells import VALUE
from splusdist.kernels.profiles.sersic_model import LOG_N
from splusdist.kernels.structure import fit
from splusdist.kernels.structure.selection import fit_models
from splusdist.stages.conditions import model_cube
from splusdist.stages.measure import measure_galaxies


def capture_inputs(*arguments, **options):
    """Return the binned bands and the apertures that `fit_structure` fits."""
    with patch.object(fit, "fit_models", wraps=fit_models) as spy:
        fit_structure(*arguments, **options)
    return spy.call_args.args


def test_faint_arms_are_detected_and_are_not_bulges():
    def fit_mocks(kind):
        mocks = (simulate_structure([8, index], kind, "gri", (17, 17.3)) for index in range(12))
        return [fit_models(*capture_inputs(*mock[:3], bands="gri")) for mock in mocks]

    armed, smooth = fit_mocks("armed_disc"), fit_mocks("disc")
    assert np.median([structure.best.arm_chi2 for structure in armed]) > 15
    assert np.median([structure.best.arm_chi2 for structure in smooth]) == 0
    assert [structure.component_count for structure in armed] == [1] * 12


def test_psf_error_equals_shift_due_to_wider_psf():
    mock, wider = (simulate_mock(1, n=3, rhalf=5, mag=15, fwhm=f, size=128) for f in (1.4, 1.428))
    (band,), apertures = capture_inputs(mock.image, mock.psf, mock.sigma)
    exact = fit_models([band], apertures).single
    uncertain = fit_models([band._replace(psf_error=0.02)], apertures).single
    shifted = fit_models(*capture_inputs(mock.image, wider.psf, mock.sigma)).single
    gradient = np.eye(1, exact.fit.parameters.size, LOG_N)
    variance = uncertain.compute_variances(gradient, 0) - exact.compute_variances(gradient, 0)
    shift = shifted.fit.parameters[LOG_N] - exact.fit.parameters[LOG_N]
    assert np.sqrt(variance.item()) == pytest.approx(abs(shift), rel=0.25)


def test_neighbour_error_equals_shift_due_to_its_residual():
    mock = simulate_mock([9, 3], n=4, mag=15.5, stars=6)
    (band,), apertures = capture_inputs(mock.image, mock.psf, mock.sigma)
    cells = band.cells.copy()
    cells[:, VALUE] += band.neighbour_errors.reshape(len(cells), -1)
    uncertain, exact, shifted = (
        fit_models([variant], apertures).single
        for variant in (band, band._replace(neighbour_errors=None), band._replace(cells=cells))
    )
    gradient = np.eye(exact.fit.parameters.size)[-1:]  # of the flux
    variance = uncertain.compute_variances(gradient, 0) - exact.compute_variances(gradient, 0)
    shift = shifted.fit.parameters[-1] - exact.fit.parameters[-1]
    assert np.sqrt(variance.item()) == pytest.approx(shift, rel=0.3)


def test_shot_noise_from_pixels_does_not_bias_total(make_cube):
    """Opposite noise cancels to first order, which leaves the bias due to the weights."""
    mock = simulate_mock(2, n=1, mag=16, fwhm=1.4, size=128, correlated=True)
    mags = []
    for image in (mock.image, 2 * mock.galaxy - mock.image):
        cube = model_cube(make_cube(image[None], "r", sky_sigma=SKY_SIGMA["r"], gain=GAIN["r"]))
        mags += measure_galaxies(cube, np.array([64, 64]))["mag_total_r"].to_pylist()
    assert np.mean(mags) == pytest.approx(16, abs=0.0015)
