"""A grid of PSFs: its definition, its adjoint, and solves with it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

import pnpfast
from pnpfast import Blur, VaryingBlur
from pnpfast.operators import BOUNDARIES

from ..support import add_noise, compute_psnr, load_photograph, smooth_image

PSFS = np.random.default_rng(0).random((3, 4, 5, 7))


@pytest.mark.parametrize("boundary", BOUNDARIES[1:])
def test_forward_blends_the_convolutions_bilinearly(boundary):
    u, expected = np.random.default_rng(1).random((60, 80)), 0
    for (row, column), _ in np.ndenumerate(PSFS[..., 0, 0]):
        rows = np.interp(np.arange(60), [9.5, 29.5, 49.5], np.arange(3) == row)
        columns = np.interp(np.arange(80), [9.5, 29.5, 49.5, 69.5], np.arange(4) == column)
        psf = PSFS[row, column] / PSFS[row, column].sum()
        expected += np.outer(rows, columns) * ndimage.convolve(u, psf, mode=boundary)
    assert_allclose(VaryingBlur(PSFS, boundary).forward(u), expected, atol=1e-12)


@pytest.mark.parametrize("boundary", ["unknown", "reflect"])
@pytest.mark.parametrize(("shape", "dtype"), [((50, 70, 3), "f4"), ((9, 11), "f8"), ((2, 1, 40, 40), "f4")])
def test_adjoint_is_exact(boundary, shape, dtype):
    rng, operator, axes = np.random.default_rng(2), VaryingBlur(PSFS, boundary), "BCYX" if len(shape) == 4 else None
    u = rng.normal(size=shape).astype(dtype)
    blurred = operator.forward(u, axes)
    r = rng.normal(size=blurred.shape).astype(dtype)
    assert np.vdot(blurred, r) == pytest.approx(np.vdot(u, operator.adjoint(r, axes)), abs=1e-4)


@pytest.mark.parametrize("boundary", ["unknown", "reflect"])
def test_equal_psfs_restore_as_one_does(boundary):
    psf, truth = pnpfast.psf.motion(7, 30), load_photograph(96, 96)
    f = add_noise(Blur(psf, "reflect").forward(truth), 0.01)
    grid, single = (
        compute_psnr(pnpfast.deblur(f, kernel, boundary=boundary, noise=0.01).image, truth)
        for kernel in (VaryingBlur(np.tile(psf, (3, 3, 1, 1))), psf)
    )
    assert grid > single - 0.5


def test_solve_matches_the_reference_backend(backend_options):
    operator = VaryingBlur(PSFS[:2, :2, :3, :3])
    f = add_noise(operator.forward(load_photograph(24, 28)), 0.01)
    options = {"method": pnpfast.Anneal(2), "denoiser": smooth_image}
    expected = pnpfast.solve(f, operator, backend="torch", device="cpu", **options)
    assert_allclose(pnpfast.solve(f, operator, **backend_options, **options).full, expected.full, atol=1e-3)


@pytest.mark.parametrize("psfs", [np.ones((3, 3)), np.ones((33, 1, 3, 3)), np.zeros((2, 2, 3, 3))])
def test_invalid_grid_is_refused(psfs):
    with pytest.raises(ValueError, match=r"psfs must have shape|positive sum"):
        VaryingBlur(psfs)
