"""Reading one band's pixels and sky variance, on the grid of its image."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from splusdist.core.errors import InputError
from splusdist.inputs.discovery import File
from splusdist.inputs.exposure import (
    compare_noise_pattern,
    estimate_sky_sigma,
    mask_unexposed,
    select_sample_strips,
)
from splusdist.inputs.fits.checksums import PartialSums, verify_datasum
from splusdist.inputs.fits.hdus import Cards, Hdu, read_hdus
from splusdist.inputs.fits.rows import read_rows
from splusdist.inputs.images import S_CUBES_UNIT, Image
from splusdist.inputs.weights import WeightMap
from splusdist.kernels.image.supplied_noise import MAX_SIGMA_RATIO

MIN_RELATIVE_WEIGHT = 0.02  # of the median; compression dithers a weight of 0 by about 0.004
MIN_SIGNIFICANT_RATIO = 1.25  # between two estimates of σ from a few cells of sky
MAX_TOTAL_TO_SKY_VARIANCE = 50
# Prefixes of the keywords that decoding needs.
_LAYOUT_KEYWORDS = ("Z", "T", "NAXIS", "BITPIX", "BSCALE", "BZERO", "BLANK", "DATASUM")


class FitsPlane(NamedTuple):
    """The location of a 2-D array."""

    url: str
    hdu: Hdu
    plane_index: int  # in a 3-D array

    def read_strips(
        self,
        strips: Sequence[range],
        out: np.ndarray | None = None,
        partial_sums: PartialSums | None = None,
    ) -> np.ndarray:
        """Return the concatenated rows of `strips`; see `read_rows`."""
        return read_rows(self.url, self.hdu, strips, self.plane_index, out, partial_sums)


class FitsSource(NamedTuple):
    """A band's arrays, and the statistics that all shards share, in the unit of the pixels."""

    pixels: FitsPlane
    noise_map: FitsPlane | None  # weights, or the ERRORS of an S-Cubes cube
    sigma: float
    is_exposed: bool  # anywhere in the sample of rows
    gain: float
    saturation: float
    photon_variance: float | None  # in ERRORS², per unit of flux; None for a weight map
    median_weight: float
    variance_scale: float  # the variance at a weight of 1

    @property
    def url(self) -> str:
        return self.pixels.url

    @property
    def has_variance(self) -> bool:
        return self.noise_map is not None

    def read_rows(
        self,
        rows: range,
        factor: float = 1.0,
        out: np.ndarray | None = None,
        partial_sums: PartialSums | None = None,
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Read rows of the band.

        Parameters
        ----------
        rows
            Rows of the image.
        factor
            Multiplies the pixels.
        out
            A (row, x) float32 array for the pixels.
        partial_sums
            Updated with the checksum of each byte range that is read.

        Returns
        -------
        pixels, sky_variance
            (row, x) float32, NaN where unexposed. The variance is None without a noise map.
        """
        pixels = self.pixels.read_strips([rows], out, partial_sums)
        weights = None
        if self.noise_map:
            map_values = self.noise_map.read_strips([rows], partial_sums=partial_sums)
            weights = _compute_sky_weights(map_values, pixels, self.photon_variance)
        mask_unexposed(pixels, self.sigma, factor)
        if weights is None:
            return pixels, None
        is_unexposed = ~(weights > MIN_RELATIVE_WEIGHT * self.median_weight) | np.isnan(pixels)
        pixels[is_unexposed] = weights[is_unexposed] = np.nan
        return pixels, np.divide(np.float32(self.variance_scale * factor**2), weights, out=weights)

    def verify_checksums(self, partial_sums: PartialSums) -> None:
        """Raise InputError if the image or its noise map does not match its DATASUM."""
        for plane in filter(None, (self.pixels, self.noise_map)):
            verify_datasum(plane.url, plane.hdu, partial_sums)


def open_source(image: Image, weight_map: WeightMap | None) -> FitsSource:
    """Estimate the noise of `image` from a sample of its rows, and validate its noise map."""
    strips = select_sample_strips(image.shape[0])
    pixels = _open_plane(image, image.file, image.hdu)
    sample = pixels.read_strips(strips)
    sigma = estimate_sky_sigma(np.split(sample, len(strips)))
    count_value = image.count_value
    if image.calibrated and image.plane is None and math.isnan(count_value):
        count_value = _read_calibration_factor(image)
    noise_map = None
    if weight_map:
        noise_map = _open_plane(image, weight_map.file, weight_map.hdu)
    elif image.errors_hdu is not None:
        noise_map = _open_plane(image, image.file, image.errors_hdu)

    gain, photon_variance, median_weight = image.gain / count_value, None, 0.0
    median_sigma = sigma  # of a pixel that has the median weight
    if noise_map:
        map_values = noise_map.read_strips(strips)
        is_valid = np.isfinite(sample) & np.isfinite(map_values) & (map_values != 0)
        if np.isposinf(map_values).sum() > is_valid.sum():
            raise InputError(f"{noise_map.url} has mostly infinite values as float32: rescale it")
        if not weight_map:
            photon_variance = _estimate_photon_variance(map_values[is_valid], sample[is_valid])
            gain = 1 / photon_variance if photon_variance else math.nan
        if is_valid.any():
            weights = _compute_sky_weights(map_values, sample, photon_variance)
            median_weight = float(np.median(weights[is_valid]))
            weights[~(weights > MIN_RELATIVE_WEIGHT * median_weight)] = np.nan
            _check_noise_pattern(noise_map.url, sample, weights, len(strips))
            whitened = (sample - np.median(sample[is_valid])) * np.sqrt(weights / median_weight)
            whitened_sigma = estimate_sky_sigma(np.split(whitened, len(strips)))
            median_sigma = np.nan_to_num(whitened_sigma, nan=sigma)

    variance_scale = count_value**2 if weight_map else 1.0
    level_ratio = (
        math.sqrt(variance_scale / median_weight) / median_sigma if median_weight else math.nan
    )
    has_wrong_level = level_ratio > MAX_SIGMA_RATIO or level_ratio < 1 / MAX_SIGMA_RATIO
    if has_wrong_level or math.isnan(variance_scale):  # a relative map, or one in an unknown unit
        variance_scale = median_weight * median_sigma**2
        if not weight_map:  # the gain was derived from ERRORS, so it has the same scale error
            gain /= variance_scale
    return FitsSource(
        pixels=pixels,
        noise_map=noise_map,
        sigma=sigma,
        is_exposed=median_weight > 0 if noise_map else bool(np.isfinite(sample).any()),
        gain=gain,
        saturation=image.saturation * count_value,
        photon_variance=photon_variance,
        median_weight=median_weight,
        variance_scale=variance_scale,
    )


def _check_noise_pattern(
    url: str, pixels: np.ndarray, weights: np.ndarray, strip_count: int
) -> None:
    """Reject a map whose variation across the image is not that of the sky's inverse variance."""
    expected, measured = compare_noise_pattern(
        np.split(pixels, strip_count), np.split(weights**-0.5, strip_count)
    )
    # `measured` is 1 / expected for a variance map, and 1 / expected² for an RMS map.
    is_inverted = measured < expected**-0.5 and expected > MIN_SIGNIFICANT_RATIO * measured
    if is_inverted or not 1 / MAX_SIGMA_RATIO < measured / expected < MAX_SIGMA_RATIO:
        raise InputError(
            f"{url} contradicts its image: where it predicts {expected:.2f} times the sky noise of "
            f"the remaining area, the pixels have {measured:.2f} times. Weights must be "
            "proportional to 1/variance, and a cube's ERRORS to the standard deviation"
        )


def _open_plane(image: Image, file: File, hdu_number: int) -> FitsPlane:
    hdu = next((hdu for hdu in read_hdus(file) if hdu.number == hdu_number), None)
    if hdu is None or hdu.shape[-2:] != image.shape:
        raise InputError(f"{file.url} has changed since the run began")
    cards = Cards(
        {name: value for name, value in hdu.cards.items() if name.startswith(_LAYOUT_KEYWORDS)}
    )
    if image.plane is not None:
        scale = cards.get_number("BSCALE", 1)
        # Early versions of S-Cubes wrote the scale's inverse.
        cards["BSCALE"] = repr(min(scale, 1 / scale) / S_CUBES_UNIT)
    return FitsPlane(file.url, hdu._replace(cards=cards), image.plane or 0)


def _read_calibration_factor(image: Image) -> float:
    """Return the ZP_FACTOR by which a calibrated stamp was multiplied; NaN if it has none."""
    if image.factor_hdu is None:
        return math.nan
    middle = image.shape[0] // 2
    factors = _open_plane(image, image.file, image.factor_hdu)
    return float(np.median(factors.read_strips([range(middle, middle + 1)])))


def _compute_sky_weights(
    map_values: np.ndarray, pixels: np.ndarray, photon_variance: float | None
) -> np.ndarray:
    """Return the sky's inverse variance. The survey's negative weights are taken as absolute."""
    if photon_variance is None:
        return np.abs(map_values, out=map_values)
    with np.errstate(all="ignore"):
        total_variance = map_values**2
        sky_variance = total_variance - np.float32(photon_variance) * abs(pixels)
        # In a bright star this is a small difference, which must not become negative.
        return 1 / np.maximum(sky_variance, total_variance / MAX_TOTAL_TO_SKY_VARIANCE)


def _estimate_photon_variance(errors: np.ndarray, pixels: np.ndarray) -> float:
    """Estimate 1/gain, which S-Cubes omits, from errors² = 1/weight + |pixels|/gain."""
    if not pixels.size:
        return 0.0
    fluxes, variance = abs(pixels), errors.astype(float) ** 2
    faint_limit, bright_limit = np.quantile(fluxes, [0.5, 0.995])
    is_faint, is_bright = fluxes <= faint_limit, fluxes >= bright_limit
    flux_step = np.median(fluxes[is_bright]) - np.median(fluxes[is_faint])
    variance_step = np.median(variance[is_bright]) - np.median(variance[is_faint])
    return float(variance_step / flux_step) if flux_step > 0 and variance_step > 0 else 0.0
