import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from astropy.visualization import make_lupton_rgb
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from splusdist.core.errors import InputError
from splusdist.models import hub, weights
from splusdist.models.framing import frame_galaxy
from splusdist.models.rgb_images import read_rgb_image
from splusdist.networks import adapters, augment, colour
from splusdist.networks.contrast import compute_nt_xent, compute_top5_accuracy
from splusdist.networks.devices import select_device
from splusdist.networks.gradcam import compute_grad_cam
from splusdist.networks.network import Network, Novelty, fold_normalisation, zero_residual_branches
from splusdist.networks.observing import (
    PIXEL_SCALE_ARCSEC,
    SKY_NOISE,
    compute_scale_at_magnitude,
    simulate_observation,
)

TABBY_TO_EGYPTIAN_CAT = range(281, 286)  # ImageNet classes


@pytest.mark.parametrize(
    ("architecture", "width", "head"),
    [
        ("convnext_pico", 512, "head.fc"),
        ("convnext_tiny", 768, "head.fc"),
        ("efficientnet_b2", 1408, "classifier"),
        ("resnet18", 512, "fc"),
        ("resnet34", 512, "fc"),
    ],
)
def test_pretrained_weights_classify_cat_before_and_after_folding(architecture, width, head):
    from safetensors.torch import load_file
    from skimage.data import chelsea

    network = Network(architecture, 3, width, 0).eval()
    network.load_state_dict(
        weights.load_pretrained_weights(network, hub.IMAGENET_WEIGHTS[architecture])
    )
    imagenet = load_file(hub.fetch_weights(hub.IMAGENET_WEIGHTS[architecture]))
    photograph = (
        torch.tensor(chelsea()[22:278, 97:353]).permute(2, 0, 1)[None] / 255 - 0.45
    ) / 0.23
    with torch.no_grad():
        features = network(photograph).embedding
        fold_normalisation(network.encoder)
        assert torch.allclose(network(photograph).embedding, features, atol=1e-3)
    logits = features @ imagenet[f"{head}.weight"].T + imagenet[f"{head}.bias"]
    assert logits.argmax().item() in TABBY_TO_EGYPTIAN_CAT
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())


