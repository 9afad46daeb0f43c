import re
import time

import fsspec
import numpy as np
import pytest
from astropy.table import Table
from botocore.exceptions import EndpointConnectionError
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

from splusdist.core.bands import parse_band_name
from splusdist.core.errors import InputError
from splusdist.core.settings import Settings
from splusdist.inputs.discovery import find_files
from splusdist.inputs.names import find_survey_field, normalise_field_name, parse_file_name
from splusdist.inputs.patches import group_images
from splusdist.pipeline.plan import make_plan
from splusdist.tables import read_table

SKY = np.random.default_rng(0).normal(size=(20, 20))


def overwrite_cards(path, **keywords):
    """Overwrite cards in the table header of a compressed file, leaving its data unchanged."""
    content = bytearray(path.read_bytes())
    for name, value in keywords.items():
        start = content.index(f"{name:8}=".encode(), 2880)
        content[start : start + 80] = f"{name:8}= {value:>20}".ljust(80).encode()
    path.write_bytes(content)


def read_inventory(*inputs):
    return group_images(find_files(inputs))


@pytest.mark.parametrize(
    ("band", "spellings"),
    [
        ("r", ["R", "r ", "rSDSS", "SPLUS_R", "r_SDSS", "sdss_r", "JPLUS.rSDSS"]),
        ("u", ["U", "uJAVA"]),
        ("j0660", ["F660", "F0660", "J0660", "j0660", "SPLUS_F660"]),
        (None, ["", "RA", "F555", "y"]),
    ],
)
def test_band_spellings_are_parsed(band, spellings):
    assert {parse_band_name(spelling) for spelling in spellings} == {band}


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("HYDRA_D-0001_F660_swp.fz", ("HYDRA_D-0001", "j0660", False)),
        ("a/HYDRA_D-0001_F660_swpweight.fits.fz", ("HYDRA_D-0001", "j0660", True)),
        ("NGC_I_MC0150_R_100x100_swp.fits.fz", ("NGC_I_MC0150_100x100", "r", False)),
        ("iDR3.STRIPE82-0001.007767_G.FITS", ("iDR3.STRIPE82-0001.007767", "g", False)),
        ("1000001-JPLUS-01485-v2_iSDSS_swp-crop.fits", ("1000001-JPLUS-01485-v2", "i", False)),
        ("1500029-A2593_rSDSS_swpweight.normed.fits", ("1500029-A2593", "r", True)),
        ("gal_J0378.weight.fits.gz", ("gal", "j0378", True)),
        ("gal_weight_G.fits", ("gal", "g", True)),
        ("gal_G_wht.fits", ("gal", "g", True)),
        ("weighted_G.fits", ("weighted", "g", False)),
        ("r.fits", ("", "r", False)),
        ("cluster.fits", ("cluster", None, False)),
    ],
)
def test_file_names_are_split_from_the_right(name, parts):
    assert parse_file_name(name) == parts


def test_field_name_is_normalised():
    assert (
        normalise_field_name("hydra_d_0001")
        == normalise_field_name("HYDRA-D-0001")
        == "HYDRA-D-0001"
    )
    assert normalise_field_name("splus_S24S32") == "SPLUS-s24s32"
    assert normalise_field_name("MC_0150") == normalise_field_name("mc0150") == "MC0150"
    assert (
        normalise_field_name("1000001-JPLUS-01485-v2")
        == normalise_field_name("J-PLUS 01485")
        == "JPLUS-01485"
    )
    assert normalise_field_name("S\u00e3o") == normalise_field_name("Sa\u0303o") == "SAO"
    assert normalise_field_name("1500029-A2593") == "A2593"


@pytest.mark.parametrize(
    ("name", "keywords", "field"),
    [
        ("a_R.fits", {"FIELD": "HYDRA_0011"}, "HYDRA-0011"),
        ("NGC3312_HYDRA-0045_R_500x500_swp.fits", {"OBJECT": "NGC 3312"}, "HYDRA-0045"),
        ("a_R.fits", {"OBJECT": "NGC 1", "FILENAME": "SPLUS-b106_R_swp.fits"}, "SPLUS-b106"),
        ("a_R.fits", {"OBJECT": "NGC 1365_rSDSS"}, "NGC-1365"),
        ("1000001-JPLUS-00873-v2_rSDSS_swp.fz", {"OBJECT": None}, "JPLUS-00873"),
        ("a_R.fits", {"OBJECT": "../../etc/x", "TILE": "/.."}, "ETC-X"),
    ],
)
def test_field_name_is_resolved_by_precedence(tmp_path, write_fits, name, keywords, field):
    (patch,) = read_inventory(write_fits(tmp_path / name, SKY, **keywords)).patches
    assert patch.field == field and re.fullmatch(rf"{field}_[0-9a-f]+", patch.name)


