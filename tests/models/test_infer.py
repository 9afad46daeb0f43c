import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from splusdist.core.flags import Flag
from splusdist.kernels.segmentation.masks import Masks
from splusdist.models import bundle, weights
from splusdist.models.config import Preprocessing
from splusdist.models.predictor import Predictor
from splusdist.models.preprocessing import preprocess_batch
from splusdist.models.stamps import extract_cube_stamp, extract_rgb_stamp
from splusdist.stages.infer import run_inference
from splusdist.stores.cubes.cube import Box


@pytest.fixture(scope="module")
def predictions(galaxy_field):
    return run_inference(*galaxy_field, None, "cpu")


def modify_first_row(galaxies, **values):
    return pa.Table.from_pylist([galaxies.to_pylist()[0] | values], galaxies.schema)


def test_default_model_separates_synthetic_spirals_from_spheroids(predictions):
    assert predictions["morph_class"].to_pylist() == ["early", "spiral"] * 10
    assert np.allclose(np.add(predictions["p_early"], predictions["p_spiral"]), 1)
    embeddings = np.array(predictions["embedding"].to_pylist())
    assert np.allclose(np.linalg.norm(embeddings, axis=1), 1)
    nearest_rows = np.argsort(-embeddings @ embeddings.T)[:, 1]
    assert (nearest_rows % 2 == np.arange(20) % 2).all()


@settings(max_examples=6)
@given(st.lists(st.integers(0, 19), max_size=20))
def test_result_is_independent_of_batch(galaxy_field, predictions, rows):
    cube, galaxies = galaxy_field
    rows = pa.array(rows, pa.int64())
    assert run_inference(cube, galaxies.take(rows), None, "cpu").equals(predictions.take(rows))


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"mag_r": 19.6}, "fainter than the model's limit of r = 1"),
        ({"mag_r": None}, "its magnitude or radius is not measured"),
        ({"radius": 1.3}, "smaller than the model's limit, a radius of"),
        ({"flags": int(Flag.SATURATED)}, "the source is saturated"),
        ({"flags_i": int(Flag.RUINED)}, "bad pixels cover"),
    ],
)
def test_source_outside_limits_has_embedding_but_no_class(galaxy_field, values, reason):
    (row,) = run_inference(
        galaxy_field[0], modify_first_row(galaxy_field[1], **values), None, "cpu"
    ).to_pylist()
    assert row["embedding"] and row["flags"] == Flag.UNCLASSIFIED
    assert row["unclassified_reason"].startswith(reason)
    assert {name for name, value in row.items() if value is not None} == {
        *("id", "embedding", "flags", "unclassified_reason")
    }


@pytest.mark.parametrize(("band", "has_class"), [("g", False), ("u", True)])
def test_ruined_band_withholds_the_class_if_the_model_reads_it(galaxy_field, band, has_class):
    row = galaxy_field[1].to_pylist()[0] | {f"flags_{band}": int(Flag.RUINED)}
    (result,) = run_inference(galaxy_field[0], pa.Table.from_pylist([row]), None, "cpu").to_pylist()
    assert bool(result["morph_class"]) == has_class


def test_source_without_stamp_has_null_results(galaxy_field, make_cube):
    cube, galaxies = galaxy_field
    image = cube.read_window(Box(0, 96, 0, 96))
    partly_unexposed = image.copy()
    partly_unexposed[2, :48] = np.nan
    for case in [
        (cube, modify_first_row(galaxies, radius=None)),
        (cube, modify_first_row(galaxies, x=-500.0)),
        (make_cube(image[:2], "gr"), modify_first_row(galaxies)),
        (make_cube(image, "gri", calibrated=False), modify_first_row(galaxies)),
        (make_cube(partly_unexposed, "gri"), modify_first_row(galaxies)),
    ]:
        (row,) = run_inference(*case, None, "cpu").to_pylist()
        assert row["embedding"] is row["p_spiral"] is None and row["flags"] == Flag.UNCLASSIFIED


def test_cube_stamp_matches_stamp_of_finer_rgb_image(draw_galaxy, make_cube):
    preprocessing = bundle.read_config(None).preprocessing
    cube = make_cube(draw_galaxy(True, 128, 7, noise=0) * 0.55**2, "gri")
    galaxy = {"x": 63.5, "y": 63.5, "radius": 10.0}
    rgb_image = draw_galaxy(True, 256, 14, angle=2, noise=0)
    stamps = (
        extract_cube_stamp(cube, galaxy, preprocessing),
        extract_rgb_stamp(rgb_image, preprocessing),
    )
    inputs = preprocess_batch(torch.from_numpy(np.stack(stamps)), preprocessing)
    assert (inputs[0] - inputs[1]).norm() < 0.1 * inputs[0].norm()


