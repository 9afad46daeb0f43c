"""A reload, a slow or lost reply, or a quick undo never changes the wrong vote."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from splusdist import open_run
from splusdist.explore.app import create_app
from splusdist.explore.votes import VoteLog
from tests.explore.pages import DelayedRequests, query_ids, submit_input


@pytest.fixture(scope="module")
def ids(run):
    return query_ids(run, "true")


@pytest.fixture
def voter(request):
    return request.node.name[-80:].lower()


@pytest.fixture
def page(open_page, base_url, voter, ids):
    """The voting screen, on the second galaxy after a vote of JClass 1 on the first."""
    page = open_page(f"{base_url}?tab=vote")
    submit_input(page, "Your name", voter)
    press_key(page, "1", ids[0])
    expect_galaxy(page, ids[1])
    return page


@pytest.fixture
def read_votes(votes_path, voter, ids):
    """Return a function that returns the (galaxy index, JClass) of each active vote."""
    vote_log = VoteLog(votes_path)
    return lambda: [(ids.index(vote.id), vote.jclass) for vote in vote_log.read_votes(voter)]


def expect_galaxy(page, id):
    expect(page.locator(".viewer")).to_have_attribute("data-id", id)
    expect(page.get_by_role("button", name="Merger")).to_be_enabled()


def press_key(page, key, id):
    expect_galaxy(page, id)
    page.keyboard.press(key)


def drop_reply(route):
    route.fetch()
    route.abort()


def remove_network_errors(page):
    page.errors[:] = [error for error in page.errors if "Failed to load resource" not in error]


@pytest.mark.parametrize("action", ["reload", "remove_filter"])
def test_requested_galaxy_is_presented_once(open_page, base_url, voter, ids, read_votes, action):
    page = open_page(f"{base_url}?{urlencode({'id': ids[5], 'where': 'mag_r > 0'})}")
    page.get_by_text("Vote on it").click()
    submit_input(page, "Your name", voter)
    for key, index in (("5", 5), ("1", 0), ("2", 1)):
        press_key(page, key, ids[index])
    expect_galaxy(page, ids[2])
    if action == "reload":
        page.reload()
    else:
        page.locator(".chip").click()
    press_key(page, "0", ids[2])
    expect_galaxy(page, ids[3])
    assert read_votes() == [(5, 5), (0, 1), (1, 2), (2, 0)]


def test_undo_click_waits_for_vote_in_flight(page, ids, read_votes):
    requests = DelayedRequests(page, "**/api/votes")
    page.keyboard.press("4")
    page.get_by_role("button", name="Undo").dblclick()
    requests.release()
    expect(page.locator(".status")).to_contain_text("Undone: JClass 4")
    expect_galaxy(page, ids[1])
    assert read_votes() == [(0, 1)]


def test_vote_with_lost_reply_is_confirmed_and_undone(page, ids, read_votes):
    page.route("**/api/votes", drop_reply)
    page.keyboard.press("4")
    expect(page.locator(".status")).to_contain_text("Saved: JClass 4")
    page.route("**/api/votes/undo", drop_reply)
    press_key(page, "u", ids[2])
    expect(page.locator(".status")).to_contain_text("Undone: JClass 4")
    expect_galaxy(page, ids[1])
    assert read_votes() == [(0, 1)]
    remove_network_errors(page)


@pytest.mark.parametrize("button", ["Undo", "Retry"])
def test_voting_stops_until_outcome_is_known(page, ids, read_votes, button):
    page.route("**/api/votes", drop_reply)
    page.route("**/api/votes/queue*", lambda route: route.abort(), times=1)
    page.keyboard.press("4")
    expect(page.locator(".status")).to_contain_text("unknown whether the change was saved")
    assert page.get_by_role("button", name="Skip").is_disabled()
    page.get_by_role("button", name=button).click()
    expect_galaxy(page, ids[1 if button == "Undo" else 2])
    assert read_votes() == ([(0, 1)] if button == "Undo" else [(0, 1), (1, 4)])
    remove_network_errors(page)


@pytest.mark.parametrize("arrives_late", [False, True])
def test_undo_of_failed_vote_keeps_previous_vote(page, base_url, ids, read_votes, arrives_late):
    requests = DelayedRequests(page, "**/api/votes")
    page.keyboard.press("4")
    (route := requests.pop_route()).abort()
    expect(page.locator(".status")).to_contain_text("Not saved")
    if arrives_late:
        assert page.request.post(f"{base_url}api/votes", data=route.request.post_data_json).ok
    page.keyboard.press("u")
    message = "Undone: JClass 4" if arrives_late else "Nothing was undone"
    expect(page.locator(".status")).to_contain_text(message)
    expect_galaxy(page, ids[1])
    assert read_votes() == [(0, 1)]
    remove_network_errors(page)


def test_undo_is_refused_after_vote_in_another_tab(page, base_url, voter, ids, read_votes):
    page.request.post(f"{base_url}api/votes", data={"voter": voter, "id": ids[7], "jclass": 3})
    page.keyboard.press("u")
    expect(page.locator(".status")).to_contain_text("has a later vote")
    assert read_votes() == [(0, 1), (7, 3)]
    press_key(page, "u", ids[1])
    expect_galaxy(page, ids[7])
    assert read_votes() == [(0, 1)]
    remove_network_errors(page)


def test_change_voter_clears_name(page):
    page.get_by_role("button", name="Change voter").click()
    expect(page.get_by_label("Your name")).to_have_value("")


@pytest.mark.parametrize(("width", "height"), [(740, 340), (667, 320), (932, 400), (375, 667)])
def test_image_and_buttons_fit_phone_viewport(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    for locator in page.locator(".viewer .image, .choices button, .actions button").all():
        box = locator.bounding_box()
        assert 0 <= box["y"] < box["y"] + box["height"] <= height
        assert 0 <= box["x"] < box["x"] + box["width"] <= width


def test_superseded_id_resolves_in_released_run(open_page, serve_app, released_run):
    run, vote_log = open_run(released_run), VoteLog(released_run / "votes.sqlite")
    old_votes = vote_log.read_votes()
    vote = next(vote for vote in reversed(old_votes) if run.resolve([vote.id]) != [vote.id])
    (new_id,) = run.resolve([vote.id])
    base_url = serve_app(create_app(str(released_run)))
    page = open_page(f"{base_url}?{urlencode({'q': vote.id})}")
    expect(page.locator(".card")).to_have_attribute("data-id", new_id)

    page.goto(f"{base_url}?{urlencode({'id': vote.id})}")
    expect(page.locator("h1")).to_have_text(new_id)
    expect(page.locator(".notice")).to_contain_text(f"{vote.id} was superseded")
    page.get_by_text("Vote on it").click()
    submit_input(page, "Your name", vote.voter)
    expect(page.locator(".viewer")).to_contain_text("Your current vote")
    press_key(page, "5", new_id)
    expect(page.locator(".status")).to_contain_text("Saved")
    *earlier_votes, new_vote = vote_log.read_votes()
    assert (earlier_votes, new_vote.id, new_vote.jclass) == (old_votes, new_id, 5)