def test_cut_outs_are_matched_with_their_bands_and_weights(tmp_path, write_fits):
    for name, x in (("one", 0), ("two", 6)):
        write_fits(tmp_path / f"{name}_R.fits", SKY, "R", origin=(0, x))
        write_fits(tmp_path / f"weights/{name}_R_weight.fits", SKY)
    write_fits(tmp_path / "one_G.fits", SKY, "G", origin=(0, 4.5))  # nearer to two_R
    write_fits(tmp_path / "renamed.fits", SKY, "I", origin=(0.5, 6))
    write_fits(tmp_path / "one_Z.fits", SKY, "Z", origin=(0, 500))
    write_fits(tmp_path / "one_20x20_detection.fits", SKY, "R")
    write_fits(tmp_path / "three_R_weight.fits", SKY)
    inventory = read_inventory(tmp_path)
    assert sorted([file.identity[0] for file in patch.files] for patch in inventory.patches) == [
        ["one_G.fits", "one_R.fits", "one_R_weight.fits"],
        ["one_Z.fits"],
        ["two_R.fits", "renamed.fits", "two_R_weight.fits"],
    ]
    assert (inventory.faults, len(inventory.skipped)) == ([], 2)


def test_all_real_field_names_are_recognised(real_data):
    names = read_table(real_data / "splus-tables/tiles_new_status.csv").get_text("NAME")
    assert [find_survey_field(f"iDR4_{name}_R") for name in names] == [
        name.replace("_", "-") for name in names
    ]


@given(st.text())
def test_field_name_is_safe_in_a_path(text):
    assert re.fullmatch(r"[A-Za-z0-9-]{0,60}", normalise_field_name("../" + text))


def test_images_are_grouped_by_field_and_grid(tmp_path, write_fits):
    for band in ("R", "G"):
        write_fits(tmp_path / band / "one.fits", SKY, band)
        write_fits(tmp_path / f"two_{band}.fz", SKY, band, origin=(0, 50), OBJECT="STRIPE82-0001")
    write_fits(tmp_path / "two_Rweight.fz", SKY, OBJECT=None, FILTER=None)
    write_fits(tmp_path / "MC0150_F660_swp.fz", SKY, OBJECT=None, FILTER=None)
    Table({"ra": [1.0]}).write(tmp_path / "MC0150_dual.fits")
    (tmp_path / "._two_R.fz").write_text("left by macOS")
    inventory = read_inventory(tmp_path, tmp_path / "*.fz")
    actual = sorted(
        (patch.field, [image.band for image in patch.images], list(map(bool, patch.weights)))
        for patch in inventory.patches
    )
    assert actual == [
        ("MC0150", ["j0660"], [False]),
        ("STRIPE82-0001", ["g", "r"], [False, False]),
        ("STRIPE82-0001", ["g", "r"], [False, True]),
    ]
    assert len({patch.name for patch in inventory.patches}) == 3
    assert (inventory.faults, len(inventory.skipped)) == ([], 1)


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path, write: path.write_text("<html>404</html>"), "corrupt or is not a FITS"),
        (lambda path, write: path.write_bytes(b""), "corrupt or is not a FITS"),
        (lambda path, write: path.write_bytes(path.read_bytes()[:4000]), "corrupt"),
        (lambda path, write: path.write_bytes(path.read_bytes()[:2880]), "ends before any data"),
        (lambda path, write: write(path, SKY, "I"), "named as band g, but its FILTER is I"),
        (lambda path, write: write(path, SKY, "G", CTYPE1=None, CTYPE2=None), "has no WCS"),
        (
            lambda path, write: path.write_bytes(path.read_bytes()[:-2880]),
            "but its header (20 × 20)",
        ),
        (lambda path, write: (path.unlink(), path.symlink_to("gone")), "No such file"),
        (lambda path, write: write(path, SKY, "G", CD1_1=None, CD2_2=None), "of 3600 arcsec"),
        (lambda path, write: write(path, SKY, "G", CTYPE1="RA---XYZ"), "WCS that cannot be"),
        (lambda path, write: write(path, SKY, "G", RADESYS="GAPPT"), "apparent coordinates"),
        (lambda path, write: overwrite_cards(path, ZNAXIS1=10**9), "declares 1,000,000,000 × 20"),
        (lambda path, write: overwrite_cards(path, ZNAXIS2=15_000), "needs 15,000 tiles"),
        (lambda path, write: overwrite_cards(path, ZTILE2=10**8), "declares tiles of"),
        (lambda path, write: overwrite_cards(path, NAXIS2=10**15), "but its header"),
        (lambda path, write: overwrite_cards(path, NAXIS=999), "NAXIS999 is missing"),
        (lambda path, write: overwrite_cards(path, PCOUNT=-2880), "PCOUNT is -2880"),
        (lambda path, write: path.write_bytes(b"SIMPLE  = T".ljust(10**7)), "has no END card"),
        (lambda path, write: write(path.with_name("bad_G_weight.fz"), SKY[1:]), "20 × 19 pixels"),
        (lambda path, write: path.with_name("bad_G_weight.fz").write_text("?"), "not a FITS"),
        (lambda path, write: write(path.with_suffix(".fits"), SKY, "G"), "pass only one"),
    ],
)
def test_invalid_file_fails_only_its_patch(tmp_path, write_fits, corrupt_file, message):
    for band in ("G", "R"):
        write_fits(tmp_path / f"bad_{band}.fz", SKY, band)
        write_fits(tmp_path / f"good_{band}.fz", SKY, band, OBJECT="OTHER")
    corrupt_file(tmp_path / "bad_G.fz", write_fits)
    inventory = read_inventory(tmp_path)
    assert [patch.field for patch in inventory.patches] == ["OTHER"]
    ((field, actual),) = inventory.faults
    assert field == "STRIPE82-0001" and message in actual and "bad_G" in actual


