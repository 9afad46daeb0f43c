"""Montages of galaxy images and of H-alpha maps."""

import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from astropy.io import fits
from astropy.wcs import WCS
from scipy.ndimage import gaussian_filter

from splusdist.jellyfish.halpha.panels import INPUT_COLUMNS, read_tail_stamp
from splusdist.jellyfish.plots.canvas import create_figure
from splusdist.kernels.image.noise import estimate_median_and_sigma
from splusdist.rendering.colour import compute_sky_axes, orient_north_up
from splusdist.rendering.halpha import render_halpha_image

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMN_COUNT = 6
_MAX_UNCERTAIN_GALAXIES, _MAX_RANKED_GALAXIES = 8, 24
_PANEL_SIZE_INCHES = 2.0
_MAX_ID_LENGTH = 34
_CONTOUR_SIGMA, _CONTOUR_SMOOTHING_PX = 4.0, 2.0

PanelTitle = tuple[str, str]  # a galaxy's id, and a caption


def _create_panels(
    titles: Sequence[PanelTitle], column_count: int
) -> tuple["Figure", list["Axes"]]:
    row_count = math.ceil(len(titles) / column_count) or 1
    figure = create_figure(
        _PANEL_SIZE_INCHES * column_count, (_PANEL_SIZE_INCHES + 0.3) * row_count, auto_layout=False
    )
    figure.subplots_adjust(0.01, 0.03 / row_count, 0.99, 1 - 0.16 / row_count, 0.04, 0.2)
    panels = []
    for index, (id, caption) in enumerate(titles, 1):
        axes = figure.add_subplot(row_count, column_count, index, xticks=[], yticks=[])
        axes.set_title(f"{id[-_MAX_ID_LENGTH:]}\n{caption}", fontsize=7, parse_math=False)
        panels.append(axes)
    return figure, panels


def _plot_montage(
    run: Any, titles: list[PanelTitle], column_count: int, highlighted_indices: Sequence[int]
) -> "Figure":
    figure, panels = _create_panels(titles, column_count)
    galaxies = run.rows([id for id, _ in titles], [*INPUT_COLUMNS, "patch"]).to_pylist()
    patches = filter(run.published.has_cube, {galaxy["patch"] for galaxy in galaxies} - {None})
    cubes = {patch: run.open_modelled_cube(patch) for patch in patches}
    for index, (axes, galaxy) in enumerate(zip(panels, galaxies, strict=True)):
        if cube := cubes.get(galaxy["patch"]):
            profiles = cube.get_moffat_profiles(galaxy["x"], galaxy["y"])
            image = render_halpha_image(read_tail_stamp(cube, galaxy), cube.bands, cube, profiles)
            sky_axes = compute_sky_axes(cube.wcs, galaxy["x"], galaxy["y"])
            axes.imshow(orient_north_up(image, sky_axes))
        if index in highlighted_indices:
            axes.spines[:].set(color="red", linewidth=2.5)
    return figure


def plot_neighbours(run: Any, classes: pa.Table, pairs: pa.Table, k: int) -> "Figure":
    """Plot one row for each of the first uncertain galaxies: itself in red, then `k` neighbours."""
    rows_by_id, titles = {row["id"]: row for row in classes.to_pylist()}, []
    for index, pair in enumerate(pairs.slice(0, k * _MAX_UNCERTAIN_GALAXIES).to_pylist()):
        if index % k == 0:
            row = rows_by_id[pair["id"]]
            change = " → ".join(
                "none" if jclass is None else f"{jclass:.2g}"
                for jclass in (row["jclass"], row["jclass_recalibrated"])
            )
            titles.append((pair["id"], f"JClass {change}"))
        caption = f"JClass {pair['neighbour_jclass']:g}, similarity {pair['similarity']:.2f}"
        titles.append((pair["neighbour"], caption))
    figure = _plot_montage(run, titles, k + 1, range(0, len(titles), k + 1))
    if not titles:
        figure.suptitle("No uncertain galaxy has neighbours to show")
    return figure


def plot_ranking(run: Any, example_ids: list[str], ranking: pa.Table) -> "Figure":
    """Plot the examples in red, then the top rows of `ranking`."""
    example_titles = [(id, "example") for id in example_ids[:_COLUMN_COUNT]]
    top_rows = ranking.slice(0, _MAX_RANKED_GALAXIES + _COLUMN_COUNT - len(example_titles))
    ranked_titles = [
        (row["id"], f"{row['rank']}: score {row['score'] or 0:.1f}") for row in top_rows.to_pylist()
    ]
    titles = example_titles + ranked_titles
    return _plot_montage(run, titles, _COLUMN_COUNT, range(len(example_titles)))


def plot_line_maps(fits_by_id: dict[str, bytes]) -> "Figure":
    """Plot binned maps north up, with r90, and contours of emission that a large bin dilutes."""
    from matplotlib.colors import AsinhNorm

    figure, panels = _create_panels([(id, "") for id in fits_by_id], _COLUMN_COUNT)
    norm = AsinhNorm(2.0, vmin=-1, vmax=100)
    for axes, content in zip(panels, fits_by_id.values(), strict=True):
        brightness, significance, regions = _read_line_map(content)
        image = axes.imshow(np.where(regions > 0, brightness, np.nan), "magma", norm)
        axes.contour(regions == 1, [0.5], colors="cyan", linewidths=0.6)
        axes.contour(significance * (regions > 0), [_CONTOUR_SIGMA], colors="white", linewidths=0.5)
        y, x = np.nonzero(regions)
        half_size = max(np.ptp(x), np.ptp(y)) / 2 + 2
        centre_x, centre_y = (x.min() + x.max()) / 2, (y.min() + y.max()) / 2
        axes.set_xlim(centre_x - half_size, centre_x + half_size)
        axes.set_ylim(centre_y + half_size, centre_y - half_size)
    figure.subplots_adjust(right=0.95)
    colour_bar = figure.colorbar(image, ax=panels, fraction=0.03, pad=0.01, shrink=0.7, format="%g")
    colour_bar.set_label("H-alpha + [NII] (10⁻¹⁷ erg/s/cm²/arcsec²)")
    colour_bar.set_ticks([0, 3, 10, 30, 100])
    return figure


def _read_line_map(content: bytes) -> list[np.ndarray]:
    """Return the binned surface brightness, the smoothed line in σ and the regions, north up."""
    with fits.open(io.BytesIO(content)) as hdus:
        wcs, regions = WCS(hdus[0].header), hdus["REGION"].data
        brightness = 1e17 * hdus[0].data / wcs.proj_plane_pixel_area().to_value("arcsec2")
        significance = gaussian_filter(1e17 * hdus["UNBINNED"].data, _CONTOUR_SMOOTHING_PX)
    significance /= estimate_median_and_sigma(significance[regions != 1])[1] or np.inf
    diagonal = int(np.hypot(*regions.shape))  # padded to this size, no rotation crops the map
    padding = [((diagonal - length) // 2, (diagonal - length + 1) // 2) for length in regions.shape]
    sky_axes = compute_sky_axes(wcs, 0, 0)
    return [
        orient_north_up(np.pad(image, padding), sky_axes)
        for image in (brightness, significance, regions)
    ]
