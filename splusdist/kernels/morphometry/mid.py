"""Multimode, intensity and deviation (Freeman et al. 2013; Peth et al. 2016)."""

import math

import numpy as np

from splusdist.core.flags import Flag
from splusdist.kernels.image.apertures import PETROSIAN_RATIO, Moments
from splusdist.kernels.image.filters import crop_image, smooth_boxcar, smooth_gaussian
from splusdist.kernels.image.ranks import argsort_descending
from splusdist.kernels.image.regions import (
    find_bounding_box,
    find_component,
    find_maximum,
    find_root,
    get_neighbour_offsets,
    label_basins,
)
from splusdist.kernels.jit import Image, Indices, Mask, kernel
from splusdist.kernels.morphometry.cutout import QuantityValues
from splusdist.kernels.morphometry.galaxy import GalaxyGeometry

_PADDING_PX = 4  # the smoothing's support; it also removes the need for bounds checks
_MIN_SEGMENT_OVERLAP = 0.25
_ABOVE_THRESHOLD, _IN_MAIN_CLUMP = 1, 2  # pixel states, as bits


def measure_mid(galaxy: GalaxyGeometry, gini_segment: Mask) -> QuantityValues:
    """Measure M, I and D in the MID segment: the main clump down to 0.2 of its mean brightness.

    M = A2 / A1, the areas of the two largest clumps at the threshold that maximises A2² / A1; all
    thresholds are evaluated. I is the ratio of the second largest to the largest flux among the
    basins of the image smoothed by σ = 1. D = sqrt(π / area) × the distance from the centroid to
    the peak of the brightest basin.

    Sets SEGMENTS_DIFFER if the MID segment and `gini_segment` overlap by under 25%.
    """
    box = _get_padded_box(galaxy.cutout.segment)
    source_mask = crop_image(galaxy.cutout.segment, *box)
    image = np.maximum(crop_image(galaxy.image, *box), 0) * source_mask
    gini_area, gini_segment = np.count_nonzero(gini_segment), crop_image(gini_segment, *box)
    threshold = _find_main_clump_threshold(image, argsort_descending(image, source_mask))
    if math.isnan(threshold):
        segment = gini_segment
    else:
        peak = find_maximum(image)
        clump = find_component((image >= threshold) & source_mask, *peak)
        segment = find_component(smooth_boxcar(clump, 3) > 0.5, *peak)
    area = np.count_nonzero(segment)
    if np.count_nonzero(segment & gini_segment) < _MIN_SEGMENT_OVERLAP * max(area, gini_area):
        galaxy.flags |= Flag.SEGMENTS_DIFFER
    if area == 0:
        return {}

    image = crop_image(image * segment, *_get_padded_box(segment))
    positive_mask = image > 0
    moments = Moments.from_image(image, positive_mask)
    if not moments.flux > 0:
        return {}
    smoothed = smooth_gaussian(image, 1.0)
    labels, peaks = label_basins(smoothed, smoothed > 0)
    fluxes = np.bincount(labels.ravel() + 1, smoothed.ravel())[1:]
    order = np.argsort(fluxes)
    y, x = divmod(int(peaks[order[-1]]), image.shape[1])
    return {
        "multimode": _compute_multimode(image, argsort_descending(image, positive_mask)),
        "intensity": fluxes[order[-2]] / fluxes[order[-1]] if order.size > 1 else 0.0,
        "deviation": math.sqrt(math.pi / area) * math.hypot(x - moments.x, y - moments.y),
    }


def _get_padded_box(mask: Mask) -> tuple[int, int, int, int]:
    rows, columns = find_bounding_box(mask)
    return (
        rows.start - _PADDING_PX,
        rows.stop + _PADDING_PX,
        columns.start - _PADDING_PX,
        columns.stop + _PADDING_PX,
    )


@kernel
def _find_main_clump_threshold(image: Image, order: Indices) -> float:
    """Return the highest threshold that is at most 0.2 of the main clump's mean, or NaN.

    The main clump is the component above the threshold that contains the brightest pixel.
    """
    values, offsets = image.reshape(-1), get_neighbour_offsets(image.shape[1])
    states = np.zeros(values.size, np.uint8)
    stack = np.empty(order.size, np.int32)
    total, area = 0.0, 0
    for pixel in order:
        states[pixel], adjacent_states = _ABOVE_THRESHOLD, 0
        for offset in offsets:
            adjacent_states |= states[pixel + offset]
        if adjacent_states & _IN_MAIN_CLUMP or area == 0:
            states[pixel], stack[0], stack_size = _IN_MAIN_CLUMP, pixel, 1
            while stack_size:
                stack_size -= 1
                member = stack[stack_size]
                total, area = total + values[member], area + 1
                if adjacent_states & _ABOVE_THRESHOLD:  # `pixel` connects other clumps to this one
                    for offset in offsets:
                        if states[member + offset] == _ABOVE_THRESHOLD:
                            states[member + offset] = _IN_MAIN_CLUMP
                            stack[stack_size] = member + offset
                            stack_size += 1
        if values[pixel] * area <= PETROSIAN_RATIO * total:
            return values[pixel]
    return np.nan


@kernel
def _compute_multimode(image: Image, order: Indices) -> float:
    """Lower the threshold pixel by pixel, merging clumps and tracking the two largest areas."""
    values, offsets = image.reshape(-1), get_neighbour_offsets(image.shape[1])
    parents, areas = np.full(values.size, -1, np.int32), np.ones(values.size, np.int32)
    area_histogram = np.zeros(order.size + 1, np.int32)  # of all clumps except the largest
    largest_area = second_area = 0
    best_score = multimode = 0.0
    for k, pixel in enumerate(order):
        parents[pixel], clump, includes_largest = pixel, pixel, False
        for offset in offsets:
            if parents[pixel + offset] < 0 or parents[pixel + offset] == clump:
                continue
            other_clump = find_root(parents, pixel + offset)
            if other_clump != clump:
                if areas[other_clump] == largest_area and not includes_largest:
                    includes_largest = True
                else:
                    area_histogram[areas[other_clump]] -= 1
                if areas[other_clump] < areas[clump]:
                    clump, other_clump = other_clump, clump
                areas[other_clump] += areas[clump]
                parents[clump] = parents[pixel] = clump = other_clump
        area = areas[clump]
        if not includes_largest:
            area_histogram[min(area, largest_area)] += 1
            second_area = max(second_area, min(area, largest_area))
        largest_area = max(largest_area, area)
        while second_area and area_histogram[second_area] == 0:
            second_area -= 1
        is_last_tie = k + 1 == order.size or values[order[k + 1]] < values[pixel]
        if is_last_tie and second_area**2 > best_score * largest_area:
            best_score, multimode = second_area**2 / largest_area, second_area / largest_area
    return multimode
