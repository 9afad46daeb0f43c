import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from splusdist.cli.main import main
from splusdist.core.errors import InputError
from splusdist.core.flags import Flag
from splusdist.models.config import Preprocessing
from splusdist.models.explain import Explainer
from splusdist.models.stamps import extract_registered_stamp
from splusdist.stages.classify import embed_images
from splusdist.stages.infer import run_inference
from splusdist.stages.standalone_images import find_standalone_images, measure_stamps
from splusdist.stores.cubes.cube import Box
from splusdist.training.splits import compute_test_mask

ZERO_POINTS_FILE = "splus-tables/zero-points/iDR4_zero-points.csv"


def run_classify(output_directory, *argv, expected_status=0):
    assert (
        main(["classify", *map(str, argv), "-o", str(output_directory / "classes.csv")])
        == expected_status
    )
    with (output_directory / "classes.csv").open() as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def test_rgb_images_are_classified_by_file_name(rgb_directory, tmp_path):
    rows = run_classify(tmp_path, rgb_directory)
    with (rgb_directory / "labels.csv").open() as file:
        labels = {row["id"]: row["label"] for row in csv.DictReader(file)}
    assert {id: row["morph_class"] for id, row in rows.items()} == labels
    assert all(
        (float(row["p_spiral"]) > 0.5) == (labels[id] == "spiral") for id, row in rows.items()
    )


def test_non_galaxy_images_are_unclassified(tmp_path):
    from skimage import data

    text = Image.new("RGB", (264, 264))
    ImageDraw.Draw(text).text((132, 132), "Server\nerror", anchor="mm", font_size=30)
    square = Image.new("RGB", (264, 264))
    square.paste("green", (92, 92, 172, 172))
    noise = np.random.default_rng(0).integers(0, 256, (264, 264, 3), np.uint8)
    arrays = noise, noise * 0, noise * 0 + 255, noise[:1, :1], data.astronaut(), data.coffee()
    for index, image in enumerate([text, square, *map(Image.fromarray, arrays)]):
        image.save(tmp_path / f"{index}.png")
    rows = run_classify(tmp_path, tmp_path)
    assert len(rows) == 8
    for row in rows.values():
        assert (row["p_spiral"], row["morph_class"]) == ("", ""), row
        assert int(row["flags"]) == Flag.UNCLASSIFIED


def test_unreadable_image_is_reported_and_others_are_classified(rgb_directory, tmp_path, capsys):
    valid_path = min(rgb_directory.glob("*.png"))
    (tmp_path / "truncated.PNG").write_bytes(valid_path.read_bytes()[:200])
    rows = run_classify(
        tmp_path,
        valid_path,
        tmp_path / "truncated.PNG",
        "--explain",
        tmp_path / "heat_maps",
        expected_status=1,
    )
    assert rows[valid_path.stem]["morph_class"] and not rows["truncated"]["morph_class"]
    assert "truncated.PNG cannot be read" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "heat_maps").iterdir()] == [valid_path.name]


@pytest.mark.parametrize("mode", ["L", "I;16"])
def test_greyscale_image_is_rejected(rgb_directory, tmp_path, capsys, mode):
    Image.open(min(rgb_directory.glob("*.png"))).convert("L").convert(mode).save(tmp_path / "a.png")
    assert main(["classify", str(tmp_path), "-o", str(tmp_path / "out.csv")]) == 2
    assert "is greyscale" in capsys.readouterr().err


def test_invalid_input_exits_with_message(rgb_directory, make_bundle, tmp_path, capsys):
    image = min(rgb_directory.glob("*.png"))
    shutil.copy(image, tmp_path)
    ur_preprocessing = Preprocessing(rendering="clipped", bands=("u", "r"), size=32, field=32)
    for argv, message in [
        ([tmp_path / "absent"], "absent does not exist"),
        ([rgb_directory / "labels.csv"], "no images found"),
        ([rgb_directory, tmp_path], "would have the same id"),
        ([image, "--model", make_bundle(ur_preprocessing, classes=())], "has no classes"),
        ([image, "--model", make_bundle(ur_preprocessing)], "clipped input in u r"),
        ([image, "--explain", rgb_directory], "is not empty"),
        ([image, "--explain", tmp_path / "heat_maps", "--like", "other"], "--like other"),
    ]:
        assert main(["classify", *map(str, argv), "-o", str(tmp_path / "out.csv")]) == 2
        assert message in capsys.readouterr().err


def test_encoder_computes_and_explains_similarity(rgb_directory, make_bundle, tmp_path):
    preprocessing = Preprocessing(rendering="clipped", bands=("g", "r", "i"), size=32, field=32)
    first, second = sorted(rgb_directory.glob("*.png"))[:2]
    options = "--model", make_bundle(preprocessing, classes=()), "--like", first.stem
    rows = run_classify(tmp_path, first, second, *options, "--explain", tmp_path / "heat_maps")
    self_similarity, other_similarity = (float(row["similarity"]) for row in rows.values())
    assert other_similarity < self_similarity == pytest.approx(1)
    assert {path.name for path in (tmp_path / "heat_maps").iterdir()} == {first.name, second.name}


