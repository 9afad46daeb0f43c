"""Functions shared by the fixture generator and the tests."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.csv

import splusdist

COMMAND = (sys.executable, "-m", "splusdist")
COMMAND_TIMEOUT_SECONDS = 600
STAMP_SIZE_PX = 48


def run_command(*arguments, expected_status=0, environment=None):
    """Run `python -m splusdist` with `arguments`, check its exit status and return the process."""
    process = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
        env=os.environ | (environment or {}),
    )
    assert process.returncode == expected_status, (
        f"{arguments} exited with status {process.returncode}, expected {expected_status}:\n"
        f"{process.stdout}{process.stderr}"
    )
    return process


def read_csv(path):
    return pyarrow.csv.read_csv(path)


def read_json(path):
    return json.loads(Path(path).read_text())


def summarise_array(array):
    """Return the shape, NaN count and SHA-256 of `array`, independent of NaN bit patterns."""
    values = np.asarray(array, "<f4")
    is_nan = np.isnan(values)
    content = is_nan.tobytes() + np.where(is_nan, np.float32(0), values).tobytes()
    return {
        "shape": list(values.shape),
        "nan_count": int(is_nan.sum()),
        "sha256": hashlib.sha256(content).hexdigest(),
    }


def summarise_cube(cube):
    """Return the WCS, the per-band values and the pixel hashes of `cube` as JSON values."""
    summary = {"bands": cube["band"].values.tolist(), "wcs": cube.attrs["wcs"]}
    for name in ("zero_point", "sky_sigma", "psf_fwhm", "psf_beta", "gain", "saturation"):
        summary[name] = cube[name].values.tolist()
    for name in ("image", "sky_variance"):
        if name in cube:
            summary[name] = summarise_array(cube[name].transpose("band", "y", "x"))
    return summary


def summarise_stamps(stamps):
    return {
        "dimensions": list(stamps.dims),
        "pixels": summarise_array(stamps),
        **{name: stamps[name].values.tolist() for name in ("id", "band", "x0", "y0")},
    }


def summarise_mask(run, galaxy_id):
    """Return the summary of a galaxy's stored masks, or None if it has no masks."""
    try:
        masks = run.mask(galaxy_id)
    except splusdist.InputError:
        return None
    return {
        "origin": [int(coordinate) for coordinate in masks.origin],
        "target": summarise_array(masks.target),
        "neighbours": summarise_array(masks.neighbours),
    }
