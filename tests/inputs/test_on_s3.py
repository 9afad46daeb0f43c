"""Inputs on a real S3 server."""

from collections import Counter

import fsspec
import numpy as np
from astropy.io import fits
from s3fs import S3FileSystem

from splusdist.core.settings import Settings
from splusdist.pipeline.plan import make_plan
from splusdist.stages.ingest import begin_cube, finish_cube, ingest_patch, ingest_shard
from splusdist.stores.cubes.cube import Box, open_cube
from splusdist.stores.cubes.writing import list_shard_rows


def test_only_headers_and_shard_rows_are_fetched(bucket, tmp_path, write_fits, monkeypatch):
    sky = np.random.default_rng(0).normal(size=(2100, 400))
    for name in ("a_G.fz", "a_R.fz", "a_I.fits", ".hidden/a_R.fz"):
        write_fits(tmp_path / "in" / name, sky, None)
    with fits.open(tmp_path / "in/a_G.fz", lazy_load_hdus=False) as hdus:
        hdus.writeto(tmp_path / "summed.fz", checksum=True)
    (tmp_path / "summed.fz").replace(tmp_path / "in/a_G.fz")
    (tmp_path / "in/zp.csv").write_text("field,g,r,i\nSTRIPE82-0001,23,23,23\n")
    fsspec.filesystem("s3").put(f"{tmp_path}/in/", f"{bucket}/in/", recursive=True)
    call_counts, fetched_sizes, original_call = Counter(), [], S3FileSystem._call_s3

    async def record_call(self, method, *args, **kwargs):
        response = await original_call(self, method, *args, **kwargs)
        if not kwargs.get("Key", ".csv").endswith((".csv", "/in")):
            call_counts[method] += 1
            fetched_sizes.append(response["ContentLength"])
        return response

    monkeypatch.setattr(S3FileSystem, "_call_s3", record_call)
    cube_urls = []
    for inputs in (f"{bucket}/in", f"{tmp_path}/in"):
        (job,) = make_plan([inputs], Settings(zero_points=f"{inputs}/zp.csv")).jobs
        planning_usage = dict(call_counts), sum(fetched_sizes)
        cube_urls.append(url := str(tmp_path / f"cube{len(cube_urls)}"))
        bands = begin_cube(url, job.patch, job.zero_points, exact=False)
        sampling_bytes = sum(fetched_sizes)
        finish_cube(bands, [ingest_shard(url, bands, rows) for rows in list_shard_rows(2100)])
        if inputs.startswith("s3"):
            total_bytes = sum(file.size for file in job.patch.files)
            assert planning_usage == ({"get_object": 3}, 3 * 28_800)
            assert (
                sampling_bytes < 0.15 * total_bytes
                and 0.98 * total_bytes < sum(fetched_sizes) - sampling_bytes <= total_bytes
            )
    remote, local = (open_cube(url).read_window(Box(0, 2100, 0, 400)) for url in cube_urls)
    np.testing.assert_array_equal(remote, local)
    assert np.isfinite(remote).mean() > 0.99


def test_cut_out_needs_few_requests(bucket, tmp_path, write_fits, monkeypatch):
    sky = np.random.default_rng(0).normal(size=(128, 128))
    fsspec.filesystem("s3").put(str(write_fits(tmp_path / "a_R.fz", sky)), f"{bucket}/in/a_R.fz")
    (job,) = make_plan([f"{bucket}/in"], Settings(uncalibrated=True)).jobs
    keys, original_call = [], S3FileSystem._call_s3

    async def record_call(self, method, *args, **kwargs):
        keys.append(kwargs.get("Key", ""))
        return await original_call(self, method, *args, **kwargs)

    monkeypatch.setattr(S3FileSystem, "_call_s3", record_call)
    ingest_patch(f"{bucket}/cube", job.patch, None)
    assert sum(key.endswith(".fz") for key in keys) <= 5 and len(keys) < 25, keys
    stored_pixels = open_cube(f"{bucket}/cube").to_xarray().image.values[0]
    np.testing.assert_allclose(stored_pixels, fits.getdata(tmp_path / "a_R.fz"), atol=1 / 30)
