"""Which images get the Poisson-Gaussian model, and its floor, by default."""

import numpy as np
import pytest
from skimage import data

import pnpfast
from pnpfast import Blur
from pnpfast.psf import gaussian

from ..support import add_noise, compute_psnr, load_photograph

PSF = gaussian(1.5)
BLUR = Blur(PSF, "reflect")


def make_field():
    field = np.full((96, 96), 1000.0)
    field[10:20, 70:80] = 20000
    return field


def has_photon_noise(f, **options):
    return pnpfast.deblur(f, PSF, max_iterations=0, **options).photons is not None


def test_floor_does_not_erase_a_dark_spot():
    field = make_field()
    assert has_photon_noise(add_noise(BLUR.forward(field), 3))
    field[50:53, 30:33] = 200
    f = add_noise(BLUR.forward(field), 3)
    assert pnpfast.deblur(f, PSF).image[51, 31] < f[51, 31] - 100


@pytest.mark.parametrize("defect", [np.s_[:7, :7], np.s_[40, 40], np.s_[:, 30]])
def test_padding_and_dead_pixels_are_no_dark_feature(defect):
    f = add_noise(BLUR.forward(make_field()), 3)
    f[defect] = 0
    assert has_photon_noise(f)


def test_low_contrast_image_with_shadows_is_improved():
    moon = data.moon()[:256, :256] / 255
    f = add_noise(BLUR.forward(moon), 1 / 255)
    assert compute_psnr(pnpfast.deblur(f, PSF).image, moon) > compute_psnr(f, moon) + 1


@pytest.mark.parametrize("transposed", [False, True])
def test_strip_narrower_than_a_block_gets_its_noise_level(transposed):
    f = add_noise(BLUR.forward(load_photograph(6, 300)), 0.01)
    result = pnpfast.deblur(f.T if transposed else f, PSF, max_iterations=0)
    assert (result.photons, result.noise) == (None, pytest.approx(0.01, rel=0.15))


@pytest.mark.parametrize(("ratio", "memory"), [(10, None), (200, None), (200, 9e7)])
def test_dim_fluorescence_channel_is_improved(ratio, memory):
    scene = load_photograph(*[320 if memory else 96] * 2)
    truth = 255 * np.dstack([ratio * scene[::-1], scene, ratio * scene.T])
    f = np.random.default_rng(0).poisson(BLUR.forward(truth).clip(0))
    restored = pnpfast.deblur(f, PSF, memory=memory).image
    assert compute_psnr(restored[..., 1] / 255, scene) > compute_psnr(f[..., 1] / 255, scene) + 2


def test_tinted_photograph_with_equal_noise_stays_colour():
    assert not has_photon_noise(add_noise(BLUR.forward(load_photograph(96, 96, True) * [1, 0.5, 0.05]), 0.004))


@pytest.mark.parametrize("dark_width", [20, 40])
def test_silhouette_on_clipped_white_has_gaussian_noise(dark_width):
    scene = np.full((96, 96), 270.0)
    scene[:, :dark_width] = 0
    assert not has_photon_noise(add_noise(BLUR.forward(scene), 2).clip(0, 255))


def test_noise_that_rises_with_the_signal_is_photon_noise_without_a_dark_background():
    light = BLUR.forward(np.tile(np.linspace(30, 900, 160), (160, 1)))
    assert has_photon_noise(np.random.default_rng(0).poisson(light))
    assert not has_photon_noise(add_noise(light, 20))
