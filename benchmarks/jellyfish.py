"""The jellyfish study on simulated clusters: fluxes, directions and the search, against the truth.

python benchmarks/jellyfish.py DIRECTORY [SEED...]

The search was tuned on seeds 0 and 1, and the flags on 101 to 103. Do not tune on TEST_SEEDS.
Galaxies are detected, as in a survey. Simulations and runs are cached in DIRECTORY.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy.coordinates import SkyCoord

import splusdist
from splusdist import jellyfish
from splusdist.cli.main import main
from splusdist.core.halpha_flags import HalphaFlag
from splusdist.jellyfish.halpha.continuum import ZERO_POINT_ERROR
from splusdist.simulation.cluster import simulate_cluster
from splusdist.simulation.cluster_galaxies import EBV
from splusdist.simulation.fields import TRUTH_FILE, ZERO_POINTS_FILE

TEST_SEEDS = (201, 202, 203)
EXAMPLE_COUNT = 5
RANDOM_SEARCH_COUNT = 20  # with random examples, after one search with those of highest JClass
MATCH_RADIUS_ARCSEC = 4.0

ColumnArrays = dict[str, np.ndarray]
SearchCounts = tuple[int, int, int]  # jellyfish recovered, jellyfish expected, rows inspected


def run_study(directory: Path, seed: int) -> tuple[ColumnArrays, list[SearchCounts]]:
    """Return the truth and measurements of each catalogue row, and the counts of each search."""
    input_directory, output_directory = directory / f"sky-{seed}", directory / f"run-{seed}"
    if not (input_directory / TRUTH_FILE).exists():
        simulate_cluster(input_directory, fields=8, seed=seed, bands=("g", "r", "j0660", "i"))
    if not output_directory.exists():
        options = ["--zero-points", input_directory / ZERO_POINTS_FILE, "-o", output_directory]
        main([str(argument) for argument in ("run", input_directory, *options)])
    run, truth = splusdist.open_run(output_directory), pq.read_table(input_directory / TRUTH_FILE)
    catalogue = run.catalogue(["id", "ra", "dec", "trail_pa_r"])
    truth_rows, separations, _ = get_coordinates(catalogue).match_to_catalog_sky(
        get_coordinates(truth)
    )
    columns = {name: np.array(truth[name])[truth_rows] for name in truth.column_names}
    columns["kind"][separations.arcsec > MATCH_RADIUS_ARCSEC] = "spurious"
    columns |= {name: np.array(catalogue[name]) for name in ("id", "trail_pa_r")}

    candidates = jellyfish.candidates(run).table
    redshifts = pa.table({"id": catalogue["id"], "z": columns["z"]})
    sfr_table = jellyfish.sfr(run, redshifts, ebv=EBV).table
    for table, names in (
        (candidates, ("emitter", "tail_pa", "excess", "significance")),
        (sfr_table, sfr_table.column_names[1:]),
    ):
        columns |= {f"measured_{name}": np.array(table[name]) for name in names}

    expected_count = truth["kind"].to_pylist().count("jellyfish") - EXAMPLE_COUNT
    inspected_count = len(catalogue) // 20
    jellyfish_rows = np.flatnonzero(columns["kind"] == "jellyfish")
    rng = np.random.default_rng(seed)
    example_sets = [jellyfish_rows[np.argsort(-columns["jclass"][jellyfish_rows])[:EXAMPLE_COUNT]]]
    example_sets += [
        rng.choice(jellyfish_rows, EXAMPLE_COUNT, replace=False) for _ in range(RANDOM_SEARCH_COUNT)
    ]
    searches = []
    for example_rows in example_sets:
        examples = pa.table({"id": columns["id"][example_rows]})
        ranking = jellyfish.search(run, examples, candidates).table
        is_inspected = np.isin(columns["id"], ranking["id"][:inspected_count].to_pylist())
        recovered_count = len(set(truth_rows[jellyfish_rows[is_inspected[jellyfish_rows]]]))
        searches.append((recovered_count, expected_count, inspected_count))
    print(f"seed {seed}: {len(catalogue)} rows; recovered, expected, inspected: {searches[0]}")
    return columns, searches


def get_coordinates(table: pa.Table) -> SkyCoord:
    return SkyCoord(np.array(table["ra"]), np.array(table["dec"]), unit="deg")


def print_flux_accuracy(columns: ColumnArrays) -> None:
    flux = columns["measured_total_halpha_nii_flux"]
    error = columns["measured_total_halpha_nii_flux_err"]
    kind, true_flux = columns["kind"], columns["halpha_nii_flux"]
    is_unflagged = columns["measured_halpha_flags"] & ~int(HalphaFlag.NOT_DETECTED) == 0
    print("H-alpha + [NII], measured over true (target: within 10%)")
    is_single_disc = np.isin(kind, ("jellyfish", "spiral", "irregular"))
    groups = {name: kind == name for name in ("jellyfish", "spiral", "irregular", "merger")}
    groups["all but mergers"] = is_single_disc
    groups["of those, error under 7%"] = is_single_disc & (error < 0.07 * flux)
    subsets = {"": np.isfinite(flux), ", unflagged": np.isfinite(flux) & is_unflagged}
    for (name, group_mask), (suffix, subset_mask) in product(groups.items(), subsets.items()):
        mask = group_mask & subset_mask
        ratio, pull = flux[mask] / true_flux[mask], (flux - true_flux)[mask] / error[mask]
        print(
            f"  {name}{suffix}: median {np.median(ratio):.3f}; of {len(ratio)}, "
            f"{np.sum(abs(ratio - 1) < 0.1)} within 10%, {np.sum(abs(pull) < 1)} within 1σ "
            f"and {np.sum(abs(pull) < 2)} within 2σ; "
            f"beyond both 10% and 3σ: {ratio[(abs(ratio - 1) > 0.1) & (abs(pull) > 3)].round(2)}"
        )


def print_false_detections(columns: ColumnArrays) -> None:
    is_passive = columns["kind"] == "elliptical"
    emitter_count = np.sum(is_passive & columns["measured_emitter"].astype(bool))
    has_flux = is_passive & np.isfinite(columns["measured_halpha_nii_flux"])
    sfr_count = np.isfinite(columns["measured_sfr"][has_flux]).sum()
    print(
        f"Continuum only (target: none): {emitter_count} of {is_passive.sum()} are "
        f"emitters, and {sfr_count} of {has_flux.sum()} have an SFR"
    )
    # The simulated zero points are exact, so their contribution to the error is subtracted.
    excess = columns["measured_excess"][is_passive]
    error = excess / columns["measured_significance"][is_passive]
    pull = excess / np.sqrt(error**2 - ZERO_POINT_ERROR**2)
    print(
        f"  their excess within r90 over its noise alone: mean {np.nanmean(pull):.2f}, "
        f"{np.mean(abs(pull) < 1):.0%} within 1σ and {np.mean(abs(pull) < 2):.0%} within 2σ"
    )


def print_flag_counts(columns: ColumnArrays) -> None:
    flags = columns["measured_halpha_flags"][columns["kind"] == "jellyfish"]
    counts = {flag.name: int(np.count_nonzero(flags & flag)) for flag in HalphaFlag}
    print("Flags of jellyfish:", {name: count for name, count in counts.items() if count})


def print_direction_accuracy(columns: ColumnArrays) -> None:
    print("Jellyfish directions (target: within 20°)")
    orientations = np.array([int(field[-4:]) - 1 for field in columns["field"]]) % 4
    for name, truth_name in (("trail_pa_r", "trail_pa"), ("measured_tail_pa", "tail_pa")):
        errors_deg = abs((columns[name] - columns[truth_name] + 180) % 360 - 180)
        errors_deg[columns["kind"] != "jellyfish"] = np.nan
        counts = []
        for orientation in range(4):
            errors = errors_deg[orientations == orientation]
            counts.append(f"{np.sum(errors < 20)}/{np.isfinite(errors).sum()}")
        print(
            f"  {name}: median {np.nanmedian(errors_deg):.1f}°; "
            f"north up, mirrored, rotated, both: {counts}"
        )


def print_search_accuracy(searches: np.ndarray) -> None:
    """Print recall and purity from a (seed, search, 3) array of SearchCounts."""
    print("Search, top 5% (target: 80% of the other jellyfish)")
    for name, counts in (("five clearest", searches[:, :1]), ("five at random", searches[:, 1:])):
        recovered, expected, inspected = counts.reshape(-1, 3).T
        print(
            f"  {name}: recall {recovered.sum() / expected.sum():.1%} "
            f"(minimum {min(recovered / expected):.1%}), "
            f"purity {recovered.sum() / inspected.sum():.1%}"
        )


if __name__ == "__main__":
    results = [run_study(Path(sys.argv[1]), int(seed)) for seed in sys.argv[2:] or TEST_SEEDS]
    all_columns = {
        name: np.concatenate([columns[name] for columns, _ in results]) for name in results[0][0]
    }
    print_flux_accuracy(all_columns)
    print_false_detections(all_columns)
    print_flag_counts(all_columns)
    print_direction_accuracy(all_columns)
    print_search_accuracy(np.array([searches for _, searches in results]))
