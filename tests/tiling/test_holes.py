"""Inpainting solves only the neighbourhood of the holes."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import pnpfast
from pnpfast import Anneal, Mask

from ..support import compute_psnr, load_photograph, smooth_image

IMAGE = load_photograph(300, 320, colour=True).astype(np.float32)
KNOWN = np.ones(IMAGE.shape[:2], bool)
KNOWN[100:104, 60:130] = False
DAMAGED = IMAGE * KNOWN[..., None]


@pytest.mark.parametrize("memory", [None, 3e7])
@pytest.mark.parametrize("marking", ["mask", "nan", "weights"])
def test_denoiser_sees_only_the_neighbourhood(marking, memory):
    areas = []

    def record_area(x, sigma):
        areas.append(x[0, 0].numel())
        return smooth_image(x, sigma)

    arguments = {
        "mask": {"image": DAMAGED, "known": KNOWN},
        "nan": {"image": np.where(KNOWN[..., None], IMAGE, np.nan), "known": True},
        "weights": {"image": DAMAGED, "known": True, "weights": 2.0 * KNOWN},
    }[marking]
    result = pnpfast.inpaint(**arguments, denoiser=record_area, method=Anneal(1), memory=memory)
    assert max(areas) == (4 + 96) * (70 + 96)
    assert_array_equal(result.image[KNOWN], IMAGE[KNOWN])
    assert compute_psnr(result.image[~KNOWN], IMAGE[~KNOWN]) > 20


def test_holes_are_filled_as_well_as_in_a_whole_solve():
    local = pnpfast.inpaint(torch.tensor(DAMAGED), KNOWN, axes="YXC", method=Anneal(4)).image.numpy()
    whole = pnpfast.solve(DAMAGED, Mask(KNOWN), method=Anneal(4)).image
    assert compute_psnr(local[~KNOWN], IMAGE[~KNOWN]) > compute_psnr(whole[~KNOWN], IMAGE[~KNOWN]) - 0.3


def test_input_is_not_modified():
    image = DAMAGED.copy()
    pnpfast.inpaint(image, KNOWN, denoiser=smooth_image, method=Anneal(1))
    assert_array_equal(image, DAMAGED)