def test_galaxy_filling_its_cutout_is_framed_like_rgb_image(draw_galaxy, make_cube):
    preprocessing, image = (
        bundle.read_config(None).preprocessing,
        draw_galaxy(False, 64, 12, noise=0),
    )
    galaxy = {"x": 31.5, "y": 31.5, "radius": 15.0}
    stamp = extract_cube_stamp(make_cube(image * 0.55**2, "gri"), galaxy, preprocessing)
    difference = stamp - extract_rgb_stamp(image, preprocessing)
    assert np.linalg.norm(difference) < 0.02 * np.linalg.norm(stamp)


def test_clipping_saturates_one_percent_at_each_bound(galaxy_field):
    preprocessing = Preprocessing(rendering="clipped", bands=("g", "r", "i"), size=64, field=64)
    stamp = extract_cube_stamp(galaxy_field[0], galaxy_field[1].to_pylist()[0], preprocessing)
    for bound in (0, 1):
        assert (abs(stamp - bound) < 1e-6).mean() == pytest.approx(0.01, abs=0.001)


def test_masked_stamp_excludes_neighbours_and_sky(make_cube):
    target, neighbours = np.zeros((2, 8, 8), bool)
    target[2:4, 3:6] = neighbours[5:] = True
    image = np.full((1, 16, 16), 0.25)
    image[0, 6, 8] += 0.2 * 0.55**2
    image[0, 9:] = 9
    mask = Masks(target, neighbours, (4, 4)).to_bytes()
    galaxy = {"x": 7.5, "y": 7.5, "radius": 2.0, "mask": mask}
    preprocessing = Preprocessing(rendering="masked", bands=("r",), size=16, field=16)
    stamp = extract_cube_stamp(make_cube(image, "r"), galaxy, preprocessing)
    assert stamp[0, 6, 8] == pytest.approx(np.arcsinh(1), abs=0.02) == abs(stamp).sum()


def test_blank_rgb_image_has_no_masked_stamp():
    preprocessing = Preprocessing(rendering="masked", bands=("g", "r", "i"), size=16, field=64)
    sky = torch.randn(3, 64, 64, generator=torch.Generator().manual_seed(0)).numpy()
    assert extract_rgb_stamp(sky, preprocessing) is None


def test_morphometry_allows_missing_values_but_no_unusable_band(galaxy_field):
    columns = "gini_g", "gini_r"
    preprocessing = Preprocessing(
        rendering="morphometry", bands=("g", "r"), size=1, columns=columns
    )
    galaxy = {"radius": 5.0, "gini_g": None, "gini_r": 0.5, "flags_r": 0}
    assert (
        extract_cube_stamp(galaxy_field[0], galaxy | {"flags_g": Flag.NO_SIGNAL}, preprocessing)
        is not None
    )
    assert (
        extract_cube_stamp(galaxy_field[0], galaxy | {"flags_g": Flag.RUINED}, preprocessing)
        is None
    )
    assert (
        extract_cube_stamp(galaxy_field[0], galaxy | {"flags_g": 0, "gini_r": None}, preprocessing)
        is None
    )


def test_encoder_returns_only_embeddings(galaxy_field, make_bundle):
    preprocessing = Preprocessing(rendering="clipped", bands=("g", "i"), size=32, field=64)
    assert run_inference(
        *galaxy_field, make_bundle(preprocessing, classes=()), "cpu"
    ).column_names == ["id", "embedding"]


def test_optimised_inference_matches_eager_float32(galaxy_field, predictions):
    config = bundle.read_config(None)
    preprocessing = config.preprocessing
    stamps = np.stack(
        [
            extract_cube_stamp(galaxy_field[0], row, preprocessing)
            for row in galaxy_field[1].to_pylist()
        ]
    )
    expected = (
        weights.load_network(None, config)(
            preprocess_batch(torch.from_numpy(stamps), preprocessing)
        )
        .logits[:, :2]
        .softmax(1)
    )
    assert np.allclose(predictions["p_spiral"], expected[:, 1], atol=0.02)


def test_batch_size_is_halved_when_out_of_memory(draw_galaxy):
    predictor = Predictor(None, "cpu")
    stamps = torch.from_numpy(np.stack([draw_galaxy(index % 2, seed=index) for index in range(3)]))
    expected = predictor.predict_batch(stamps)

    def raise_out_of_memory(_, inputs):
        if len(inputs[0]) > 1:
            raise torch.OutOfMemoryError

    predictor.network.register_forward_pre_hook(raise_out_of_memory)
    assert torch.allclose(predictor.predict_batch(stamps), expected, rtol=0.02, atol=0.05)
    assert predictor.batch_size == 1
