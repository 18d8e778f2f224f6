"""Built-in operators against SciPy, Pillow and autograd, on every backend."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from PIL import Image
from scipy import ndimage, signal

import pnpfast
from pnpfast import Bayer, Blur, Downsample, Mask, deblur, kernels, psf
from pnpfast.kernels import reference
from pnpfast.operators import Operator
from pnpfast.operators.bound import ExecutionContext

from ..cases import COMMON_BOUNDARIES, OPERATORS, RARE_BOUNDARIES
from ..support import add_noise, compute_psnr, load_photograph, make_random_psf
from .binding import BOUNDARY_CASES, apply_both_directions, bind_operator

RNG = np.random.default_rng(0)
PSFS = {
    "one pixel": np.ones((1, 1)),
    "separable": psf.gaussian(0.7),
    "even": RNG.random((2, 4)),
    "fft": make_random_psf(10),
}


def test_every_public_operator_has_a_test_case():
    exports = [getattr(pnpfast, name) for name in pnpfast.__all__]
    public_types = {export for export in exports if isinstance(export, type) and issubclass(export, Operator)}
    assert Blur in public_types
    assert public_types <= {type(case.operator) for case in OPERATORS.values()}


@pytest.mark.parametrize(("name", "boundary"), BOUNDARY_CASES)
def test_adjoint_is_exact_and_backend_matches_reference(backend_options, name, boundary):
    torch.manual_seed(0)
    for size in [(7, 13), (1, 5)]:
        exact = bind_operator(name, boundary, size)
        u, r = torch.randn(exact.image_shape).double(), torch.randn(exact.context.data_shape).double()
        forward, adjoint = apply_both_directions(exact, u, r)
        assert float((forward * r).sum()) == pytest.approx(float((u * adjoint).sum()), abs=1e-11)
        fast = bind_operator(
            name, boundary, size, kernels.select_backend(**backend_options), backend_options["device"], torch.float32
        )
        torch.testing.assert_close(apply_both_directions(fast, u, r), (forward, adjoint), rtol=0, atol=3e-6)


@pytest.mark.parametrize("boundary", COMMON_BOUNDARIES + RARE_BOUNDARIES)
@pytest.mark.parametrize("name", PSFS)
def test_blur_matches_scipy_convolution(name, boundary):
    u, kernel = RNG.random((23, 19)), PSFS[name] / PSFS[name].sum()
    expected = (
        signal.convolve(u, kernel, "valid") if boundary == "unknown" else ndimage.convolve(u, kernel, mode=boundary)
    )
    assert_allclose(Blur(7 * kernel, boundary).forward(u), expected, atol=1e-12)


def test_psf_list_applies_one_psf_per_channel():
    u, kernels = RNG.random((12, 11, 3)), [make_random_psf(n) for n in (3, 4, 5)]
    expected = [ndimage.convolve(u[..., c], k / k.sum(), mode="wrap") for c, k in enumerate(kernels)]
    assert_allclose(Blur(kernels, "wrap").forward(u), np.stack(expected, 2), atol=1e-12)


def test_volume_blur_matches_scipy_convolution():
    u, kernel = RNG.random((6, 9, 8)), RNG.random((3, 4, 3))
    assert_allclose(Blur(kernel, "reflect").forward(u), ndimage.convolve(u, kernel / kernel.sum()), atol=1e-12)


@pytest.mark.parametrize("factor", [2, 3, 4, 5])
@pytest.mark.parametrize(("kernel", "resampling"), [("area", Image.BOX), ("bicubic", Image.BICUBIC)])
def test_downsample_matches_pillow_resize(factor, kernel, resampling):
    u = load_photograph(60, 60).astype(np.float32)
    expected = np.asarray(Image.fromarray(u).resize((60 // factor,) * 2, resampling))
    assert_allclose(Downsample(factor, kernel, "reflect").forward(u)[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-6)


@pytest.mark.parametrize("factor", [2, 3])
@pytest.mark.parametrize("tap_count", [1, 2, 5, 6])
def test_downsample_keeps_pixel_centres_aligned_for_any_kernel(factor, tap_count):
    ramp = np.arange(36.0) + np.zeros((36, 1))
    downsampled = Downsample(factor, np.ones((tap_count, tap_count)), "reflect").forward(ramp)
    assert_allclose(downsampled[0, 3:-3], (factor * np.arange(36 // factor) + (factor - 1) / 2)[3:-3], atol=1e-9)


def test_mask_zeroes_unknown_pixels_in_forward_and_adjoint():
    u, known = RNG.random((6, 5, 3)), RNG.random((6, 5)) < 0.5
    assert_allclose(Mask(known).forward(u), u * known[..., None])
    assert_allclose(Mask(255 * known).adjoint(u), u * known[..., None])


@pytest.mark.parametrize("name", ["blur separable", "blur fft", "downsample bicubic"])
def test_adjoint_matches_autograd(name):
    operator, u = (
        OPERATORS[name].operator.with_boundary("reflect"),
        torch.rand(1, 1, 12, 10, dtype=torch.float64, requires_grad=True),
    )
    r = operator.forward(u)
    torch.testing.assert_close(torch.autograd.grad(r.square().sum() / 2, u)[0], operator.adjoint(r.detach()))


def test_each_image_of_a_batch_can_have_its_own_psf():
    u, kernels = RNG.random((2, 3, 12, 11)), np.stack([make_random_psf(3, 0), make_random_psf(3, 1)])
    blurred = Blur(kernels[:, None], "wrap").forward(u, "BCYX")
    assert_allclose(blurred, [Blur(k, "wrap").forward(x, "CYX") for x, k in zip(u, kernels, strict=True)], atol=1e-12)


@pytest.mark.parametrize(
    ("outer", "inner", "is_fused"),
    [
        (Mask(RNG.random((12, 12)) < 0.5), Blur(make_random_psf(3), "reflect"), True),
        (Bayer("GRBG"), Blur(make_random_psf(3)), True),
        (Bayer() @ Blur(make_random_psf(3), "wrap"), Blur(make_random_psf(4), "wrap"), True),
        (Downsample(2), Blur(make_random_psf(3)), True),
        (Downsample(2, "bicubic", "wrap"), Blur(make_random_psf(4), "wrap"), True),
        (Blur(make_random_psf(2), "wrap"), Blur(make_random_psf(4), "wrap"), False),
        (Blur(make_random_psf(3), "reflect"), Blur(make_random_psf(3), "reflect"), False),
        (Blur(make_random_psf(3)), Mask(RNG.random((12, 12)) < 0.5), False),
    ],
)
def test_composed_operators_apply_in_sequence(outer, inner, is_fused):
    composed, u = outer @ inner, torch.rand(1, 3, 12, 12, dtype=torch.float64)
    r = composed.forward(u)
    torch.testing.assert_close(r, outer.forward(inner.forward(u)))
    torch.testing.assert_close(composed.adjoint(r), inner.adjoint(outer.adjoint(r)))
    assert hasattr(composed, "bind") == is_fused


def test_bayer_pattern_is_row_major():
    assert_allclose(Bayer("GRBG").forward(np.ones((3, 3, 3)) * [1, 2, 3]).sum(2), [[2, 1, 2], [3, 2, 3], [2, 1, 2]])


def test_shared_margins_unfold_to_the_same_blur():
    blur = Blur(RNG.random((40, 3, 37)))
    shared = blur.bind(
        ExecutionContext((1, 1, 10, 4, 6), reference, torch.device("cpu"), torch.float64), share_margins=True
    )
    u = torch.rand(shared.image_shape, dtype=torch.float64)
    assert (shared.image_shape[2:], shared.full_shape[2:]) == ((30, 6, 24), (49, 6, 42))
    torch.testing.assert_close(shared.apply_forward(u), blur.forward(shared.unfold_margins(u)))
    r = torch.rand(shared.context.data_shape, dtype=torch.float64)
    assert float((shared.apply_forward(u) * r).sum()) == pytest.approx(float((u * shared.apply_adjoint(r)).sum()))


@pytest.mark.parametrize("boundary", COMMON_BOUNDARIES)
def test_psf_may_be_larger_than_the_image(boundary):
    kernel = np.pad(psf.gaussian(1.2), 30) + 2e-5
    scene = load_photograph(*(np.add(kernel.shape, (39, 29)) if boundary == "unknown" else (40, 30)))
    f = add_noise(Blur(kernel, boundary).forward(scene), 0.003)
    truth = scene[len(kernel) // 2 :, len(kernel) // 2 :][:40, :30] if boundary == "unknown" else scene
    assert compute_psnr(deblur(f, kernel, boundary=boundary, noise=0.003).image, truth) > compute_psnr(f, truth) + 2
