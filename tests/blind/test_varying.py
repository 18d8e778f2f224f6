"""Camera roll and soft corners are found where they are, and only there."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import data

import pnpfast
from bench.common.varying_blurs import VARYING_BLURS
from pnpfast import Anneal, Blur, VaryingBlur, estimate_psf
from pnpfast.psf import gaussian, motion

from ..support import add_noise, compute_psnr

SCENE = data.gravel()[:288, :320] / 510 + data.camera()[100:388, 100:420] / 510


def capture_scene(name):
    blurred, singles = VARYING_BLURS[name](np.random.default_rng(0), SCENE)
    return add_noise(blurred, 0.004), singles


@pytest.mark.parametrize("name", VARYING_BLURS)
def test_grid_beats_every_single_psf(name):
    f, singles = capture_scene(name)
    blind, *others = (pnpfast.deblur(f, psf, method=Anneal(2)) for psf in (None, *singles))
    assert isinstance(blind.psf, VaryingBlur)
    assert compute_psnr(blind.image, SCENE) > max(compute_psnr(other.image, SCENE) for other in others) + 1


@pytest.mark.parametrize("psf", [np.ones((1, 1)), gaussian(2), motion(11, 30)])
def test_uniform_blur_gets_one_psf(psf):
    assert isinstance(estimate_psf(add_noise(Blur(psf, "reflect").forward(SCENE), 0.004)), np.ndarray)


def test_defocused_background_is_not_taken_for_soft_corners():
    rows, columns = np.indices(SCENE.shape)
    is_subject = (abs(columns - 150) < 75) & (rows > 70)
    f = add_noise(np.where(is_subject, SCENE, ndimage.gaussian_filter(SCENE, 3)), 0.004)
    assert isinstance(estimate_psf(f), np.ndarray)


def test_command_line_saves_the_grid_and_reads_it_back(run):
    f, _ = capture_scene("roll")
    Image.fromarray((255 * f).round().clip(0, 255).astype(np.uint8)).save("in.png")
    status, *output = run("deblur in.png -o blind.png --steps 1 --save-psf --plot")
    assert status == 0 and "roll of" in "".join(output)
    assert run("deblur in.png -o given.png --steps 1 --psf blind.png.psf.tif")[0] == 0
    assert run("deblur in.png -o crop.png --steps 1 --psf blind.png.psf.tif --crop 220,10,80,60")[0] == 0
    blind, given, crop = (np.asarray(Image.open(f"{name}.png")) / 255 for name in ("blind", "given", "crop"))
    assert compute_psnr(given + 1e-6, blind) > 55
    assert compute_psnr(crop, blind[10:70, 220:300]) > 40
