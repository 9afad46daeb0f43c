"""The galaxies that URL parameters select, compared with SQL, astropy and brute force."""

import io
import itertools
import shutil
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.query.synthetic import write_run
from splusdist import open_run
from splusdist.explore.order import GalaxySelection, SortOrder
from splusdist.explore.search import parse_position
from splusdist.pipeline.jobs.neighbours import write_neighbours
from splusdist.stores.index.vectors import convert_to_matrix


@pytest.fixture(scope="module")
def partitioned_run(create_client, tmp_path_factory):
    """A run with many partitions on both sides of RA = 0, and a client for it."""
    output_directory = tmp_path_factory.mktemp("wide")
    write_run(output_directory, 3000, partition_rows=400)
    client = create_client(output_directory, output_directory / "votes.sqlite")
    return open_run(output_directory), client


def get_page_values(client, field="id", **view):
    response = client.get("/api/galaxies", params=view)
    assert response.status_code == 200, response.text
    return [galaxy[field] for galaxy in response.json()["galaxies"]]


def download_table(client, **view):
    response = client.get("/api/table", params=view | {"format": "parquet"})
    return pq.read_table(io.BytesIO(response.content))


@given(
    galaxies=st.lists(st.tuples(st.booleans(), st.none() | st.integers(0, 4)), max_size=60),
    value_type=st.sampled_from(["string", "float32", "int32"]),
    descending=st.booleans(),
    count=st.integers(0, 9),
)
@settings(max_examples=200)
def test_partial_sort_matches_full_sort_with_nulls_last(galaxies, value_type, descending, count):
    mask, values = np.array([row[0] for row in galaxies], bool), [row[1] for row in galaxies]
    keys = [np.inf if value is None else -value if descending else value for value in values]
    selection = GalaxySelection(
        mask, SortOrder("x", pa.array(values, "int64").cast(value_type)), descending
    )
    with patch("splusdist.explore.order.CHUNK_ROWS", 4):
        actual = selection.get_first_rows(count).tolist()
    assert actual == sorted(np.flatnonzero(mask), key=keys.__getitem__)[:count]


def test_filtered_sorted_page_matches_sql(partitioned_run):
    run, client = partitioned_run
    where = ["morph_class = 'spiral'", "mag_g - mag_r > 0.4", "not flags & EDGE"]
    expected = run.query(
        "SELECT id FROM galaxies WHERE morph_class = 'spiral' AND mag_g - mag_r > 0.4 "
        "AND flags & 32 = 0 ORDER BY gini_r DESC"
    )["id"].to_pylist()
    view = {"where": where, "sort": "gini_r", "descending": 1}
    assert get_page_values(client, **view, page=3) == expected[96:144] != []
    table = download_table(client, **view)
    assert sorted(table["id"].to_pylist()) == sorted(expected)  # SQL leaves ties in any order
    assert table["gini_r"] == run.rows(expected, ["gini_r"])["gini_r"]
    assert (
        get_page_values(client, sort="id") == sorted(run.catalogue(["id"])["id"].to_pylist())[:48]
    )


def test_sky_rectangle_crosses_ra_zero(partitioned_run):
    run, client = partitioned_run
    expected = run.catalogue(["id"], "(ra >= 359.5 OR ra <= 0.3) AND dec BETWEEN -1 AND 1")["id"]
    for sky in ("-0.5,0.3,-1,1", "359.5,360.3,-1,1"):
        assert set(download_table(client, sky=sky)["id"].to_pylist()) == set(expected.to_pylist())
    map_data = client.get("/api/maps/sky", params={"sky": sky}).json()
    assert map_data["limits"][0] < 0 < map_data["limits"][1] < 10
    assert (sum(map_data["counts"]), np.sum(map_data["selected"])) == (3000, len(expected))


def test_search_by_id_and_position(partitioned_run):
    run, client = partitioned_run
    table = run.catalogue(["id", "ra", "dec"]).to_pydict()
    assert get_page_values(client, q=f" {table['id'][1234]} ") == [table["id"][1234]]
    assert set(get_page_values(client, q="j00000000000000012")) == {
        id for id in table["id"] if "0" * 15 + "12" in id[:-1]
    }
    separations = SkyCoord(table["ra"], table["dec"], unit="deg").separation(
        SkyCoord(0, 0, unit="deg")
    )
    order = [row for row in np.argsort(separations) if separations[row].arcmin <= 8]
    assert get_page_values(client, q="0 0 8'") == [table["id"][row] for row in order] != []
    assert get_page_values(client, "value", q="0 0 8'") == pytest.approx(separations[order].arcsec)


