import pandas as pd
from s3fs import S3FileSystem

from benchmarks.query.synthetic import write_run
from splusdist import open_run


def test_s3_run_equals_local_run_and_reads_only_needed_ranges(
    bucket, command, tmp_path, monkeypatch
):
    bucket += "/it's [1]"
    for url in (bucket, tmp_path):
        write_run(url, 60_000, partition_rows=40_000)
    remote, local, response_sizes, other_requests = open_run(bucket), open_run(tmp_path), [], []
    call_s3 = S3FileSystem._call_s3

    async def record_request(fs, method, *args, **options):
        response = await call_s3(fs, method, *args, **options)
        if method == "get_object":
            response_sizes.append(response["ContentLength"])
        else:
            other_requests.append(method)
        return response

    monkeypatch.setattr(S3FileSystem, "_call_s3", record_request)
    assert remote.count("mag_r < 17") == local.count("mag_r < 17")
    bright_rows = local.catalogue(["id", "ra", "dec"], "mag_r < 13")
    assert not other_requests  # such as for the size of each file
    ids = bright_rows["id"].to_pylist()
    assert len(ids) > 10 and remote.rows(ids, ["mag_r"]) == local.rows(ids, ["mag_r"])
    stored_bytes = sum(
        size for partition in remote.manifest.partitions for size, _ in partition.files.values()
    )
    assert 0 < sum(response_sizes) < stored_bytes / 5
    assert remote.match(bright_rows) == local.match(bright_rows)

    assert command("query", bucket, "--cone", 0, 0, "20arcmin", "-o", f"{bucket}/a.csv").status == 0
    with S3FileSystem().open(f"{bucket}/a.csv") as file:
        assert pd.read_csv(file).id.tolist() == local.cone(0, 0, 1200)["id"].to_pylist()
    assert not [
        name for name in remote.published.output_directory.list_names() if name.endswith("draft")
    ]
    assert command("query", bucket, f"FROM $${bucket}/a.csv$$").status == 2
    assert (
        "only the registered tables"
        in command("query", bucket, f"FROM read_csv($${bucket}/a.csv$$)").err
    )
