"""Selection on the maps: of thumbnails, by touch, across RA = 0 and among thousands of galaxies."""

import pytest
from playwright.sync_api import expect

from benchmarks.query.synthetic import write_run
from splusdist import open_run
from splusdist.explore.app import create_app
from tests.explore.pages import (
    MOBILE_VIEWPORT,
    expect_cards,
    get_view,
    query_ids,
    wait_until_rendered,
)

# The fraction of opaque pixels that are grey, in a square at the fractions (x, y) of the canvas.
GREY_FRACTION_SCRIPT = """async (canvas, [x, y]) => {
  await new Promise(requestAnimationFrame);
  const [left, top] = [x * canvas.width, y * canvas.height];
  const { data } = canvas.getContext("2d").getImageData(left, top, 40, 40);
  const offsets = [...data.keys()].filter((index) => index % 4 === 0 && data[index + 3] > 40);
  const isGrey = (index) => Math.max(...data.slice(index, index + 3)) < 140;
  return offsets.filter(isGrey).length / offsets.length;
}"""


@pytest.fixture(scope="module")
def dense_run(tmp_path_factory):
    """8,000 galaxies on both sides of RA = 0."""
    write_run(output_directory := tmp_path_factory.mktemp("dense"), 8000)
    return output_directory


@pytest.fixture(scope="module")
def dense_url(serve_app, dense_run):
    return serve_app(create_app(str(dense_run)))


def get_pixel(canvas, x_fraction, y_fraction):
    box = canvas.bounding_box()
    return box["x"] + x_fraction * box["width"], box["y"] + y_fraction * box["height"]


def drag_mouse(page, start_pixel, end_pixel):
    page.mouse.move(*start_pixel)
    page.mouse.down()
    page.mouse.move(*end_pixel)
    page.mouse.up()


def test_drag_within_thumbnail_selects_its_galaxy(open_page, base_url):
    page = open_page(f"{base_url}?tab=maps&where=mag_r<16")
    wait_until_rendered(page)
    response = page.request.get(f"{base_url}api/maps/map?where=mag_r<16").json()
    (width, height, tile_size), canvas = response["grid"], page.locator("[data-plane=map] canvas")
    assert len(response["tiles"]) >= 4
    for (id, cell), offset in zip(response["tiles"][:4], (0.35, 0.35, 0.1, 0.6), strict=False):
        corners = (
            get_pixel(canvas, (cell % width + shift) / width, 1 - (cell // width + shift) / height)
            for shift in (offset * tile_size, (offset + 0.3) * tile_size)
        )
        drag_mouse(page, *corners)
        wait_until_rendered(page)
        assert "map" in get_view(page)
        assert page.locator(f'.card[data-id="{id}"]').count() == 1
        assert page.locator(".card").count() < len(response["markers"])


def test_vertical_touch_drag_selects_region(open_page, dense_url):
    page = open_page(f"{dense_url}?tab=maps", **MOBILE_VIEWPORT, has_touch=True, is_mobile=True)
    wait_until_rendered(page)
    canvas, session = page.locator("[data-plane=sky] canvas"), page.context.new_cdp_session(page)
    pixels = [get_pixel(canvas, 0.45 + step / 100, 0.8 - step / 10) for step in range(7)]
    for index, (x, y) in enumerate(pixels):
        event = {"type": "touchMove" if index else "touchStart", "touchPoints": [{"x": x, "y": y}]}
        session.send("Input.dispatchTouchEvent", event)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    expect(page.locator(".chip span")).to_have_text("sky region")


def test_dense_map_selects_and_zooms_across_ra_zero(open_page, dense_url, dense_run):
    page = open_page(f"{dense_url}?tab=maps&sort=id")
    wait_until_rendered(page)
    assert len(page.request.get(f"{dense_url}api/maps/sky").json()["cells"]) > 2500  # no dots
    canvas = page.locator("[data-plane=sky] canvas")
    drag_mouse(page, get_pixel(canvas, 0.4, 0.35), get_pixel(canvas, 0.6, 0.65))
    wait_until_rendered(page)
    x0, x1, y0, y1 = map(float, get_view(page)["sky"][0].split(","))
    assert x0 < 0 < x1
    where = f"(ra >= {x0 + 360} OR ra <= {x1}) AND dec BETWEEN {y0} AND {y1}"
    expected = query_ids(open_run(dense_run), where, "id")
    expect(page.locator("h1")).to_have_text(f"{len(expected):,} galaxies")
    expect_cards(page, expected[:48])
    assert canvas.evaluate(GREY_FRACTION_SCRIPT, [0.47, 0.45]) < 0.1
    assert canvas.evaluate(GREY_FRACTION_SCRIPT, [0.2, 0.45]) > 0.7  # grid lines are white

    page.get_by_text("Zoom in").click()
    wait_until_rendered(page)
    assert canvas.evaluate(GREY_FRACTION_SCRIPT, [0.25, 0.45]) < 0.1


def test_rectangle_is_drawn_in_either_range_of_ra(open_page, dense_url):
    images = []
    for limits in ("-0.5,0.25,-1,1", "359.5,360.25,-1,1"):
        page = open_page(f"{dense_url}?sky={limits}")
        wait_until_rendered(page)
        script = "canvas => new Promise(requestAnimationFrame).then(() => canvas.toDataURL())"
        images.append(page.locator("[data-plane=sky] canvas").evaluate(script))
    assert images[0] == images[1]
