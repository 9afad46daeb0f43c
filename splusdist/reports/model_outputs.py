"""The section on a model's outputs beyond the class, and on why galaxies have no class."""

import numpy as np

from splusdist.core.votes import GALAXY_ZOO_2_VOTES, VOTE_PREFIX
from splusdist.reports import charts
from splusdist.reports.blocks import Chart, ReportTable, Section
from splusdist.reports.sample import ReportSample

_BIN_COUNT = 24


def build_model_outputs_section(sample: ReportSample) -> Section:
    """Build a histogram of each value, and tables of probabilities, votes and missing classes."""
    classifier = sample.run.manifest.classifier
    outputs = classifier.outputs if classifier else []
    tables = [
        _build_probability_table(sample, [name for name in outputs if name.startswith("p_")]),
        _build_vote_table(sample, [name for name in outputs if name.startswith(VOTE_PREFIX)]),
        _build_reason_table(sample),
    ]
    histograms = [
        _build_histogram(sample, name)
        for name in outputs
        if f"{name}_err" in outputs and np.isfinite(sample[name]).any()
    ]
    return Section("Types and features", [*histograms, *(t for t in tables if t.rows)])


def _build_histogram(sample: ReportSample, name: str) -> Chart:
    values = sample[name]
    edges = np.histogram_bin_edges(values[np.isfinite(values)], _BIN_COUNT)
    axes = charts.create_axes(name, "galaxies")
    for index, (group, mask) in enumerate(sample.groups.items()):
        counts = np.histogram(values[mask], edges)[0] * sample.sampling_interval
        charts.plot_steps(axes, counts, edges, group, index, int(counts.sum()))
    median_error = np.nanmedian(sample[f"{name}_err"])
    return Chart(name, charts.render_svg(axes), f"The median error is {median_error:.2g}.")


def _build_probability_table(sample: ReportSample, names: list[str]) -> ReportTable:
    rows = []
    for name in names:
        (totals,) = sample.run.query(
            f"""SELECT count({name}) AS answered, count(*) FILTER ({name} > 0.5) AS likely,
                sum({name}) AS expected FROM galaxies"""
        ).to_pylist()
        counts = (totals[key] or 0 for key in ("answered", "likely", "expected"))
        rows.append((name, *(f"{count:,.0f}" for count in counts)))
    return ReportTable(
        "Features",
        ("Column", "With a value", "Over 0.5", "Expected"),
        rows,
        "The expected count is the sum of the probabilities. A faint or small galaxy has no value.",
    )


def _build_vote_table(sample: ReportSample, names: list[str]) -> ReportTable:
    """List each question's mean votes as fractions of those who reach it."""
    answers_by_question: dict[str, dict[str, float]] = {}
    if names:
        totals = ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in names)
        (row,) = sample.run.query(f"SELECT {totals} FROM galaxies").to_pylist()
        is_galaxy_zoo = row.keys() == GALAXY_ZOO_2_VOTES.keys()
        for name, total in row.items():
            question, answer = GALAXY_ZOO_2_VOTES[name] if is_galaxy_zoo else name.split("_", 2)[1:]
            answers_by_question.setdefault(question, {})[answer] = total
    rows = [
        (question, ", ".join(f"{name} {votes / total:.0%}" for name, votes in answers.items()))
        for question, answers in answers_by_question.items()
        if (total := sum(answers.values()))
    ]
    return ReportTable("Predicted votes", ("Question", "Answers"), rows, text_column_count=2)


def _build_reason_table(sample: ReportSample) -> ReportTable:
    rows = []
    if "unclassified_reason" in sample.run.schema.names:
        counts = sample.run.query(
            """SELECT unclassified_reason AS reason, count(*) AS galaxy_count FROM galaxies
            WHERE reason IS NOT NULL GROUP BY reason ORDER BY galaxy_count DESC, reason"""
        )
        rows = [(row["reason"], f"{row['galaxy_count']:,}") for row in counts.to_pylist()]
    return ReportTable("Galaxies without a class", ("Reason", "Galaxies"), rows)
