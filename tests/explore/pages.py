"""Helpers that drive the page in Chromium."""

from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

MOBILE_VIEWPORT = {"width": 375, "height": 740}


def query_ids(run, where, order="mag_r"):
    return run.query(f"SELECT id FROM galaxies WHERE {where} ORDER BY {order}")["id"].to_pylist()


def wait_until_rendered(page):
    page.wait_for_selector("main[aria-busy=false]", state="attached")
    page.wait_for_selector(".map[aria-busy=true]", state="detached")


def wait_until_loaded(page):
    wait_until_rendered(page)
    page.wait_for_selector(".image:not(.loaded, .unavailable)", state="detached")


def expect_cards(page, expected):
    expect(page.locator(".card")).to_have_count(len(expected))
    for index, id in enumerate(expected[:12]):
        expect(page.locator(".card").nth(index)).to_have_attribute("data-id", id)


def submit_input(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def get_view(page):
    return parse_qs(urlsplit(page.evaluate("location.href")).query)


def get_centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class DelayedRequests:
    """Delays the page's requests to URLs that match `pattern` until `release` is called."""

    def __init__(self, page, pattern):
        self._page, self._routes, self._is_released = page, [], False
        page.route(pattern, self._handle_route)

    def _handle_route(self, route):
        if self._is_released:
            route.continue_()
        else:
            self._routes.append(route)

    def pop_route(self):
        """Wait for a request, and return its route for the caller to complete."""
        self.wait_for_request()
        return self._routes.pop(0)

    def wait_for_request(self):
        while not self._routes:
            self._page.evaluate("new Promise(requestAnimationFrame)")  # dispatches route events

    def release(self):
        self.wait_for_request()
        self._is_released = True
        for route in self._routes:
            route.continue_()
