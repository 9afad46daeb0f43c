"""The summary that a run prints when it ends."""

import shlex
from collections.abc import Iterator

from splusdist.core.flags import Flag
from splusdist.pipeline.driver import MAX_FAULTS_SHOWN, RunOutcome
from splusdist.query.run import Run
from splusdist.stores.run.paths import CATALOGUE, PATCHES

SCATTER_COLUMNS = ("dec", "mag_r", "concentration_r", "sersic_n_r")
INT32_MAX = 2**31 - 1
MEASUREMENT_FLAGS_MASK = ~int(Flag.UNCLASSIFIED) & INT32_MAX


def format_summary(
    outcome: RunOutcome,
    output_url: str,
    run: Run | None,
    elapsed_seconds: float,
    report_url: str | None,
) -> Iterator[str]:
    """Yield the lines of the summary. `run` is None if no version is published."""
    stages = ", ".join(f"{stage} {count}" for stage, count in outcome.stage_counts.items() if count)
    yield (
        f"{outcome.patch_count} patch(es) in {elapsed_seconds:.0f} s "
        f"({stages or 'all were done already'})."
    )
    if run is None:
        yield (
            f"The cubes are in {output_url}/{PATCHES}. Repeat the command without --until to "
            "continue."
        )
        return
    row_count = run.manifest.row_count
    yield (
        f"{row_count:,} galaxies from {len(run.fields)} field(s) are in {output_url}/{CATALOGUE} "
        f"(version {run.manifest.version})."
    )
    if row_count < outcome.previous_row_count:
        yield f"  That is {outcome.previous_row_count - row_count:,} fewer than before."
    if not row_count:
        return
    yield from _format_counts(run)
    yield from _format_scatter(run)
    if report_url:
        yield f"The report is {report_url}"
    yield "Next:"
    for command in _suggest_commands(run, shlex.quote(output_url)):
        yield f"  splusdist {command}"


def format_errors(outcome: RunOutcome) -> Iterator[str]:
    """Yield a message for each failed field, up to a limit."""
    for fault in outcome.faults[:MAX_FAULTS_SHOWN]:
        yield f"{fault.field} failed: {fault.message}"
    if (omitted_count := len(outcome.faults) - MAX_FAULTS_SHOWN) > 0:
        yield f"{omitted_count} more errors are listed by `splusdist status`"


def _format_counts(run: Run) -> Iterator[str]:
    (counts,) = run.query(
        f"SELECT count_if(flags & {MEASUREMENT_FLAGS_MASK} = 0) AS clean, "
        f"count_if(flags & {int(Flag.NOT_COVERED)} > 0) AS uncovered FROM galaxies"
    ).to_pylist()
    uncovered = f"; {counts['uncovered']:,} lie off the images" if counts["uncovered"] else ""
    yield f"  {counts['clean']:,} were measured without a flag{uncovered}."
    if run.manifest.classifier and run.manifest.classifier.classes:
        class_counts = run.query(
            "SELECT coalesce(morph_class, 'unclassified') AS name, count(*) AS count "
            "FROM galaxies GROUP BY morph_class ORDER BY morph_class"
        ).to_pylist()
        yield "  " + ", ".join(f"{row['count']:,} {row['name']}" for row in class_counts) + "."


def _format_scatter(run: Run) -> Iterator[str]:
    rows = [row for row in run.manifest.scatter if row.column in SCATTER_COLUMNS]
    if rows:
        errors = ", ".join(f"{row.column} {row.sigma:.2g} {row.unit}".strip() for row in rows)
        yield f"  {rows[0].pair_count:,} were seen in two fields, with errors of: {errors}."


def _suggest_commands(run: Run, quoted_url: str) -> Iterator[str]:
    columns = "id, mag_r, sersic_n_r" + (", morph_class" if run.manifest.classifier else "")
    yield f'query {quoted_url} "SELECT {columns} FROM galaxies ORDER BY mag_r LIMIT 10"'
    if run.manifest.encoder and len(run.index) > 1:
        brightest = run.query("SELECT id FROM galaxies ORDER BY mag_r, id LIMIT 20")
        brightest_ids = brightest["id"].to_pylist()
        if embedded_ids := set(run.embeddings(brightest_ids)["id"].to_pylist()):
            example_id = next(id for id in brightest_ids if id in embedded_ids)
            yield f"similar {quoted_url} --id={shlex.quote(example_id)}"
