import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from splusdist.models import weights
from splusdist.models.config import ModelConfig
from splusdist.networks.colour import convert_to_rgb
from splusdist.stages.conditions import build_header_conditions, model_cube


def draw_galaxy(is_spiral, size=96, radius=7.0, angle=0.4, seed=0, noise=0.03):
    """Draw the gri surface brightness of a blue disc with two arms, or of a red spheroid."""
    generator = np.random.default_rng(seed)
    y, x = np.mgrid[:size, :size] - (size - 1) / 2
    rotated = (x + 1j * y) * np.exp(-1j * angle)
    offsets = rotated.real + 1j * rotated.imag / 0.7
    r = np.hypot(abs(offsets), 0.8) / radius
    if is_spiral:
        intensity = 5 * np.exp(-r) * (1 + 0.7 * np.cos(2 * np.angle(offsets) - 5 * np.log(r)))
        intensity += 1.5 * np.exp(-(abs(offsets - (1.5 + 1j) * radius) ** 2) / (0.1 * radius**2))
    else:
        intensity = 150 * np.exp(-5 * r**0.4)
    colours = np.array([0.65, 1, 1.25] if is_spiral else [0.42, 1, 1.47])[:, None, None]
    return (intensity * colours + generator.normal(0, noise, (3, size, size))).astype(np.float32)


def save_rgb_image(image, path):
    pixels = (
        (convert_to_rgb(torch.from_numpy(image)).clamp(0, 1) * 255).round().byte().permute(1, 2, 0)
    )
    Image.fromarray(pixels.numpy()).save(path)


@pytest.fixture(name="draw_galaxy", scope="session")
def get_draw_galaxy():
    return draw_galaxy


@pytest.fixture(scope="session")
def rgb_directory(tmp_path_factory):
    """A directory of 40 RGB images with 18-digit ids, and their `labels.csv`."""
    directory = tmp_path_factory.mktemp("rgb")
    rows = ["id,label,cluster"]
    for index in range(40):
        id, is_spiral = 587722953303916900 + index, index % 2
        save_rgb_image(
            draw_galaxy(is_spiral, 64, 4 + index % 3, index, index), directory / f"{id}.png"
        )
        rows.append(f"{id},{'spiral' if is_spiral else 'early'},{'AB'[index % 8 > 5]}")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


@pytest.fixture(scope="session")
def make_bundle(tmp_path_factory):
    """A function that stores an untrained network; keywords override its config."""

    def write_bundle(preprocessing, architecture="resnet18", **overrides):
        directory = tmp_path_factory.mktemp("bundle")
        fields = {"name": "test", "dimension": 16, "classes": ("early", "spiral")} | overrides
        config = ModelConfig(architecture=architecture, preprocessing=preprocessing, **fields)
        torch.manual_seed(0)
        config = weights.save_weights(directory, weights.build_network(config), config)
        weights.save_config(directory, config)
        return str(directory)

    return write_bundle


@pytest.fixture(scope="session")
def make_cube(make_cube):
    """As the outer fixture, with the header's PSF as a model."""

    def store_modelled_cube(*arguments, **overrides):
        cube = make_cube(*arguments, **overrides)
        return model_cube(cube, build_header_conditions(cube))

    return store_modelled_cube


@pytest.fixture(scope="session")
def galaxy_field(make_cube):
    """A gri cube of 20 galaxies, spirals and spheroids alternating, with their measured rows."""
    stamps = [
        draw_galaxy(index % 2, 96, 5 + index % 3, index, index, noise=0.15) for index in range(20)
    ]
    cube = make_cube(np.concatenate(stamps, 2) * 0.55**2, "gri")
    galaxies = {
        "id": [f"g{index}" for index in range(20)],
        "x": 47.5 + 96 * np.arange(20),
        "y": [47.5] * 20,
        "radius": [10.0] * 20,
        "mag_r": [16.5] * 20,
        **dict.fromkeys(["flags", "flags_g", "flags_r", "flags_i"], [0] * 20),
    }
    return cube, pa.table(galaxies)