def test_heat_map_is_resampled_onto_cube_pixels(draw_galaxy, make_cube, monkeypatch):
    """With the stamp itself as the heat map, the resampled map must equal the cube's pixels."""
    image = np.pad(draw_galaxy(is_spiral=True, angle=2, noise=0), ((0, 0), (30, 4), (9, 20)))
    explainer, box = Explainer(None), Box(57, 98, 35, 80)
    monkeypatch.setattr(
        explainer, "explain_class", lambda stamp, name: torch.tensor(stamp[1]) * 0.55**2
    )
    galaxy = {"x": 56.5, "y": 77.5, "radius": 10.0}
    registered = extract_registered_stamp(make_cube(image, "gri"), galaxy, explainer.preprocessing)
    heat_map = explainer.explain_class_on_cube(registered, "spiral", box)
    intensity = image[1, 57:98, 35:80]
    assert np.median(abs(heat_map / intensity - 1)[intensity > 0.3]) < 0.02


def test_embed_images_returns_unit_vectors_and_rejects_blank_image(rgb_directory, tmp_path):
    spheroid, is_spiral, other_spheroid = sorted(map(str, rgb_directory.glob("*.png")))[:3]
    table = embed_images(find_standalone_images([is_spiral, other_spheroid, spheroid]), None, "cpu")
    first, second, third = np.array(table["embedding"].to_pylist())
    assert first @ first == pytest.approx(1) and first @ third > first @ second
    Image.new("RGB", (64, 64)).save(tmp_path / "blank.png")
    with pytest.raises(InputError, match="blank has no embedding"):
        embed_images(find_standalone_images([is_spiral, str(tmp_path)]), None, "cpu")


def test_heat_maps_peak_on_galaxy(draw_galaxy):
    explainer, stamp = Explainer(None), draw_galaxy(is_spiral=True, radius=10)
    for heat_map in (
        explainer.explain_class(stamp, "spiral"),
        explainer.explain_similarity(stamp, draw_galaxy(is_spiral=True, radius=11, angle=2)),
    ):
        assert heat_map.shape == stamp.shape[1:] and heat_map.max() == 1
        assert heat_map[24:72, 24:72].mean() > 1.5 * heat_map.mean()


def test_failed_download_image_is_unclassified(real_data, tmp_path):
    (row,) = run_classify(tmp_path, real_data / "bad-input").values()
    assert row["p_spiral"] == "" and int(row["flags"]) == Flag.UNCLASSIFIED


def test_default_model_reproduces_card_score_on_galaxy_zoo_2(real_data, tmp_path):
    with (real_data / "galaxy-zoo-2/labels.csv").open() as file:
        labels = {row["id"]: row["label"] for row in csv.DictReader(file)}
    ids = np.array(list(labels))[compute_test_mask(labels, 20)]
    rows = run_classify(tmp_path, *(real_data / f"galaxy-zoo-2/images/{id}.jpg" for id in ids))
    correct_count = sum(rows[id]["morph_class"] == labels[id] for id in ids)
    assert len(ids) == 464 and correct_count == pytest.approx(
        452, abs=3
    )  # rounding differs among CPUs


def test_real_spirals_are_spiral_and_blank_sky_is_unclassified(real_data, tmp_path):
    directories = [
        real_data / f"splus-{name}" for name in ("s24s32", "stripe82-0001", "stripe82-blank")
    ]
    rows = run_classify(tmp_path, *directories, "--zero-points", real_data / ZERO_POINTS_FILE)
    assert {id[:12]: row["morph_class"] for id, row in rows.items()} == {
        "SPLUS-s24s32": "spiral",
        "iDR3.STRIPE8": "spiral",
        "0.1_0.1_250": "",
    }


def test_real_stamps_are_classified_only_with_synthetic_i_band(real_data, make_cube):
    """These five stamps have only g and r; i is r scaled to the catalogue colour, plus noise."""
    with (real_data / "splus-stamps/dr4_dual_rows.csv").open() as file:
        colours = [
            float(row["r_auto_dual"]) - float(row["i_auto_dual"]) for row in csv.DictReader(file)
        ]
    stamps = find_standalone_images(
        [str(real_data / "splus-stamps")], str(real_data / ZERO_POINTS_FILE)
    )
    generator, classes = np.random.default_rng(0), []
    for (cube, galaxy), colour in zip(measure_stamps(stamps), colours, strict=True):
        assert run_inference(cube, galaxy, None, "cpu")["flags"].to_pylist() == [Flag.UNCLASSIFIED]
        g, r = cube.read_window(Box(0, 100, 0, 100))
        i = r * 10 ** (0.4 * colour) + generator.normal(0, cube.sky_sigma[1], r.shape)
        gri_cube = make_cube(np.stack([g, r, i]), "gri", psf_fwhm=cube.psf_fwhm[1])
        galaxy = galaxy.append_column("flags_i", galaxy["flags_r"])
        classes += run_inference(gri_cube, galaxy, None, "cpu")["morph_class"].to_pylist()
    assert classes == ["spiral", "early", "spiral", "spiral", "early"]
