"""Files with several images."""

import numpy as np
import pytest
from astropy.io import fits

from splusdist.core.errors import InputError
from splusdist.core.settings import Settings
from splusdist.pipeline.plan import make_plan
from splusdist.stages.ingest import ingest_patch
from splusdist.stores.cubes.cube import Box, open_cube

SKY = np.random.default_rng(0).normal(9, 1 / 3, (3, 64, 64)).astype(np.float32)


@pytest.fixture
def write_extensions(tmp_path, write_fits):
    """A writer of parts, each an HDU or the keywords of an image. Image n contains SKY[n]."""

    def write_extensions(*parts, name="galaxy.fits"):
        hdus, planes = fits.HDUList(), iter(SKY)
        for part in parts:
            if isinstance(part, dict):
                part_path = write_fits(
                    tmp_path / "part.fits", next(planes), **{"band": None} | part
                )
                part = fits.ImageHDU(*fits.getdata(part_path, header=True, memmap=False))
            hdus.append(part)
        (tmp_path / "in").mkdir(exist_ok=True)
        hdus.writeto(tmp_path / "in" / name)
        return tmp_path / "in"

    return write_extensions


@pytest.mark.parametrize("keyword", ["band", "EXTNAME"])
@pytest.mark.parametrize("leading_hdus", [[], [fits.PrimaryHDU()]])
def test_each_band_extension_is_read_with_its_weights(
    write_extensions, tmp_path, keyword, leading_hdus
):
    bands = [{keyword: band, "MAGZP": 22.5} for band in ("R", "G", "F660")]
    write_extensions(*leading_hdus, *bands)
    (job,) = make_plan(
        [write_extensions(*leading_hdus, {}, {}, {}, name="galaxy.weight.fits")], Settings()
    ).jobs
    ingest_patch(url := str(tmp_path / "cube"), job.patch, job.zero_points, exact=True)
    cube, box = open_cube(url), Box(0, 64, 0, 64)
    assert cube.bands == ("g", "r", "j0660") and len(job.record.inputs) == 2
    np.testing.assert_array_equal(cube.read_window(box), SKY[[1, 0, 2]])
    np.testing.assert_allclose(cube.read_sky_variance(box), 1 / SKY[[1, 0, 2]], rtol=0.005)


def test_weights_of_skipped_extension_are_not_reassigned(write_extensions):
    write_extensions({"band": "Ks"}, {"band": "R"})
    (job,) = make_plan(
        [write_extensions({}, {}, name="galaxy.weight.fits")], Settings(uncalibrated=True)
    ).jobs
    assert job.patch.weights[0].hdu == job.patch.images[0].hdu == 1


def test_cut_outs_in_one_file_are_patches_and_inherit_its_header(write_extensions):
    primary = fits.PrimaryHDU(header=fits.Header({"FILTER": "R", "MAGZP": 23.0}))
    plan = make_plan([write_extensions(primary, {}, {"origin": (500, 0)})], Settings())
    assert [job.zero_points for job in plan.jobs] == [(23.0,), (23.0,)] and not plan.notes


def test_zero_point_and_weights_are_not_shared_between_bands(write_extensions):
    directory = write_extensions({"band": "R", "MAGZP": 23.0}, {"band": "G"})
    with pytest.raises(InputError, match="no zero point for band g"):
        make_plan([directory], Settings())
    with pytest.raises(InputError, match="no weights for extension 1"):
        make_plan([write_extensions({}, name="galaxy.weight.fits")], Settings(uncalibrated=True))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"band": "R", "EXTNAME": "VARIANCE"}, "VARIANCE, is named as a mask or another"),
        ({"band": "R"}, "1, has the same band and grid as an earlier extension"),
        ({"band": "Ks"}, "1, has no S-PLUS band"),
        (fits.ImageHDU(SKY[1]), "1, has neither a band nor a WCS"),
        (fits.ImageHDU(SKY), "1, is not a 2-D image"),
    ],
)
def test_skipped_extension_is_reported(write_extensions, other, message):
    plan = make_plan([write_extensions({"band": "R"}, other)], Settings(uncalibrated=True))
    assert [job.patch.bands for job in plan.jobs] == [("r",)]
    assert f"galaxy.fits, extension {message}" in plan.notes[0]
