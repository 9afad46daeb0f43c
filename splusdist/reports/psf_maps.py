"""Maps of the PSF model of a few patches, with the residuals of their stars."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes

from splusdist.core.errors import SplusdistError, wrap_read_errors
from splusdist.kernels.profiles.moffat import E1, E2, LOG_FWHM
from splusdist.query.run import Run
from splusdist.reports.blocks import Chart, Section
from splusdist.reports.charts import create_axes, render_svg
from splusdist.stages.conditions import ModelledCube
from splusdist.stages.optics import sort_bands_by_depth

_MAX_MAPPED_COUNT, _MAX_OPENED_COUNT = 2, 8  # patches
_GRID_SIZE = 11
_MIN_RANGE_ARCSEC = 0.1  # of the colour scale
_ELLIPTICITY_PER_STEP = 0.15  # of a line that is as long as a step of the grid
_RESIDUAL_RANGE_PERCENT = 5
_MAX_PLOTTED_STARS = 300


def build_psf_section(run: Run) -> Section:
    """Map the deepest band of the patches with the most galaxies, if their PSF is from stars."""
    patches, charts = run.manifest.patches, list[Chart]()
    for patch in sorted(patches, key=lambda name: -patches[name].row_count)[:_MAX_OPENED_COUNT]:
        # The galleries report a cube that cannot be read.
        with suppress(SplusdistError), wrap_read_errors(patch):
            charts += _draw_patch(run.open_modelled_cube(patch))
        if len(charts) == 2 * _MAX_MAPPED_COUNT:
            break
    introduction = "The model of the deepest band, in the patches with the most galaxies."
    return Section("PSF", charts, introduction)


def _draw_patch(cube: ModelledCube) -> Iterator[Chart]:
    band, model = sort_bands_by_depth(cube)[0], cube.conditions.psf
    is_used = np.isfinite(model.star_residuals[band, :, 0])
    if not is_used.any():
        return
    name, residuals = f"{cube.field}, {cube.bands[band]}", 100 * model.star_residuals[band, is_used]
    yield Chart(
        f"{name}: seeing",
        _draw_model(cube, band),
        "Lines follow the major axis. One that reaches the next has an ellipticity of about "
        f"{_ELLIPTICITY_PER_STEP}.",
    )
    axes, shown = _create_map_axes(cube), slice(None, None, -(-is_used.sum() // _MAX_PLOTTED_STARS))
    x, y = model.star_positions[is_used][shown].T
    points = axes.scatter(x, y, c=residuals[shown, 0], cmap="RdBu_r", edgecolors="grey", lw=0.3)
    points.set_clim(-_RESIDUAL_RANGE_PERCENT, _RESIDUAL_RANGE_PERCENT)
    axes.figure.colorbar(points, ax=axes, label="Star's FWHM minus the model's (%)")
    yield Chart(
        f"{name}: residuals of the stars",
        render_svg(axes),
        f"{len(residuals):,} stars scatter by {residuals[:, 0].std():.1f}% in FWHM. A region of "
        "one colour is a variation that the model lacks.",
    )


def _draw_model(cube: ModelledCube, band: int) -> str:
    height, width = cube.shape
    y, x = (np.linspace(0, size, _GRID_SIZE) for size in (height, width))
    model = cube.conditions.psf
    shapes = np.array([[model.compute_shapes(i, j, cube.shape)[band] for i in x] for j in y])
    seeing = np.exp(shapes[..., LOG_FWHM]) * cube.pixel_scale
    margin = max(_MIN_RANGE_ARCSEC - np.ptp(seeing), 0) / 2
    levels = np.linspace(seeing.min() - margin, seeing.max() + margin, 10)
    axes = _create_map_axes(cube)
    contours = axes.contourf(x, y, seeing, levels, cmap="YlGnBu_r")
    axes.figure.colorbar(contours, ax=axes, label="FWHM (arcsec)", format="%.2f")
    ellipticity = (shapes[..., E1] + 1j * shapes[..., E2])[1:-1, 1:-1].ravel()
    half_length = abs(ellipticity) / _ELLIPTICITY_PER_STEP * min(x[1], y[1]) / 2
    offsets = half_length * np.exp(0.5j * np.angle(ellipticity))
    centres = (x[1:-1] + 1j * y[1:-1, None]).ravel()
    # NaN separates the lines of one path.
    ends = np.column_stack([centres - offsets, centres + offsets, np.nan * centres]).ravel()
    axes.plot(ends.real, ends.imag, color="#d1493f", lw=1.2)
    return render_svg(axes)


def _create_map_axes(cube: ModelledCube) -> Axes:
    axes = create_axes("x (pixels)", "y (pixels)", left_margin=0.18)
    axes.set(xlim=(0, cube.shape[1]), ylim=(0, cube.shape[0]), aspect="equal")
    axes.yaxis.set_label_coords(-0.2, 0.5)
    axes.grid(visible=False)
    return axes
