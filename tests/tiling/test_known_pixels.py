"""`inpaint` returns known pixels unchanged unless a noise level is given."""

import dask.array as da
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import pnpfast
from pnpfast import inpaint
from pnpfast.tiling import known_pixels

from ..support import smooth_image

IMAGE = data.grass()[:160] / np.float32(255)
KNOWN = np.random.default_rng(0).random(IMAGE.shape) < 0.8
FAST_OPTIONS = {"denoiser": smooth_image, "method": pnpfast.Anneal(3)}
MEMORY_BYTES = 24e6


@pytest.mark.parametrize("memory", [None, MEMORY_BYTES])
@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor, lambda x: da.from_array(x, 100)])
def test_only_unknown_pixels_change(convert, memory, monkeypatch):
    monkeypatch.setattr(known_pixels, "BLOCK_VALUE_COUNT", 30_000)
    image, weights = np.where(KNOWN, IMAGE, np.float32(99)), np.ones(IMAGE.shape)
    image[10:14, 200:300] = np.nan
    image[20:24, 200:300], weights[20:24, 200:300] = 99, 0
    measured = image <= 1
    result = inpaint(convert(image), KNOWN, weights=weights, memory=memory, **FAST_OPTIONS)
    actual = np.asarray(result.image)
    assert_array_equal(actual[measured], IMAGE[measured])
    assert_array_equal(np.asarray(result.full), actual)
    solved = pnpfast.solve(image, pnpfast.Mask(KNOWN), weights=weights, **FAST_OPTIONS).image
    assert_allclose(actual[~measured], solved[~measured], atol=0.02)


@pytest.mark.parametrize("convert", [np.asarray, lambda x: da.from_array(x, 100)])
def test_known_pixels_are_denoised_if_noise_is_given(convert):
    actual = np.asarray(inpaint(convert(IMAGE), KNOWN, noise=0.1, **FAST_OPTIONS).image)
    assert_allclose(actual, pnpfast.solve(IMAGE, pnpfast.Mask(KNOWN), noise=0.1, **FAST_OPTIONS).image, atol=1e-5)
    assert abs(actual - IMAGE)[KNOWN].mean() > 0.005


def test_masked_integer_color_image_with_a_planar_mask():
    pixels, known = data.astronaut()[:40, :50].astype(">u2") * 257, KNOWN[:40, :50]
    image = np.ma.masked_array(pixels.copy(), np.zeros(pixels.shape, bool))
    image[5, 5:9] = 0
    image[5, 5:9] = np.ma.masked
    actual, measured = inpaint(image, known, **FAST_OPTIONS).image, known[..., None] & ~image.mask
    assert_array_equal(actual[measured], pixels[measured])
    assert actual[5, 5:9].min() > 0


def test_saturated_pixels_are_lower_bounds_and_not_copied():
    image, options = IMAGE.clip(None, 0.5), FAST_OPTIONS | {"saturation": 0.5}
    solved = pnpfast.solve(image, pnpfast.Mask(KNOWN), **options).image
    assert_array_equal(inpaint(image, KNOWN, **options).image, np.where(KNOWN & (image < 0.5), image, solved))


def test_callback_previews_have_the_known_pixels():
    previews = []
    result = inpaint(IMAGE, KNOWN, callback=previews.append, **FAST_OPTIONS)
    assert_array_equal([preview.image[KNOWN] for preview in (*previews, result)], [IMAGE[KNOWN]] * 4)
