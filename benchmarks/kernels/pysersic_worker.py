"""pysersic's MAP fits of a bulge plus a disc, for `structure_speed`, in pysersic's environment.

python pysersic_worker.py STAMPS.npz RESULTS.json
"""

import json
import sys
import time
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import tqdm
from pysersic import FitSingle
from pysersic.priors import autoprior


def fit_stamp(image, psf, sigma):
    """Return the values by the keys of `fit_structure`, and CPU times with and without compiling.

    pysersic compiles again for each galaxy. The time without is that of the optimiser's steps only.
    """
    step_seconds = []

    class TimedSteps(tqdm.tqdm):
        def __iter__(self):
            for step in super().__iter__():
                start = time.process_time()
                yield step
                step_seconds.append(time.process_time() - start)

    start = time.process_time()
    with patch.object(tqdm, "trange", lambda *limits: TimedSteps(range(*limits), disable=True)):
        prior = autoprior(image, "sersic_exp", sky_type="none")
        fit = FitSingle(image, sigma, psf / psf.sum(), prior).find_MAP(jax.random.PRNGKey(0))
    return {
        "seconds": time.process_time() - start,
        "step_seconds": len(step_seconds) * float(np.median(step_seconds)),
        "mag_total": 22.5 - 2.5 * float(np.log10(fit["flux"])),
        "bulge_fraction": float(fit["f_1"]),
        "bulge_n": float(fit["n"]),
        "bulge_rhalf": float(fit["r_eff_1"]),
        "disc_rhalf": float(fit["r_eff_2"]),
    }


if __name__ == "__main__":
    stamps = np.load(sys.argv[1])
    parts = zip(stamps["image"], stamps["psf"], stamps["sigma"], strict=True)
    Path(sys.argv[2]).write_text(json.dumps([fit_stamp(*stamp) for stamp in parts]))
