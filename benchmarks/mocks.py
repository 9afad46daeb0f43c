"""Galaxies with known parameters, rendered by GalSim at S-PLUS depth, independently of splusdist.

Pixels are nanomaggies, lengths are pixels and angles are radians from +x, unless stated
otherwise. A seed determines the galaxy, its stars and its tail. Overriding one property does not
change the others.
"""

from dataclasses import dataclass
from pathlib import Path

import galsim
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from scipy import ndimage

PIXEL_SCALE = 0.55  # arcsec
BETA = 3.0  # of the Moffat PSF
# The field STRIPE82-0002, in nanomaggies per pixel and electrons per nanomaggy.
SKY_SIGMA = {"g": 0.047, "r": 0.054, "i": 0.080}
GAIN = {"g": 263.0, "r": 316.0, "i": 306.0}
COLOUR = {"g": 0.68, "r": 0.0, "i": -0.32}  # m - r of a source with g - i = 1
TAIL_LEVEL = 0.5  # mean of the pixels that contain 90% of a tail's flux, in sky σ of r


@dataclass(frozen=True)
class Mock:
    image: np.ndarray  # galaxy + stars + noise
    galaxy: np.ndarray  # noise-free, with its tail
    tail: np.ndarray
    stars: np.ndarray
    psf: np.ndarray  # integrated over pixels, sum 1
    sky_sigma: float
    sigma: np.ndarray  # sky and shot noise
    segmentation: np.ndarray  # bool: the galaxy, detected in the noisy image without its stars
    mask: np.ndarray  # bool: where stars exceed half the sky noise
    truth: dict  # x, y, mag, g_i, n, rhalf (semi-major), ellip, theta, fwhm (arcsec), star_xy


def simulate_mock(
    seed,
    *,
    mag=None,
    n=None,
    rhalf=None,
    fwhm=None,
    band="r",
    size=256,
    lopsided=False,
    stars=0,
    tail=False,
    correlated=False,
    exposure=0,
):
    """Simulate a galaxy within half a pixel of the centre. Parameters that are None are random.

    Parameters
    ----------
    mag, n, fwhm
        Total r magnitude (14.5 to 17), Sérsic index (0.7 to 4) and seeing in arcsec (1.1 to 1.8).
    rhalf
        By default from a mean surface brightness within it of 20 to 21.7 mag/arcsec².
    lopsided
        Whether 15 to 30% of the flux is in an offset lobe.
    stars
        The number of stars. The first overlaps the galaxy.
    correlated
        Whether to resample the noise as SWarp does.
    exposure
        An index that changes the noise only.
    """
    rng, lobe_rng, star_rng, tail_rng = np.random.default_rng(seed).spawn(4)

    def get_or_default(value, default):
        return default if value is None else value

    mag, n = get_or_default(mag, rng.uniform(14.5, 17)), get_or_default(n, rng.uniform(0.7, 4))
    fwhm = get_or_default(fwhm, rng.uniform(1.1, 1.8))
    q, theta, g_i = rng.uniform(0.4, 0.95), rng.uniform(0, np.pi), rng.uniform(0.6, 1.4)
    area = 10 ** (0.4 * (rng.uniform(20, 21.7) - mag)) / 2 / PIXEL_SCALE**2
    rhalf = get_or_default(rhalf, np.sqrt(area / np.pi / q))
    offset = rng.uniform(-0.5, 0.5, 2)
    centre = (size - 1) / 2 + offset
    psf = galsim.Moffat(BETA, fwhm=fwhm / PIXEL_SCALE)

    def draw_profile(profile):
        convolved = galsim.Convolve(profile, psf, gsparams=galsim.GSParams(maximum_fft_size=16384))
        return convolved.drawImage(nx=size, ny=size, scale=1, offset=offset, dtype=float).array

    def incline_profile(profile):
        return profile.dilate(rhalf * np.sqrt(q)).shear(q=q, beta=theta * galsim.radians)

    def get_ellipse_offset(radii, angle):
        """Return the offset, along `angle`, of the ellipse of `radii` half-light radii."""
        distance = radii * rhalf / np.hypot(np.cos(angle - theta), np.sin(angle - theta) / q)
        return distance * np.exp(1j * angle)

    body = galsim.Sersic(n, half_light_radius=1)
    if lopsided:
        lobe_fraction, position = lobe_rng.uniform(0.15, 0.3), _draw_offset(lobe_rng, 0.9, 1.4)
        lobe = galsim.Exponential(half_light_radius=0.6).shift(position.real, position.imag)
        body = (1 - lobe_fraction) * body + lobe_fraction * lobe
    galaxy = draw_profile(incline_profile(body) * compute_flux(mag, g_i, band))

    tail_image = np.zeros_like(galaxy)
    if tail:
        root = get_ellipse_offset(1.5, tail_rng.uniform(0, 2 * np.pi))
        tail_image = _scale_to_tail_level(draw_profile(_build_tail_profile(tail_rng, root)))

    star_image, star_xy = np.zeros_like(galaxy), []
    for index in range(stars):
        position = _draw_offset(star_rng, 20, 110)
        if index == 0:
            position = get_ellipse_offset(star_rng.uniform(1.5, 3), np.angle(position))
            position *= max(1, 12 / abs(position))
        flux = compute_flux(star_rng.uniform(15, 19.5), star_rng.uniform(0.3, 2), band)
        star_image += draw_profile(
            galsim.DeltaFunction(flux=flux).shift(position.real, position.imag)
        )
        star_xy.append(centre + np.array([position.real, position.imag]))

    galaxy = galaxy + tail_image
    sky_sigma = SKY_SIGMA[band]
    sigma = np.sqrt(sky_sigma**2 + np.maximum(galaxy + star_image, 0) / GAIN[band])
    noise_rng = np.random.default_rng([rng.integers(2**32), ord(band), exposure])
    shape = galaxy.shape
    noise = sigma * (
        draw_resampled_noise(noise_rng, shape) if correlated else noise_rng.normal(size=shape)
    )
    psf_size = 2 * max(12, int(7 * fwhm)) + 1
    psf_image = psf.drawImage(nx=psf_size, ny=psf_size, scale=1, dtype=float).array
    return Mock(
        image=galaxy + star_image + noise,
        galaxy=galaxy,
        tail=tail_image,
        stars=star_image,
        psf=psf_image / psf_image.sum(),
        sky_sigma=sky_sigma,
        sigma=sigma,
        segmentation=_segment_galaxy(galaxy + noise, sky_sigma),
        mask=star_image > sky_sigma / 2,
        truth={
            "x": centre[0],
            "y": centre[1],
            "mag": mag + g_i * COLOUR[band],
            "g_i": g_i,
            "n": n,
            "rhalf": rhalf,
            "ellip": 1 - q,
            "theta": theta,
            "fwhm": fwhm,
            "star_xy": np.reshape(star_xy, (-1, 2)),
        },
    )


