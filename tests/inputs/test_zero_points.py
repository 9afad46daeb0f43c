from unittest.mock import Mock

import numpy as np
import pytest

from splusdist.core.errors import InputError
from splusdist.inputs.discovery import find_files
from splusdist.inputs.patches import group_images
from splusdist.inputs.zero_points import (
    MissingZeroPointError,
    ZeroPointTable,
    read_zero_points,
    resolve_zero_points,
)
from splusdist.stages.standalone_images import find_standalone_images, measure_stamps

SKY = np.random.default_rng(0).normal(size=(20, 20))


def read_inventory(*inputs):
    return group_images(find_files(inputs))


@pytest.fixture
def resolve_from_table(tmp_path, write_fits):
    def resolve_from_table(text, **keywords):
        (patch,) = read_inventory(write_fits(tmp_path / "a.fits", SKY, "F660", **keywords)).patches
        (tmp_path / "zp.txt").write_text(text or "")
        return resolve_zero_points(
            patch, ZeroPointTable(str(tmp_path / "zp.txt")) if text else None
        )

    return resolve_from_table


@pytest.mark.parametrize(
    "text",
    [
        "# FIELD SPLUS_U SPLUS_F660\nSTRIPE82_0001 20 21.5\n",
        "#field g F660\nSTRIPE82-0001 23 21.5\n",
        "Field,RA,DEC,ZP_u,ZP_J0660\nSTRIPE82-0001,0,0,20,21.5\n",
        "iDR5_Field_Name;Field;ZP_F660\nx;stripe82-0001;21,5\n",
        "name,filter,zpt\nSTRIPE82-0001,rSDSS,23\nSTRIPE82-0001,J0660,21.5\n",
    ],
)
def test_table_formats_of_all_releases_are_read(resolve_from_table, text):
    assert resolve_from_table(text) == (21.5,)


def test_precedence_is_pixel_unit_then_table_then_header(resolve_from_table):
    table = "field,F660\nSTRIPE82-0001,21.5\n"
    assert resolve_from_table(None, MAGZP=20.25) == (20.25,)
    assert resolve_from_table(None, FLUXMAG0=1e10) == (25.0,)
    assert resolve_from_table(table, MAGZP=20.25) == (21.5,)
    assert resolve_from_table(table, ZPCALIB=True) == (0.0,)
    assert (
        resolve_from_table(table, BUNIT="nanomaggy")
        == resolve_from_table(table, BUNIT="nMgy")
        == (22.5,)
    )


@pytest.mark.parametrize(
    "text",
    [None, "field,F660\nOTHER,21\n", "field,r\nSTRIPE82-0001,23", "field,F660\nSTRIPE82-0001,-99"],
)
def test_missing_zero_point_raises_error(resolve_from_table, text):
    with pytest.raises(MissingZeroPointError, match=r"band j0660 of STRIPE82-0001.*a\.fits"):
        resolve_from_table(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("field,F660\nSTRIPE82-0001,215\n", "line 2: .* is 215, which is not an AB zero point"),
        ("field,F660\nSTRIPE82-0001,21\nSTRIPE82_0001,22\n", "line 3: .* 21 on an earlier row"),
        ("field,ra\nSTRIPE82-0001,21\n", "no column of zero points"),
        ("field,F660,ZP_J0660\nSTRIPE82-0001,21,22\n", "more than one column for j0660"),
    ],
)
def test_invalid_zero_point_table_is_rejected(resolve_from_table, text, message):
    with pytest.raises(InputError, match=message):
        resolve_from_table(text)


def test_table_of_another_reduction_is_rejected(resolve_from_table, tmp_path):
    mar_keywords = {"AUTHOR": "unknown", "HIERARCH MAR PRO FWHMMEAN": 1.2}
    mixed_table = "field,reduction,F660\nSTRIPE82-0001,JYPE,21\nSTRIPE82-0001,MAR,22\n"
    assert resolve_from_table(mixed_table, AUTHOR="jype") + resolve_from_table(
        mixed_table, **mar_keywords
    ) == (21, 22)
    (tmp_path / "iDR4_zero-points.csv").write_text("field,F660\nSTRIPE82-0001,21\n")
    table = ZeroPointTable(str(tmp_path / "iDR4_zero-points.csv"))
    with pytest.raises(InputError, match="jype reduction, but its images are from mar"):
        resolve_zero_points(read_inventory(tmp_path).patches[0], table)


def test_real_headers_and_release_tables_are_read(real_data):
    (patch,) = read_inventory(real_data / "splus-s24s32").patches
    image = patch.images[7]
    assert (patch.field, image.band, image.shape) == ("SPLUS-s24s32", "r", (300, 300))
    assert (image.psf_fwhm, image.psf_beta, image.gain) == pytest.approx(
        (1.9459, 3.1932, 114.88), rel=1e-4
    )
    tables = real_data / "splus-tables/zero-points"
    assert (
        resolve_zero_points(patch, ZeroPointTable(str(tables / "iDR4_zero-points.csv")))[7]
        == 23.622
    )
    with pytest.raises(InputError, match="is for the MAR reduction"):
        resolve_zero_points(patch, ZeroPointTable(str(tables / "iDR5_fields_zps.csv")))


@pytest.mark.parametrize("suffix", ["_zp_model.json", "_zp_model", "_zp.json"])
@pytest.mark.parametrize("pattern", ["", "*{suffix}"])
def test_idr6_models_are_found_under_archive_names(tmp_path, write_fits, suffix, pattern):
    for band, zero_point in (("r", 23.5), ("F378", 19.9)):
        write_fits(tmp_path / f"a_{band}.fits", np.zeros((20, 20)), band, OBJECT="SPLUS-s28s33")
        model_path = tmp_path / f"SPLUS-s28s33_{band}{suffix}"
        model_path.write_text(f'{{"global_median": {zero_point}}}')
    (patch,) = group_images(find_files([tmp_path])).patches
    models = read_zero_points(str(tmp_path / pattern.format(suffix=suffix)))
    assert resolve_zero_points(patch, models) == (19.9, 23.5)


def test_unrecognised_filter_does_not_fall_back_to_the_header(resolve_from_table):
    text = "field,filter,zp\nSTRIPE82-0001,r,23\nSTRIPE82-0001,Halpha,21.5\n"
    with pytest.raises(InputError, match="line 3: the filter 'Halpha' is not recognised"):
        resolve_from_table(text, MAGZP=20.25)
    assert resolve_from_table(text + "STRIPE82-0001,F660,21\n", MAGZP=20.25) == (21,)


def test_standalone_stamps_accept_idr6_models(tmp_path, write_fits, monkeypatch):
    path = write_fits(tmp_path / "a.fits", SKY, "F660")
    (model := tmp_path / "STRIPE82-0001_F660_zp.json").write_text('{"global_median": 21.5}')
    ingest = Mock(side_effect=InterruptedError)
    monkeypatch.setattr("splusdist.stages.ingest.ingest_patch", ingest)
    with pytest.raises(InterruptedError):
        next(measure_stamps(find_standalone_images([str(path)], str(model))))
    assert ingest.call_args.args[2] == (21.5,)
