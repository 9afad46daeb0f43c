"""The JSON responses that describe the run and individual galaxies."""

import math
import posixpath
from collections.abc import Iterable
from typing import Any

from splusdist.core.bands import BANDS
from splusdist.core.columns import PER_BAND_COLUMNS
from splusdist.core.errors import SplusdistError, wrap_read_errors
from splusdist.core.flags import Flag
from splusdist.core.votes import GALAXY_ZOO_2_VOTES
from splusdist.explore.columns import ColumnCache
from splusdist.explore.download import MAIN_COLUMNS, MAX_CELL_COUNT
from splusdist.explore.images import ImageRenderer, format_band_name
from splusdist.explore.selection import find_similar_rows
from splusdist.explore.view import GalleryView
from splusdist.tables.column_search import get_field_metadata

CARD_COLUMNS = ("id", "mag_r", "morph_class", "flags")
NEIGHBOUR_COUNT = 8
MAX_EXACT_JAVASCRIPT_INTEGER = 2**53


def describe_run(columns: ColumnCache, renderer: ImageRenderer) -> dict:
    """Return the run's size, classes, bands, flags, columns, missing data and download limits."""
    run, manifest = columns.run, columns.run.manifest
    per_band_names = {f"{column.name}_{band}" for column in PER_BAND_COLUMNS for band in BANDS}
    galaxy_fields = [field for field in columns.schema if field.name not in per_band_names]
    return {
        "name": posixpath.basename(run.published.output_directory.root.rstrip("/")),
        "version": f"{manifest.version}-{manifest.created}",
        "galaxies": len(columns),
        "fields": len(run.fields),
        "classes": manifest.classifier.classes if manifest.classifier else [],
        "embeddings": has_embeddings(columns),
        "missing": _describe_missing_data(columns, renderer),
        "bands": [band._asdict() for band in BANDS.values()],
        "flags": [
            {"name": flag.name, "value": flag.value, "description": flag.meaning} for flag in Flag
        ],
        "columns": [
            {
                "name": field.name,
                "unit": get_field_metadata(field, "unit"),
                "description": get_field_metadata(field, "description"),
            }
            for field in galaxy_fields
        ],
        "quantities": [
            column._asdict()
            for column in PER_BAND_COLUMNS
            if any(f"{column.name}_{band}" in columns for band in BANDS)
        ],
        "votes": _describe_votes(columns),
        "download": {
            "cells": MAX_CELL_COUNT,
            "main": len(MAIN_COLUMNS),
            "all": len(columns.schema),
        },
    }


def has_embeddings(columns: ColumnCache) -> bool:
    return any(partition.vector_count for partition in columns.run.manifest.partitions)


def build_cards(
    columns: ColumnCache, rows: Iterable[int], sort_values: Iterable[Any]
) -> list[dict]:
    """Return the gallery card of each row, with its sort value under the key `value`."""
    records = columns.get_records(rows, CARD_COLUMNS)
    return [
        _make_json_safe(record | {"value": value})
        for record, value in zip(records, sort_values, strict=True)
    ]


def describe_galaxy(columns: ColumnCache, renderer: ImageRenderer, id: str) -> dict:
    """Return a galaxy's catalogue row, and the width of its images (None if it has none)."""
    cached_values = columns.get_record(id, ["id", "novelty"])
    row = columns.read_row(cached_values["id"])
    try:
        stamp = renderer.locate_stamp(id)
        width_arcsec = (stamp.box.x1 - stamp.box.x0) * stamp.cube.pixel_scale
    except SplusdistError:
        width_arcsec = None
    return {"row": _make_json_safe(row | cached_values), "width_arcsec": width_arcsec}


def describe_neighbours(columns: ColumnCache, id: str) -> dict:
    """Return the cards of a galaxy's nearest neighbours, or the error under the key `missing`."""
    try:
        rows, similarities = find_similar_rows(columns, GalleryView(like=(id,)), NEIGHBOUR_COUNT)
    except SplusdistError as error:
        return {"galaxies": [], "missing": str(error)}
    return {"galaxies": build_cards(columns, rows, similarities.tolist())}


def describe_profile(columns: ColumnCache, id: str) -> dict:
    """Return the rows of `Run.profile` under the key `annuli`, or the error under `missing`."""
    try:
        with wrap_read_errors(f"the cube of {id}"):
            annuli = columns.run.profile(id).to_pylist()
    except SplusdistError as error:
        return {"missing": str(error)}
    return {"annuli": list(map(_make_json_safe, annuli))}


def _describe_votes(columns: ColumnCache) -> list[dict]:
    """Return the question and answer of each vote column. Only the whole tree is Galaxy Zoo 2's."""
    if not all(name in columns for name in GALAXY_ZOO_2_VOTES):
        return []
    return [
        {"column": name, "question": question, "answer": answer}
        for name, (question, answer) in GALAXY_ZOO_2_VOTES.items()
    ]


def _describe_missing_data(columns: ColumnCache, renderer: ImageRenderer) -> list[str]:
    """Return a sentence for each kind of data that is missing for all galaxies of the run."""
    messages = []
    if not columns.run.manifest.classifier:
        messages.append("No classifier has run, so there are no classes and no Grad-CAM.")
    if not has_embeddings(columns):
        messages.append("There are no embeddings, so no neighbours, examples or map of them.")
    if not len(columns):
        return [*messages, "The catalogue is empty."]
    if columns.get_column("mag_r").null_count == len(columns):
        messages.append("There are no r magnitudes: the run is uncalibrated, or has no r band.")
    cube = renderer.find_readable_cube()
    if not cube:
        messages.append("The run has no cubes, so there are no images.")
    candidate_bands = [band for band in BANDS if not (cube and band in cube.bands)]
    if missing_bands := [band for band in candidate_bands if _is_band_missing(columns, band)]:
        messages.append(
            f"These bands are missing: {', '.join(map(format_band_name, missing_bands))}."
        )
    return messages


def _is_band_missing(columns: ColumnCache, band: str) -> bool:
    name = f"flags_{band}"
    return name in columns and bool((columns.get_numbers(name) & Flag.NOT_COVERED.value).all())


def _make_json_safe(record: dict) -> dict:
    """Replace non-finite floats with None, and integers above 2⁵³ with strings, in place."""
    for name, value in record.items():
        if isinstance(value, float) and not math.isfinite(value):
            record[name] = None
        elif isinstance(value, int) and abs(value) > MAX_EXACT_JAVASCRIPT_INTEGER:
            record[name] = str(value)
    return record
