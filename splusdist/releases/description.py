"""The data description of a release, generated from its own schemas and provenance."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

import jinja2
import pyarrow as pa
import pyarrow.parquet as pq
from mocpy import MOC

from splusdist import __version__
from splusdist.core.bands import BANDS
from splusdist.core.columns import get_catalogue_columns
from splusdist.core.derived_columns import DERIVED_COLUMNS, DerivedFlag
from splusdist.core.flags import DescribedFlag, Flag
from splusdist.core.markdown import escape_text, format_table
from splusdist.query.run import Run
from splusdist.releases.margin import MARGIN_ARCSEC
from splusdist.storage.directory import Directory
from splusdist.stores.run.paths import FOOTPRINT
from splusdist.tables.writers.columns import get_column_metadata

DERIVED_FILE = "derived.parquet"
_SKY_AREA_DEG2 = 41252.96
_MAX_LISTED_FIELDS = 8


def render_description(run: Run, directory: Directory, record: Mapping[str, Any]) -> str:
    """Return the Markdown that describes the files in `directory`, and the release's `record`."""
    model = run.manifest.classifier
    classes, outputs = (model.classes, model.outputs) if model else ([], [])
    registry = (*get_catalogue_columns(classes, outputs), *DERIVED_COLUMNS)
    sources = {column.name: column.source for column in registry}
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"text": escape_text, "fields": _format_fields}
    values: dict[str, Any] = {"area_deg2": None, "derived_columns": None}
    if directory.exists(FOOTPRINT):
        values["area_deg2"] = MOC.load(directory.get_path(FOOTPRINT)).sky_fraction * _SKY_AREA_DEG2
    if record["derived"]:
        schema = pq.read_schema(directory.get_path(DERIVED_FILE))
        values["derived_columns"] = _format_columns(schema, sources)
    flag_counts = Counter[Flag]()
    histogram = run.query("SELECT flags, count(*) FROM galaxies WHERE flags > 0 GROUP BY flags")
    for bits, row_count in zip(*histogram.to_pydict().values(), strict=True):
        flag_counts.update(dict.fromkeys(Flag(bits), row_count))
    flag_rows = [(*_format_flag(flag), f"{flag_counts[flag]:,}") for flag in Flag]
    template = (files(__package__) / "description.md.jinja").read_text("utf-8")
    return environment.from_string(template).render(
        **record,
        **values,
        names=directory.list_names(),
        bands=", ".join(f"`{band}`" for band in BANDS),
        margin_arcsec=MARGIN_ARCSEC,
        is_older_run=run.manifest.software != __version__,
        columns=_format_columns(run.schema, sources),
        flags=format_table(("Flag", "Value", "Meaning", "Rows"), flag_rows),
        derived_flags=format_table(("Flag", "Value", "Meaning"), map(_format_flag, DerivedFlag)),
    )


def _format_flag(flag: DescribedFlag) -> tuple[str, str, str]:
    return f"`{flag.name}`", str(flag.value), flag.meaning


def _format_fields(fields: Sequence[str]) -> str:
    names = ", ".join(map(escape_text, fields[:_MAX_LISTED_FIELDS]))
    return names if len(fields) <= _MAX_LISTED_FIELDS else f"{len(fields):,} fields: {names}, …"


def _format_columns(schema: pa.Schema, sources: Mapping[str, str]) -> str:
    header = "Column", "Type", "Unit", "Meaning", "UCD", "Definition"
    return format_table(header, _iterate_column_rows(schema, sources))


def _iterate_column_rows(schema: pa.Schema, sources: Mapping[str, str]) -> Iterator[Sequence[str]]:
    """Yield one row for each column, or for each quantity that all bands have."""
    names = set(schema.names)
    for field in schema:
        name, (unit, description, ucd) = field.name, get_column_metadata(field)
        quantity, _, band = name.rpartition("_")
        if band in BANDS and all(f"{quantity}_{other}" in names for other in BANDS):
            if band != "r":
                continue
            name, ucd = f"{quantity}_<band>", ucd.rpartition(";")[0]
        type_name = {"float": "float32", "double": "float64"}.get(str(field.type), str(field.type))
        source = sources.get(field.name, "")
        yield f"`{name}`", type_name, unit, description.replace("<", "&lt;"), ucd, source
