"""Rendered images, and the messages that replace them if data is missing."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from splusdist import open_run


def fetch_image(client, kind, id, band="r"):
    """Return the image's pixels, or the server's message if it is unavailable."""
    response = client.get(f"/api/pictures/{kind}", params={"id": id, "band": band})
    assert response.status_code == 200
    if response.headers["Content-Type"] != "image/jpeg":
        return response.text
    return np.asarray(Image.open(io.BytesIO(response.content)), float)


@pytest.mark.parametrize("kind", ["colour", "data", "model", "structure"])
def test_galaxy_is_centred_with_north_up_and_east_left(client, finished_run, kind):
    (galaxy,) = (
        open_run(finished_run)
        .query(
            "SELECT id, sersic_pa_r FROM galaxies WHERE flags = 0 AND sersic_ellip_r > 0.35 "
            "AND abs(sersic_pa_r % 90 - 45) < 25 ORDER BY mag_r LIMIT 1"
        )
        .to_pylist()
    )
    intensity = fetch_image(client, kind, galaxy["id"]).mean(2)
    north, east = (len(intensity) - 1) / 2 - np.indices(intensity.shape)
    weights = (intensity - np.median(intensity) - 30).clip(0) * (
        np.hypot(north, east) < len(intensity) / 5
    )
    offsets = north + 1j * east
    assert abs(np.average(offsets, weights=weights)) < len(intensity) / 40
    angle = np.degrees(np.angle(np.average(offsets**2, weights=weights))) / 2 % 180
    assert angle == pytest.approx(galaxy["sersic_pa_r"], abs=15)


def test_binned_thumbnail_correlates_with_full_image(client, monkeypatch):
    id = client.get("/api/galaxies").json()["galaxies"][0]["id"]
    monkeypatch.setattr("splusdist.explore.images.THUMBNAIL_SIZE_PX", 40)
    thumbnail = fetch_image(client, "thumbnail", id).mean(2)
    downsampled = fetch_image(client, "colour", id).mean(2).reshape(40, 16, 40, 16).mean((1, 3))
    assert np.corrcoef(thumbnail.ravel(), downsampled.ravel())[0, 1] > 0.9


def test_missing_models_and_bands_are_reported(create_client, sparse_run):
    client = create_client(sparse_run)
    missing = " ".join(client.get("/api/run").json()["missing"])
    assert "No classifier" in missing
    assert "no embeddings" in missing
    assert "u, J0378, J0395, J0410, J0430, J0515, J0660, J0861, z." in missing
    *_, id, uncovered_id = (card["id"] for card in client.get("/api/galaxies").json()["galaxies"])
    for kind in ("thumbnail", "band", "mask", "residual", "inspection"):
        assert fetch_image(client, kind, id).std() > 5
    assert fetch_image(client, "band", id, "u") == "No u image covers this galaxy."
    assert fetch_image(client, "halpha", id) == "No J0660 image covers this galaxy."
    assert fetch_image(client, "gradcam", id) == "No classifier has run."
    assert fetch_image(client, "colour", uncovered_id) == "No image covers this position."
    assert "no embeddings" in client.get("/api/neighbours", params={"id": id}).json()["missing"]


def test_empty_catalogue_is_reported(create_client, small_field, run_measurement, tmp_path):
    zero_points = "--zero-points", small_field / "zero_points.csv"
    run_measurement(small_field, *zero_points, "--mag-limit", 10, "-o", tmp_path / "out")
    client = create_client(tmp_path / "out")
    assert "The catalogue is empty." in client.get("/api/run").json()["missing"]
    for path in ("galaxies?q=1 1", "galaxies?sort=id", "votes/queue?voter=A"):
        assert client.get(f"/api/{path}").json()["total"] == 0
    assert client.get("/api/maps/sky").json()["cells"] == []


def test_catalogue_is_served_without_cubes(create_client, finished_run, tmp_path):
    output_directory = shutil.copytree(
        finished_run, tmp_path / "out", True, shutil.ignore_patterns("cube-*")
    )
    client = create_client(output_directory)
    assert client.get("/api/run").json()["missing"] == [
        "The run has no cubes, so there are no images."
    ]
    id = client.get("/api/galaxies").json()["galaxies"][0]["id"]
    assert "cube" in fetch_image(client, "thumbnail", id)
    assert "cube" in client.get("/api/profile", params={"id": id}).json()["missing"]
    assert client.get("/api/galaxy", params={"id": id}).json()["row"]["mag_r"] < 19
    assert len(client.get("/api/neighbours", params={"id": id}).json()["galaxies"]) == 8
    assert not (output_directory / "votes.sqlite").exists()
