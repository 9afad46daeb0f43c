"""The step `environment`: galaxies' positions in cluster phase space, and directions of motion."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import bdtr

from splusdist.core.errors import InputError
from splusdist.jellyfish.clusters import ClusterCoordinates, compute_cluster_coordinates
from splusdist.jellyfish.galaxies import JoinedGalaxies, TableSource
from splusdist.jellyfish.plots.canvas import round_jclass
from splusdist.jellyfish.plots.orbits import plot_phase_space, plot_sky_map
from splusdist.jellyfish.result import Result, build_nullable_booleans, build_table
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES

# Each boundary's intercepts with the axes R / R200 and |Δv| / σ.
_BOUNDARIES = {"b1": (1.2, 1.5), "b2": (0.5, 2.0)}  # Jaffé et al. 2015; Weinzirl et al. 2017
_COUNT_SCHEMA = pa.schema(
    dict.fromkeys(("cluster", "sample"), pa.string())
    | dict.fromkeys(("jclass", "infalling", "outgoing", "undecided"), pa.int64())
    | {"p_value": pa.float64()}
)


def environment(
    tables: TableSource | Sequence[TableSource],
    cluster: str | None = None,
    clusters: TableSource | None = None,
    run: Any = None,
    from_tail: bool = False,
) -> Result:
    """Compute each galaxy's phase-space position in its cluster, and whether it is infalling.

    A galaxy is infalling if `trail_pa` is within 90° of the direction to the centre. The result is
    null if `trail_pa` ± `trail_pa_err` spans that limit.

    Parameters
    ----------
    tables : table or sequence of tables
        With `id, ra, dec, z, trail_pa`; angles are in degrees.
    cluster : str, optional
        The cluster of all galaxies; by default each row's column `cluster`.
    clusters : table, optional
        Cluster definitions: `name, ra, dec, z, distance, r200, sigma`, in Mpc and km/s.
    run : path, URL or Run, optional
        Supplies the columns that `tables` lack.
    from_tail : bool
        Whether to take the motion as opposite to the `tail_pa` of `candidates`.

    Returns
    -------
    Result
        Has `r_over_r200, dv_over_sigma, in_b1, in_b2, infalling`. `tables["counts"]` is the
        paper's Table 1.
    """
    galaxies = JoinedGalaxies(tables, run, required_columns=[RA_ALIASES, DEC_ALIASES])
    if cluster is None and clusters is None and not galaxies.has_column("cluster"):
        raise InputError("name the cluster (--cluster), or add a column `cluster`")
    coordinates = compute_cluster_coordinates(galaxies, cluster, clusters)
    ra, dec = galaxies.read_positions()
    trail_pa, trail_pa_err = _read_motion_angle(galaxies, from_tail)
    angle_to_centre = abs((trail_pa - coordinates.bearing_deg + 180) % 360 - 180)
    is_infalling = angle_to_centre < 90
    is_decided = abs(angle_to_centre - 90) > np.nan_to_num(trail_pa_err)

    radius, velocity = coordinates.relative_radius, coordinates.relative_velocity
    boundary_columns = {
        f"in_{name}": build_nullable_booleans(
            abs(velocity) <= max_speed * (1 - radius / max_radius), np.isfinite(radius + velocity)
        )
        for name, (max_radius, max_speed) in _BOUNDARIES.items()
    }
    jclass = galaxies.read_jclasses()
    table = build_table(
        id=galaxies.ids,
        r_over_r200=radius,
        dv_over_sigma=velocity,
        **boundary_columns,
        infalling=build_nullable_booleans(is_infalling, is_decided),
        member=build_nullable_booleans(coordinates.is_member, coordinates.is_membership_known),
        angle_to_centre=angle_to_centre,
        cluster=coordinates.cluster_names,
        ra=ra,
        dec=dec,
        z=galaxies.read_redshifts(),
        trail_pa=trail_pa,
    )
    # The trail vector traces motion only in a jellyfish; in other galaxies it is noise.
    count_mask = ~np.isnan(ra)
    if galaxies.has_column("jclass"):
        count_mask = (jclass > 0) & ~galaxies.read_booleans("merger")
    infalling = np.where(is_decided, is_infalling, np.nan)
    counts = _count_directions(coordinates, count_mask, round_jclass(jclass), infalling)
    is_control = galaxies.read_selections() == "control"
    plots = {
        "": lambda: plot_phase_space(coordinates, jclass, is_control, _BOUNDARIES),
        "map": lambda: plot_sky_map(coordinates, table, jclass, count_mask),
    }
    source_urls = (*galaxies.source_urls, str(clusters))
    summary = _format_summary(counts, coordinates)
    return Result(table, plots, summary, {"counts": counts}, source_urls)


def _read_motion_angle(galaxies: JoinedGalaxies, from_tail: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the position angle and its error. The run's error applies only to the run's angle."""
    if from_tail:
        name = "tail_pa"
        galaxies.require_column(name)
    else:
        name = "trail_pa" if galaxies.has_column("trail_pa") else "trail_pa_r"
    angles = galaxies.read_numbers(name, -360, 360)
    if np.all(angles[angles < 0] == -99):  # among angles from 0 to 360, -99 means missing
        angles[angles < 0] = np.nan
    errors = galaxies.read_numbers(name.replace("_pa", "_pa_err"), 0)
    return (angles + (180 if from_tail else 0)) % 360, errors


def _count_directions(
    coordinates: ClusterCoordinates,
    count_mask: np.ndarray,
    jclass: np.ndarray,
    infalling: np.ndarray,
) -> pa.Table:
    """Count `infalling` (1, 0 or NaN) by cluster, sample and JClass (null for all classes)."""
    rows = []
    for cluster in coordinates.clusters:
        cluster_mask = count_mask & (coordinates.cluster_names == cluster.name)
        sample_masks = {"all": cluster_mask, "members": cluster_mask & coordinates.is_member}
        for sample, sample_mask in sample_masks.items():
            for level in [None, *np.unique(jclass[sample_mask & np.isfinite(jclass)])]:
                mask = sample_mask if level is None else sample_mask & (jclass == level)
                keys = {"cluster": cluster.name, "sample": sample, "jclass": level}
                rows.append(keys | _run_binomial_test(infalling[mask]))
    return pa.Table.from_pylist(rows, _COUNT_SCHEMA)


def _run_binomial_test(infalling: np.ndarray) -> dict[str, Any]:
    """Return the counts, and the two-sided p-value for an infalling fraction of ½."""
    infalling_count, outgoing_count = int(np.sum(infalling == 1)), int(np.sum(infalling == 0))
    decided_count = infalling_count + outgoing_count
    p_value = None
    if decided_count:
        p_value = min(2 * bdtr(min(infalling_count, outgoing_count), decided_count, 0.5), 1.0)
    return {
        "infalling": infalling_count,
        "outgoing": outgoing_count,
        "undecided": len(infalling) - decided_count,
        "p_value": p_value,
    }


def _format_summary(counts: pa.Table, coordinates: ClusterCoordinates) -> str:
    sentences = [
        f"{row['cluster']}: {row['infalling']} infalling, {row['outgoing']} outgoing, "
        f"{row['undecided']} undecided"
        + (f" (p = {row['p_value']:.2g})." if row["p_value"] is not None else ".")
        for row in counts.to_pylist()
        if row["sample"] == "all" and row["jclass"] is None
    ]
    is_non_member = coordinates.is_membership_known & ~coordinates.is_member
    sentences.append(f"{is_non_member.sum():,} of {len(is_non_member):,} are not members.")
    return " ".join(sentences)
