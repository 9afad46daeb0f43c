"""An acknowledged vote is never lost, and always resolves to the same galaxy."""

import csv
import itertools
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx2 as httpx
import pytest
from astropy.io import fits

from splusdist import jellyfish, open_run
from splusdist.core.errors import InputError
from splusdist.explore.votes import Vote, VoteLog, get_default_votes_path
from splusdist.storage.directory import Directory
from splusdist.training.labels import GalaxyIdentifiers, read_labels


def query_ids(output_directory):
    return (
        open_run(output_directory).query("SELECT id FROM galaxies ORDER BY mag_r")["id"].to_pylist()
    )


def post_vote(client, voter, id, jclass=None, **extra_parameters):
    response = client.post(
        "/api/votes", json={"voter": voter, "id": id, "jclass": jclass, **extra_parameters}
    )
    assert response.status_code == 200, response.text
    return response.json()["number"]


def get_votes(client, voter):
    lines = client.get("/api/votes/own", params={"voter": voter}).text.splitlines()
    return {row["id"]: row["jclass"] for row in csv.DictReader(lines)}


def test_sigkill_with_ten_voters_loses_no_acknowledged_vote(finished_run, tmp_path):
    votes_path, ids = tmp_path / "votes.sqlite", query_ids(finished_run)
    arguments = ["explore", finished_run, "--port", "0", "--votes", votes_path]
    acknowledged, min_votes_reached = [[] for _ in range(10)], threading.Event()

    def vote_until_disconnected(voter):
        client = httpx.Client(base_url=base_url, timeout=120, trust_env=False)
        with client, suppress(httpx.TransportError):
            for iteration in itertools.count():
                vote_values = f"voter {voter}", ids[iteration % len(ids)], (iteration + voter) % 6
                acknowledged[voter].append((post_vote(client, *vote_values), *vote_values))
                if min(map(len, acknowledged)) >= 10:
                    min_votes_reached.set()

    command = [sys.executable, "-m", "splusdist", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        with ThreadPoolExecutor(10) as pool:
            try:
                base_url = server.stdout.readline().strip()
                assert base_url.startswith("http://127.0.0.1:")
                voters = pool.map(vote_until_disconnected, range(10))
                assert min_votes_reached.wait(300)
            finally:
                server.kill()
        list(voters)
    stored = {
        (vote.number, vote.voter, vote.id, vote.jclass) for vote in VoteLog(votes_path).read_votes()
    }
    assert set(itertools.chain(*acknowledged)) <= stored
    assert len(stored) <= sum(map(len, acknowledged)) + 10


def test_voters_see_and_undo_only_their_own_votes(client, finished_run):
    first_id, second_id, *_ = query_ids(finished_run)

    def get_queue(voter, **extra_parameters):
        return client.get("/api/votes/queue", params={"voter": voter, **extra_parameters}).json()

    def undo_vote(voter, number):
        return client.post("/api/votes/undo", json={"voter": voter, "number": number}).status_code

    initial_responses = get_queue("B"), client.get("/api/galaxy", params={"id": first_id}).json()
    post_vote(client, "A", first_id, 1)
    number = post_vote(client, " a ", first_id, 4)
    responses = get_queue("B"), client.get("/api/galaxy", params={"id": first_id}).json()
    assert responses == initial_responses
    assert (get_votes(client, "A"), get_votes(client, "B")) == ({first_id: "4"}, {})
    assert (get_queue("A")["pending"][0], get_queue("A")["done"]) == (second_id, 1)
    assert [undo_vote(voter, number) for voter in ("B", "A", "A")] == [400, 200, 400]
    assert get_votes(client, "A") == {first_id: "1"}
    assert get_queue("A", id=first_id)["current"]["jclass"] == 1
    assert get_queue("B", id=first_id)["current"] is None


def test_undo_of_earlier_vote_is_rejected(client, finished_run):
    ids = query_ids(finished_run)[:2]
    number, _ = (post_vote(client, "stale", id, 1) for id in ids)
    response = client.post("/api/votes/undo", json={"voter": "stale", "number": number})
    assert (response.status_code, "later vote" in response.text) == (400, True)
    assert get_votes(client, "stale") == dict.fromkeys(ids, "1")


@pytest.mark.parametrize(
    "invalid_values",
    [
        *({"jclass": jclass} for jclass in (6, -1, 2.5, True, None)),
        *({"voter": voter} for voter in (" ", "a\0", "a" * 81, "\ud800")),
        *({"id": id} for id in ("nobody", "\ud800")),
    ],
)
def test_invalid_vote_is_rejected(client, finished_run, invalid_values):
    request_body = {"voter": "C", "id": query_ids(finished_run)[0], "jclass": 1} | invalid_values
    headers = {"Content-Type": "application/json"}
    response = client.post("/api/votes", content=json.dumps(request_body), headers=headers)
    assert response.status_code == 400
    assert get_votes(client, "C") == {}


def test_votes_resolve_after_ids_are_superseded_or_remeasured(
    create_client, small_field, run_measurement, tmp_path
):
    output_directory = tmp_path / "out"
    renamed_field = shutil.copytree(small_field, tmp_path / "other")
    two_bands = [*small_field.glob("*_[GR]_*.fz")]
    run_measurement(*two_bands, "--uncalibrated", "-o", output_directory)
    client = create_client(output_directory)
    old_galaxies = open_run(output_directory).catalogue(["id", "ra", "dec"]).to_pylist()
    for jclass, galaxy in enumerate(old_galaxies):
        post_vote(client, "A", galaxy["id"], jclass)

    # The same pixels under a second field name, with more bands: every id is superseded.
    for path in renamed_field.glob("*.fz"):
        fits.setval(path, "OBJECT", value="SIM-0000", ext=1)
        path.rename(path.with_name(path.name.replace("0001", "0000")))
    run_measurement(renamed_field, "--uncalibrated", "-o", output_directory)
    new_ids = open_run(output_directory).resolve(galaxy["id"] for galaxy in old_galaxies)
    assert all(id.startswith("SIM-0000") for id in new_ids)
    old_version = client.app.state.explorer.overview["version"]
    client.get("/api/run")
    stale_vote = {"voter": "A", "id": old_galaxies[1]["id"], "jclass": 4, "version": old_version}
    assert "reload" in client.post("/api/votes", json=stale_vote).text
    post_vote(client, "A", old_galaxies[0]["id"], 5)
    assert get_votes(client, "A") == dict(zip(new_ids, "5123", strict=True))
    assert client.get("/api/votes/queue", params={"voter": "A"}).json()["pending"] == []

    # Remeasuring three targets removes all previous ids and the fourth galaxy.
    lines = [
        f"target {index},{galaxy['ra']},{galaxy['dec']}"
        for index, galaxy in enumerate(old_galaxies[:3])
    ]
    (tmp_path / "targets.csv").write_text("\n".join(["id,ra,dec", *lines]))
    options = "--uncalibrated", "--targets", tmp_path / "targets.csv", "--allow-loss"
    run_measurement(*two_bands, renamed_field, *options, "-o", output_directory)
    expected = {"target 0": "5", "target 1": "1", "target 2": "2", old_galaxies[3]["id"]: "3"}
    assert get_votes(create_client(output_directory), "A") == expected


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_exports_are_readable_by_jclass_and_training(
    create_client, sparse_run, command, tmp_path, format
):
    votes_path, ids = tmp_path / "votes.sqlite", query_ids(sparse_run)[:4]
    client = create_client(sparse_run, votes_path)
    for voter, jclasses in {
        "=A": (0, 3, 1, 2),
        "NA": (0, 4, None, 2),
        "007": (1, 5, None, 0),
    }.items():
        for id, jclass in zip(ids, jclasses, strict=True):
            post_vote(client, voter, id, jclass, merger=jclass is None)
    votes, labels, final = (tmp_path / f"{name}.{format}" for name in ("votes", "labels", "final"))
    exports = "--export-votes", votes, "--export-labels", labels
    assert command("explore", sparse_run, "--votes", votes_path, *exports).status == 0

    assert command("jellyfish", "jclass", votes, "-o", final).status == 0
    actual = {
        row["id"]: (row["jclass"], row["merger"])
        for row in jellyfish.jclass(str(votes)).table.to_pylist()
    }
    assert actual == dict(zip(ids, [(0, False), (4, False), (1, True), (2, False)], strict=True))
    actual_labels = {
        id: label.name for id, label in read_labels([str(labels)], GalaxyIdentifiers(ids)).items()
    }
    assert actual_labels == {ids[0]: "non_jellyfish", ids[1]: "jellyfish", ids[3]: "jellyfish"}


def test_reassigned_id_resolves_by_position(client, finished_run):
    target, other_galaxy = open_run(finished_run).rows(query_ids(finished_run)[:2]).to_pylist()
    client.app.state.vote_log.append_vote(
        Vote("d", target["id"], other_galaxy["ra"], other_galaxy["dec"], 1, False)
    )
    client.app.state.vote_log.append_vote(Vote("d", target["id"], 15, 10, 2, False))
    assert get_votes(client, "D") == {
        other_galaxy["id"]: "1",
        f"{target['id']}_J010000.00+100000.0": "2",
    }


def test_id_reassigned_to_close_neighbour_resolves_by_position(client, finished_run):
    run = open_run(finished_run)
    cones = (
        run.cone(galaxy["ra"], galaxy["dec"], 59, ["id", "ra", "dec"]).to_pylist()
        for galaxy in run.catalogue(["ra", "dec"]).to_pylist()
    )
    target, neighbour, *_ = next(cone for cone in cones if len(cone) > 1)
    client.app.state.vote_log.append_vote(
        Vote("e", neighbour["id"], target["ra"], target["dec"], 1, False)
    )
    client.app.state.vote_log.append_vote(
        Vote("f", target["id"], target["ra"], target["dec"] + 2 / 3600, 2, False)
    )
    assert get_votes(client, "e") == {target["id"]: "1"}
    assert get_votes(client, "f") == {target["id"]: "2"}


def test_existing_database_is_used_in_read_only_run(tmp_path, monkeypatch):
    VoteLog(tmp_path / "votes.sqlite").append_vote(Vote("a", "x", 0, 0, 1, False))
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert len(VoteLog(get_default_votes_path(Directory(str(tmp_path)))).read_votes()) == 1


def test_read_only_run_stores_votes_in_user_data_directory(
    tmp_path, user_data_directory, monkeypatch
):
    output_directory = Directory(str(tmp_path))
    assert get_default_votes_path(output_directory) == tmp_path / "votes.sqlite"
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)  # root ignores file permissions
        user_path = get_default_votes_path(output_directory)
    assert user_path.is_relative_to(user_data_directory)
    VoteLog(user_path).append_vote(Vote("A", "x", 0, 0, 1, False))
    # An existing database takes precedence.
    assert get_default_votes_path(Directory(f"{tmp_path}/")) == user_path
    VoteLog(tmp_path / "votes.sqlite").append_vote(Vote("B", "x", 0, 0, 1, False))
    with pytest.raises(InputError, match="both"):
        get_default_votes_path(output_directory)


