"""The damped least-squares step of the bound operators."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import ndimage

from pnpfast import Blur, Downsample, deblur, psf
from pnpfast.kernels import reference
from pnpfast.operators import fourier, margins
from pnpfast.operators.bound import Damping, ExecutionContext

from ..cases import RARE_BOUNDARIES
from ..support import add_noise, compute_psnr, load_photograph, make_random_psf
from .binding import BOUNDARY_CASES, apply_both_directions, bind_operator


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("name", "boundary"), [case for case in BOUNDARY_CASES if case[1] not in RARE_BOUNDARIES])
def test_data_step_converges_to_the_minimiser(name, boundary, weighted):
    if name == "blur varying":
        pytest.skip("its step is a blend of those of its PSFs, which only approximates the minimiser")
    torch.manual_seed(0)
    operator, mu = bind_operator(name, boundary, (6, 7)), torch.full((1, 1, 1, 1, 1), 0.3).double()
    r = torch.randn(operator.context.data_shape).double()
    w = torch.rand_like(r).sub(0.3).relu() if weighted else None
    delta = operator.solve_data_step(r, w, Damping(mu), [1.0] * 20).contiguous()
    residual = apply_both_directions(operator, delta, r)[0] - r
    gradient = apply_both_directions(operator, delta, reference.compute_weighted_residual(residual, w))[1] + mu * delta
    assert gradient.abs().max() < 1e-5


@pytest.mark.parametrize(
    ("operator", "size", "max_error"),
    [
        (Blur(make_random_psf(9)[:, :1]), (90, 64), 0.02),  # with one margin there is no corner, which is inexact
        (Blur(make_random_psf(9)[:1]), (64, 411), 0.02),
        (Blur(make_random_psf(9)), (300, 411), 0.2),
        (Blur([psf.disk(3), psf.motion(9, 30)]), (300, 411), 0.25),
        (Downsample(2, "bicubic"), (90, 71), 0.2),
    ],
)
def test_directly_solved_margins_match_the_converged_step(monkeypatch, operator, size, max_error):
    torch.manual_seed(0)
    monkeypatch.setattr(margins, "MAX_CPU_MATRIX_VALUES", 1 << 14)
    bound = operator.bind(ExecutionContext((2, 2, 1, *size), reference, torch.device("cpu")))
    r = bound.apply_forward(torch.randn(bound.image_shape))
    damping = Damping(torch.tensor([0.01, 0.001]).view(2, 1, 1, 1, 1))
    assert not bound.has_iterative_data_step
    direct, converged = (bound.solve_data_step(r, None, damping, [1.0] * count) for count in (0, 40))
    monkeypatch.setattr(fourier, "MAX_MARGIN", 0)
    unfilled = bound.solve_data_step(r, None, damping, [])
    assert (direct - converged).norm() < max_error * (unfilled - converged).norm()


def test_margin_beyond_the_limit_is_iterated(monkeypatch):
    truth, kernel = load_photograph(72, 72), make_random_psf(9)
    f = add_noise(Blur(kernel).forward(truth), 0.01)
    direct = deblur(f, kernel, noise=0.01).image
    monkeypatch.setattr(fourier, "MAX_MARGIN", 0)
    assert 35 < compute_psnr(deblur(f, kernel, noise=0.01).image, direct) < 90


@pytest.mark.parametrize("has_channel_psfs", [False, True])
@pytest.mark.parametrize("has_holes", [False, True])
def test_data_step_per_channel_matches_all_channels_at_once(monkeypatch, has_channel_psfs, has_holes):
    kernel = (
        [make_random_psf(13), make_random_psf(13).T, make_random_psf(13)[::-1]]
        if has_channel_psfs
        else make_random_psf(13)
    )
    f = add_noise(Blur(kernel).forward(load_photograph(60, 70, colour=True)), 0.01)
    f[20:24, 30:34] += np.nan if has_holes else 0
    expected = deblur(f, kernel, noise=0.01).image
    monkeypatch.setattr(fourier, "CACHED_VALUES", 0)
    assert_allclose(deblur(f, kernel, noise=0.01).image, expected, atol=3e-3)


def build_difference_matrix(height, width, is_periodic):
    """∇ for a flattened (height, width) image. Unless `is_periodic`, there is no difference across the border."""

    def build_axis_matrix(length):
        differences = np.roll(np.eye(length), 1, axis=1) - np.eye(length)
        return differences if is_periodic else differences[:-1]

    return np.vstack(
        [np.kron(build_axis_matrix(height), np.eye(width)), np.kron(np.eye(height), build_axis_matrix(width))]
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("path", "boundary"),
    [
        ("fourier", "wrap"),
        ("fourier", "reflect"),
        *(("generic", boundary) for boundary in ("wrap", "reflect", "nearest")),
    ],
)
def test_data_step_with_gradient_damping_matches_a_dense_solve(path, boundary, weighted):
    torch.manual_seed(0)
    height, width = 6, 7
    kernel = psf.gaussian(0.7) if (path, boundary) == ("fourier", "reflect") else make_random_psf(3)
    context = ExecutionContext((2, 1, 1, height, width), reference, torch.device("cpu"), torch.float64)
    operator = Blur(kernel, boundary).bind(context)
    r = torch.randn(context.data_shape, dtype=torch.float64)
    w = torch.rand_like(r).sub(0.3).relu() if weighted else None
    mus, betas = [0.3, 0.05], [0.5, 4.0]
    damping = Damping(*(r.new_tensor(values).view(2, 1, 1, 1, 1) for values in (mus, betas)))
    if path == "fourier":
        actual = operator.solve_data_step(r, w, damping, [1.0] * 40 * weighted)
    else:
        actual = operator.refine_data_step(torch.zeros_like(r), r, w, damping, [1.0] * 60)

    impulses = np.eye(height * width).reshape(-1, height, width)
    matrix = np.stack([ndimage.convolve(u, kernel / kernel.sum(), mode=boundary).ravel() for u in impulses], 1)
    gradient = build_difference_matrix(height, width, is_periodic=(path, boundary) == ("fourier", "wrap"))
    for index, (mu, beta) in enumerate(zip(mus, betas, strict=True)):
        weighted_adjoint = matrix.T * (w[index].numpy().ravel() if weighted else 1)
        hessian = weighted_adjoint @ matrix + mu * (np.eye(height * width) + beta * gradient.T @ gradient)
        expected = np.linalg.solve(hessian, weighted_adjoint @ r[index].numpy().ravel())
        assert_allclose(actual[index].ravel(), expected, rtol=0, atol=1e-9)
