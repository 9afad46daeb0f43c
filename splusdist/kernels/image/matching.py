"""PSF matching between bands, combined with a low-pass filter."""

from functools import lru_cache

import numpy as np
from scipy import fft

from splusdist.kernels.image.psf import render_moffat

_BUTTERWORTH_ORDER = 2
_CUTOFF_FREQUENCY = 0.7  # cycles per FWHM; a Gaussian PSF transmits 17% there
_DEFAULT_FWHM_PX = 3.0
_DEFAULT_BETA = 3.0
_PSF_RADIUS_FWHM = 12  # 0.1% of the flux is outside it if β = 2.3
_PADDING_PX = 24  # prevents wrap-around
_MIN_TRANSFER = 1e-4


def match_psfs(planes: np.ndarray, fwhms: np.ndarray, betas: np.ndarray) -> np.ndarray:
    """Convolve bands to a common PSF and apply a Butterworth filter, conserving flux.

    The common transfer function is the minimum over the bands at each frequency, so no band is
    sharpened, even if one has the wider core and another the wider wings.

    Parameters
    ----------
    planes
        (band, y, x) pixels without NaN.
    fwhms, betas
        (band,) Moffat FWHM in pixels, and β. If any FWHM is NaN, the bands are only filtered.

    Returns
    -------
    numpy.ndarray
        (band, y, x) filtered pixels.
    """
    if not (fwhms > 0).all():
        fwhms, betas = np.full(len(planes), _DEFAULT_FWHM_PX), np.full(len(planes), _DEFAULT_BETA)
    betas = np.where(betas > 1, betas, _DEFAULT_BETA)
    ny, nx = planes.shape[1:]
    shape = (fft.next_fast_len(ny + _PADDING_PX, True), fft.next_fast_len(nx + _PADDING_PX, True))
    spectra = fft.rfft2(planes, shape) * _compute_filters(shape, tuple(fwhms), tuple(betas))
    return fft.irfft2(spectra, shape)[:, :ny, :nx]


@lru_cache(8)
def _compute_filters(
    shape: tuple[int, int], fwhms: tuple[float, ...], betas: tuple[float, ...]
) -> np.ndarray:
    """Return each band's frequency response, on the rfft2 grid of `shape`."""
    y_frequency, x_frequency = fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1])[:, None]
    transfers = []
    for fwhm, beta in zip(fwhms, betas, strict=True):
        psf = render_moffat(fwhm, beta, 2 * int(_PSF_RADIUS_FWHM * fwhm) + 3)
        phases = 2 * np.pi * (np.arange(len(psf)) - len(psf) // 2)
        transfer = np.cos(y_frequency * phases) @ psf @ np.cos(x_frequency * phases).T
        transfers.append(np.maximum(transfer, _MIN_TRANSFER))
    frequency = np.hypot(y_frequency, x_frequency.T) * max(fwhms) / _CUTOFF_FREQUENCY
    butterworth = 1 / (1 + frequency ** (2 * _BUTTERWORTH_ORDER))
    return (butterworth * np.min(transfers, axis=0) / transfers).astype(np.float32)
