"""Solves with composed operators."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from pnpfast import Bayer, Blur, Downsample, Mask, solve

from ..support import compute_psnr, load_photograph, make_random_psf, smooth_image


@pytest.mark.parametrize(
    ("operator", "min_psnr"),
    [
        (Bayer(), 33),
        (Bayer() @ Blur(make_random_psf(5), "wrap"), 28),
        (Mask(np.random.default_rng(0).random((64, 64)) < 0.5) @ Blur(make_random_psf(5), "wrap"), 29),
        (Downsample(2, boundary="wrap") @ Blur(make_random_psf(3), "wrap"), 27),
        (Blur(make_random_psf(3), "reflect") @ Blur(make_random_psf(3), "reflect"), 30),
    ],
)
def test_composed_operators_are_solved(operator, min_psnr):
    truth = load_photograph(64, 64, colour=True)
    f = torch.tensor(truth).permute(2, 0, 1)[None]
    result = solve(operator.forward(f), operator, noise=0.002)
    assert compute_psnr(result.image[0].permute(1, 2, 0), truth) > min_psnr


def test_single_channel_mosaic_gives_a_colour_result():
    mosaic = Bayer().forward(load_photograph(32, 32, colour=True))
    expected = solve(mosaic, Bayer(), denoiser=smooth_image).image
    assert_array_equal(solve(mosaic.sum(2), Bayer(), denoiser=smooth_image).image, expected)
    assert_array_equal(
        solve(torch.tensor(mosaic.sum(2)), Bayer(), denoiser=smooth_image).image.permute(1, 2, 0), expected
    )
