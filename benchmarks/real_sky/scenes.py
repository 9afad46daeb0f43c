"""The simulated scenes. A seed determines the sources and the noise."""

import math
from dataclasses import replace

import numpy as np

from benchmarks.mocks import PIXEL_SCALE
from benchmarks.real_sky.drawing import Galaxy, Scene, Seeing, Star

CELL_SIZE_PX = 192  # of the grid that separates galaxies, or pairs
SERSIC_INDICES = np.linspace(1, 4, 13)  # GalSim tabulates each index once, which is slow
PSF_STAR_MAGS = 14.5, 19.0

PAIR_SEPARATIONS_ARCSEC = 4.0, 12.0

SEEING_FIELD_WIDTH_PX, SEEING_CELL_SIZE_PX = 2048, 128
SEEING_EDGE_COLUMN_COUNT = 2  # the columns of cells, at each edge, that contain galaxies
EDGE_FWHMS_ARCSEC = 1.2, 1.7
MAX_PSF_ELLIPTICITY = 0.1

SKY_SWING_SIGMA = 3.0
# Functions of x and y in [0, 1], with values in units of SKY_SWING_SIGMA.
SKY_PATTERNS = {
    "gradient": lambda x, y: 0.7 * x + 0.3 * y - 0.5,
    "bowl": lambda x, y: 2 * ((x - 0.5) ** 2 + (y - 0.5) ** 2) - 0.5,
    "wave": lambda x, y: np.sin(2 * np.pi * x) * np.cos(np.pi * y) / 2,
    "positive offset": lambda x, y: np.ones_like(x),
    "negative offset": lambda x, y: -np.ones_like(x),
}

# Number counts: N(< r) per square degree at r = 17, d log10 N / dr, and the brightest r.
GALAXY_COUNTS, STAR_COUNTS = (36, 0.457, 14.0), (500, 0.2, 11.0)
FAINTEST_MAG = 21.0


def build_pair_scene(seed, count, bands="gri"):
    """Return `count` pairs of galaxies: `galaxies[2 * k]` and `galaxies[2 * k + 1]` are a pair."""
    rng = np.random.default_rng([seed, 1])
    shape, centres = _lay_out_cells(count)
    galaxies = []
    for x, y in centres:
        separation_px = rng.uniform(*PAIR_SEPARATIONS_ARCSEC) / PIXEL_SCALE
        offset = separation_px / 2 * np.exp(1j * rng.uniform(0, 2 * np.pi))
        for shift in (offset, -offset):
            mag, rhalf = rng.uniform(15.5, 18), rng.uniform(2, 5)
            galaxies.append(_sample_galaxy(rng, x + shift.real, y + shift.imag, mag, rhalf))
    return Scene(shape, galaxies, _sample_psf_stars(rng, shape, CELL_SIZE_PX), seed, bands)


def select_pair_member(scene, member_index):
    """Return a pair scene with only the first (0) or the second (1) galaxy of each pair."""
    return replace(scene, galaxies=scene.galaxies[member_index::2])


def build_seeing_scene(seed, count, bands="r"):
    """Return `count` compact galaxies at each of the left and right edges of a seeing gradient.

    The PSF's ellipticity is largest at both edges, where its major axes are perpendicular. The
    header has the seeing at the centre.
    """
    rng = np.random.default_rng([seed, 2])
    cell_size, width = SEEING_CELL_SIZE_PX, SEEING_FIELD_WIDTH_PX
    shape = cell_size * math.ceil(count / SEEING_EDGE_COLUMN_COUNT), width
    galaxies = []
    for index in range(count):
        row, column = divmod(index, SEEING_EDGE_COLUMN_COUNT)
        for x in ((column + 0.5) * cell_size, width - (column + 0.5) * cell_size):
            position = np.add((x, (row + 0.5) * cell_size), rng.uniform(-0.5, 0.5, 2))
            mag, rhalf = rng.uniform(15.5, 17), rng.uniform(1.5, 3)
            galaxies.append(_sample_galaxy(rng, *position, mag, rhalf))
    theta = rng.uniform(0, np.pi)

    def get_seeing(x, y):
        fwhm = float(np.interp(x, (0, width), EDGE_FWHMS_ARCSEC))
        ellip = MAX_PSF_ELLIPTICITY * (2 * x / width - 1)
        return Seeing(fwhm, abs(ellip), theta + np.pi / 2 * (ellip < 0))

    stars = _sample_psf_stars(rng, shape, cell_size)
    return Scene(shape, galaxies, stars, seed, bands, get_seeing, np.mean(EDGE_FWHMS_ARCSEC))


