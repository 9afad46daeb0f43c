"""Elliptical apertures, image moments and curves of growth. Lengths are in pixels."""

import math
from typing import NamedTuple

import numpy as np

from splusdist.kernels.jit import Image, Mask, Vector, f32, kernel

PETROSIAN_RATIO = 0.2  # η: ring brightness over mean enclosed brightness
PIXEL_VARIANCE = 1 / 12  # of a uniform distribution over one pixel

_MAX_ELONGATION = 20
_MIN_CHORDS_PER_SEMI_AXIS = 24
_MAX_CHORDS_PER_ROW = 16
_MIN_CHORDS_PER_END_ROW = 4
_MIN_RING_AREA = 1e-6
_MAX_ROOT_ITERATIONS = 30
_RADIUS_TOLERANCE = 1e-3
_PETROSIAN_SCAN_STEPS = 99
_FRACTION_SCAN_STEPS = 8
_PLATEAU_SCAN_STEPS = 16


class Ellipse(NamedTuple):
    """A family of concentric ellipses. The radius of a member is its semi-major axis."""

    x: float
    y: float
    elongation: float = 1.0  # major over minor axis
    theta: float = 0.0  # of the major axis, in radians from +x towards +y

    def to_circle(self) -> "Ellipse":
        """Return the family of circles with the same centre."""
        return Ellipse(self.x, self.y)

    def translate(self, dx: float, dy: float) -> "Ellipse":
        """Return a copy whose centre is shifted by (`dx`, `dy`)."""
        return Ellipse(self.x + dx, self.y + dy, self.elongation, self.theta)

    def get_bounding_box(self, radius: float, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Return the (rows, columns) that contain the ellipse of `radius`, clipped to `shape`."""
        cos, sin, minor = math.cos(self.theta), math.sin(self.theta), radius / self.elongation
        dx, dy = math.hypot(radius * cos, minor * sin), math.hypot(radius * sin, minor * cos)
        return (
            slice(max(int(self.y - dy), 0), max(min(int(self.y + dy) + 2, shape[0]), 0)),
            slice(max(int(self.x - dx), 0), max(min(int(self.x + dx) + 2, shape[1]), 0)),
        )

    def compute_area(self, radius: float) -> float:
        """Return the area of the ellipse of `radius`."""
        return math.pi * radius**2 / self.elongation


@kernel
def compute_quadratic_form(ellipse: Ellipse) -> tuple[float, float, float]:
    """Return (a, b, c) such that radius² = a dx² + 2 b dx dy + c dy²."""
    cos, sin, stretch = math.cos(ellipse.theta), math.sin(ellipse.theta), ellipse.elongation**2
    return cos**2 + stretch * sin**2, (1 - stretch) * cos * sin, sin**2 + stretch * cos**2


@kernel
def compute_radii(ellipse: Ellipse, ny: int, nx: int) -> Image:
    """Return the elliptical radius of each pixel of an (`ny`, `nx`) image."""
    a, b, c = compute_quadratic_form(ellipse)
    dx = np.empty(nx, f32)
    for x in range(nx):
        dx[x] = x - ellipse.x
    radii = np.empty((ny, nx), f32)
    for y in range(ny):
        linear, constant = f32(2 * b * (y - ellipse.y)), f32(c * (y - ellipse.y) ** 2)
        row = radii[y]
        for x in range(nx):
            row[x] = np.sqrt(abs((f32(a) * dx[x] + linear) * dx[x] + constant))
    return radii


def select_aperture_pixels(
    ellipse: Ellipse, radius: float, shape: tuple[int, ...]
) -> tuple[tuple[slice, slice], Mask]:
    """Select the pixels of an image of `shape` whose centres are inside an ellipse.

    Returns
    -------
    box
        The (rows, columns) of the ellipse's bounding box.
    mask
        True on the selected pixels, with the shape of `box`.
    """
    rows, columns = box = ellipse.get_bounding_box(radius, shape)
    ny, nx = max(rows.stop - rows.start, 0), max(columns.stop - columns.start, 0)
    return box, compute_radii(ellipse.translate(-columns.start, -rows.start), ny, nx) <= radius


@kernel
def _sum_raw_moments(image: Image, region: Mask) -> tuple[float, ...]:
    """Return the sums of I, I x, I y, I x², I x y and I y² over `region`."""
    total = sx = sy = sxx = sxy = syy = 0.0
    for y in range(image.shape[0]):
        row_total = row_x = row_xx = 0.0
        for x in range(image.shape[1]):
            value = np.float64(image[y, x]) * region[y, x]
            row_total += value
            row_x += value * x
            row_xx += value * x * x
        total, sx, sy = total + row_total, sx + row_x, sy + row_total * y
        sxx, sxy, syy = sxx + row_xx, sxy + row_x * y, syy + row_total * y * y
    return total, sx, sy, sxx, sxy, syy


class Moments(NamedTuple):
    """The flux of a region, its centroid, and its second central moments."""

    flux: float
    x: float
    y: float
    xx: float
    xy: float
    yy: float

    @classmethod
    def from_image(cls, image: Image, region: Mask) -> "Moments":
        """Measure `image` within `region`. All but the flux are NaN unless it is positive."""
        flux, *sums = _sum_raw_moments(np.ascontiguousarray(image), np.ascontiguousarray(region))
        x, y, xx, xy, yy = (value / flux if flux > 0 else math.nan for value in sums)
        return cls(flux, x, y, xx - x * x, xy - x * y, yy - y * y)

    def to_ellipse(self, centre: Ellipse | None = None) -> Ellipse:
        """Return the ellipse of the second moments about `centre`, by default the centroid."""
        x, y = (self.x, self.y) if centre is None else (centre.x, centre.y)
        dx, dy = self.x - x, self.y - y
        xx, xy, yy = self.xx + dx * dx, self.xy + dx * dy, self.yy + dy * dy
        mean, half_difference = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
        # Noise can make an eigenvalue smaller than the variance of a single pixel.
        major = max(mean + half_difference, PIXEL_VARIANCE)
        minor = max(abs(mean - half_difference), PIXEL_VARIANCE, major / _MAX_ELONGATION**2)
        return Ellipse(x, y, math.sqrt(max(major / minor, 1)), math.atan2(2 * xy, xx - yy) / 2)


@kernel
def _accumulate_rows(image: Image) -> Vector:
    """Return (ny, nx + 2) prefix sums of each row: a zero first, and the total repeated last."""
    ny, nx = image.shape
    row_sums = np.empty((ny, nx + 2))
    for y in range(ny):
        total = row_sums[y, 0] = 0.0
        for x in range(nx):
            total += image[y, x]
            row_sums[y, x + 1] = total
        row_sums[y, nx + 1] = total
    return row_sums


@kernel
def _integrate_aperture(row_sums: Vector, ellipse: Ellipse, radius: float) -> tuple[float, float]:
    """Return the enclosed flux and area, from thin horizontal chords, in O(`radius`) time."""
    ny, nx = row_sums.shape[0], row_sums.shape[1] - 2
    a, b, _ = compute_quadratic_form(ellipse)
    half_height = radius * math.sqrt(a) / ellipse.elongation
    half_width, shear, centre_x = radius / math.sqrt(a), b / a, ellipse.x + 0.5
    if half_height <= 0:
        return 0.0, 0.0
    chords_per_row = min(int(_MIN_CHORDS_PER_SEMI_AXIS / half_height) + 1, _MAX_CHORDS_PER_ROW)
    flux = area = 0.0
    first_row = math.floor(ellipse.y - half_height + 0.5)
    last_row = math.floor(ellipse.y + half_height + 0.5)
    for y in range(max(first_row, 0), min(last_row + 1, ny)):
        min_dy = max(y - 0.5 - ellipse.y, -half_height)
        max_dy = min(y + 0.5 - ellipse.y, half_height)
        # The chord length changes fastest in the first and last rows.
        chord_count = (
            chords_per_row
            if first_row + 1 < y < last_row - 1
            else max(chords_per_row, _MIN_CHORDS_PER_END_ROW)
        )
        step = (max_dy - min_dy) / chord_count
        for k in range(chord_count):
            dy = min_dy + (k + 0.5) * step
            half_chord = half_width * math.sqrt(max(1 - (dy / half_height) ** 2, 0.0))
            left = min(max(centre_x - shear * dy - half_chord, 0.0), nx)
            right = min(max(centre_x - shear * dy + half_chord, 0.0), nx)
            i, j = int(left), int(right)
            left_sum = row_sums[y, i] + (left - i) * (row_sums[y, i + 1] - row_sums[y, i])
            right_sum = row_sums[y, j] + (right - j) * (row_sums[y, j + 1] - row_sums[y, j])
            flux += step * (right_sum - left_sum)
            area += step * (right - left)
    return flux, area


@kernel
def _integrate_apertures(row_sums: Vector, ellipse: Ellipse, radii: Vector) -> Vector:
    curve = np.empty((2, radii.size))
    for k in range(radii.size):
        curve[0, k], curve[1, k] = _integrate_aperture(row_sums, ellipse, radii[k])
    return curve


@kernel
def _compute_ring_mean(row_sums: Vector, ellipse: Ellipse, radius: float) -> float:
    inner_flux, inner_area = _integrate_aperture(row_sums, ellipse, radius - 0.5)
    outer_flux, outer_area = _integrate_aperture(row_sums, ellipse, radius + 0.5)
    has_area = outer_area > inner_area + _MIN_RING_AREA
    return (outer_flux - inner_flux) / (outer_area - inner_area) if has_area else np.nan


@kernel
def _compute_residual(
    row_sums: Vector, ellipse: Ellipse, radius: float, target_flux: float
) -> float:
    """Evaluate the function whose root is the radius that encloses `target_flux`.

    If `target_flux` is NaN, the root is the Petrosian radius. The value is positive below the root.
    """
    flux, area = _integrate_aperture(row_sums, ellipse, radius)
    if math.isnan(target_flux):
        return abs(_compute_ring_mean(row_sums, ellipse, radius) * area / flux) - PETROSIAN_RATIO
    return target_flux - flux


@kernel
def _find_first_root(
    row_sums: Vector,
    ellipse: Ellipse,
    target_flux: float,
    start: float,
    stop: float,
    step_count: int,
) -> float:
    """Bracket a root of `_compute_residual` by an outward scan; refine by the Illinois method."""
    low, low_residual = start, _compute_residual(row_sums, ellipse, start, target_flux)
    high, high_residual = low, low_residual
    for k in range(1, step_count + 1):
        if not high_residual > 0:
            break
        low, low_residual = high, high_residual
        high = start + (stop - start) * k / step_count
        high_residual = _compute_residual(row_sums, ellipse, high, target_flux)
    if not (low_residual > 0 and high_residual <= 0):
        return np.nan
    for _ in range(_MAX_ROOT_ITERATIONS):
        radius = high - high_residual * (high - low) / (high_residual - low_residual)
        if abs(radius - high) < _RADIUS_TOLERANCE:
            break
        residual = _compute_residual(row_sums, ellipse, radius, target_flux)
        if residual * high_residual < 0:
            low, low_residual = high, high_residual
        else:
            low_residual /= 2
        high, high_residual = radius, residual
    return radius


@kernel
def _find_plateau_radius(row_sums: Vector, ellipse: Ellipse, start: float, stop: float) -> float:
    radius, flux = start, _integrate_aperture(row_sums, ellipse, start)[0]
    step = max((stop - start) / _PLATEAU_SCAN_STEPS, 1.0)
    while radius < stop:
        next_flux = _integrate_aperture(row_sums, ellipse, min(radius + step, stop))[0]
        if next_flux <= flux:
            return radius
        radius, flux = radius + step, next_flux
    return stop


class GrowthCurve:
    """The curves of growth of one image, for any ellipse. Pixels are weighted by their overlap."""

    def __init__(self, image: Image) -> None:
        self._row_sums = _accumulate_rows(image)
        self._diagonal = math.hypot(*image.shape)

    def measure_flux_and_area(self, ellipse: Ellipse, radius: float) -> tuple[float, float]:
        """Return the flux within `radius`, and the area of the aperture that is on the image."""
        return _integrate_aperture(self._row_sums, ellipse, float(radius))

    def measure_curve(self, ellipse: Ellipse, radii: Vector) -> Vector:
        """Return a (2, radius) array of the flux and the area within each of `radii`."""
        return _integrate_apertures(self._row_sums, ellipse, radii)

    def measure_flux(self, ellipse: Ellipse, radius: float) -> float:
        """Return the flux within `radius`."""
        return self.measure_flux_and_area(ellipse, radius)[0]

    def measure_ring_mean(self, ellipse: Ellipse, radius: float) -> float:
        """Return the mean brightness between `radius` - 0.5 and `radius` + 0.5."""
        return _compute_ring_mean(self._row_sums, ellipse, float(radius))

    def find_petrosian_radius(self, ellipse: Ellipse) -> float:
        """Return the first radius whose ring has 0.2 of the mean enclosed brightness, or NaN.

        Petrosian 1976, as in Rodriguez-Gomez et al. 2019, with its scan of 100 radii.
        """
        max_radius = self._diagonal * ellipse.elongation
        return _find_first_root(
            self._row_sums, ellipse, math.nan, 1.0, max_radius, _PETROSIAN_SCAN_STEPS
        )

    def find_fraction_radius(self, ellipse: Ellipse, fraction: float, outer_radius: float) -> float:
        """Return the radius that encloses `fraction` of the flux within `outer_radius`.

        The result is NaN if that flux is not positive.
        """
        target_flux = fraction * self.measure_flux(ellipse, outer_radius)
        return _find_first_root(
            self._row_sums, ellipse, target_flux, 0.0, outer_radius, _FRACTION_SCAN_STEPS
        )

    def find_plateau_radius(self, ellipse: Ellipse, start: float, stop: float) -> float:
        """Return the radius of the first ring from `start` that adds no flux, at most `stop`."""
        return _find_plateau_radius(self._row_sums, ellipse, start, stop)
