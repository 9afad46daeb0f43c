"""Draw the bias and scatter of `measure` against magnitude, size and seeing, for the docs.

python -m benchmarks.kernels.validation --seed 1 --count 100
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import splusdist
from benchmarks.mocks import PIXEL_SCALE, simulate_mocks
from benchmarks.scoring import build_parser, get_column

# Each axis: its values, and a function from a value to mock parameters.
AXES = {
    'r magnitude (seeing 1.4")': (
        (14, 15, 16, 17, 18, 19, 19.5),
        lambda mag: {"mag": mag, "fwhm": 1.4},
    ),
    'half-light radius in arcsec (r = 16.5, seeing 1.4")': (
        (1, 2, 3, 5, 8, 12),
        lambda arcsec: {"mag": 16.5, "fwhm": 1.4, "rhalf": arcsec / PIXEL_SCALE},
    ),
    "seeing in arcsec (r = 16.5)": (
        (1.0, 1.4, 1.8, 2.2, 2.6),
        lambda fwhm: {"mag": 16.5, "fwhm": fwhm},
    ),
}
# Statistics that no formula predicts are compared with the same galaxy under these conditions.
IDEAL_OPTIONS = {"mag": 8, "rhalf": 20, "fwhm": 0.6}
FIGURES = {
    "fits": ("mag", "sersic_mag", "sersic_n", "sersic_rhalf", "sersic_ellip", "rpetro_ellip"),
    "statistics": ("concentration", "c2", "gini", "m20", "entropy", "smoothness"),
    "asymmetry": ("asymmetry", "asymmetry_debiased", "outer_asymmetry", "rms_asymmetry2"),
}
RELATIVE_QUANTITIES = ("sersic_n", "sersic_rhalf", "rpetro_ellip")


def measure_sample(seed, count, **mock_options):
    """Measure mocks with automatic masks; the key "noise_free" has the results without noise."""
    rows = []
    for mock in simulate_mocks(seed, count, correlated=True, **mock_options):
        noise_free = measure_normalised(mock, mock.galaxy, mock.segmentation)
        noise_free["asymmetry_debiased"] = noise_free["asymmetry"]  # which is what it estimates
        rows.append(measure_normalised(mock, mock.image) | {"noise_free": noise_free})
    return rows


def measure_normalised(mock, image, segmentation=None):
    """Measure `image`, with radii and magnitudes relative to the true values."""
    row = splusdist.measure(image, mock.psf, mock.sigma, segmentation, mock.mask)
    radii = {name: row[name] / mock.truth["rhalf"] for name in ("sersic_rhalf", "rpetro_ellip")}
    mags = {name: row[name] - mock.truth["mag"] for name in ("mag", "sersic_mag")}
    return row | radii | mags | {"truth": mock.truth}


def sweep_axes(seed, count, **galaxy_options):
    """Return the reference values, and the measurements at each point of each axis."""
    reference = [
        row
        | {"mag": 0, "sersic_mag": 0, "sersic_rhalf": 1, "asymmetry_debiased": row["asymmetry"]}
        | {"sersic_n": row["truth"]["n"], "sersic_ellip": row["truth"]["ellip"]}
        for row in measure_sample(seed, count, **IDEAL_OPTIONS, **galaxy_options)
    ]
    return reference, {
        label: [
            measure_sample(seed, count, **get_options(point), **galaxy_options) for point in points
        ]
        for label, (points, get_options) in AXES.items()
    }


def compute_errors(name, samples, reference):
    """Return the (point, galaxy) errors of one quantity."""
    true_values = get_column(reference, name)
    differences = np.array([get_column(rows, name) - true_values for rows in samples])
    return differences / true_values if name in RELATIVE_QUANTITIES else differences


def draw_figure(path, names, reference, sweeps):
    figure, panels = plt.subplots(len(names), 3, figsize=(10, 1.5 * len(names) + 0.4), sharex="col")
    for name, row_of_panels in zip(names, panels, strict=True):
        row_of_panels[0].set_ylabel(
            f"{name}\n{'relative error' if name in RELATIVE_QUANTITIES else 'error'}"
        )
        for (label, samples), panel in zip(sweeps.items(), row_of_panels, strict=True):
            points, noisy = AXES[label][0], compute_errors(name, samples, reference)
            low, median, high = np.nanpercentile(noisy, (16, 50, 84), axis=1)
            noise_free = [[row["noise_free"] for row in rows] for rows in samples]
            panel.axhline(0, color="black", linewidth=0.6)
            panel.fill_between(points, low, high, alpha=0.25, linewidth=0)
            panel.plot(points, median, marker="o", markersize=3, label="as observed")
            noise_free_median = np.nanmedian(compute_errors(name, noise_free, reference), axis=1)
            panel.plot(points, noise_free_median, "--", linewidth=1, label="without noise")
            panel.grid(alpha=0.3)
            panel.set_xlabel(label if name == names[-1] else "")
            print(f"{name:<19}{label.split()[0]:<11}", end="")
            for point, bias, scatter, null_count in zip(
                points, median, (high - low) / 2, np.isnan(noisy).sum(axis=1), strict=True
            ):
                print(
                    f"  {point}: {bias:+.3f}±{scatter:.3f}",
                    f"({null_count} null)" * bool(null_count),
                    end="",
                )
            print()
    panels[0, 0].legend()
    figure.align_ylabels()
    figure.tight_layout()
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(32).save(path, optimize=True)


if __name__ == "__main__":
    parser = build_parser(__doc__, count=100)
    parser.add_argument("--out", type=Path, default=Path("docs/figures"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    plt.rcParams["font.size"] = 8
    symmetric, lopsided = (
        sweep_axes(args.seed, args.count),
        sweep_axes(args.seed, args.count, n=1, lopsided=True),
    )
    for title, names in FIGURES.items():
        sample = lopsided if title == "asymmetry" else symmetric
        draw_figure(args.out / f"validation-{title}.png", names, *sample)
    for label, samples in symmetric[1].items():
        fractions = (f"{np.mean(get_column(rows, 'flags') != 0):.0%}" for rows in samples)
        print(f"flagged, by {label}:", dict(zip(AXES[label][0], fractions, strict=True)))
