"""The explorer with a run on a real S3 server."""

import fsspec

from splusdist import open_run
from splusdist.explore.votes import VoteLog


def test_s3_run_is_served_and_votes_are_stored_locally(
    client, create_client, finished_run, bucket, user_data_directory
):
    filesystem = fsspec.filesystem("s3")
    for name in ("versions", "partitions", "patches", "index"):
        filesystem.put(f"{finished_run / name}/", f"{bucket}/{name}", recursive=True)
    initial_keys, s3_client = filesystem.find(bucket), create_client(bucket)
    id = open_run(finished_run).catalogue(["id"])["id"][0].as_py()
    for path in ("galaxies?where=gini_r>0.5&", "neighbours?", "pictures/mask?"):
        expected, actual = (
            api.get(f"/api/{path}id={id.replace('+', '%2B')}") for api in (client, s3_client)
        )
        assert (actual.status_code, actual.content) == (200, expected.content)
    assert actual.headers["Content-Type"] == "image/jpeg"

    s3_client.post("/api/votes", json={"voter": "A", "id": id, "jclass": 2})
    (votes_path,) = user_data_directory.rglob("*.sqlite")
    assert [vote.id for vote in VoteLog(votes_path).read_votes()] == [id]
    assert filesystem.find(bucket) == initial_keys
