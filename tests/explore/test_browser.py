"""End-to-end tests of the page in Chromium. Any console error fails a test."""

import csv
from urllib.parse import urlencode

from playwright.sync_api import expect

from splusdist import open_run
from splusdist.explore.app import create_app
from splusdist.explore.votes import VoteLog
from tests.explore.pages import (
    MOBILE_VIEWPORT,
    expect_cards,
    query_ids,
    submit_input,
    wait_until_loaded,
)


def test_browse_filter_sort_reload_and_download(open_page, base_url, run):
    page = open_page(f"{base_url}?page=2")
    expect_cards(page, query_ids(run, "true")[48:])
    page.get_by_role("button", name="spiral").click()
    submit_input(page, "Faintest", "16.5")
    page.get_by_label("Flags").select_option("flags = 0")
    submit_input(page, "Condition", "mag_g - mag_r > 0.3")
    expect(page.locator(".chip")).to_have_count(4)
    submit_input(page, "Sort by", "gini_r")
    page.wait_for_url("**sort=gini_r*")
    page.get_by_label("Reverse the order").click()
    where = "morph_class = 'spiral' AND mag_r <= 16.5 AND flags = 0 AND mag_g - mag_r > 0.3"
    expected = query_ids(run, where, "gini_r DESC")
    expect_cards(page, expected)
    wait_until_loaded(page)
    assert page.locator(".image.loaded").count() == len(expected) > 2

    page.reload()
    expect_cards(page, expected)
    expect(page.get_by_label("Faintest")).to_have_value("16.5")
    page.get_by_text("Download").click()
    with page.expect_download() as download:
        page.get_by_text("CSV").first.click()
    lines = download.value.path().read_text().splitlines()
    assert [row["id"] for row in csv.DictReader(lines)] == expected
    page.go_back()
    expect_cards(page, expected[::-1])

    submit_input(page, "Condition", "gini < 1")
    expect(page.locator(".condition .error")).to_contain_text("'gini'; did you mean gini_r")
    assert "400" in page.errors.pop()


def test_rerender_preserves_typed_sort_key(open_page, base_url):
    page = open_page(base_url)
    page.get_by_label("Sort by", exact=True).fill("gini")
    page.evaluate("dispatchEvent(new PopStateEvent('popstate'))")
    wait_until_loaded(page)
    expect(page.get_by_label("Sort by", exact=True)).to_have_value("gini")


def test_search_and_map_rectangles_select_galaxies(open_page, base_url, run):
    (galaxy,) = run.rows(query_ids(run, "true")[5:6], ["id", "ra", "dec", "field"]).to_pylist()
    page = open_page(f"{base_url}?where=mag_r<16.5")
    submit_input(
        page, "Search by id or position", f"{galaxy['ra']:.5f} {galaxy['dec']:.5f} 2 arcsec"
    )
    expect_cards(page, [galaxy["id"]])
    page.locator(".chip", has_text="search").click()

    def drag_over_left_half(plane):
        wait_until_loaded(page)
        box = page.locator(f"[data-plane={plane}] canvas").bounding_box()
        page.mouse.move(box["x"] + 2, box["y"] + 2)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] - 2)
        page.mouse.up()
        page.wait_for_url(f"**{plane}=*")
        wait_until_loaded(page)

    drag_over_left_half("sky")
    eastern_ids = query_ids(
        run, "mag_r < 16.5 AND ra > (SELECT (min(ra) + max(ra)) / 2 FROM galaxies)"
    )
    expect_cards(page, eastern_ids)
    page.get_by_text("Zoom in").click()
    page.locator("[data-plane=sky]").get_by_text("Clear").click()
    page.get_by_role("link", name="Maps").click()
    drag_over_left_half("map")
    limits = dict(pair.split("=") for pair in page.url.split("?")[1].split("&"))["map"]
    view = urlencode({"where": "mag_r<16.5"})
    cards = page.request.get(f"{base_url}api/galaxies?{view}&map={limits}").json()["galaxies"]
    assert 0 < len(cards) < len(query_ids(run, "mag_r < 16.5"))
    expect_cards(page, [card["id"] for card in cards])