def simulate_mocks(seed, count, **options):
    """Return an iterator of `count` mocks. The k-th is `simulate_mock([seed, k], **options)`."""
    return (simulate_mock([seed, index], **options) for index in range(count))


def write_field(output_directory, seed, count, seeing, **options):
    """Write `simulate_mocks(seed, count)` as the tiles of one field, with its `zero_points.csv`.

    `seeing` is the FWHM in each of g, r and i. Returns the r-band truths, with `ra` and `dec`, and
    with every position in the field's pixels.
    """
    output_directory, column_count = Path(output_directory), int(np.ceil(np.sqrt(count)))
    output_directory.mkdir(parents=True, exist_ok=True)
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], [30.0, -20.0]
    wcs.wcs.cdelt = [-PIXEL_SCALE / 3600, PIXEL_SCALE / 3600]
    truths = []
    for band, fwhm in seeing.items():
        image = np.full((256 * -(-count // column_count), 256 * column_count), np.nan, np.float32)
        band_mocks = simulate_mocks(seed, count, band=band, fwhm=fwhm, correlated=True, **options)
        for index, mock in enumerate(band_mocks):
            y0, x0 = 256 * np.array(divmod(index, column_count))
            image[y0 : y0 + 256, x0 : x0 + 256] = mock.image
            if band == "r":
                x, y = mock.truth["x"] + x0, mock.truth["y"] + y0
                ra, dec = map(float, wcs.pixel_to_world_values(x, y))
                star_xy = mock.truth["star_xy"] + (x0, y0)
                position = {"x": x, "y": y, "ra": ra, "dec": dec, "star_xy": star_xy}
                truths.append(mock.truth | position)
        header = wcs.to_header()
        header.update(OBJECT="GALSIM-0001", FILTER=band.upper(), EXPTIME=1.0, GAIN=GAIN[band])
        header["HIERARCH OAJ PRO FWHMMEAN"], header["HIERARCH OAJ PRO FWHMBETA"] = fwhm, BETA
        fits.writeto(output_directory / f"GALSIM-0001_{band.upper()}_swp.fits", image, header)
    (output_directory / "zero_points.csv").write_text(
        "Field,ZP_g,ZP_r,ZP_i\nGALSIM-0001,22.5,22.5,22.5\n"
    )
    return truths


def compute_flux(r, g_i, band):
    return 10 ** (-0.4 * (r + g_i * COLOUR[band] - 22.5))


def _draw_offset(rng, min_radius, max_radius):
    return rng.uniform(min_radius, max_radius) * np.exp(1j * rng.uniform(0, 2 * np.pi))


def _build_tail_profile(rng, root):
    """Return a 50 × 12 pixel strip from `root` outwards, with 30% of the flux in six knots."""
    strip = galsim.Convolve(galsim.Box(50, 12), galsim.Gaussian(sigma=1.5)).shift(25, 0)
    knots = galsim.Add(
        [galsim.Gaussian(sigma=1.5).shift(rng.uniform(5, 50), rng.uniform(-5, 5)) for _ in range(6)]
    )
    tail = 0.7 * strip + 0.05 * knots
    return tail.rotate(np.angle(root) * galsim.radians).shift(root.real, root.imag)


def _scale_to_tail_level(image):
    brightest = np.sort(image, axis=None)[::-1]
    footprint = brightest[: np.argmax(np.cumsum(brightest) > 0.9 * image.sum())]
    return image * TAIL_LEVEL * SKY_SIGMA["r"] / footprint.mean()


def draw_resampled_noise(rng, shape):
    """Return unit noise from three exposures, each shifted by a sub-pixel offset (Lanczos-3)."""
    total, variance = 0, 0
    for shift in (1 / 6, 1 / 2, 5 / 6):
        taps = np.arange(-2, 4) - shift
        kernel = np.sinc(taps) * np.sinc(taps / 3)
        total += ndimage.convolve(rng.normal(size=shape), np.outer(kernel, kernel), mode="wrap")
        variance += np.sum(kernel**2) ** 2
    return total / np.sqrt(variance)


def _segment_galaxy(image, sky_sigma):
    """Return the central source, down to half the sky noise after smoothing by σ = 2 pixels."""
    labels, _ = ndimage.label(ndimage.gaussian_filter(image, 2) > sky_sigma / 2)
    label = labels[len(labels) // 2, len(labels) // 2]
    return ndimage.binary_fill_holes((labels == label) & (label > 0))
