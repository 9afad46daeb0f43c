"""The structure model on the galaxy screen: its images, profile and parameters."""

from urllib.parse import urlencode

import numpy as np
import pytest
from playwright.sync_api import expect

from splusdist import open_run
from splusdist.explore.app import create_app
from tests.explore.pages import DelayedRequests, query_ids, wait_until_loaded
from tests.explore.test_images import fetch_image


@pytest.fixture(scope="module")
def ids_by_component_count(run):
    return {
        count: query_ids(run, f"component_count = {count} AND flags = 0")[0] for count in (1, 2)
    }


def test_model_matches_data_and_is_brighter_than_its_components(client, ids_by_component_count):
    images = (
        fetch_image(client, kind, ids_by_component_count[2])[160:-160, 160:-160]
        for kind in ("data", "structure", "bulge", "disc", "structure_residual")
    )
    data, model, bulge, disc, residual = (  # binned, to reduce the noise
        image.reshape(16, 20, 16, -1).mean((1, 3)) for image in images
    )
    assert np.corrcoef(data.ravel(), model.ravel())[0, 1] > 0.9
    assert max(bulge.mean(), disc.mean()) < model.mean()
    assert residual[7:9, 7:9].mean() < data[7:9, 7:9].mean() / 2
    assert "one component" in fetch_image(client, "bulge", ids_by_component_count[1])


@pytest.mark.parametrize(
    ("component_count", "column", "curves"),
    [(1, "multiband_n", ["model"]), (2, "bulge_fraction_i", ["model", "bulge", "disc"])],
)
def test_screen_shows_model_parameters_and_slow_profile(
    open_page, base_url, run, ids_by_component_count, component_count, column, curves
):
    id = ids_by_component_count[component_count]
    page = open_page(f"{base_url}?{urlencode({'q': id, 'band': 'i'})}")
    requests = DelayedRequests(page, "**/api/profile*")
    page.locator(".card a").click()
    panel = page.locator(".panel", has_text="Structure in i")
    expect(panel.locator(".image.loaded")).to_have_count(1 + len(curves))
    for box in (image.bounding_box() for image in panel.locator("img").all()):
        assert box["width"] == pytest.approx(box["height"], abs=1)
    entry = panel.locator(".measurement", has=page.get_by_text(column, exact=True))
    value, error = map(float, entry.locator("b").inner_text().split("±"))
    assert value == pytest.approx(run.rows([id])[column][0].as_py(), abs=error / 10)

    expect(panel).to_contain_text("Measuring the profile")
    requests.release()
    expect(panel.locator("polyline")).to_have_class([f"{name}-curve" for name in curves])
    profile = run.profile(id).to_pandas().dropna(subset="surface_brightness").query("band == 'i'")
    points = panel.locator("circle")
    x, y = (
        points.evaluate_all(f"points => points.map((point) => point.{name}.baseVal.value)")
        for name in ("cx", "cy")
    )
    assert np.corrcoef(x, profile.radius)[0, 1] == pytest.approx(1)
    assert np.corrcoef(y, profile.surface_brightness)[0, 1] == pytest.approx(1)


def test_released_run_shows_profile_without_model(open_page, serve_app, released_run):
    id = query_ids(open_run(released_run), "true")[0]
    page = open_page(f"{serve_app(create_app(str(released_run)))}?{urlencode({'id': id})}")
    wait_until_loaded(page)
    panel = page.locator(".panel", has_text="Structure in r")
    expect(panel).to_contain_text("predates these fits")
    assert panel.locator("circle").count() > 3
    assert page.locator("figure.model .loaded").count() == 1
    assert page.locator("code", has_text="mag_total").count() == 0