def test_export_never_overwrites_database(finished_run, command, tmp_path):
    VoteLog(votes_path := tmp_path / "votes.csv").append_vote(Vote("a", "x", 0, 0, 1, False))
    result = command("explore", finished_run, "--votes", votes_path, "--export-votes", votes_path)
    assert result.status == 2
    assert len(VoteLog(votes_path).read_votes()) == 1


def test_undone_vote_is_retained_with_timestamps_and_version(client, finished_run):
    number = post_vote(client, "g", query_ids(finished_run)[0], 2)
    client.post("/api/votes/undo", json={"voter": "g", "number": number})
    with closing(sqlite3.connect(client.app.state.vote_log.path)) as database:
        statement = "SELECT jclass, run_version, undone_at >= cast_at FROM votes WHERE number = ?"
        stored_row = database.execute(statement, [number]).fetchone()
    assert stored_row == (2, client.get("/api/run").json()["version"], 1)


@pytest.mark.parametrize(
    ("pragma", "message"),
    [("user_version = 2", r"newer splusdist \(format 2"), ("application_id = 0", "other than")],
)
def test_incompatible_database_is_rejected_unmodified(tmp_path, pragma, message):
    votes_path = tmp_path / "votes.sqlite"
    VoteLog(votes_path).append_vote(Vote("A", "x", 0, 0, 1, False))
    with closing(sqlite3.connect(votes_path)) as database:
        database.execute(f"PRAGMA {pragma}")
    original_bytes = votes_path.read_bytes()
    with pytest.raises(InputError, match=message):
        VoteLog(votes_path)
    assert votes_path.read_bytes() == original_bytes
    votes_path.write_text("id,voter,jclass,merger\n" * 99)
    with pytest.raises(InputError, match="not a database"):
        VoteLog(votes_path)
