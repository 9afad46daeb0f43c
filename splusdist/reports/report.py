"""A run's report, as one self-contained HTML page."""

import logging
import posixpath
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from splusdist.core.errors import InputError
from splusdist.query.arguments import convert_angle
from splusdist.query.run import Run
from splusdist.storage.directory import Directory
from splusdist.stores.run import paths

logger = logging.getLogger(__name__)


def report(
    out: Any,
    file: Any = None,
    compare: Any = None,
    columns: Sequence[str] | None = None,
    radius: float = 2,
    title: str | None = None,
) -> str:
    """Write the HTML report of a run.

    Parameters
    ----------
    out : path, URL or Run
        The run's output directory.
    file : path or URL, optional
        The HTML file to write; `report.html` in `out` by default.
    compare : path, URL or table, optional
        A reference catalogue to compare with the run's classes.
    columns : sequence of str, optional
        The columns of `compare` to use; by default, those with a recognised name.
    radius : float or Quantity
        The cross-match radius for `compare`, in arcsec.
    title : str, optional
        The page's heading; the name of the run's directory by default.

    Returns
    -------
    str
        The path or URL of the report.
    """
    if file is not None and not str(file).lower().endswith((".html", ".htm")):
        raise InputError(f"{file} does not end in .html")
    if columns and compare is None:
        raise InputError("--column requires --compare, whose columns it names")
    if isinstance(columns, str):
        columns = [columns]
    run = out if isinstance(out, Run) else Run(str(out), low_memory=True)
    url = run.published.output_directory.get_url(paths.REPORT) if file is None else str(file)
    parent_url, file_name = posixpath.split(url)
    directory = Directory(parent_url or ".")
    if directory.fs.isdir(directory.get_path(file_name)):
        raise InputError(f"{directory.get_url(file_name)} is a directory")
    page = _render_page(run, compare, columns, convert_angle(radius, "arcsec"), title)
    directory.write(file_name, page.encode())
    return directory.get_url(file_name)


def write_report_after_run(run: Any) -> str | None:
    """Call `report`, but log any error and return None, so that it cannot fail a finished run."""
    try:
        return report(run)
    except Exception as error:
        logger.warning(
            "The catalogue is published, but its report could not be written (%s). "
            "An existing report.html describes an earlier version.",
            error,
        )
        return None


def _render_page(
    run: Run,
    reference_table: Any,
    columns: Sequence[str] | None,
    radius_arcsec: float,
    title: str | None,
) -> str:
    import jinja2
    import matplotlib.style

    from splusdist.reports import charts
    from splusdist.reports.checks import build_checks_section
    from splusdist.reports.galleries import build_galleries_section
    from splusdist.reports.masks import build_masks_section
    from splusdist.reports.model_outputs import build_model_outputs_section
    from splusdist.reports.overview import Overview
    from splusdist.reports.psf_maps import build_psf_section
    from splusdist.reports.rejections import build_rejections_section
    from splusdist.reports.sample import ReportSample
    from splusdist.reports.structure import build_structure_section

    with matplotlib.style.context(["default", charts.STYLE]):
        comparison_sections = []
        if reference_table is not None:  # built first, so that invalid input fails early
            from splusdist.reports.comparison import build_comparison_section

            comparison_sections.append(
                build_comparison_section(run, reference_table, columns, radius_arcsec)
            )
        sample = ReportSample(run)
        overview = Overview(run, sample)
        sections = [
            overview.build_failures_section(),
            overview.build_coverage_section(),
            build_galleries_section(sample),
            build_model_outputs_section(sample),
            build_masks_section(sample),
            build_rejections_section(run),
            build_checks_section(sample),
            build_structure_section(sample),
            *comparison_sections,
            overview.build_quality_section(),
            build_psf_section(run),
            overview.build_provenance_section(),
        ]
    template = jinja2.Template(
        (files(__package__) / "page.html").read_text("utf-8"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return template.render(
        name=title or posixpath.basename(run.published.output_directory.get_path()),
        manifest=run.manifest,
        headlines=list(overview.format_headlines()),
        sections=[section for section in sections if section.blocks],
    )
