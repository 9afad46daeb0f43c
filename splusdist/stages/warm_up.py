"""Processing a synthetic field, to fill Numba's disk cache for the other processes."""

import uuid

import fsspec
import numpy as np
from astropy.io import fits

from splusdist.core.bands import NANOMAGGY_ZERO_POINT
from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.kernels.image.filters import smooth_gaussian
from splusdist.stages.conditions import model_cube
from splusdist.stages.detect import detect_candidates
from splusdist.stages.ingest import ingest_patch
from splusdist.stages.measure import measure_candidates
from splusdist.stages.model_stamps import append_stamp_column
from splusdist.stores.cubes.cube import Box, open_cube

SIZE_PX, BANDS, MAG_LIMIT = 256, ("g", "r", "i"), 25
_HEADER = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -1.5e-4, "CDELT2": 1.5e-4}
_HEADER |= {"FWHMMEAN": 1.4, "FWHMBETA": 3.0, "GAIN": 100.0}
_FLUX_FACTORS = {"g": 0.5, "r": 1.0, "i": 1.3}  # a blue companion would be a knot
_SATURATION = 8000
_PSF_STARS = (-90, 90, 100), (0, 100, 200), (90, 90, 400)  # x, y and peak


def compile_kernels() -> int:
    """Compile the kernels of a run. Return the galaxy count: 2 if every code path was executed."""
    directory, rng = f"memory://{uuid.uuid4().hex}", np.random.default_rng(0)
    for band in BANDS:
        pixels = (
            _FLUX_FACTORS[band] * _render_sources() + rng.normal(size=(SIZE_PX, SIZE_PX))
        ).astype(np.float32)
        hdu = fits.CompImageHDU(pixels, fits.Header(_HEADER), quantize_method=1, dither_seed=1)
        with fsspec.open(f"{directory}/field_{band}.fz", "wb") as file:
            hdu.writeto(file)
    (patch,), url = group_images(find_files([directory])).patches, f"{directory}/cube"
    ingest_patch(url, patch, [NANOMAGGY_ZERO_POINT] * len(BANDS))
    cube = model_cube(open_cube(url))
    candidates = detect_candidates(cube, Box(0, SIZE_PX, 0, SIZE_PX), MAG_LIMIT)
    galaxies, _ = measure_candidates(cube, candidates, MAG_LIMIT)
    append_stamp_column(cube, galaxies)
    smooth_gaussian(pixels, 4.0)  # above, only views of an image are smoothed this much
    fsspec.filesystem("memory").rm(directory, recursive=True)
    return len(galaxies)


def _render_sources() -> np.ndarray:
    """Render a blend of two galaxies and a star, and isolated stars, of which one is saturated."""
    y, x = np.mgrid[:SIZE_PX, :SIZE_PX] - SIZE_PX / 2
    large = 60 * np.exp(-np.hypot(x, 1.5 * y) / 9)
    small = 60 * np.exp(-np.hypot(x + 30, 1.2 * (y + 20)) / 3)
    stars = (
        peak / (1 + ((x - i) ** 2 + (y - j) ** 2) / 6.2) ** 3
        for i, j, peak in ((21, 9, 200), (84, -84, 4 * _SATURATION), *_PSF_STARS)
    )
    return np.minimum(large + small + sum(stars), _SATURATION)
