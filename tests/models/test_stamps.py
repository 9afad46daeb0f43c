"""Resampling against torch, and the stamps that a run stores."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from splusdist.core.extinction import EXTINCTION
from splusdist.kernels.image.resampling import resize_image, sample_bilinear, warp_gri
from splusdist.models.config import STORED_PREPROCESSING
from splusdist.models.stamps import extract_cube_stamp
from splusdist.networks.resampling import (
    foveate_images,
    resize_images,
    unfoveate_images,
    warp_images,
)
from splusdist.stages.infer import run_inference
from splusdist.stages.model_stamps import StampExtractor, append_stamp_column
from splusdist.storage.directory import Directory
from splusdist.stores.cubes.cube import Box
from splusdist.stores.run.stamps import read_stamps, write_stamps

GALAXY = {"x": 95.5, "y": 95.5, "radius": 10.0}


def draw_noise(size_px, seed=0):
    return np.random.default_rng(seed).standard_normal((3, size_px, size_px), np.float32)


@given(source_px=st.integers(2, 70), size_px=st.integers(1, 70))
def test_resizing_matches_torch(source_px, size_px):
    image = draw_noise(source_px)
    expected = resize_images(torch.from_numpy(image[None]), size_px)[0]
    assert np.allclose(resize_image(image, size_px), expected, atol=1e-4)


@given(seed=st.integers(0, 1000), source_px=st.integers(4, 40))
def test_warping_and_sampling_match_torch(seed, source_px):
    image, generator = draw_noise(source_px, seed), np.random.default_rng(seed)
    images = torch.from_numpy(image[None])
    matrix = generator.uniform(-1.5, 1.5, (2, 3)).astype(np.float32)
    expected = warp_images(images, torch.from_numpy(matrix[None]), 16, "bicubic", "zeros")[0]
    assert np.allclose(warp_gri(image, matrix, 16), expected, atol=1e-3)

    x, y = generator.uniform(-1.2, 1.2, (2, 50)).astype(np.float32)
    grid = torch.from_numpy(np.stack([x, y], 1))[None, None]
    expected = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    assert np.allclose(sample_bilinear(image, x, y), expected[0, :, 0], atol=1e-3)


def test_foveation_keeps_central_detail_and_is_invertible():
    stripes = torch.cos(torch.arange(96) * torch.pi / 2 + torch.pi / 4).expand(1, 1, 96, 96)
    contrast, uniform_contrast = (
        resample(stripes, 64)[0, 0, 32, 26:38].std() for resample in (foveate_images, resize_images)
    )
    assert contrast > 1.2 * uniform_contrast
    y, x = torch.meshgrid(torch.arange(96), torch.arange(96), indexing="ij")
    blob = torch.exp(-((x - 65) ** 2 + (y - 40) ** 2) / 72)[None, None]
    assert (unfoveate_images(foveate_images(blob, 64), 96) - blob).norm() < 0.05 * blob.norm()


def test_stored_stamps_give_the_results_of_the_cube(galaxy_field):
    cube, galaxies = galaxy_field
    radii = [None if row % 7 == 2 else 10.0 for row in range(len(galaxies))]
    galaxies = galaxies.drop_columns("radius").append_column("radius", [radii])
    galaxies = galaxies.append_column("ebv", [np.linspace(0, 0.2, len(galaxies))])
    stamps = append_stamp_column(cube, galaxies)["stamp"]
    expected = run_inference(cube, galaxies, None, "cpu")
    assert expected["embedding"].null_count == 3
    for start, length in ((0, 20), (2, 1), (3, 17), (5, 0)):
        rows = galaxies.slice(start, length)
        actual = run_inference(stamps.slice(start, length), rows, None, "cpu")
        assert actual.equals(expected.slice(start, length))


@pytest.mark.parametrize("is_local", [True, False])
def test_any_rows_of_stored_stamps_are_read(tmp_path, is_local):
    directory = Directory(str(tmp_path) if is_local else f"memory://{tmp_path.name}")
    cells = pa.array([bytes([row]) if row % 5 else None for row in range(100)], pa.large_binary())
    table = pa.table({"id": list(map(str, range(100))), "stamp": cells})
    write_stamps(directory, "patch/galaxies-a.arrow", pa.concat_tables([table[:7], table[7:]]))
    assert read_stamps(directory, "patch/galaxies-a.arrow").equals(table)
    for rows in (range(0), range(32), range(31, 33), range(40, 100)):
        assert read_stamps(directory, "patch/galaxies-a.arrow", rows).equals(
            table[rows.start : rows.stop]
        )


def test_reddening_is_corrected_by_ebv(galaxy_field, make_cube):
    cube, galaxies = galaxy_field
    transmission = 10 ** (-0.4 * 0.3 * np.array([EXTINCTION[band] for band in "gri"]))
    image = cube.read_window(Box(0, 96, 0, 96 * 20)) * transmission[:, None, None]
    reddened_cube = make_cube(image, "gri")
    with_ebv = galaxies.append_column("ebv", pa.array([0.3] * 20, pa.float32()))
    expected, corrected, uncorrected = (
        run_inference(*inputs, None, "cpu")["t_type"].to_numpy()
        for inputs in ((cube, galaxies), (reddened_cube, with_ebv), (reddened_cube, galaxies))
    )
    assert np.nanmean(abs(corrected - expected)) < 0.4 * np.nanmean(abs(uncorrected - expected))


@pytest.mark.parametrize("offset_px", [0, 14])
def test_satellite_trail_is_removed_from_stamp(draw_galaxy, make_cube, offset_px):
    image = draw_galaxy(False, 192, 7, noise=0.16) * 0.55**2
    y, x = np.mgrid[:192, :192] - 95.5
    trailed = image.copy()
    trailed[0] += 0.8 * np.exp(-((0.8 * x + 0.6 * y - offset_px) ** 2) / 3)
    clean_cube, trailed_cube = make_cube(image, "gri"), make_cube(trailed, "gri")
    expected, cleaned = (
        StampExtractor(cube, STORED_PREPROCESSING).extract_stamp(GALAXY).astype(float)
        for cube in (clean_cube, trailed_cube)
    )
    uncleaned = extract_cube_stamp(trailed_cube, GALAXY, STORED_PREPROCESSING)
    cleaned_excess, excess = (abs((s - expected)[0].sum()) for s in (cleaned, uncleaned))
    assert cleaned_excess < 0.15 * excess


def test_diffraction_spike_is_removed_from_stamp(draw_galaxy, make_cube):
    y, x = np.mgrid[:320, :320]
    image = np.zeros((3, 320, 320), np.float32)
    image[:, :192, :192] = draw_galaxy(False, 192, 7, noise=0) * 0.55**2
    image += 0.05 * draw_noise(320)
    dx, dy = x - 200, y - 110
    star = 3e4 / (1 + (dx**2 + dy**2) / 4) ** 2.2
    spikes = (np.exp(-(dx**2) / 2) + np.exp(-(dy**2) / 2)) * 100 / (20 + np.hypot(dx, dy))
    clean_cube, spiked_cube = (
        make_cube(image + star, "gri"),
        make_cube(image + star + spikes, "gri"),
    )
    expected, cleaned = (
        StampExtractor(cube, STORED_PREPROCESSING).extract_stamp(GALAXY).astype(float)
        for cube in (clean_cube, spiked_cube)
    )
    uncleaned = extract_cube_stamp(spiked_cube, GALAXY, STORED_PREPROCESSING)
    assert abs((cleaned - expected).sum()) < 0.3 * (uncleaned - expected).sum()
