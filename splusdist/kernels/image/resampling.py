"""Resizing and affine warping of (channel, y, x) images, with torch's conventions.

Stored models were trained on stamps that torch resampled, so the filters equal those of its
`interpolate(antialias=True)` and `grid_sample(align_corners=False)`. Coordinates run from -1 to 1
across the image.
"""

import numpy as np

from splusdist.kernels.jit import Image, f32, kernel

_CUBIC_PARAMETER = f32(-0.75)  # Keys's a


@kernel
def resize_image(image: Image, size_px: int) -> Image:
    """Resize `image` to a square of `size_px`, with a triangular filter against aliasing."""
    resized = np.empty((len(image), size_px, size_px), np.float32)
    for channel in range(len(image)):
        transposed = np.ascontiguousarray(_resize_rows(image[channel], size_px).T)
        resized[channel] = _resize_rows(transposed, size_px).T
    return resized


@kernel
def _resize_rows(plane: Image, row_count: int) -> Image:
    resized = np.zeros((row_count, plane.shape[1]), np.float32)
    scale = len(plane) / row_count
    support = max(scale, 1.0)
    for row in range(row_count):
        centre, total = scale * (row + 0.5), f32(0)
        target = resized[row]
        for source_row in range(
            max(int(centre - support + 0.5), 0), min(int(centre + support + 0.5), len(plane))
        ):
            weight, source = f32(1 - abs(source_row + 0.5 - centre) / support), plane[source_row]
            total += weight
            for column in range(len(target)):
                target[column] += weight * source[column]
        target /= total
    return resized


@kernel
def sample_bilinear(image: Image, x: Image, y: Image) -> Image:
    """Sample `image` at the (n,) positions, as (channel, n). The border is extended."""
    channel_count, height, width = image.shape
    samples = np.empty((channel_count, len(x)), np.float32)
    for index in range(len(x)):
        column = min(max(((x[index] + 1) * width - 1) / 2, 0), width - 1)
        row = min(max(((y[index] + 1) * height - 1) / 2, 0), height - 1)
        left, top = min(int(column), width - 2), min(int(row), height - 2)
        dx, dy = column - left, row - top
        for channel in range(channel_count):
            plane = image[channel]
            upper = (1 - dx) * plane[top, left] + dx * plane[top, left + 1]
            lower = (1 - dx) * plane[top + 1, left] + dx * plane[top + 1, left + 1]
            samples[channel, index] = (1 - dy) * upper + dy * lower
    return samples


@kernel
def warp_gri(image: Image, matrix: Image, size_px: int) -> Image:
    """Resample a square image of three channels bicubically; it is 0 outside its border.

    `matrix` is (2, 3), from the result's coordinates to those of `image`.
    """
    width = image.shape[-1]
    # With the channels last, the 4 × 3 values in a row of the filter are contiguous.
    padded = np.zeros((width + 8, width + 8, 3), np.float32)
    padded[4:-4, 4:-4] = image.transpose(1, 2, 0)
    values, stride = padded.ravel(), 3 * (width + 8)
    warped = np.empty((3, size_px, size_px), np.float32)
    step, half_width = f32(2 / size_px), f32(width / 2)
    for row in range(size_px):
        v = (f32(row) + f32(0.5)) * step - f32(1)
        for column in range(size_px):
            u = (f32(column) + f32(0.5)) * step - f32(1)
            x = (matrix[0, 0] * u + matrix[0, 1] * v + matrix[0, 2] + f32(1)) * half_width
            y = (matrix[1, 0] * u + matrix[1, 1] * v + matrix[1, 2] + f32(1)) * half_width
            x = min(max(x + f32(3.5), f32(1)), f32(width + 5))  # in pixels of `padded`
            y = min(max(y + f32(3.5), f32(1)), f32(width + 5))
            x_weights = _compute_cubic_weights(x - np.floor(x))
            y_weights = _compute_cubic_weights(y - np.floor(y))
            corner = (int(y) - 1) * stride + 3 * (int(x) - 1)
            g = r = i = f32(0)
            for dy in range(4):
                for dx in range(4):
                    weight = y_weights[dy] * x_weights[dx]
                    index = np.uint64(corner + dy * stride + 3 * dx)
                    g += weight * values[index]
                    r += weight * values[index + np.uint64(1)]
                    i += weight * values[index + np.uint64(2)]
            warped[0, row, column], warped[1, row, column], warped[2, row, column] = g, r, i
    return warped


@kernel
def _compute_cubic_weights(t: np.float32) -> tuple[np.float32, ...]:
    """Return the weights of the pixels at -1, 0, 1 and 2 for a position `t` from 0 to 1."""
    a, s = _CUBIC_PARAMETER, f32(1) - t
    return (
        a * t * s * s,
        ((a + f32(2)) * t - (a + f32(3))) * t * t + f32(1),
        ((a + f32(2)) * s - (a + f32(3))) * s * s + f32(1),
        a * s * t * t,
    )
