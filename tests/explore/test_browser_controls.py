"""Controls show the applied state, redraws lose no action, and an empty result has a cause."""

import csv
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.explore.pages import (
    DelayedRequests,
    expect_cards,
    get_centre,
    get_view,
    query_ids,
    submit_input,
    wait_until_rendered,
)

BRIGHT_CONDITION = "mag_r < 16.5"


@pytest.fixture
def page(open_page, base_url):
    page = open_page(f"{base_url}?{urlencode({'where': BRIGHT_CONDITION})}")
    wait_until_rendered(page)
    return page


def read_download_ids(download):
    return [row["id"] for row in csv.DictReader(download.value.path().read_text().splitlines())]


@pytest.mark.parametrize(
    ("selector", "result_selector"),
    [
        (".segments button:has-text('spiral')", "[aria-pressed=true]:has-text('spiral')"),
        ("summary", "details[open]"),
        ("nav a:has-text('Maps')", ".large-maps"),
        (".card a >> nth=0", "article.galaxy h1"),
    ],
)
def test_click_survives_redraw_caused_by_blur(page, run, selector, result_selector):
    page.get_by_label("Faintest").fill("16")
    page.mouse.move(*get_centre(page.locator(selector)))
    page.mouse.down()
    expect_cards(page, query_ids(run, "mag_r <= 16"))
    page.mouse.up()
    expect(page.locator(result_selector)).to_be_visible()
    assert "mag_r <= 16" in get_view(page)["where"]


def test_link_clicked_before_slow_reply_keeps_new_filter(page):
    requests = DelayedRequests(page, "**/api/galaxies*")
    page.get_by_label("Faintest").fill("16")
    page.locator(".card a").first.click()
    requests.release()
    expect(page.locator("article.galaxy h1")).to_be_visible()
    assert get_view(page)["where"] == [BRIGHT_CONDITION, "mag_r <= 16"]


def test_slow_reply_never_replaces_newer_view(page, run):
    requests = DelayedRequests(page, "**/api/galaxies*spiral*")
    page.get_by_role("button", name="spiral").click()
    requests.wait_for_request()
    with page.expect_event("requestfailed", lambda request: "galaxies?" in request.url):
        page.get_by_role("button", name="early").click()
    requests.release()
    expect_cards(page, query_ids(run, f"{BRIGHT_CONDITION} AND morph_class = 'early'"))
    expect(page.locator("#error")).to_be_hidden()


def test_download_waits_for_sort_key_submitted_by_tab(page, run):
    requests = DelayedRequests(page, "**/api/galaxies*")
    page.get_by_label("Sort by", exact=True).fill("dec")
    page.keyboard.press("Tab")
    page.get_by_text("Download").click()
    with page.expect_download() as download:
        page.get_by_text("CSV").first.click()
        requests.release()
    expected = query_ids(run, BRIGHT_CONDITION, "dec")
    assert read_download_ids(download) == expected
    expect_cards(page, expected)


@pytest.mark.parametrize(
    ("label", "text", "chip"),
    [
        ("Condition", "dec < 0", "dec < 0"),
        ("Brightest", "14,5", "mag_r >= 14.5"),
        ("Search by id or position", "SIM", "search: SIM"),
    ],
)
def test_tab_applies_text(page, label, text, chip):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Tab")
    expect(page.locator(".chip span")).to_have_text([BRIGHT_CONDITION, chip])


@pytest.mark.parametrize("label", ["Sort by", "Faintest"])
def test_rejected_text_is_marked_until_reverted(page, label):
    input = page.get_by_label(label, exact=True)
    input.fill("1x")
    page.keyboard.press("Tab")
    expect(input).to_have_attribute("aria-invalid", "true")
    expect(page.locator("form .error:visible")).to_contain_text("Not applied")
    input.press("Escape")
    expect(input).to_have_value("")
    assert get_view(page) == {"where": [BRIGHT_CONDITION]}
    page.errors[:] = [error for error in page.errors if "400" not in error]


