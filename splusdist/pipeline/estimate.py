"""The resources that a run will need, estimated from the headers for `splusdist run --dry-run`."""

import math
import os
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from rich.filesize import decimal

from splusdist.core.bands import BANDS
from splusdist.core.error_collection import MAX_LISTED_ERRORS, format_truncated_list
from splusdist.core.settings import Settings
from splusdist.inputs.images import Image
from splusdist.inputs.patches import Patch
from splusdist.pipeline.plan import Plan
from splusdist.pipeline.planning.jobs import Job
from splusdist.stages.empty_patch import estimate_galaxy_count
from splusdist.stores.cubes.writing import SHARD_ROWS

FIELD_SIZE_PX = 11_000
EXPOSED_SIZE_PX = 9_300  # of a full field, without its unexposed margin
MAX_LISTED_BANDS = 6  # a patch with more is described by their count and the missing ones

# Measured sizes; tests/pipeline/test_estimate.py compares them with what a run writes.
RICE_BYTES_PER_PIXEL = 0.6
CUBE_BYTES_PER_PIXEL = 1.0
EXACT_CUBE_BYTES_PER_PIXEL = 3.7
VARIANCE_BYTES_PER_PIXEL = 0.7
PIXELS_PER_OVERVIEW_BYTE = 16
CATALOGUE_BYTES = 1.6e6  # the schema, the column statistics and the report
PATCH_TABLE_BYTES = 2.5e5
ROW_BYTES = 3500  # a row is stored twice: with its patch, and in the catalogue
PREDICTION_BYTES = 2200
STAMP_BYTES = 55_300
BUNDLE_BYTES = 2.3e7  # of the default model
WORKER_BYTES = 5.5e8
MODEL_BYTES = 4.5e8
RESAMPLING_BYTES = 3e8  # for a shard of a full field
CLIENT_BYTES = 5e8
CLIENT_BYTES_PER_FILE = 2000
CLIENT_BYTES_PER_TARGET = 450
SHARD_MEMORY_FACTOR = 1.5  # the float32 pixels, plus half as much during compression


class ResourceEstimate(NamedTuple):
    """The requirements of a run that starts with an empty output directory."""

    galaxy_count: int
    cube_bytes: int  # on disk at the same time
    table_bytes: int
    worker_memory_bytes: int
    client_memory_bytes: int


def estimate_resources(plan: Plan, settings: Settings) -> ResourceEstimate:
    """Estimate the galaxy count, disk space and memory of `plan`. No pixels are read."""
    patches = [job.patch for job in plan.jobs]
    runs_inference = settings.until == "infer"

    galaxy_count = round(sum(_estimate_job_galaxies(job, settings) for job in plan.jobs))
    galaxy_bytes = 2 * ROW_BYTES + STAMP_BYTES + PREDICTION_BYTES * runs_inference
    table_bytes = CATALOGUE_BYTES + PATCH_TABLE_BYTES * len(patches) + galaxy_count * galaxy_bytes
    table_bytes += BUNDLE_BYTES * runs_inference

    cube_sizes = [_estimate_cube_bytes(patch, settings.exact_cubes) for patch in patches]
    cube_sizes.sort(reverse=True)
    if settings.drop_cubes:
        cube_sizes = cube_sizes[: _count_patches_in_flight(settings)]

    shard_bytes = max(map(_estimate_shard_bytes, patches), default=0)
    file_count = sum(len(patch.files) for patch in patches)
    target_count = len(plan.targets.ids) if plan.targets else 0
    client_bytes = (
        CLIENT_BYTES + CLIENT_BYTES_PER_FILE * file_count + CLIENT_BYTES_PER_TARGET * target_count
    )
    return ResourceEstimate(
        galaxy_count=galaxy_count,
        cube_bytes=round(sum(cube_sizes)),
        table_bytes=0 if settings.until == "ingest" else round(table_bytes),
        worker_memory_bytes=round(WORKER_BYTES + MODEL_BYTES * runs_inference + shard_bytes),
        client_memory_bytes=round(client_bytes),
    )


