"""The model's votes, features and T type, as filters, as sort keys and on the galaxy screen."""

from urllib.parse import urlencode

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from playwright.sync_api import expect

from benchmarks.query import synthetic
from splusdist import open_run
from splusdist.core.votes import GALAXY_ZOO_2_VOTES
from splusdist.explore.app import create_app
from splusdist.stores.catalogue.hats import write_rows
from tests.explore.pages import expect_cards, query_ids, submit_input, wait_until_rendered

FEATURES = ["p_edge_on", "p_bar", "p_merger", "p_ring"]
OUTPUTS = [*FEATURES, "t_type", "t_type_err", *GALAXY_ZOO_2_VOTES]
REASON = "fainter than the model's limit of <b>r = 19.3</b>"


def apply_limits(table):
    """Return `table` with realistic T types, no outputs from r = 19, and no class from r = 19.3."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns["t_type"] = pc.subtract(pc.multiply(table["t_type"], 15), 5)
    is_denied = pc.greater(table["mag_r"], 19.3)
    for name in OUTPUTS:
        columns[name] = pc.if_else(pc.greater(table["mag_r"], 19), None, columns[name])
    columns["morph_class"] = pc.if_else(is_denied, None, table["morph_class"])
    columns["unclassified_reason"] = pc.if_else(is_denied, REASON, None)
    return pa.table(columns).cast(table.schema)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """A synthetic run with random values in the default model's columns."""
    output_directory = tmp_path_factory.mktemp("outputs")
    schema = synthetic.build_catalogue_schema(synthetic.CLASSES)
    for name, type in {
        **dict.fromkeys(OUTPUTS, "float32"),
        "unclassified_reason": "string",
    }.items():
        if name not in schema.names:
            schema = schema.append(pa.field(name, type))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic, "build_catalogue_schema", lambda *_: schema)
        patch.setattr(
            "splusdist.stores.catalogue.hats.write_rows",
            lambda directory, path, table: write_rows(directory, path, apply_limits(table)),
        )
        names = (*synthetic.DEFAULT_COLUMNS, *OUTPUTS, "unclassified_reason")
        synthetic.write_run(output_directory, 40, names)
    return output_directory


@pytest.fixture(scope="module")
def run(output_directory):
    return open_run(output_directory)


@pytest.fixture(scope="module")
def base_url(serve_app, output_directory):
    return serve_app(create_app(str(output_directory)))


def test_outputs_filter_sort_and_download(open_page, base_url, run):
    page = open_page(base_url)
    page.get_by_label("Feature").select_option(label="Majority: Arm count, 2")
    expect_cards(page, query_ids(run, "vote_11_2 > 0.5"))
    page.get_by_label("Feature").select_option(label="Likely: bar")
    submit_input(page, "Earliest", "-2")
    page.get_by_label("Sort by", exact=True).focus()
    keys = page.locator("#sort-suggestions option").evaluate_all("all => all.map((o) => o.value)")
    assert set(OUTPUTS) - set(keys) == {"t_type_err"}
    submit_input(page, "Sort by", "p_ring")
    expected = query_ids(run, "p_bar > 0.5 AND t_type >= -2", "p_ring")
    assert len(expected) > 2
    expect_cards(page, expected)
    page.reload()
    expect(page.get_by_label("Feature")).to_have_value("p_bar > 0.5")
    expect(page.get_by_label("Earliest")).to_have_value("-2")
    header = page.request.get(f"{base_url}api/table").text().splitlines()[0]
    assert all(name in header for name in [*FEATURES, "t_type"])


def test_galaxy_screen_shows_outputs_or_why_they_are_null(open_page, base_url, run):
    def open_galaxy(where):
        id = query_ids(run, where)[0]
        return open_page(f"{base_url}?{urlencode({'id': id})}"), run.rows([id]).to_pylist()[0]

    page, row = open_galaxy("t_type BETWEEN 0.5 AND 7.5")
    expect(page.locator("[title=p_edge_on]")).to_have_text(f"edge-on{row['p_edge_on']:.3f}")
    expect(page.locator("[title=p_bar] .bar")).not_to_have_css("background-image", "none")
    stage = ["Sa", "Sab", "Sb", "Sbc", "Sc", "Scd", "Sd"][round(row["t_type"]) - 1]
    expect(page.locator(".t-type")).to_contain_text(f"({stage})")
    expect(page.locator(".questions .probability")).to_have_text(
        [f"{answer}{row[name]:.2f}" for name, (_, answer) in GALAXY_ZOO_2_VOTES.items()]
    )

    page, _ = open_galaxy("mag_r BETWEEN 19 AND 19.3")
    expect(page.locator(".outputs > div")).to_contain_text(["–"] * 5)
    expect(page.get_by_text("predicts no votes")).to_be_visible()
    page, _ = open_galaxy("mag_r > 19.3")
    expect(page.locator(".unclassified")).to_have_text(f"No class: {REASON}")


def test_released_run_offers_no_output_filters(open_page, serve_app, released_run):
    page = open_page(serve_app(create_app(str(released_run))))
    wait_until_rendered(page)
    expect(page.locator(".filter > span")).to_have_text(["Class", "r mag", "Flags", "Where"])
