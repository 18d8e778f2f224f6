"""`huber_tv` as a differentiable function."""

import pytest
import torch

from pnpfast import huber_tv

from ..support import compute_huber_tv


def test_huber_tv_value_and_gradient_match_references():
    torch.manual_seed(0)
    x = torch.rand(2, 1, 9, 11, requires_grad=True)
    assert huber_tv(x, 0.3).tolist() == pytest.approx([compute_huber_tv(u[0].detach(), 1, 0.3) for u in x], rel=1e-5)
    (fused,), (exact,) = (torch.autograd.grad(huber_tv(u, 0.3).square().sum(), x) for u in (x, x.double()))
    torch.testing.assert_close(fused, exact, rtol=1e-4, atol=1e-3)
    volume = torch.rand(2, 2, 3, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda u: huber_tv(u, 0.3, (2, 1, 1)), volume)
