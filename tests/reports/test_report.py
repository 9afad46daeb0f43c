import base64
import io
import re
import shutil
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from astropy.stats import binom_conf_interval
from PIL import Image
from scipy.stats import mannwhitneyu, norm

from benchmarks.query.synthetic import DEFAULT_COLUMNS, write_run
from splusdist import Flag, InputError, open_run
from splusdist.core.rejections import Rejection
from splusdist.query.user_table import load_user_table
from splusdist.reports import charts, checks, sample
from splusdist.reports.comparison import build_comparison_section
from splusdist.reports.galleries import build_galleries_section
from splusdist.reports.masks import build_masks_section
from splusdist.reports.reference_labels import read_references
from splusdist.reports.rejections import build_rejections_section
from splusdist.reports.report import report, write_report_after_run
from splusdist.reports.sky import unwrap_ra
from splusdist.reports.structure import build_structure_section
from splusdist.stores.run.manifest import Fault, Scatter
from splusdist.tables import read_table, sql

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
HTML_INJECTION = "<script>$_$</script>"


class ParsedPage(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text_nodes = [], [], []
        self.feed(Path(file).read_text())
        self.text = " ".join(" ".join(self.text_nodes).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text_nodes.append(data)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    write_run(directory := tmp_path_factory.mktemp("synthetic"), 8000, partition_rows=2000)
    return open_run(directory)


@pytest.fixture(scope="module")
def galaxies(run):
    return run.catalogue().to_pandas()


def override_manifest(run, **fields):
    run = open_run(run.published.output_directory.get_url())
    run.manifest = run.manifest.model_copy(update=fields)
    return run


def test_report_of_pipeline_run_is_complete_and_self_contained(finished_run, command, tmp_path):
    assert command("report", finished_run, "-o", tmp_path / "a.html").status == 0
    page = ParsedPage(tmp_path / "a.html")
    for title in (
        *("On the sky", "Counts", "Scores", "entropy in r", "in eight bands", "g − r", "u − z"),
        *("C₁ across", "H across", "fraction by magnitude", "fraction by seeing", "Flags"),
        *("least certain", "SIM-0002", "Time by stage"),
    ):
        assert title in page.text
    assert page.tags.count("img") >= 30 and "script" not in page.tags
    assert all(link.startswith(("#", "data:")) for link in page.links)


def test_sampled_report_has_exact_counts_and_escapes_user_text(
    run, galaxies, tmp_path, monkeypatch
):
    monkeypatch.setattr(sample, "MAX_SAMPLE_SIZE", 4000)
    reference = galaxies[["ra", "dec"]].assign(**{HTML_INJECTION: [HTML_INJECTION, "b"] * 4000})
    scatter = [Scatter(column="mag_r", unit="mag", pair_count=1200, sigma=0.0312, pull=1.1)]
    failed_run = override_manifest(
        run, faults=[Fault(field="F-1", message=f"cannot read {HTML_INJECTION}")], scatter=scatter
    )
    page = ParsedPage(
        report(failed_run, tmp_path / "a.html", reference, HTML_INJECTION, 0.05 * u.arcmin)
    )
    assert "match 8,000 of the run's galaxies within 3″" in page.text
    assert "script" not in page.tags and f"F-1 cannot read {HTML_INJECTION}" in page.text
    assert f"{HTML_INJECTION} (4,000)" in page.text  # in a chart's legend
    assert "mag_r 1,200 0.031 mag 1.10" in page.text
    assert "one in 2" in page.text and "Contours enclose" in page.text
    assert f"{(galaxies.morph_class == 'spiral').sum():,} spiral" in page.text
    assert f"{Flag.EDGE.meaning} {(galaxies['flags'] == 32).sum()} " in page.text
    assert page.text.count("As expected") == 5 and "Reversed" not in page.text
    density = float(re.search(r"median is (\d+) galaxies a square", page.text)[1])
    assert density == pytest.approx(8000 / 8 / 1.4**2, rel=0.1)


def test_report_disables_parquet_caches_that_open_run_enables(tmp_path, monkeypatch):
    def record_connection(*arguments):
        connections.append(connect(*arguments))
        return connections[-1]

    connect, connections = sql.connect_sandbox, []
    monkeypatch.setattr(sql, "connect_sandbox", record_connection)
    write_run(tmp_path, 0)
    report(tmp_path)
    open_run(tmp_path).count()
    caches = (
        "current_setting('parquet_metadata_cache'), current_setting('enable_external_file_cache')"
    )
    cache_settings = [
        connection.sql(f"SELECT {caches}").fetchall()[0] for connection in connections
    ]
    assert cache_settings == [(False, False), (True, True)]


def test_checks_detect_reversed_and_random_classes(run):
    report_sample = sample.ReportSample(run)
    early, spiral = report_sample.groups.values()
    colour = (report_sample["mag_g"] - report_sample["mag_r"], "redder")
    assert (
        checks.check_early_exceeds_spiral({"early": spiral, "spiral": early}, colour).passed
        is False
    )
    random_mask = np.random.default_rng(0).random(8000) < 0.5
    assert (
        checks.check_early_exceeds_spiral(
            {"early": random_mask, "spiral": ~random_mask}, colour
        ).passed
        is None
    )


def test_statistics_match_scipy_and_astropy():
    values, first_mask = np.random.default_rng(0).normal(size=90), np.arange(90) < 40
    probability, z_score = checks.compute_mann_whitney(
        np.r_[values, np.nan], np.r_[first_mask, True], np.r_[~first_mask, False]
    )
    scipy_result = mannwhitneyu(values[first_mask], values[~first_mask], use_continuity=False)
    assert probability == pytest.approx(scipy_result.statistic / 2000)
    assert 2 * norm.sf(abs(z_score)) == pytest.approx(scipy_result.pvalue)
    successes, trials = np.array([0, 3, 9]), np.array([5, 10, 9])
    expected = binom_conf_interval(successes, trials)
    np.testing.assert_allclose(
        checks.compute_wilson_interval(successes, trials), expected, atol=1e-4
    )
    assert np.ptp(unwrap_ra(np.array([359.5, 0.25, 359.9]))) == 0.75


@pytest.mark.parametrize(("row_count", "is_classified"), [(0, True), (1, True), (40, False)])
def test_report_supports_tiny_and_unclassified_runs(tmp_path, row_count, is_classified):
    measurement_columns = [name for name in DEFAULT_COLUMNS if not name.startswith(("p_", "morph"))]
    write_run(tmp_path, row_count, DEFAULT_COLUMNS if is_classified else measurement_columns)
    run = (
        open_run(tmp_path)
        if is_classified
        else override_manifest(open_run(tmp_path), classifier=None)
    )
    text = ParsedPage(report(run)).text
    assert f"{row_count} galaxies" in text and (tmp_path / "report.html").exists()
    assert is_classified or ("No galaxy has a class" in text and "Colour g − r" in text)


def test_missing_cubes_omit_only_thumbnails(finished_run, tmp_path):
    ignore_cubes = shutil.ignore_patterns("*.zarr", "simulated")
    run = open_run(
        shutil.copytree(finished_run, tmp_path / "out", symlinks=True, ignore=ignore_cubes)
    )
    section = build_galleries_section(sample.ReportSample(run))
    assert "images are missing" in section.introduction
    assert not any(gallery.thumbnails for gallery in section.blocks)


def test_report_failure_after_run_logs_warning(tmp_path, caplog):
    write_run(tmp_path, 1)
    (tmp_path / "report.html").mkdir()
    assert write_report_after_run(tmp_path) is None and "is a directory" in caplog.text


def test_agreement_counts_each_commonly_classified_galaxy_once(run, galaxies):
    spirals, early = (galaxies[galaxies.morph_class == name] for name in ("spiral", "early"))
    reference = pd.concat([spirals[:50], early[:30]])[["ra", "dec"]]
    reference["TType"] = [5] * 40 + [-2] * 6 + [99] * 4 + [0] * 28 + [3] * 2
    duplicates = reference.assign(dec=reference.dec + 1e-4, TType=-5)
    section = build_comparison_section(run, pd.concat([duplicates, reference]), None, 2)
    blocks = {block.title: block for block in section.blocks}
    counts = {row[0]: [cell.value for cell in row[1:]] for row in blocks["Classes by TType"].rows}
    assert counts == {"early": [28, 6], "spiral": [2, 40], "uncertain": [0, 4]}
    agreement = blocks["Agreement with TType"]
    assert agreement.rows[1][:4] == [
        "spiral",
        *(f"{metric:.3f}" for metric in (40 / 46, 40 / 42, 6 / 34)),
    ]
    assert "68 of 76" in agreement.caption
    assert blocks["TType by predicted class"].check_result.passed


@pytest.mark.parametrize(
    ("reference", "columns", "message"),
    [
        ({"ra": [180.0], "dec": [60.0], "label": ["E"]}, None, "no row of the table is within 2"),
        ({"ra": [0.0], "dec": [0.0], "z": [0.1]}, None, "name one with --column"),
        ({"ra": [0.0], "dec": [0.0]}, ["T"], "no column 'T'"),
        ({"ra": [0.0], "dec": [0.0], "TType": ["Sb"]}, None, "'Sb', not a number"),
    ],
)
def test_invalid_reference_table_is_rejected(run, tmp_path, reference, columns, message):
    with pytest.raises(InputError, match=message):
        report(run, tmp_path / "a.html", reference, columns)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sample", ["NewClass", "Blind", "AmbiguosBlind"])
def test_published_reference_catalogues_are_recognised(real_data, sample):
    table = read_table(real_data / f"splus-tables/morphology/ReportSplusMorfo{sample}V2.txt", "ra")
    references = {reference.name: reference for reference in read_references(table, None)}
    labels, score = (
        references["predBin_Spiral and predBin_Elliptical"].labels,
        references["Prediction_Spiral"],
    )
    assert np.median(score.values[labels == "spiral"]) > 0.8
    assert np.median(score.values[labels == "early"]) < 0.2


def test_class_fraction_chart_has_one_point_per_seeing(run, monkeypatch):
    report_sample, points = sample.ReportSample(run), []
    spiral = report_sample.groups["spiral"][:50]
    report_sample.table = report_sample.table[:50].select(["morph_class"])
    report_sample.table = report_sample.table.append_column(
        "seeing_r", [np.where(spiral, 1.4, 1.6)]
    )
    del report_sample.groups
    monkeypatch.setattr(
        charts, "render_svg", lambda axes: points.append(axes.lines[0].get_xydata())
    )
    list(checks._build_class_fraction_charts(report_sample))
    np.testing.assert_allclose(points, [[[1.4, 1], [1.6, 0]]])


def test_model_classes_take_precedence_over_synonyms():
    table = load_user_table({"label": ["Lenticular", "Edge-on", "Sp", "E"]})
    (reference,) = read_references(table, None, ["edge_on", "lenticular", "spiral"])
    assert reference.labels.tolist() == ["lenticular", "edge_on", "spiral", "early"]


def test_masks_are_outlined_around_their_galaxies(finished_run):
    section = build_masks_section(sample.ReportSample(open_run(finished_run)))
    thumbnails = section.blocks[-1].thumbnails
    assert len(thumbnails) == 10
    for thumbnail in thumbnails:
        jpeg = io.BytesIO(base64.b64decode(thumbnail.jpeg_base64))
        red, green, blue = np.moveaxis(np.asarray(Image.open(jpeg), int), -1, 0)
        rows, columns = np.nonzero((green > red + 40) & (green > blue + 15))
        assert rows.min() < 80 < rows.max() and columns.min() < 80 < columns.max()


def test_rejections_are_counted_and_shown_by_reason(finished_run):
    run = open_run(finished_run)
    counts, *galleries = build_rejections_section(run).blocks
    expected = Counter(run.rejected()["reason"].to_pylist())
    assert {reason: cell.value for reason, _, cell in counts.rows if cell.value} == expected
    assert [len(gallery.thumbnails) for gallery in galleries] == [
        min(expected[reason], 10) for reason in Rejection
    ]


def test_report_says_that_old_patches_have_no_rejections(finished_run, tmp_path):
    run = open_run(finished_run)
    patches = run.manifest.patches
    run = override_manifest(
        run,
        patches={name: patches[name].model_copy(update={"rejections": None}) for name in patches},
    )
    assert "2 patches are from splusdist 0.1.0" in ParsedPage(report(run, tmp_path / "a.html")).text


def test_structure_section_counts_galaxies_with_two_components(run, tmp_path):
    assert not build_structure_section(sample.ReportSample(run)).blocks  # it lacks the columns
    write_run(tmp_path, 1000, (*DEFAULT_COLUMNS, "bulge_fraction_r", "mag_total_r"))
    run = open_run(tmp_path)
    bulge_chart, size_chart = build_structure_section(sample.ReportSample(run)).blocks
    spiral_count = run.count("morph_class = 'spiral'")
    pair_count = run.count("morph_class = 'spiral' AND component_count = 2")
    assert f"spiral {pair_count} of {spiral_count}" in bulge_chart.caption
    assert f"spiral ({spiral_count})" in size_chart.svg
