"""Estimation of the noise, the model error, the saturation level and the data range."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

import pnpfast
from pnpfast import Blur
from pnpfast.estimation.intensity import estimate_range, find_extremes

from ..support import add_noise, compute_psnr, load_photograph, make_random_psf

SCENE = load_photograph(256, 256)
DISK = Blur(pnpfast.psf.disk(4), "reflect")


def run_estimation(f, operator=DISK, **options):
    return pnpfast.solve(f, operator, max_iterations=0, **options)


@pytest.mark.parametrize("sigma", [0.002, 0.02, 0.1])
def test_white_noise_level_is_estimated(sigma):
    assert run_estimation(add_noise(DISK.forward(SCENE), sigma)).noise == pytest.approx(sigma, rel=0.05)


def test_noise_estimate_ignores_a_saturated_region():
    f = add_noise(DISK.forward(SCENE), 0.02)
    f[:100] = f.max()
    assert run_estimation(f).noise == pytest.approx(0.02, rel=0.05)


def test_noise_estimate_ignores_missing_pixels():
    known = np.random.default_rng(1).random(SCENE.shape) < 0.4
    assert run_estimation(add_noise(DISK.forward(SCENE), 0.05), pnpfast.Mask(known)).noise == pytest.approx(
        0.05, rel=0.15
    )


def make_text_image():
    """Strokes of value 0 on a noise-free background of 1."""
    strokes = np.kron(np.random.default_rng(0).random((32, 16)) < 0.12, np.ones((3, 6)))
    return 1 - np.pad(strokes, 16)


def test_noise_estimate_ignores_sharp_edges():
    assert run_estimation(make_text_image(), pnpfast.Downsample(2)).noise < 1e-6


def test_model_error_is_small_only_for_the_true_psf():
    exact, compressed = add_noise(DISK.forward(SCENE), 0.002), io.BytesIO()
    Image.fromarray((255 * exact).round().astype(np.uint8)).save(compressed, "JPEG", quality=75)
    mismatched = add_noise(Blur(pnpfast.psf.disk(3), "reflect").forward(SCENE), 0.002)
    assert run_estimation(exact).model_error < 0.0015
    assert run_estimation(np.asarray(Image.open(compressed)) / 255).model_error > 0.003
    assert run_estimation(mismatched).model_error > 0.003
    assert run_estimation(mismatched, noise=0.002).model_error == 0


def test_saturated_highlights_do_not_ring():
    scene, blur = 0.6 * load_photograph(128, 128), Blur(make_random_psf(11), "reflect")
    scene[40:45, 50:55], scene[90:96, 80:83] = 20, 12
    f = add_noise(blur.forward(scene), 0.005).clip(max=1)
    with_saturation, without_saturation = (
        compute_psnr(pnpfast.solve(f, blur, noise=0.005, saturation=level).image.clip(0, 1), scene.clip(0, 1))
        for level in ("auto", None)
    )
    assert with_saturation > max(without_saturation + 8, 25)


def test_saturated_background_is_preserved():
    blur = Blur(make_random_psf(7), "reflect")
    f = add_noise(blur.forward(make_text_image()), 0.01).clip(max=1)
    restored = pnpfast.solve(f, blur).image
    assert compute_psnr(restored.clip(0, 1), make_text_image()) > compute_psnr(f, make_text_image()) + 12
    assert np.abs(restored[:8] - 1).max() < 0.05


def test_range_estimate_samples_every_column():
    f = torch.zeros(1, 1, 1, 1024, 1024)
    f[..., 5::16], f[0, 0, 0, 0, 1] = 3, 1000
    assert estimate_range(find_extremes(f, has_holes=False), stack_size=1) == (0, 3)
