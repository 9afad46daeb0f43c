"""Connected components and basins of attraction, with 8-connectivity."""

import numpy as np

from splusdist.kernels.jit import Image, Indices, Mask, kernel


def find_maximum(image: np.ndarray) -> tuple[int, int]:
    """Return (y, x) of the largest value."""
    return divmod(int(image.argmax()), image.shape[1])


def find_bounding_box(mask: Mask, margin: int = 0) -> tuple[slice, slice]:
    """Return the (rows, columns) of a non-empty `mask`, padded by `margin` within the image."""
    top, bottom, left, right = _find_extent(np.ascontiguousarray(mask))
    return (
        slice(max(top - margin, 0), min(bottom + 1 + margin, mask.shape[0])),
        slice(max(left - margin, 0), min(right + 1 + margin, mask.shape[1])),
    )


@kernel
def _find_extent(mask: Mask) -> tuple[int, int, int, int]:
    """Return the first and last row, and the first and last column, that `mask` occupies."""
    ny, nx = mask.shape
    top, bottom, occupied_columns = ny, -1, np.zeros(nx, np.bool_)
    for y in range(ny):
        row, is_row_occupied = mask[y], False
        for x in range(nx):
            occupied_columns[x] |= row[x]
            is_row_occupied |= row[x]
        if is_row_occupied:
            top, bottom = min(top, y), y
    if bottom < 0:
        raise IndexError("mask is empty, so it has no bounding box")
    left, right = 0, nx - 1
    while not occupied_columns[left]:
        left += 1
    while not occupied_columns[right]:
        right -= 1
    return top, bottom, left, right


@kernel
def find_component(mask: Mask, y: int, x: int) -> Mask:
    """Return the connected component of `mask` at pixel (`y`, `x`), which is always included."""
    ny, nx = mask.shape
    component = np.zeros((ny, nx), np.bool_)
    # A scanline flood fill: the stack has one flat index for each pending horizontal run.
    stack = np.empty(ny * nx, np.int32)
    stack[0], stack_size = y * nx + x, 1
    component[y, x] = True
    while stack_size:
        stack_size -= 1
        y, left = divmod(stack[stack_size], nx)
        right = left
        while left > 0 and mask[y, left - 1]:
            left -= 1
        while right < nx - 1 and mask[y, right + 1]:
            right += 1
        component[y, left : right + 1] = True
        for row in (y - 1, y + 1):
            if 0 <= row < ny:
                in_run = False
                for x in range(max(left - 1, 0), min(right + 2, nx)):
                    if mask[row, x] and not in_run and not component[row, x]:
                        component[row, x] = True
                        stack[stack_size] = row * nx + x
                        stack_size += 1
                    in_run = mask[row, x]
    return component


@kernel
def get_neighbour_offsets(nx: int) -> tuple[int, ...]:
    """Return the flat-index offsets of the 8 neighbours of a pixel that is not on the border."""
    return -nx - 1, -nx, -nx + 1, -1, 1, nx - 1, nx, nx + 1


@kernel
def find_root(parents: Indices, node: int) -> int:
    """Return the root of `node` in the union-find forest `parents`, with path halving."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def label_basins(image: Image, region: Mask) -> tuple[Indices, Indices]:
    """Assign each pixel of `region` to a local maximum, by steepest ascent.

    Returns
    -------
    labels
        (y, x) basin index of each pixel, or -1 outside `region`.
    peaks
        (basin,) flat index of each basin's maximum.
    """
    ny, nx = image.shape
    parents = np.empty(ny * nx, np.int32)
    labels = np.full(ny * nx, -1, np.int32)
    peaks = np.empty(ny * nx, np.int32)
    basin_count = 0
    for y in range(ny):
        for x in range(nx):
            if not region[y, x]:
                continue
            max_index, max_value = y * nx + x, image[y, x]
            for j in range(max(y - 1, 0), min(y + 2, ny)):
                for i in range(max(x - 1, 0), min(x + 2, nx)):
                    # Ties go to the larger index, so that a plateau has one peak and no cycle.
                    is_higher = (image[j, i] > max_value) | (
                        (image[j, i] == max_value) & (j * nx + i > max_index)
                    )
                    is_higher &= region[j, i]
                    max_index = j * nx + i if is_higher else max_index
                    max_value = image[j, i] if is_higher else max_value
            parents[y * nx + x] = max_index
            if max_index == y * nx + x:
                labels[max_index], peaks[basin_count] = basin_count, max_index
                basin_count += 1
    for y in range(ny):
        for x in range(nx):
            if region[y, x]:
                labels[y * nx + x] = labels[find_root(parents, y * nx + x)]
    return labels.reshape(ny, nx), peaks[:basin_count].copy()