def describe_plan(plan: Plan, settings: Settings) -> list[str]:
    """Return the lines of a dry run: the fields, their anomalies, the resources and the faults."""
    estimate = estimate_resources(plan, settings)
    patches = [job.patch for job in plan.jobs]
    field_count = len({patch.field for patch in patches})
    files = [file for patch in patches for file in patch.files]
    input_size = decimal(sum(file.size for file in files))
    lines = [
        f"{field_count:,} field(s) in {len(patches):,} patch(es): "
        f"{len(files):,} files, {input_size}",
        *_format_list(map(_describe_job, plan.jobs), len(plan.jobs)),
    ]
    if plan.targets:
        measured_ids = {name for job in plan.jobs if job.targets for name in job.targets.ids}
        covered_count = len(measured_ids.intersection(plan.targets.ids))
        lines.append(
            f"Targets: {len(plan.targets.ids):,}, of which {covered_count:,} are in the images"
        )
    else:
        lines.append(f"Galaxies: about {estimate.galaxy_count:,} to r = {settings.mag_limit:g}")
    lines += [
        f"Disk: about {decimal(estimate.cube_bytes + estimate.table_bytes)} "
        f"(cubes {decimal(estimate.cube_bytes)}, tables {decimal(estimate.table_bytes)})",
        f"Memory: about {decimal(estimate.worker_memory_bytes)} for each worker, "
        f"and {decimal(estimate.client_memory_bytes)} for this command",
        *plan.notes,
    ]
    if settings.drop_cubes:
        patch_count = _count_patches_in_flight(settings)
        lines.append(f"The cubes are those of {patch_count} patches in flight")
    if plan.faults:
        failed_fields = dict.fromkeys(fault.field for fault in plan.faults)
        lines.append(f"Will fail: {format_truncated_list(failed_fields)}")
        lines += _format_list(plan.fault_messages, len(plan.fault_messages))
    return lines


def _format_list(items: Iterable[str], item_count: int) -> Iterator[str]:
    """Yield an indented line for each of the first items, then the count of the rest."""
    yield from (f"  {item}" for item in islice(items, MAX_LISTED_ERRORS))
    if item_count > MAX_LISTED_ERRORS:
        yield f"  and {item_count - MAX_LISTED_ERRORS:,} more"


def _count_patches_in_flight(settings: Settings) -> int:
    worker_count = settings.workers or os.cpu_count() or 1
    return settings.patches_in_flight or 3 * worker_count // 2 + 1


def _describe_job(job: Job) -> str:
    patch = job.patch
    band_count = len(patch.bands)
    lists_bands = band_count <= MAX_LISTED_BANDS
    parts = [
        f"{patch.field}  {patch.shape[1]} × {patch.shape[0]}",
        " ".join(patch.bands) if lists_bands else f"{band_count} bands",
    ]
    if _has_variance(patch):
        parts.append("weights")
    if not job.zero_points:
        parts.append("uncalibrated")
    bands_by_anomaly = {
        "missing": [] if lists_bands else [band for band in BANDS if band not in patch.bands],
        "regrids": [image.band for image in patch.images if _needs_regridding(image, patch)],
        "no seeing keyword in": [
            image.band for image in patch.images if math.isnan(image.psf_fwhm)
        ],
    }
    for anomaly, bands in bands_by_anomaly.items():
        if bands:
            parts.append(f"{anomaly} {'all' if len(bands) == band_count > 1 else ' '.join(bands)}")
    return "; ".join(parts)


def _needs_regridding(image: Image, patch: Patch) -> bool:
    return (
        image.grid != patch.grid
        and image.grid.compute_placement().key != patch.grid.compute_placement().key
    )


def _has_variance(patch: Patch) -> bool:
    return any(patch.weights) or any(image.errors_hdu for image in patch.images)


def _estimate_exposed_pixels(image: Image, patch: Patch) -> float:
    """Estimate an image's exposed pixels in the cube. An unexposed margin compresses to nothing."""
    pixel_count = min(math.prod(image.shape), math.prod(patch.shape))
    if image.file.url.lower().endswith(".fz"):
        return min(pixel_count, image.file.size / RICE_BYTES_PER_PIXEL)
    return EXPOSED_SIZE_PX**2 if pixel_count == FIELD_SIZE_PX**2 else pixel_count


def _estimate_cube_bytes(patch: Patch, is_exact: bool) -> float:
    bytes_per_pixel = EXACT_CUBE_BYTES_PER_PIXEL if is_exact else CUBE_BYTES_PER_PIXEL
    bytes_per_pixel += VARIANCE_BYTES_PER_PIXEL * _has_variance(patch)
    pixel_count = sum(_estimate_exposed_pixels(image, patch) for image in patch.images)
    return bytes_per_pixel * pixel_count + math.prod(patch.shape) / PIXELS_PER_OVERVIEW_BYTE


def _estimate_job_galaxies(job: Job, settings: Settings) -> float:
    if job.targets:
        return len(job.targets.ids)
    patch = job.patch
    pixel_count = max(_estimate_exposed_pixels(image, patch) for image in patch.images)
    return max(estimate_galaxy_count(pixel_count, patch.pixel_scale, settings.mag_limit), 1)


def _estimate_shard_bytes(patch: Patch) -> float:
    """Estimate the peak memory that ingesting one shard adds to a worker."""
    pixel_count = min(SHARD_ROWS, patch.shape[0]) * patch.shape[1]
    float32_bytes = 4 * pixel_count * len(patch.images)
    size_bytes = float32_bytes * (SHARD_MEMORY_FACTOR + _has_variance(patch))
    if any(image.grid != patch.grid for image in patch.images):
        size_bytes += RESAMPLING_BYTES * pixel_count / (SHARD_ROWS * FIELD_SIZE_PX)
    return size_bytes
