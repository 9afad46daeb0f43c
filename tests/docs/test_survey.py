"""The guide to a survey on a cluster, on a real S3 server."""

import pyarrow.parquet as pq
from astropy.coordinates import SkyCoord

import splusdist
from splusdist.storage.directory import Directory
from tests.clusters import start_loopback_cluster


def test_guide_publishes_valid_catalogue_of_all_fields(run_examples, bucket):
    with start_loopback_cluster(1) as cluster:
        result = run_examples(
            "docs/guides/survey.md",
            {
                "s3://survey": bucket,
                "tcp://127.0.0.1:8786": cluster.scheduler_address,
                "--size 1024 --galaxies 20 --stars 20": "--size 300 --galaxies 2 --stars 1 "
                "--bands g r i",
                "mag_limit = 19.5": 'until = "measure"',
                "--signal INT 12": "--signal INT 4",
            },
        )
    assert "(ingest 1, measure 1)" in result.output and "2 published" in result.output
    assert "all checksums match" in result.output
    assert "Traceback" not in result.output and "Unclosed" not in result.output

    run, bucket_directory = splusdist.open_run(f"{bucket}/out"), Directory(bucket)
    assert run.manifest.version == 2 and bucket_directory.exists("out/report.html")
    truth = pq.read_table("images/truth.parquet").to_pandas()
    truth, rows = truth[truth.kind != "star"], run.catalogue().to_pandas()
    positions = SkyCoord(rows.ra, rows.dec, unit="deg")
    separations = SkyCoord(truth.ra, truth.dec, unit="deg").match_to_catalog_sky(positions)[1]
    assert len(rows) == len(truth) == 6 and separations.arcsec.max() < 1
    assert len(pq.read_table("bright.parquet")) == (rows.mag_r < 18).sum() > 0