def test_unused_malformed_card_is_ignored(tmp_path, write_fits):
    keywords = {"HIERARCH OAJ PRO FWHMMEAN": None, "HIERARCH MAR PRO FWHMMEAN": 2.5, "NOTE": "abc"}
    path = write_fits(tmp_path / "a.fits", SKY, **keywords)
    path.write_bytes(path.read_bytes().replace(b"'abc     '", b"1.2.3 oops"))
    assert read_inventory(path).patches[0].images[0].psf_fwhm == 2.5


def test_symlinked_directories_are_visited_once(tmp_path, write_fits):
    write_fits(tmp_path / "disk/a.fits", SKY)
    (tmp_path / "fields").mkdir()
    (tmp_path / "fields/linked").symlink_to(tmp_path / "disk")
    (tmp_path / "disk/loop").symlink_to(tmp_path / "fields")
    (file,) = find_files([tmp_path / "fields"])
    assert file.url == str(tmp_path / "fields/linked/a.fits")


def test_files_are_found_on_other_filesystems():
    fsspec.filesystem("memory").pipe({"/fields/a/x_R.fz": b"12", "/fields/notes.txt": b""})
    assert [file[:2] for file in find_files(["memory://fields"])] == [
        ("memory:///fields/a/x_R.fz", 2)
    ]


def test_repeated_directory_and_hidden_copies_yield_no_duplicates(tmp_path, write_fits):
    write_fits(tmp_path / "in/a_R.fits", SKY)
    write_fits(tmp_path / "in/.ipynb_checkpoints/a_R.fits", SKY)
    (tmp_path / "link").symlink_to("in")
    inventory = read_inventory(tmp_path / "in", tmp_path / "in/../in", tmp_path / "link")
    assert len(inventory.patches) == 1 and not inventory.faults


def test_empty_table_is_skipped(tmp_path):
    Table(names=["ra", "dec"]).write(tmp_path / "none.fits")
    inventory = read_inventory(tmp_path)
    assert len(inventory.skipped) == 1 and not inventory.faults


def test_unreachable_store_raises_without_file_errors(monkeypatch):
    fsspec.filesystem("memory").pipe({f"/away/{n}_R.fz": b"12" for n in range(2000)})
    requests = []

    def raise_connection_error(*args, **kwargs):
        requests.append(time.sleep(0.01))
        raise EndpointConnectionError(endpoint_url="the store")

    monkeypatch.setattr(MemoryFileSystem, "cat_file", raise_connection_error)
    with pytest.raises(InputError, match=r"^cannot read .*Could not connect") as error:
        make_plan(["memory://away"], Settings())
    assert isinstance(error.value.__cause__, EndpointConnectionError) and len(requests) < 2000
