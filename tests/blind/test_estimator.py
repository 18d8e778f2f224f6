"""`estimate_psf`, and `deblur` without a PSF."""

import dask.array as da
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import ndimage, signal
from skimage import data

import pnpfast
from pnpfast import Anneal, Blur, estimate_psf
from pnpfast.blind import regions
from pnpfast.psf import disk, gaussian, motion

from ..support import add_noise, compute_psnr, draw_shake_psf, smooth_image

SCENE = data.astronaut()[:400:2, 60:460:2].mean(2) / 255
SHAKE = draw_shake_psf()


def capture_scene(psf, scene=SCENE):
    return add_noise(Blur(psf, "reflect").forward(scene), 0.004)


def measure_similarity(actual, expected):
    """The largest normalised cross-correlation over all shifts."""
    return signal.correlate(actual, expected).max() / np.linalg.norm(actual) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("psf", "min_similarity"),
    [(gaussian(1.8), 0.98), (disk(4.3), 0.98), (motion(13, 25), 0.97), (motion(17, 110), 0.97), (SHAKE, 0.88)],
)
def test_psf_is_recovered(psf, min_similarity):
    estimate = estimate_psf(capture_scene(psf))
    assert measure_similarity(estimate, psf) > min_similarity
    assert estimate.sum() == pytest.approx(1) and estimate.min() >= 0
    assert_allclose(ndimage.center_of_mass(estimate), np.array(estimate.shape) // 2, atol=0.51)


def test_blind_deblur_restores_the_scene():
    f = capture_scene(disk(3.5))
    blind, known = (pnpfast.deblur(f, psf, method=Anneal(2)) for psf in (None, disk(3.5)))
    assert compute_psnr(blind.image, SCENE) > compute_psnr(known.image, SCENE) - 0.7
    assert_array_equal(blind.psf, estimate_psf(f))
    assert_array_equal(known.psf, disk(3.5))


@pytest.mark.parametrize(
    "image",
    [
        data.camera()[100:356, 150:406],
        data.coffee()[:200, 200:400],
        data.brick()[:200, :200],
        add_noise(np.zeros((128, 128)), 1),
        np.full((96, 96), 7),
        capture_scene(disk(3))[:60],
    ],
    ids=["grey", "colour", "periodic", "noise", "constant", "small"],
)
def test_image_without_evidence_of_blur_is_unchanged(image):
    result = pnpfast.deblur(image, denoiser=smooth_image, method=Anneal(1))
    assert result.psf.shape == (1, 1)
    assert_array_equal(result.image, image.astype(np.float32))


def test_hole_in_a_sharp_image_is_filled():
    image = data.camera()[100:228, 150:278].astype(np.float32)
    result = pnpfast.deblur(np.where(np.eye(128), np.nan, image), method=Anneal(2))
    assert np.median(abs(result.image - image).diagonal()) < 5


def test_hot_pixels_bars_and_holes_do_not_hide_the_blur():
    f = capture_scene(disk(4))
    f[np.random.default_rng(1).random(f.shape) < 5e-4] = 4
    f[:14], f[-14:], f[90:100, 60:90] = 0, 0, np.nan
    assert measure_similarity(estimate_psf(f), disk(4)) > 0.97


def test_array_type_and_scale_do_not_matter():
    f = capture_scene(motion(11, 60))
    expected = estimate_psf(f, "motion")
    for image in (torch.tensor(f)[None, None], da.from_array(f, 64), f * 2.0**120, np.dstack(4 * [f * 2.0**-100])):
        assert measure_similarity(estimate_psf(image, "motion"), expected) > 0.999


@pytest.mark.parametrize("model", ["auto", "shake", "motion", "disk", "gaussian"])
@pytest.mark.parametrize("max_size", [5, 12])
def test_max_size_bounds_the_psf(model, max_size):
    assert max(estimate_psf(capture_scene(disk(8))[:96, 40:136], model, max_size).shape) <= max_size


@pytest.mark.parametrize(("psf", "initial"), [(disk(4), gaussian(3)), (SHAKE, ndimage.gaussian_filter(SHAKE, 1.5))])
def test_initial_psf_is_improved(psf, initial):
    estimate = estimate_psf(capture_scene(psf), initial=initial)
    assert 1 - measure_similarity(estimate, psf) < 0.6 * (1 - measure_similarity(initial, psf))


def test_large_image_is_read_in_bounded_regions_and_its_detail_is_used(monkeypatch):
    monkeypatch.setattr(regions, "REGION_SIDE", 200)
    image, shapes = add_noise(np.full((2000, 2000), 0.5), 0.004), []
    image[600:800, 1200:1400] = capture_scene(disk(4))

    def read_region(region):
        shapes.append(image[region].shape)
        return image[region]

    best = regions.read_best_region(
        regions.GreyImage(read_region, {"C": 1, "Y": 2000, "X": 2000}, "YX", torch.device("cpu"))
    )
    assert shapes == [(200, 200)] * 16
    assert np.corrcoef(best.flatten(), image[600:800, 1200:1400].ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "box"}, "model must be one of"),
        ({"max_size": 152}, "max_size must be"),
        ({"initial": np.ones((3, 3, 3))}, "must be 2-D"),
        ({"image": np.zeros((5, 96, 96))}, "one 2-D image"),
    ],
)
def test_invalid_argument_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimate_psf(**{"image": SCENE} | arguments)


@pytest.mark.parametrize("name", ["scene1_shake1", "scene1_shake4"])
def test_real_camera_shake_is_recovered(data_directory, name):
    directory = data_directory / "real" / "levin"
    image = np.asarray(Image.open(directory / f"{name}_blurred.png"))
    assert measure_similarity(estimate_psf(image), np.load(directory / f"{name}_psf.npy")) > 0.8
