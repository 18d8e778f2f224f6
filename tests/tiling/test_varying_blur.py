"""Each tile is solved with its own part of a grid of PSFs."""

import dask.array as da
import numpy as np
import pytest

import pnpfast
from pnpfast import VaryingBlur
from pnpfast.blind.varying import create_roll

from ..support import add_noise, compute_psnr, load_photograph


@pytest.mark.parametrize("mode", ["whole", "holes", "tiles", "lazy"])
def test_roll_is_removed_and_the_energy_falls(mode):
    truth = load_photograph(256, 320)
    operator = VaryingBlur(create_roll(truth.shape, 4, 2, -3).psf, "reflect")
    f = add_noise(operator.forward(truth), 0.005)
    before = compute_psnr(f, truth)
    if mode == "holes":
        f[::17, ::13] = np.nan
    memory = 9e7 if mode in ("tiles", "lazy") else None
    result = pnpfast.deblur(da.from_array(f) if mode == "lazy" else f, operator, memory=memory)
    image, energy = da.compute(result.image, result.energy)
    assert (result.full.shape == f.shape) == bool(memory)
    assert compute_psnr(image, truth) > before + 6
    assert (np.diff(energy) <= 0).all()