def test_galaxy_screen_neighbours_and_ranking_refinement(open_page, base_url, run):
    page = open_page(f"{base_url}?where=mag_r<16.5")
    first_id = query_ids(run, "true")[0]
    page.locator(".card a").first.click()
    expect(page.locator("h1")).to_have_text(first_id)
    nearest = run.similar(first_id, 8)["id"].to_pylist()
    expect_cards(page, nearest)
    wait_until_loaded(page)
    expect(page.locator(".images .loaded")).to_have_count(7)
    expect(page.locator(".bands .loaded")).to_have_count(12)
    expect(page.locator(".spectrum .point")).to_have_count(12)
    expect(page.locator(".flags")).to_contain_text("S/N per pixel is under")
    page.locator(".bands a", has_text="J0660").click()
    (row,) = run.rows([first_id]).to_pylist()
    size, error = row["rpetro_ellip_j0660"], row["rpetro_ellip_err_j0660"]
    entry = page.locator(".measurement", has_text="rpetro_ellip_j0660").first
    expect(entry).to_contain_text(f"{size:#.4g} ± {error:#.2g}arcsec")

    page.locator(".card a").first.click()
    expect(page.locator("h1")).to_have_text(nearest[0])
    page.get_by_role("link", name="More like this").click()
    like, unlike = [nearest[0]], []
    for label, examples in (("More like this", like), ("Fewer like this", unlike), (None, [])):
        ranked = run.similar(like, 48, "mag_r < 16.5", unlike=unlike)["id"].to_pylist()
        expect_cards(page, ranked)
        if label:
            examples.append(ranked[2])
            page.locator(".card").nth(2).get_by_label(label).click()
    expect(page.locator(".example")).to_have_count(3)


def test_two_voters_vote_and_undo(open_page, base_url, run, votes_path):
    queue = query_ids(run, "true")[:3]
    limit = run.rows(queue)["mag_r"][2].as_py()
    first_page, second_page = (
        open_page(f"{base_url}?tab=vote&where=mag_r<={limit}") for _ in range(2)
    )

    def press_key(page, key, id):
        expect(page.locator(".viewer")).to_have_attribute("data-id", id)
        expect(page.get_by_role("button", name="Merger")).to_be_enabled()
        page.keyboard.press(key)

    submit_input(first_page, "Your name", "<b>A</b>")
    submit_input(second_page, "Your name", "B")
    for key, index in (("3", 0), ("5", 1), ("u", 2), ("m", 1), ("0", 2)):
        press_key(first_page, key, queue[index])
    expect(first_page.locator(".finished")).to_be_visible()
    expect(first_page.locator(".progress")).to_have_text("3 of 3")
    expect(first_page.locator("h1")).to_have_text("<b>A</b>")
    for key, index in (("s", 0), ("1", 1)):
        press_key(second_page, key, queue[index])
    expect(second_page.locator(".progress")).to_have_text("1 of 3")

    second_page.route("**/api/votes", lambda route: route.abort())
    press_key(second_page, "2", queue[2])
    expect(second_page.locator(".status")).to_contain_text("Not saved")
    expect(second_page.locator(".viewer")).to_have_attribute("data-id", queue[2])
    assert "ERR_FAILED" in second_page.errors.pop()
    actual = [
        (vote.voter, queue.index(vote.id), vote.jclass, vote.merger)
        for vote in VoteLog(votes_path).read_votes()
    ]
    expected = [(0, 3, False), (1, None, True), (2, 0, False)]
    assert actual == [*(("<b>a</b>", *vote) for vote in expected), ("b", 1, 1, False)]


