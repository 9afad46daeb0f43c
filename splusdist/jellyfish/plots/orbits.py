"""Plots of galaxies in their clusters: phase space, and a sky map with directions of motion."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from astropy.coordinates import position_angle

from splusdist.jellyfish.clusters import MAX_MEMBER_RADIUS_R200, ClusterCoordinates, GalaxyCluster
from splusdist.jellyfish.plots.canvas import add_legend, create_figure, iterate_jclass_groups

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_SPEED_SIGMA = 6.0  # faster galaxies are plotted at this value
_MAX_MAP_RADIUS_R200 = 4 * MAX_MEMBER_RADIUS_R200
_MAX_PANEL_COLUMNS = 3
_MARKER_LABELS = {"s": "control", "x": "not a member", "^": f"beyond {_MAX_SPEED_SIGMA:g}σ"}


def _iterate_cluster_panels(
    figure: "Figure", coordinates: ClusterCoordinates
) -> Iterator[tuple["Axes", GalaxyCluster, np.ndarray]]:
    """Yield the axes, definition and row mask of each cluster; then add that panel's legend."""
    column_count = min(len(coordinates.clusters), _MAX_PANEL_COLUMNS) or 1
    row_count = math.ceil(len(coordinates.clusters) / column_count) or 1
    figure.set_size_inches(7.4 * column_count, 5.6 * row_count)
    for index, cluster in enumerate(coordinates.clusters, 1):
        axes = figure.add_subplot(row_count, column_count, index)
        axes.set_title(cluster.name, parse_math=False)
        yield axes, cluster, coordinates.cluster_names == cluster.name
        add_legend(axes, loc="upper left", bbox_to_anchor=(1, 1))  # loc="best" is slow


def plot_phase_space(
    coordinates: ClusterCoordinates,
    jclass: np.ndarray,
    is_control: np.ndarray,
    boundaries: dict[str, tuple[float, float]],
) -> "Figure":
    """Plot |Δv| / σ against R / R200. Each of `boundaries` is a line's two axis intercepts."""
    figure = create_figure(1, 1)
    radius = coordinates.relative_radius
    speed = np.minimum(abs(coordinates.relative_velocity), _MAX_SPEED_SIGMA)
    markers = np.select(
        [speed == _MAX_SPEED_SIGMA, ~coordinates.is_member, is_control], ["^", "x", "s"], "o"
    )
    for axes, _, cluster_mask in _iterate_cluster_panels(figure, coordinates):
        cluster_rows = np.flatnonzero(cluster_mask & np.isfinite(speed))
        for indices, label, colour in iterate_jclass_groups(jclass[cluster_rows]):
            class_rows = cluster_rows[indices]
            for marker in "osx^":
                rows = class_rows[markers[class_rows] == marker]
                legend_label = label if marker == "o" else None
                axes.plot(radius[rows], speed[rows], marker, color=colour, label=legend_label)
        for marker in np.intersect1d(markers[cluster_rows], list(_MARKER_LABELS)):
            axes.plot([], [], marker, color="black", label=_MARKER_LABELS[marker])
        for (name, intercepts), style in zip(boundaries.items(), (":", "--"), strict=True):
            max_radius, max_speed = intercepts
            axes.plot((0, max_radius), (max_speed, 0), style, color="black", label=name.upper())
        axes.set(xlabel="$R_p / R_{200}$", ylabel=r"$|\Delta V_{los}| / \sigma_v$")
        axes.set(xlim=(0, None), ylim=(0, None))
    return figure


def plot_sky_map(
    coordinates: ClusterCoordinates, table: pa.Table, jclass: np.ndarray, arrow_mask: np.ndarray
) -> "Figure":
    """Plot the table of `environment` on the sky, with east to the left.

    The rows of `arrow_mask` get an arrow for their motion, translucent where `infalling` is null.
    """
    figure = create_figure(1, 1)
    is_decided = np.array(table["infalling"].is_valid())
    ra, dec, trail_pa = (np.radians(table[name]) for name in ("ra", "dec", "trail_pa"))
    for axes, cluster, cluster_mask in _iterate_cluster_panels(figure, coordinates):
        mask = cluster_mask & ~(coordinates.relative_radius > _MAX_MAP_RADIUS_R200)
        azimuth = position_angle(*np.radians([cluster.ra, cluster.dec]), ra[mask], dec[mask]).rad
        r200_deg = np.degrees(cluster.r200 / cluster.distance)
        separation_deg = r200_deg * coordinates.relative_radius[mask]
        east, north = separation_deg * np.sin(azimuth), separation_deg * np.cos(azimuth)
        # Measured from the line to the centre, which is straight in this projection.
        heading = azimuth + np.pi + trail_pa[mask] - np.radians(coordinates.bearing_deg[mask])
        has_arrow = arrow_mask[mask] & ~np.isnan(heading)
        for rows, label, colour in iterate_jclass_groups(jclass[mask]):
            axes.plot(east[rows], north[rows], "o", color=colour, markersize=3, label=label)
            for alpha_mask, alpha in ((is_decided[mask], 1.0), (~is_decided[mask], 0.3)):
                arrow_rows = rows[(has_arrow & alpha_mask)[rows]]
                axes.quiver(
                    east[arrow_rows],
                    north[arrow_rows],
                    -np.sin(heading[arrow_rows]),
                    np.cos(heading[arrow_rows]),
                    color=colour,
                    alpha=alpha,
                    scale=16,
                    width=0.005,
                )
        circle = r200_deg * np.exp(2j * np.pi * np.linspace(0, 1, 99))
        axes.plot(circle.real, circle.imag, "--", color="firebrick", linewidth=0.8, label="R200")
        axes.plot(0, 0, "+", color="black", markersize=12)
        axes.set(xlabel="east of the centre (deg)", ylabel="north of the centre (deg)")
        axes.set_aspect("equal", "datalim")
        axes.margins(0.08)
        axes.invert_xaxis()
    return figure
