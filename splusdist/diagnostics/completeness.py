"""The fraction of galaxies that a run detects, by magnitude and surface brightness."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from splusdist.core.errors import InputError
from splusdist.core.progress import Observer
from splusdist.core.settings import load_settings
from splusdist.dask_runtime.executor import Executor
from splusdist.dask_runtime.start import start_workers
from splusdist.diagnostics.injection import SURFACE_BRIGHTNESS_RANGE, TRIAL_SCHEMA, inject_galaxies
from splusdist.query.run import open_run

MAX_GALAXY_COUNT = 1_000_000
_GALAXIES_PER_TASK = 16  # about as many as fit in one detection block
_MAGNITUDE_OFFSETS = -4.0, 0.5  # the injected range, relative to the run's magnitude limit
_HIGH_SURFACE_BRIGHTNESS = 24  # mag/arcsec²: brighter galaxies get a separate curve
_STAGE = "inject"


def completeness(
    out: Any,
    count: int = 1000,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    observer: Observer | None = None,
) -> pa.Table:
    """Inject simulated galaxies into the cubes of a run, in memory, and detect and measure them.

    Parameters
    ----------
    out : str or path
        The output directory of `splusdist run`, with its cubes. Each calibrated cube is sampled
        with equal probability.
    count : int
        The number of galaxies to inject.
    seed : int
        The same seed injects the same galaxies.
    workers : int, optional
        The number of local workers; by default one per core.
    scheduler : str, optional
        The address of a Dask cluster to use instead of a local one.
    observer : Observer, optional
        Receives the progress.

    Returns
    -------
    pa.Table
        A row for each injected galaxy: its true values (`true_*`), `found`, and its measurements.
    """
    if not (1 <= count <= MAX_GALAXY_COUNT and seed >= 0):
        raise InputError(
            f"count must be from 1 to {MAX_GALAXY_COUNT:,} and seed at least 0, "
            f"not count={count} and seed={seed}"
        )
    run, observer = open_run(out), observer or Observer()
    settings = load_settings(workers=workers, scheduler=scheduler, device="cpu")
    batch_sizes = np.diff([*range(0, count, _GALAXIES_PER_TASK), count]).tolist()

    cubes_and_limits = []
    for name in np.random.default_rng(seed).permutation(sorted(run.manifest.patches)).tolist():
        if (cube := run.open_modelled_cube(name)).calibrated:
            mag_limit = run.manifest.patches[name].mag_limit or settings.mag_limit
            cubes_and_limits.append((cube, mag_limit))
        if len(cubes_and_limits) == len(batch_sizes):
            break
    if not cubes_and_limits:
        raise InputError(f"{out} is uncalibrated, so no galaxy of a known magnitude can be added")

    task_arguments = []
    for index, batch_size in enumerate(batch_sizes):
        cube, mag_limit = cubes_and_limits[index % len(cubes_and_limits)]
        magnitude_range = mag_limit + _MAGNITUDE_OFFSETS[0], mag_limit + _MAGNITUDE_OFFSETS[1]
        task_arguments.append((cube, batch_size, magnitude_range, mag_limit, [seed, index]))
    observer.expect(_STAGE, len(task_arguments))
    tables = [TRIAL_SCHEMA.empty_table()]
    with start_workers(settings, observer) as pool:
        for table in Executor(pool).starmap(inject_galaxies, task_arguments):
            tables.append(table)
            observer.advance(_STAGE, 1)
    trials = pa.concat_tables(tables)
    if not len(trials):
        raise InputError(f"no cube of {out} has an exposed pixel")
    return trials


def tabulate_by_magnitude(trials: pa.Table) -> pa.Table:
    """Count the injected and detected galaxies of `completeness` in bins of 0.5 mag."""
    magnitudes, is_detected = trials["true_mag_r"].to_numpy(), trials["found"].to_numpy()
    edges = _compute_magnitude_edges(magnitudes)
    injected_counts, detected_counts = _count_by_bin(magnitudes, is_detected, edges)
    fractions = np.round(detected_counts / np.maximum(injected_counts, 1), 3)
    return pa.table(
        {
            "r_from": edges[:-1],
            "r_to": edges[1:],
            "added": injected_counts,
            "found": detected_counts,
            "share": pa.array(fractions, mask=injected_counts == 0),
        }
    )


def plot_completeness(trials: pa.Table) -> bytes:
    """Return a PNG of the detected fraction against magnitude, surface brightness, and both."""
    magnitudes = trials["true_mag_r"].to_numpy()
    surface_brightness = trials["true_brightness"].to_numpy()
    is_detected = trials["found"].to_numpy()
    magnitude_edges = _compute_magnitude_edges(magnitudes)
    min_brightness, max_brightness = SURFACE_BRIGHTNESS_RANGE
    brightness_edges = np.arange(min_brightness, max_brightness + 0.5, 1.0)
    magnitude_label = "True r (mag)"

    figure = Figure(figsize=(13, 4), layout="constrained")
    magnitude_axes, brightness_axes, map_axes = figure.subplots(1, 3)
    _plot_fractions(magnitude_axes, magnitudes, is_detected, magnitude_edges, "All")
    mask = surface_brightness < _HIGH_SURFACE_BRIGHTNESS
    label = f"Brighter than {_HIGH_SURFACE_BRIGHTNESS} mag/arcsec²"
    _plot_fractions(magnitude_axes, magnitudes[mask], is_detected[mask], magnitude_edges, label)
    max_magnitude = magnitude_edges[-1] - 1
    mask, label = magnitudes < max_magnitude, f"r < {max_magnitude:g}"
    _plot_fractions(
        brightness_axes, surface_brightness[mask], is_detected[mask], brightness_edges, label
    )
    for axes, x_label in (
        (magnitude_axes, magnitude_label),
        (brightness_axes, "Mean r within the half-light radius (mag/arcsec²)"),
    ):
        axes.set(xlabel=x_label, ylabel="Found", ylim=(-0.03, 1.03))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="lower left", frameon=False)

    edges = magnitude_edges, brightness_edges
    injected_counts, detected_counts = (
        np.histogram2d(magnitudes, surface_brightness, edges, weights=weights)[0]
        for weights in (None, is_detected)
    )
    fractions = detected_counts / np.ma.masked_equal(injected_counts, 0)
    mesh = map_axes.pcolormesh(*edges, fractions.T, vmin=0, vmax=1)
    map_axes.set(xlabel=magnitude_label, ylabel="Mean surface brightness (mag/arcsec²)")
    figure.colorbar(mesh, label="Found", format=PercentFormatter(1))
    figure.suptitle(f"{len(trials):,} galaxies added to the images; bars are 68% intervals")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _compute_magnitude_edges(magnitudes: np.ndarray) -> np.ndarray:
    """Return the multiples of 0.5 mag that enclose `magnitudes`."""
    return np.arange(np.floor(2 * magnitudes.min()), np.floor(2 * magnitudes.max()) + 2) / 2


def _count_by_bin(
    values: np.ndarray, is_detected: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the histograms of all the values and of the detected ones."""
    return np.histogram(values, edges)[0], np.histogram(values[is_detected], edges)[0]


def _plot_fractions(
    axes: Axes, values: np.ndarray, is_detected: np.ndarray, edges: np.ndarray, label: str
) -> None:
    from astropy.stats import binom_conf_interval

    injected_counts, detected_counts = _count_by_bin(values, is_detected, edges)
    if not (is_populated := injected_counts > 0).any():
        return
    injected_counts, detected_counts = injected_counts[is_populated], detected_counts[is_populated]
    centres = (edges[1:] + edges[:-1])[is_populated] / 2
    fractions = detected_counts / injected_counts
    errors = np.abs(binom_conf_interval(detected_counts, injected_counts) - fractions)
    axes.errorbar(centres, fractions, errors, marker="o", markersize=4, capsize=2, label=label)
