"""The sections on a run's coverage, failures, quality and provenance."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter

from splusdist.core.bands import BANDS
from splusdist.core.flags import Flag
from splusdist.query.run import Run
from splusdist.reports import charts
from splusdist.reports.blocks import Chart, ReportTable, Section, ShadedCount, format_number
from splusdist.reports.sample import ReportSample
from splusdist.reports.sky import build_all_sky_chart, build_close_up_chart
from splusdist.stores.run.catalogue_metadata import build_provenance

_MAX_TABLE_ROWS = 200
_MAG_BIN_WIDTH = 0.25
_MAX_LINEAR_AXIS_COUNT = 30


class Overview:
    """Builds the summary sections. Counts are of the whole catalogue; only maps use `sample`."""

    def __init__(self, run: Run, sample: ReportSample) -> None:
        self._run, self._manifest, self._sample = run, run.manifest, sample
        self._column_names = set(run.schema.names)

    def format_headlines(self) -> Iterator[tuple[str, str]]:
        """Yield the (value, label) pairs of the page's header."""
        row_count = self._manifest.row_count
        fields = {*self._run.fields, *(row["field"] for row in self._field_rows if row["field"])}
        yield f"{row_count:,}", "galaxies"
        yield f"{len(fields):,}", "fields"
        yield f"{len({fault.field for fault in self._manifest.faults}):,}", "fields with a failure"
        if row_count:
            unflagged_count = sum(row["unflagged"] for row in self._field_rows)
            yield f"{unflagged_count / row_count:.0%}", "without a flag"
        if self._sample.classes:
            for name, histogram in self._magnitude_histograms.items():
                yield f"{sum(histogram.values()):,}", name

    def build_failures_section(self) -> Section:
        """Build the table of failed fields and their error messages."""
        rows = [(fault.field, fault.message) for fault in self._manifest.faults]
        table = ReportTable(
            "",
            ("Field", "Error"),
            rows[:_MAX_TABLE_ROWS],
            _format_truncation_note(len(rows)),
            is_wide=True,
            text_column_count=2,
        )
        introduction = "These fields are missing or incomplete. Fix the errors and run again."
        return Section("Failures", [table] if rows else [], introduction)

    def build_coverage_section(self) -> Section:
        """Build the sky maps and the number counts."""
        if not len(self._sample.table):
            return Section("Sky and counts", [])
        maps = build_all_sky_chart(self._sample), build_close_up_chart(self._sample)
        return Section("Sky and counts", [*maps, *self._build_count_charts()])

    def build_quality_section(self) -> Section:
        """Build the tables of flags, repeatability and fields."""
        tables = self._build_flag_table(), self._build_scatter_table(), self._build_field_table()
        return Section("Flags and quality", [table for table in tables if table.rows])

    def build_provenance_section(self) -> Section:
        """Build the chart of stage timings and the table of settings and models."""
        provenance = build_provenance(self._manifest)
        rows = [(name, str(value)) for name, value in provenance["settings"].items() if value]
        for role in ("classifier", "encoder"):
            model = provenance[role]
            rows.append((role, f"{model['name']} ({model['key']})" if model else "none"))
        table = ReportTable("Settings and models", ("Setting", "Value"), rows, text_column_count=2)
        return Section("The run", [*self._build_timing_charts(), table])

    def _get_column_sql(self, name: str, sql_type: str = "FLOAT") -> str:
        """Return `name`, or a typed NULL if the catalogue has no such column."""
        return name if name in self._column_names else f"NULL::{sql_type}"

    @cached_property
    def _field_rows(self) -> list[dict[str, Any]]:
        """Aggregates of each field, in ascending order of its unflagged fraction."""
        morph_class = self._get_column_sql("morph_class", "TEXT")
        seeing, depth = self._get_column_sql("seeing_r"), self._get_column_sql("depth_r")
        return self._run.query(
            f"""SELECT field, count(*) AS galaxies, count(*) FILTER (flags = 0) AS unflagged,
                count({morph_class}) AS classified,
                count(*) FILTER ({morph_class} = 'spiral') AS spiral,
                avg({seeing}) AS seeing, avg({depth}) AS depth
            FROM galaxies GROUP BY field ORDER BY unflagged / count(*), field"""
        ).to_pylist()

    @cached_property
    def _magnitude_histograms(self) -> dict[str, dict[float | None, int]]:
        """For each class, the count in each bin of r, keyed by the bin's bright edge."""
        morph_class = self._get_column_sql("morph_class", "TEXT")
        default_class = "unclassified" if self._sample.classes else "all"
        bins = self._run.query(
            f"""SELECT coalesce({morph_class}, '{default_class}') AS class_name,
                floor(mag_r / {_MAG_BIN_WIDTH}) * {_MAG_BIN_WIDTH} AS edge, count(*) AS galaxy_count
            FROM galaxies GROUP BY ALL ORDER BY ALL"""
        )
        histograms: dict[str, dict[float | None, int]] = {}
        for row in bins.to_pylist():
            histograms.setdefault(row["class_name"], {})[row["edge"]] = row["galaxy_count"]
        return histograms

    def _build_count_charts(self) -> Iterator[Chart]:
        histograms = self._magnitude_histograms
        bright_edges = [
            edge for histogram in histograms.values() for edge in histogram if edge is not None
        ]
        if not bright_edges:
            return
        edges = np.arange(
            min(bright_edges), max(bright_edges) + 1.5 * _MAG_BIN_WIDTH, _MAG_BIN_WIDTH
        )
        axes = charts.create_axes("r", f"galaxies in {_MAG_BIN_WIDTH} mag")
        for class_index, (name, histogram) in enumerate(histograms.items()):
            counts = [histogram.get(edge, 0) for edge in edges[:-1]]
            charts.plot_steps(axes, counts, edges, name, class_index, sum(counts))
        if axes.dataLim.y1 > _MAX_LINEAR_AXIS_COUNT:
            axes.set_yscale("symlog", linthresh=1, linscale=0.3)
        else:
            axes.locator_params("y", integer=True)
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.minorticks_off()
        caption = "Counts should rise steadily until the catalogue is incomplete."
        if null_count := sum(histogram.get(None, 0) for histogram in histograms.values()):
            caption += f" Without an r magnitude: {null_count:,}."
        yield Chart("Counts", charts.render_svg(axes), caption)

    def _build_flag_table(self) -> ReportTable:
        flag_columns = ("flags", *(f"flags_{band}" for band in BANDS))
        names = [name for name in flag_columns if name in self._column_names]
        select_list = ", ".join(f"histogram({name})" for name in names)
        histograms = self._run.query(f"SELECT {select_list} FROM galaxies").columns
        counts: Counter[tuple[str, Flag]] = Counter()
        for name, histogram in zip(names, histograms, strict=True):
            for bits, count in histogram[0].as_py() or []:
                counts.update({(name, flag): count for flag in Flag(bits)})
        rows: list[list[str | ShadedCount]] = []
        for flag in Flag:
            cells = [ShadedCount(counts[name, flag], self._manifest.row_count) for name in names]
            if any(cell.value for cell in cells):
                rows.append([str(flag.name), flag.meaning, *cells])
        header = ["Flag", "Meaning", "galaxy", *(name.removeprefix("flags_") for name in names[1:])]
        caption = "The number of galaxies with each flag, overall and in each band."
        return ReportTable("Flags", header, rows, caption, is_wide=True, text_column_count=2)

    def _build_scatter_table(self) -> ReportTable:
        rows = [
            (
                scatter.column,
                f"{scatter.pair_count:,}",
                f"{scatter.sigma:.2g} {scatter.unit}",
                format_number(scatter.pull),
            )
            for scatter in self._manifest.scatter
        ]
        header = "Column", "Pairs", "Error", "Over the quoted error"
        caption = "The error of one measurement, from galaxies measured in two fields."
        return ReportTable("Repeatability", header, rows, caption)

    def _build_field_table(self) -> ReportTable:
        rows = []
        for row in self._field_rows[:_MAX_TABLE_ROWS]:
            has_spiral_fraction = row["classified"] and "spiral" in self._sample.classes
            rows.append(
                (
                    row["field"] or "(in no field)",
                    f"{row['galaxies']:,}",
                    f"{row['unflagged'] / row['galaxies']:.0%}",
                    f"{row['spiral'] / row['classified']:.0%}" if has_spiral_fraction else "–",
                    format_number(row["seeing"]),
                    format_number(row["depth"]),
                )
            )
        header = "Field", "Galaxies", "Unflagged", "Spiral", "Seeing", "Depth"
        caption = "Lowest unflagged fraction first. Mean seeing (arcsec) and 5σ depth in r. "
        caption += _format_truncation_note(len(self._field_rows))
        return ReportTable("Fields", header, rows, caption)

    def _build_timing_charts(self) -> Iterator[Chart]:
        if seconds := self._manifest.seconds:
            axes = charts.create_axes("worker seconds", left_margin=0.16)
            bars = axes.barh(
                list(seconds), list(seconds.values()), 0.6, color=charts.NEUTRAL_COLOUR
            )
            axes.bar_label(bars, fmt="{:,.1f}", padding=4)
            axes.set_xlim(0, 1.2 * max(seconds.values()) or 1)
            axes.invert_yaxis()
            axes.grid(False, axis="y")
            caption = "Summed over the workers, and over the runs that processed these fields."
            yield Chart("Time by stage", charts.render_svg(axes), caption)


def _format_truncation_note(row_count: int) -> str:
    return f"The first {_MAX_TABLE_ROWS} of {row_count:,}." if row_count > _MAX_TABLE_ROWS else ""
