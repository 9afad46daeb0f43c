"""The bias of Sérsic fits at both edges of a field whose PSF varies."""

import numpy as np

from benchmarks.mocks import PIXEL_SCALE
from benchmarks.real_sky.catalogues import match_rows, measure_scene
from benchmarks.real_sky.scenes import EDGE_FWHMS_ARCSEC, build_seeing_scene
from benchmarks.scoring import get_column, print_score

DEFAULT_COUNT = 40  # at each edge
MAX_BIASES = {"rhalf": 0.02, "n": 0.05}


def score_seeing(options, tools):
    scene = build_seeing_scene(options.seed, options.count or DEFAULT_COUNT)
    for name, catalogue in measure_scene(scene, tools).items():
        print(f"Seeing gradient, {len(scene.galaxies) // 2} galaxies at each edge: {name}")
        for edge_index, fwhm in enumerate(EDGE_FWHMS_ARCSEC):
            galaxies = scene.galaxies[edge_index::2]
            rows = match_rows(galaxies, catalogue.rows, PIXEL_SCALE)
            fitted_fraction = np.isfinite(get_column(rows, "sersic_n_r")).mean()
            print_score(f'{fwhm}" edge: galaxies with a fit', fitted_fraction, format_spec=".1%")
            for quantity, limit in MAX_BIASES.items():
                true_values = [getattr(galaxy, quantity) for galaxy in galaxies]
                bias = np.nanmedian(get_column(rows, f"sersic_{quantity}_r") / true_values - 1)
                label = f'{fwhm}" edge: median bias of sersic_{quantity}_r'
                print_score(label, bias, -limit, limit, format_spec=".1%")
        print_score("CPU seconds", catalogue.cpu_seconds, format_spec=".1f")