def build_sky_scene(seed, count, pattern=None, bands="gri"):
    """Return `count` galaxies of r = 14 to 18.8 on a flat sky, or on one of `SKY_PATTERNS`."""
    rng = np.random.default_rng([seed, 3])
    shape, centres = _lay_out_cells(count)
    galaxies = []
    for centre, mag in zip(centres, rng.permutation(np.linspace(14, 18.8, count)), strict=True):
        position = centre + rng.uniform(-0.5, 0.5, 2)
        galaxies.append(_sample_galaxy(rng, *position, mag, _sample_radius(rng, mag)))
    scene = Scene(shape, galaxies, _sample_psf_stars(rng, shape, CELL_SIZE_PX), seed, bands)
    if pattern is None:
        return scene
    x, y = np.meshgrid(np.linspace(0, 1, shape[1]), np.linspace(0, 1, shape[0]))
    return replace(scene, sky=SKY_SWING_SIGMA * SKY_PATTERNS[pattern](x, y))


def build_crowded_scene(seed, size, star_factor=1, bands="gri"):
    """Return a square field with the survey's counts, and `star_factor` times the usual stars.

    The galaxies do not depend on `star_factor`.
    """
    galaxy_rng, star_rng = np.random.default_rng([seed, 4]).spawn(2)
    area_deg2 = (size * PIXEL_SCALE / 3600) ** 2
    galaxies = [
        _sample_galaxy(
            galaxy_rng, *galaxy_rng.uniform(0, size - 1, 2), mag, _sample_radius(galaxy_rng, mag)
        )
        for mag in _sample_magnitudes(galaxy_rng, area_deg2, *GALAXY_COUNTS)
    ]
    stars = [
        _sample_star(star_rng, *star_rng.uniform(0, size - 1, 2), mag)
        for mag in _sample_magnitudes(star_rng, area_deg2 * star_factor, *STAR_COUNTS)
    ]
    return Scene((size, size), galaxies, stars, seed, bands)


def _lay_out_cells(count):
    """Return the shape of a nearly square grid of `count` cells, and their (count, 2) centres."""
    column_count = math.ceil(math.sqrt(count))
    rows, columns = np.divmod(np.arange(count), column_count)
    shape = CELL_SIZE_PX * math.ceil(count / column_count), CELL_SIZE_PX * column_count
    return shape, (np.column_stack([columns, rows]) + 0.5) * CELL_SIZE_PX


def _sample_psf_stars(rng, shape, cell_size):
    """Return two stars per cell, near opposite corners, as far as possible from its centre."""
    return [
        _sample_star(
            rng,
            *(np.add((column, row), corner) + rng.uniform(-0.03, 0.03, 2)) * cell_size,
            rng.uniform(*PSF_STAR_MAGS),
        )
        for row, column in np.ndindex(shape[0] // cell_size, shape[1] // cell_size)
        for corner in (0.15, 0.85)
    ]


def _sample_star(rng, x, y, mag):
    return Star(x, y, mag, g_i=rng.uniform(0.3, 2.0))


def _sample_galaxy(rng, x, y, mag, rhalf):
    g_i, n = rng.uniform(0.6, 1.4), rng.choice(SERSIC_INDICES)
    return Galaxy(x, y, mag, g_i, n, rhalf, rng.uniform(0.05, 0.6), rng.uniform(0, np.pi))


def _sample_radius(rng, mag):
    """Return the half-light radius for a mean surface brightness of 20.3 to 21.7 mag/arcsec²."""
    return math.sqrt(10 ** (0.4 * (rng.uniform(20.3, 21.7) - mag)) / (2 * math.pi))


def _sample_magnitudes(rng, area_deg2, density, slope, brightest_mag):
    count_at_17 = area_deg2 * density
    low, high = (count_at_17 * 10 ** (slope * (mag - 17)) for mag in (brightest_mag, FAINTEST_MAG))
    return 17 + np.log10(rng.uniform(low, high, round(high - low)) / count_at_17) / slope