def test_rapid_key_presses_never_vote_on_undisplayed_galaxy(open_page, base_url, run, votes_path):
    first_id, second_id = query_ids(run, "true")[:2]
    page = open_page(f"{base_url}?tab=vote")
    page.clock.install(time=0)
    submit_input(page, "Your name", "fast")
    merger = page.get_by_role("button", name="Merger")
    expect(merger).to_be_enabled()
    page.evaluate(
        """() => { for (const key of "3u")
          document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true })) }"""
    )
    expect(page.locator(".status")).to_contain_text("Undone: JClass 3")
    expect(merger).to_be_enabled()

    page.clock.pause_at(10**6)
    page.keyboard.press("4")
    expect(page.locator(f'.viewer[data-id="{second_id}"] .loaded')).to_be_attached()
    page.keyboard.press("4")
    assert merger.is_disabled()
    page.clock.resume()
    expect(merger).to_be_enabled()
    votes = VoteLog(votes_path).read_votes("fast")
    assert [(vote.id, vote.jclass) for vote in votes] == [(first_id, 4)]
    page.goto(f"{base_url}?{urlencode({'tab': 'vote', 'id': first_id})}")
    expect(page.locator(".viewer")).to_contain_text("Your current vote: JClass 4")


def test_view_survives_repeated_clicks_and_failed_image(open_page, base_url, run):
    first_id = query_ids(run, "true")[0]
    page = open_page(f"{base_url}?where=mag_r%3C0")
    for _ in range(2):
        page.get_by_role("link", name="Maps").click()
    page.go_back()
    assert "tab" not in page.url

    page.route("**/pictures/colour*", lambda route: route.abort(), times=1)
    page.goto(url := f"{base_url}?{urlencode({'id': first_id, 'unlike': first_id})}")
    expect(page.locator("figure.colour")).to_contain_text("failed to load")
    assert "ERR_FAILED" in page.errors.pop()
    for text in ("J10", ""):
        page.get_by_label("Search by id or position").fill(text)
    assert page.url == url
    page.locator(".card").first.get_by_label("More like this").click()
    # The negative example is now a positive one.
    expect(page.locator("h1")).to_contain_text("by similarity")


def test_special_character_ids_are_escaped_on_mobile_in_sparse_run(
    open_page, serve_app, sparse_run, tmp_path
):
    votes_path = tmp_path / "votes.sqlite"
    page = open_page(serve_app(create_app(str(sparse_run), votes_path)), **MOBILE_VIEWPORT)
    special_ids = query_ids(open_run(sparse_run), "true")

    def assert_no_script_or_overflow():
        wait_until_loaded(page)
        assert page.evaluate("[window.ran, document.documentElement.scrollWidth]") == [None, 375]

    expect(page.locator(".card .name")).to_have_text(special_ids)
    expect(page.locator(".notice")).to_contain_text("These bands are missing")
    for index, id in enumerate(special_ids):
        page.locator(".card a").nth(index).click()
        expect(page.locator("h1")).to_have_text(id)
        assert_no_script_or_overflow()
        expect(page.locator(".bands .loaded")).to_have_count(0 if id == "uncovered" else 3)
        page.get_by_label("Back").click()
    page.get_by_role("link", name="Maps").click()
    expect(page.locator("[data-plane=map]")).to_contain_text("no embeddings")
    assert_no_script_or_overflow()
    page.get_by_role("link", name="Vote", exact=True).click()
    submit_input(page, "Your name", special_ids[0])
    for id in special_ids[:4]:
        expect(page.locator(".viewer")).to_have_attribute("data-id", id)
        page.get_by_role("button", name="Moderate").click()
    expect(page.locator(".viewer")).to_contain_text("No image covers this position.")
    assert_no_script_or_overflow()
    votes = VoteLog(votes_path).read_votes(special_ids[0].casefold())
    assert [vote.id for vote in votes] == special_ids[:4]