def test_search_hidden_by_filter_is_explained(page, run):
    submit_input(page, "Search by id or position", query_ids(run, "mag_r > 17")[0])
    expect(page.locator(".empty")).to_contain_text(f"1 galaxy, hidden by “{BRIGHT_CONDITION}”")


def test_ranking_keeps_search_and_double_click_marks_one_galaxy(page, run):
    submit_input(page, "Search by id or position", "SIM-0001")
    condition = f"{BRIGHT_CONDITION} AND field = 'SIM-0001'"
    expect_cards(page, ids := query_ids(run, condition))
    page.mouse.move(*get_centre(page.get_by_label("More like this").first))
    page.mouse.down()
    page.mouse.up()
    expect_cards(page, run.similar(ids[0], 48, condition)["id"].to_pylist())
    page.mouse.move(*get_centre(page.get_by_label("More like this").first))
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert get_view(page) == {"where": [BRIGHT_CONDITION], "q": ["SIM-0001"], "like": ids[:1]}

    submit_input(page, "Search by id or position", ids[0])
    expect(page.locator(".empty")).to_contain_text("Remove the search to rank others.")


def test_galaxy_screen_keeps_open_list_and_returns_to_previous_galaxy(page, run):
    page.locator(".card a").first.click()
    page.get_by_text("All measurements").click()
    page.locator(".bands a", has_text="J0660").click()
    expect(page.locator("details[open] code", has_text="gini_j0660").first).to_be_visible()

    ids = query_ids(run, "true")[:1]
    for _ in range(2):
        ids.append(run.similar(ids[-1], 1)["id"][0].as_py())
        page.locator(f'.card[data-id="{ids[-1]}"] a').click()
        expect(page.locator("h1")).to_have_text(ids[-1])
    page.locator(".bands a", has_text="J0515").click()
    page.reload()
    for id in ids[1::-1]:
        page.get_by_label("Back").click()
        expect(page.locator("h1")).to_have_text(id)
    page.get_by_label("Back").click()
    expect_cards(page, query_ids(run, BRIGHT_CONDITION))


def test_non_detection_is_shown_as_upper_limit(open_page, base_url, run):
    (galaxy,) = run.query(
        "SELECT id, 22.5 - 2.5 * log10(2 * flux_err_j0395) AS mag_limit FROM galaxies "
        "WHERE flux_j0395 BETWEEN 0 AND 2 * flux_err_j0395 LIMIT 1"
    ).to_pylist()
    page = open_page(f"{base_url}?{urlencode({'id': galaxy['id']})}")
    label = page.locator(".bands span", has_text="J0395")
    expect(label).to_have_text(f"J0395>{galaxy['mag_limit']:.1f}")


def test_suggested_asymmetry_is_debiased(page):
    page.get_by_label("Sort by", exact=True).focus()
    options = page.locator("#sort-suggestions [value^=asymmetry]")
    expect(options).to_have_attribute("value", "asymmetry_debiased_r")


def test_chips_are_readable_at_tablet_widths(page):
    for width in (701, 768, 820, 900):
        page.set_viewport_size({"width": width, "height": 1024})
        chip = page.locator(".chip span")
        assert chip.evaluate("chip => chip.clientWidth >= chip.scrollWidth && chip.clientWidth > 0")
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_heading_reports_cap_on_ranking(open_page, base_url, run, monkeypatch):
    monkeypatch.setattr("splusdist.explore.selection.MAX_SIMILAR_COUNT", 50)
    id = query_ids(run, "true")[9]
    page = open_page(f"{base_url}?{urlencode({'like': id, 'page': 2})}")
    expect(page.locator("h1")).to_have_text(f"Top 50 of {run.count()} galaxies by similarity")
    expect_cards(page, run.similar(id, 50)["id"].to_pylist()[48:])
    expect(page.locator(".pages a")).to_have_text(["← Previous"])