def test_pretrained_twelve_band_output_matches_three_colour_output():
    image = torch.rand(1, 3, 32, 32)
    features = []
    for band_count in (3, 12):
        network = Network("resnet18", band_count, 512, 0).eval()
        network.load_state_dict(
            weights.load_pretrained_weights(network, hub.IMAGENET_WEIGHTS["resnet18"])
        )
        features.append(network(image.repeat_interleave(band_count // 3, 1)).embedding)
    assert torch.allclose(*features, atol=1e-4)


@pytest.mark.parametrize("band_count", [1, 2, 5, 8])
def test_pretrained_stem_preserves_grey_response(band_count):
    with torch.device("meta"):
        networks = [Network("resnet18", count, 512, 0) for count in (3, band_count)]
    stems = [
        weights.load_pretrained_weights(network, hub.IMAGENET_WEIGHTS["resnet18"])[
            "encoder.conv1.weight"
        ]
        for network in networks
    ]
    assert stems[1].shape[1] == band_count
    assert torch.allclose(stems[0].sum(1), stems[1].sum(1), atol=1e-5)


def test_mirrored_network_is_flip_invariant():
    network, images = Network("resnet18", 3, 8, 2, mirrored=True).eval(), torch.randn(2, 3, 32, 32)
    with torch.no_grad():
        unflipped, flipped_y, flipped_x = (
            network(value).embedding for value in (images, *map(images.flip, (2, 3)))
        )
    assert torch.allclose(unflipped, flipped_y, atol=1e-5)
    assert torch.allclose(unflipped, flipped_x, atol=1e-5)
    assert not torch.allclose(unflipped[0], unflipped[1], atol=1e-4)


def test_zeroed_residual_blocks_equal_shortcuts():
    encoder = Network("resnet34_fine", 12, 512, 0).encoder
    zero_residual_branches(encoder)
    maps = torch.rand(2, 64, 4, 4)
    assert torch.equal(encoder.layer1(maps), maps)


def test_fine_stem_yields_9_by_9_maps_for_72_pixels():
    with torch.device("meta"):
        maps = Network("resnet34_fine", 12, 512, 0).encoder(torch.empty(2, 12, 72, 72))[1]
    assert maps.shape == (2, 512, 9, 9)


@pytest.mark.parametrize(
    ("architecture", "width"),
    [("convnext_pico", 512), ("resnet18", 512), ("efficientnet_b2", 1408)],
)
def test_merged_adapters_reproduce_adapted_output(architecture, width):
    torch.manual_seed(0)
    adapted, merged = (Network(architecture, 3, width, 0).eval() for _ in range(2))
    adapted.load_state_dict(
        weights.load_pretrained_weights(adapted, hub.IMAGENET_WEIGHTS[architecture])
    )
    base = {name: tensor.clone() for name, tensor in adapted.state_dict().items()}
    adapters.attach_adapters(adapted.encoder, 8)
    for parameter in adapted.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter) * parameter.requires_grad
    trained = adapters.export_trained_weights(adapted)
    merged.load_state_dict(adapters.merge_adapters(base, trained))
    image = torch.randn(2, 3, 32, 32)
    assert torch.allclose(merged(image).embedding, adapted(image).embedding, rtol=1e-3, atol=1e-4)
    assert sum(map(torch.numel, trained.values())) < sum(map(torch.numel, base.values())) / 5


@given(st.floats(-1e15, 1e15))
def test_compute_asinh_matches_math_asinh(value):
    assert colour.compute_asinh(torch.tensor(value)).item() == pytest.approx(
        math.asinh(value), 1e-6, 1e-30
    )


def test_rgb_conversion_matches_astropy_lupton(draw_galaxy):
    image = draw_galaxy(is_spiral=True, noise=0)
    g, r, i = image * np.array(colour.BAND_WEIGHTS)[:, None, None]
    q = 8  # astropy's slope is 0.1 / asinh(0.1 Q)
    expected = make_lupton_rgb(i, r, g, stretch=colour.SOFTENING * q, Q=q, output_dtype=float)
    expected *= colour.SLOPE / (0.1 / np.arcsinh(0.1 * q))
    assert np.allclose(
        colour.convert_to_rgb(torch.from_numpy(image)).permute(1, 2, 0), expected, atol=1e-4
    )


def test_rgb_conversion_round_trips(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    pixels[:16] //= 64
    Image.fromarray(pixels).save(tmp_path / "image.png")
    rgb = colour.convert_to_rgb(torch.from_numpy(read_rgb_image(tmp_path / "image.png")))
    assert np.allclose(rgb.permute(1, 2, 0), pixels / 255, atol=1e-4)


@given(angle=st.floats(0, 360), mirror=st.booleans(), zoom=st.floats(0.8, 2), sky=st.floats(0, 1))
def test_framing_is_invariant_to_rotation_scale_and_sky(draw_galaxy, angle, mirror, zoom, sky):
    image = draw_galaxy(is_spiral=True, size=128, noise=0)
    transformed = ndimage.rotate(image, angle, (1, 2), reshape=False)
    transformed = ndimage.zoom(
        transformed, (1, zoom, zoom), order=1, grid_mode=True, mode="nearest"
    )
    stamps = [
        frame_galaxy(value, 32).stamp
        for value in (image, (transformed[..., ::-1] if mirror else transformed) + sky)
    ]
    assert np.linalg.norm(stamps[0] - stamps[1]) < 0.08 * np.linalg.norm(stamps[0])


def test_framing_ignores_neighbour(draw_galaxy):
    image = draw_galaxy(is_spiral=False)
    crowded = image + 3 * np.roll(draw_galaxy(is_spiral=False, radius=4, noise=0), 22, 2)
    assert frame_galaxy(crowded, 32).relative_width == pytest.approx(
        frame_galaxy(image, 32).relative_width, rel=0.15
    )


@pytest.mark.parametrize("fill", [0.0, 5.0, math.nan])
def test_framing_returns_none_without_source(fill):
    image = np.full((3, 64, 64), fill, np.float32)
    noise = np.random.default_rng(0).standard_normal(image.shape, np.float32)
    assert frame_galaxy(image, 32) is None and frame_galaxy(image + 0.1 * noise, 32) is None


def test_simulated_observation_has_requested_seeing_and_survey_noise():
    torch.manual_seed(0)
    point, one = torch.zeros(1, 3, 128, 128), torch.ones(1)
    point[..., 64, 64] = 1
    star = simulate_observation(point, 0.1 * one, 1.5 * one, 0 * one)[0, 1]
    assert star.sum() == pytest.approx(1)
    assert 0.2 * ((star > star.max() / 2).sum() / math.pi).sqrt() == pytest.approx(1.5, rel=0.04)
    sky = simulate_observation(0 * point, PIXEL_SCALE_ARCSEC * one, one, one)[0]
    assert np.allclose(sky.std((1, 2)) * PIXEL_SCALE_ARCSEC, SKY_NOISE, rtol=0.04)


def test_computed_scale_yields_requested_magnitude(draw_galaxy):
    stamp = torch.from_numpy(draw_galaxy(is_spiral=False, noise=0))
    scale = compute_scale_at_magnitude(stamp[None], torch.tensor(17.0))
    assert 22.5 - 2.5 * (stamp[1].sum() * scale**2).log10() == pytest.approx(17, abs=0.01)


def test_each_simclr_step_applies_its_transform():
    torch.manual_seed(0)
    stamps = torch.rand(1, 2, 48, 48).expand(200, -1, -1, -1)
    unaugmented = augment.sample_simclr_views(stamps, 24, ())
    assert torch.allclose(unaugmented, torch.nn.functional.avg_pool2d(stamps, 2), atol=1e-5)
    gain = (augment.sample_simclr_views(stamps, 24, ["jitter"]) / unaugmented).mean((2, 3))
    assert 0.8 <= gain.min() < 0.82 < 1.18 < gain.max() <= 1.2
    assert (gain[:, 0] != gain[:, 1]).float().mean() == pytest.approx(0.8, abs=0.1)
    flipped = augment.sample_simclr_views(stamps, 24, ["flip"])
    assert len(flipped[:, 0, 0, 0].round(decimals=3).unique()) == 4
    assert len(augment.flip_randomly(stamps)[:, 0, 0, 0].unique()) == 4
    assert augment.sample_simclr_views(torch.ones_like(stamps), 24, ["crop"]).mean() > 0.99
    blurred = augment._blur_images(unaugmented[:1], torch.tensor([1.5]))[0, 0]
    expected = ndimage.gaussian_filter(unaugmented[0, 0].numpy(), 1.5, radius=4)
    assert np.allclose(blurred[4:-4, 4:-4], expected[4:-4, 4:-4], atol=1e-5)


def test_blur_scales_with_view_size():
    point = torch.zeros(200, 1, 18, 18)
    point[..., 9, 9] = 1
    torch.manual_seed(0)
    assert augment.sample_simclr_views(point, 18, ["blur"]).amax((1, 2, 3)).min() > 0.3


def test_nt_xent_matches_reference_equation():
    views = torch.randn(12, 5, generator=torch.Generator().manual_seed(0))
    terms = (torch.cosine_similarity(views[:, None], views[None], dim=2) / 0.05).double().exp()
    losses = [
        -math.log(terms[i, (i + 6) % 12] / sum(terms[i, k] for k in range(12) if k != i))
        for i in range(12)
    ]
    assert compute_nt_xent(views, 0.05).item() == pytest.approx(np.mean(losses), rel=1e-4)
    assert compute_top5_accuracy(torch.cat([views, views])) == 1
    assert compute_top5_accuracy(torch.cat([views, -views])) == 0


def test_novelty_detects_offset_along_low_variance_direction():
    torch.manual_seed(0)
    features = 1 + torch.randn(600, 16) * torch.tensor([0.3] * 4 + [0.01] * 12)
    novelty = Novelty(16)
    novelty.fit_distribution(features[:500])
    assert novelty(1 + 0.4 * torch.eye(16)[-1:]) > 1.5 * novelty(features[500:]).max()


def test_convnext_grad_cam_peaks_on_distinctive_region():
    network, image = Network("convnext_pico", 3, 512, 0).eval(), torch.zeros(1, 3, 128, 128)
    network.load_state_dict(
        weights.load_pretrained_weights(network, hub.IMAGENET_WEIGHTS["convnext_pico"])
    )
    blank = network(image).embedding[0].detach()
    image[..., 16:48, 80:112] = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(0))
    heat_map = compute_grad_cam(
        network, image, lambda outputs: (outputs.embedding - blank).square().sum(1)
    )[0]
    assert heat_map[16:48, 80:112].mean() > 5 * heat_map[80:, :48].mean()


def test_resnet_grad_cam_peaks_on_source():
    torch.manual_seed(0)
    image = torch.zeros(1, 3, 128, 128)
    image[..., 16:40, 88:112] = 1
    network = Network("resnet34_fine", 3, 512, 0).eval()
    heat_map = compute_grad_cam(network, image, lambda outputs: outputs.embedding.sum(1))[0]
    assert heat_map[16:40, 88:112].mean() > 0.4 > 0.05 > heat_map[88:, :40].max()


@pytest.mark.parametrize("name", ["cuda:99", "gpu", "cuda:x"])
def test_invalid_device_is_rejected(name):
    with pytest.raises(InputError, match=name):
        select_device(name)


def test_timm_and_scikit_learn_are_imported_only_on_use():
    code = (
        "import sys, splusdist.models.predictor, splusdist.training.classifier;"
        "from splusdist.networks.network import build_encoder; build_encoder('perceptron', 2);"
        "assert not {'timm', 'sklearn'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_convnext_has_torch_initialisation_and_constant_stochastic_depth():
    torch.manual_seed(0)
    encoder = Network("convnext_pico", 3, 512, 0).encoder
    torch.manual_seed(0)
    assert torch.equal(encoder.stem[0].weight, torch.nn.Conv2d(3, 64, 4, 4).weight)
    for block in (block for stage in encoder.stages for block in stage.blocks):
        assert (block.gamma == 1e-6).all() and block.drop_path.drop_prob == 0.05
