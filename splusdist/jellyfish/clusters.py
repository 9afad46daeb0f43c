"""Galaxy cluster definitions, and the phase-space coordinates of galaxies within them."""

from typing import NamedTuple

import numpy as np
from astropy.coordinates import angular_separation, position_angle

from splusdist.core.errors import InputError
from splusdist.derived.distances import SPEED_OF_LIGHT_KM_S
from splusdist.jellyfish.galaxies import (
    JoinedGalaxies,
    TableSource,
    factorize_strings,
    load_table,
    parse_ids,
)
from splusdist.tables.parsing import parse_bounded_numbers
from splusdist.tables.positions import DEC_ALIASES, RA_ALIASES, read_positions

MAX_MEMBER_RADIUS_R200 = 5.0  # the turnaround radius
_MAX_MEMBER_VELOCITY_SIGMA = 3.0


class GalaxyCluster(NamedTuple):
    name: str
    ra: float
    dec: float
    z: float
    distance: float  # Mpc
    r200: float  # Mpc
    sigma: float  # km/s


_BUILT_IN_CLUSTERS = (  # Table 2 of Gondhalekar et al. 2024
    GalaxyCluster("Antlia", 157.5125, -35.3233, 0.009, 39.8, 0.887, 591.0),
    GalaxyCluster("Fornax", 54.6212, -35.4507, 0.0046, 19.9, 0.7, 370.0),
    GalaxyCluster("Hydra", 159.0865, -27.5629, 0.012, 50.0, 1.4, 690.0),
)
_NAME_COLUMNS = ("name", "cluster")
# These admit any real cluster, but reject a velocity in place of z, or kpc in place of Mpc.
_COLUMN_RANGES = {
    ("redshift", "z"): (-0.01, 2.0),
    ("distance",): (0.1, 2e4),
    ("r200",): (0.01, 10.0),
    ("sigma", "sigma_v"): (10.0, 5000.0),
}


class ClusterCoordinates(NamedTuple):
    """Each galaxy's coordinates in its cluster; NaN where the cluster or redshift is unknown."""

    clusters: list[GalaxyCluster]  # the distinct clusters of these galaxies
    cluster_names: np.ndarray
    distance_mpc: np.ndarray  # of the cluster
    relative_radius: np.ndarray  # projected, over R200
    relative_velocity: np.ndarray  # over σ, by Eq. 3
    bearing_deg: np.ndarray  # of the centre from the galaxy, east of north

    @property
    def is_member(self) -> np.ndarray:
        is_inside = self.relative_radius <= MAX_MEMBER_RADIUS_R200
        return is_inside & (abs(self.relative_velocity) <= _MAX_MEMBER_VELOCITY_SIGMA)

    @property
    def is_membership_known(self) -> np.ndarray:
        is_outside = self.relative_radius > MAX_MEMBER_RADIUS_R200
        return is_outside | np.isfinite(self.relative_velocity + self.relative_radius)


def read_clusters(definitions: TableSource) -> list[GalaxyCluster]:
    """Read a table with the columns `name, ra, dec, z, distance, r200, sigma`."""
    table = load_table(definitions, _NAME_COLUMNS, RA_ALIASES, DEC_ALIASES, *_COLUMN_RANGES)
    columns = [
        parse_bounded_numbers(table, aliases, *limits) for aliases, limits in _COLUMN_RANGES.items()
    ]
    for aliases, values in zip(_COLUMN_RANGES, columns, strict=True):
        if np.isnan(values).any():
            row = int(np.isnan(values).argmax())
            raise table.make_row_error(row, f"{table.find_column(aliases)} is blank")
    names = parse_ids(table, _NAME_COLUMNS)
    return list(map(GalaxyCluster, names, *read_positions(table), *columns))


def compute_cluster_coordinates(
    galaxies: JoinedGalaxies, cluster_name: str | None, definitions: TableSource | None
) -> ClusterCoordinates:
    """Compute each galaxy's projected radius, velocity and bearing in its cluster.

    The cluster is `cluster_name`, else the row's column `cluster`, else the only cluster of
    `definitions`. A cluster in `definitions` overrides the built-in one of the same name.
    """
    clusters, cluster_indices = _assign_clusters(galaxies, cluster_name, definitions)
    parameter_count = len(GalaxyCluster._fields) - 1
    parameters = [cluster[1:] if cluster else [np.nan] * parameter_count for cluster in clusters]
    row_parameters = np.reshape(parameters, (-1, parameter_count))[cluster_indices]
    ra, dec, z, distance_mpc, r200_mpc, sigma_km_s = row_parameters.T
    names = np.array([cluster.name if cluster else "" for cluster in clusters], str)
    endpoints_rad = np.radians([*galaxies.read_positions(), ra, dec])
    separation_rad = angular_separation(*endpoints_rad)
    velocity_km_s = SPEED_OF_LIGHT_KM_S * (galaxies.read_redshifts() - z) / (1 + z)
    return ClusterCoordinates(
        clusters=sorted({cluster for cluster in clusters if cluster}),
        cluster_names=names[cluster_indices],
        distance_mpc=distance_mpc,
        relative_radius=separation_rad * distance_mpc / r200_mpc,
        relative_velocity=velocity_km_s / sigma_km_s,
        bearing_deg=np.where(separation_rad > 1e-9, position_angle(*endpoints_rad).deg, np.nan),
    )


def _assign_clusters(
    galaxies: JoinedGalaxies, cluster_name: str | None, definitions: TableSource | None
) -> tuple[list[GalaxyCluster | None], np.ndarray]:
    """Return the cluster of each distinct name (None if blank), and each row's index into them."""
    user_clusters = [] if definitions is None else read_clusters(definitions)
    clusters_by_name = {
        cluster.name.lower(): cluster for cluster in (*_BUILT_IN_CLUSTERS, *user_clusters)
    }
    hint = f"choose among {', '.join(cluster.name for cluster in clusters_by_name.values())}"
    if cluster_name is None and user_clusters and not galaxies.has_column("cluster"):
        if len(user_clusters) > 1:
            raise InputError(f"name the cluster (--cluster) or add a column `cluster`: {hint}")
        cluster_name = user_clusters[0].name
    if cluster_name is None:
        distinct_names, cluster_indices = factorize_strings(galaxies.read_text("cluster"))
        names = distinct_names.to_pylist()
    else:
        names, cluster_indices = [cluster_name], np.zeros(len(galaxies), int)
    clusters = [clusters_by_name.get(name.strip().lower()) for name in names]
    for index, (name, cluster) in enumerate(zip(names, clusters, strict=True)):
        if cluster is None and (name or cluster_name is not None):
            message = f"unknown cluster {name!r}: {hint}, or define it (--clusters)"
            if cluster_name is not None:
                raise InputError(message)
            row = int(np.argmax(cluster_indices == index))
            raise galaxies.make_row_error("cluster", row, message)
    return clusters, cluster_indices
