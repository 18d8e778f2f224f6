"""User-defined operators, and their optional `precondition` method."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import pnpfast
from pnpfast import Anneal, Blur, solve
from pnpfast.kernels import reference
from pnpfast.operators.bound import GENERIC_ITERATIONS, Damping, ExecutionContext
from pnpfast.operators.user import UserOperator

from ..support import add_noise, compute_psnr, load_photograph, make_random_psf, smooth_image

PSF = make_random_psf(5)
GREY = add_noise(Blur(PSF, "reflect").forward(load_photograph(40, 36)), 0.01)


class RowSelection:
    """Selects every second row and doubles it. The adjoint is correct for `gain` = 2."""

    def __init__(self, gain=2):
        self.gain = gain

    def forward(self, u):
        return 2 * u[..., ::2, :]

    def adjoint(self, r):
        return self.gain * torch.stack([r, 0 * r], -2).flatten(-3, -2)


def test_user_operator_matches_builtin_mask():
    truth = load_photograph(40, 36)
    result = solve(2 * truth[::2], RowSelection(), noise=0.002)
    assert result.image.shape == truth.shape
    builtin = pnpfast.inpaint(truth, np.indices(truth.shape)[0] % 2 == 0, noise=0.001)
    assert_allclose(result.image[::2], builtin.image[::2], atol=0.02)
    assert compute_psnr(result.image[::2], truth[::2]) > 46
    assert compute_psnr(result.image, truth) > compute_psnr(builtin.image, truth) - 1
    assert (np.diff(result.energy) <= 0).all()


@pytest.mark.parametrize("gain", [0.001, 1000])
def test_result_is_independent_of_user_operator_gain(gain):
    class ScaledRowSelection(RowSelection):
        def forward(self, u):
            return gain * super().forward(u)

    f = 2 * load_photograph(40, 36)[::2]
    result = solve(gain * f, ScaledRowSelection(2 * gain), noise=gain * 0.02)
    assert_allclose(result.image, solve(f, RowSelection(), noise=0.02).image, atol=1e-3)


class PreconditionedGain:
    """Multiplies each column by its own gain, so that (AᵀA + μ)⁻¹ is diagonal and has 36 distinct eigenvalues."""

    gains = torch.logspace(-2, 0, 36)

    def __init__(self):
        self.calls = []

    def forward(self, u):
        return self.gains.to(u) * u

    adjoint = forward

    def precondition(self, x, mu):
        self.calls.append((x.shape, mu.shape))
        return x / (self.gains.to(x) ** 2 + mu.view(-1, 1, 1, 1))


def test_exact_preconditioner_solves_the_data_step_in_one_iteration():
    torch.manual_seed(0)
    preconditioned = PreconditionedGain()
    unpreconditioned = SimpleNamespace(forward=preconditioned.forward, adjoint=preconditioned.adjoint)
    context = ExecutionContext((2, 3, 1, 5, 36), reference, torch.device("cpu"), torch.float64)
    r = torch.randn(context.data_shape, dtype=torch.float64)
    mu, gains = r.new_tensor([1e-4, 1e-2]).view(2, 1, 1, 1, 1), preconditioned.gains.double()
    expected = gains * r / (gains**2 + mu)

    def compute_error(operator):
        bound = UserOperator(context, operator, is_volume=False)
        delta = bound.refine_data_step(torch.zeros_like(r), r, None, Damping(mu), [1.0])
        return (delta - expected).norm() / expected.norm()

    assert compute_error(preconditioned) < 1e-12
    assert compute_error(unpreconditioned) > 0.5


def test_solve_calls_precondition_with_one_mu_per_image():
    operator = PreconditionedGain()
    f = operator.forward(torch.tensor(np.stack([GREY, GREY / 2])[:, None]))
    result = solve(f, operator, noise=0.001, denoiser=smooth_image, method=Anneal(2), device="cpu")
    assert operator.calls == [((2, 1, 40, 36), (2,))] * (2 * GENERIC_ITERATIONS)
    assert (result.energy.diff(dim=0) < 0).all()