@pytest.mark.parametrize(
    "text",
    [
        *("0.128625 -0.212944", "0.128625,−0.212944", "00:00:30.87 -00:12:46.6"),
        *("00 00 30.87 -0 12 46.6", "0h0m30.87s -0d12m46.6s", "STRIPE82-0001_J000030.87-001246.6"),
        *("0.128625° −0.212944°", "0d07m43.05s -0d12m46.6s", "0°07′43.05″ −0°12′46.6″"),
        *("0.128625 –0.212944", "0.128625d -0.212944d", "0.128625 deg, -0.212944 deg"),
        *("(.128625,\u00a0-.212944)", "0°07’43.05” –0°12’46.6”", "0º07'43.05'' -0º12'46.6''"),
        *(f"0.128625 -0.212944 {radius}" for radius in ("5", "5’", "300”", "300''", "300 arcsec")),
    ],
)
def test_position_formats_are_parsed(text):
    assert parse_position(text) == pytest.approx((0.128625, -0.212944, 300), abs=1e-6)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"where": "morph_class = 'Spiral'"}, "values of morph_class are 'early', 'spiral'."),
        ({"where": "mag_r > 30"}, "No galaxy satisfies “mag_r > 30”. mag_r ranges from "),
        ({"where": "patch = 'x'"}, "patch is null for every galaxy."),
        ({"where": ["ra < 180", "ra > 180"]}, "Removing “ra < 180” leaves 1,"),
        ({"sky": "50,51,0,1"}, "No galaxy is in the sky region."),
        ({"q": "NGC1316"}, "No id contains “NGC1316”."),
        ({"q": "10:00 -30"}, "Cannot read this position"),
        ({"q": "0 11.4 2"}, "within 2′ of RA 0.00000°, Dec 11.40000°; the nearest is 10° away."),
        ({"q": "SYN–0001", "where": ["ra > 0", "field = 'SYN-0002'"]}, "hidden by “field = 'SYN"),
    ],
)
def test_empty_selection_is_explained(partitioned_run, view, message):
    for path in ("/api/galaxies", "/api/votes/queue"):
        response = partitioned_run[1].get(path, params=view | {"voter": "a"}).json()
        assert response["total"] == 0
        assert message in response["explanation"]


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"where": "mag_rr < 1"}, "mag_r"),
        ({"sort": "read_csv('x')"}, "cannot parse"),
        ({"q": "10 95"}, "not a position"),
        ({"q": "25:00:00 +10:00:00"}, "not a position"),
        ({"sky": "1,2,nan,4"}, "sky"),
        ({"sky": "1,2"}, "sky"),
        ({"page": 0}, "page"),
        ({"like": "nobody"}, "nobody"),
    ],
)
def test_invalid_parameter_returns_400_with_message(client, view, message):
    response = client.get("/api/galaxies", params=view)
    assert response.status_code == 400
    assert message in response.text


def test_downloads_are_readable_by_pyarrow_and_astropy(client):
    expected = get_page_values(client, where="mag_r < 16")

    def download_file(**parameters):
        return io.BytesIO(
            client.get("/api/table", params={"where": "mag_r < 16"} | parameters).content
        )

    assert pyarrow.csv.read_csv(download_file())["id"].to_pylist() == expected
    assert list(Table.read(download_file(format="fits"), format="fits")["id"]) == expected
    assert (
        "sersic_n_z" in pq.read_table(download_file(format="parquet", columns="all")).column_names
    )
    assert len(download_table(client, where="mag_r < 0")) == 0


def test_embedding_map_matches_first_two_principal_components(client, finished_run):
    table = open_run(finished_run).embeddings()
    vectors = convert_to_matrix(table["embedding"])
    left_vectors, singular_values, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    explorer = client.app.state.explorer
    coordinates = explorer.maps.get_coordinates("map")[
        :, explorer.columns.run.find_row_numbers(table["id"].to_pylist())
    ]
    assert abs(coordinates.T) == pytest.approx(abs(left_vectors * singular_values)[:, :2], abs=2e-3)
    expected_ids = table["id"].filter((coordinates[0] >= 0) & (coordinates[1] <= 0))
    assert set(download_table(client, map="0,9,-9,0")["id"].to_pylist()) == set(
        expected_ids.to_pylist()
    )


def test_examples_rank_only_filtered_galaxies(client, finished_run):
    run = open_run(finished_run)
    *like, unlike = get_page_values(client)[:3]
    expected = run.similar(like, 48, "mag_r > 17", unlike=[unlike])["id"].to_pylist()
    assert get_page_values(client, like=like, unlike=unlike, where="mag_r > 17") == expected
    assert get_page_values(client, like=like, where="mag_r < 0") == []


def test_novelty_sorts_and_filters_once_computed(create_client, finished_run, tmp_path):
    output_directory = shutil.copytree(
        finished_run, tmp_path / "out", True, shutil.ignore_patterns("*.zarr")
    )
    client = create_client(output_directory)
    write_neighbours(open_run(output_directory).published, itertools.starmap)
    assert client.get("/api/run").json()["columns"][-1]["name"] == "novelty"
    expected = open_run(output_directory).query(
        "SELECT id, novelty FROM neighbours ORDER BY novelty DESC, id"
    )
    view = {"sort": "novelty", "descending": 1, "where": "novelty > 0"}
    assert download_table(client, **view).select(["id", "novelty"]).equals(expected)


def test_reload_detects_recreated_run(create_client, sparse_run, finished_run, tmp_path):
    client = create_client(output_directory := shutil.copytree(sparse_run, tmp_path / "out", True))
    initial_explorer = client.app.state.explorer
    assert client.get("/api/run").json()["galaxies"] == 5
    assert client.app.state.explorer is initial_explorer
    shutil.rmtree(output_directory)
    shutil.copytree(finished_run, output_directory, True, shutil.ignore_patterns("*.zarr"))
    assert client.get("/api/run").json()["galaxies"] == open_run(finished_run).count()
