"""The default solve on compressed images, correlated noise and inexact PSFs, and on clean input that resembles them."""

from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage import data

import pnpfast
from bench.common.captures import store_as_8_bit
from pnpfast import Blur, Downsample
from pnpfast.estimation.compression import estimate_compression_error
from pnpfast.estimation.patches import extract_patches
from pnpfast.psf import disk, gaussian, motion

from ..support import add_noise, compute_psnr, load_photograph

SCENE = load_photograph(144, 144)


def blur_scene(psf, scene=SCENE):
    return add_noise(Blur(psf, "reflect").forward(scene), 1 / 255)


def measure_compression(image):
    return float(
        estimate_compression_error(extract_patches(torch.tensor(image.copy())[None, None, None], torch.ones(1)))
    )


DEGRADATIONS = {
    "jpeg, gaussian": lambda: (store_as_8_bit(blur_scene(gaussian(1.5)), 75), gaussian(1.5)),
    "jpeg, motion": lambda: (store_as_8_bit(blur_scene(motion(9, 30)), 85), motion(9, 30)),
    "correlated noise": lambda: (
        Blur(gaussian(1.5), "reflect").forward(SCENE) + ndimage.gaussian_filter(add_noise(0 * SCENE, 0.03), 0.9),
        gaussian(1.5),
    ),
    "disk as gaussian": lambda: (blur_scene(disk(3)), gaussian(1.5)),
    "wrong angle": lambda: (blur_scene(motion(9, 30)), motion(9, 40)),
}


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_default_improves_the_input_and_is_near_the_best_noise_level(name):
    f, psf = DEGRADATIONS[name]()
    default, *explicit = (
        compute_psnr(pnpfast.deblur(f, psf, noise=noise).image, SCENE) for noise in (None, 0.008, 0.016, 0.032)
    )
    assert default > max(compute_psnr(f, SCENE), max(explicit) - 1.5)


def test_upscaling_allows_for_compression():
    truth = load_photograph(256, 256)
    small = Downsample(2).forward(truth)
    assert pnpfast.upscale(small, 2, max_iterations=0).model_error == 0
    compressed = store_as_8_bit(small, 60)
    default, uncorrected = (pnpfast.upscale(compressed, 2, model_error=error).image for error in (None, 0))
    assert compute_psnr(default, truth) > compute_psnr(uncorrected, truth) + 0.2


def test_compression_is_found_after_cropping_and_rotation():
    compressed = store_as_8_bit(blur_scene(gaussian(1.5)), 75)
    expected = measure_compression(compressed)
    assert expected > 0.005
    assert measure_compression(np.rot90(compressed[3:, 5:])) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("side", [8, 16, 32])
@pytest.mark.parametrize("psf", [np.ones((1, 1)), gaussian(0.8), gaussian(1.5)])
def test_checkerboard_is_not_taken_for_compression(side, psf):
    board = (np.indices((256, 256)) // side).sum(0) % 2 * 1.0
    assert measure_compression(blur_scene(psf, board)) == 0


def test_text_in_a_side_lobe_is_not_taken_for_an_error():
    result = pnpfast.deblur(blur_scene(disk(3), data.page()[:160, :256] / 255), disk(3), max_iterations=0)
    assert result.model_error < result.noise / 2


@pytest.mark.parametrize("psf", [np.ones((1, 1)), np.ones((31, 31)), gaussian(12), np.ones((1, 9))])
@pytest.mark.parametrize("image", [np.zeros((24, 40)), SCENE[:24, :25]])
def test_extreme_psfs_and_images_give_a_finite_error(psf, image):
    assert 0 <= pnpfast.deblur(image, psf, max_iterations=0).model_error <= 0.2


@pytest.mark.parametrize(("name", "max_error"), [("img4548.png", 4), ("street.jpg", 6), ("night.png", 6.5)])
def test_spurious_nulls_of_an_estimated_psf_do_not_inflate_the_error(data_directory, name, max_error):
    path = data_directory / "real" / "photos" / name
    psf = np.asarray(Image.open(path.with_name(f"{path.stem}_psf.png")).convert("L"))
    image = np.asarray(Image.open(path).convert("RGB"))
    assert 1 < pnpfast.deblur(image, psf, max_iterations=0).model_error < max_error


@pytest.mark.parametrize(("sigma", "min_fraction"), [(0.001, 0.6), (0.02, 0.9), (0.1, 0.95)])
def test_measured_camera_shake_with_white_noise_rarely_has_a_model_error(data_directory, sigma, min_fraction):
    psfs = [np.load(path) for path in sorted((data_directory / "real" / "levin").glob("scene1_*_psf.npy"))]
    paths = sorted((data_directory / "test" / "set12").glob("*.png"))[:7]
    errors = []
    for seed, (path, psf) in enumerate(product(paths, psfs)):
        f = add_noise(Blur(psf, "wrap").forward(np.asarray(Image.open(path)) / 255), sigma, seed)
        errors.append(pnpfast.deblur(f, psf, boundary="wrap", max_iterations=0).model_error)
    assert np.mean(np.less(errors, 0.2 * sigma)) >= min_fraction
