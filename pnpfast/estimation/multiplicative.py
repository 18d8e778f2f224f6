"""Non-negative least squares by multiplicative updates, which concentrate light as Richardson-Lucy does."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ..core.linalg import divide_or_zero
from ..kernels.interface import Backend, MultiplicativeTerms
from ..kernels.weights import get_weight_magnitudes


class WeightedOperator(Protocol):
    """The part of `BoundOperator` that the updates need. Training has a differentiable one."""

    @property
    def backend(self) -> Backend: ...
    def apply_forward(self, u: Tensor) -> Tensor: ...
    def apply_adjoint(self, r: Tensor, w: Tensor | None = None) -> Tensor: ...


class NormalEquations:
    """∇H(x) = apply_normal(x) − backprojection, where both terms are non-negative.

    A saturated pixel whose bound is met adds equally to both.
    """

    def __init__(self, operator: WeightedOperator, f: Tensor, packed_weights: Tensor) -> None:
        self.operator, self._f, self._packed_weights = operator, f, packed_weights
        self.backprojection = operator.apply_adjoint(f, get_weight_magnitudes(packed_weights))

    def compute_gradient(self, x: Tensor) -> Tensor:
        return self.operator.apply_adjoint(self.operator.apply_forward(x).sub_(self._f), self._packed_weights)

    def apply_normal(self, x: Tensor) -> Tensor:
        return self.compute_gradient(x).add_(self.backprojection)


class Anchor(NamedTuple):
    """The penalty ½ Σ weights · (x − image)²."""

    image: Tensor
    weights: Tensor


def run_multiplicative_updates(
    x: Tensor,
    equations: NormalEquations,
    sigma: Tensor,
    iteration_count: int,
    first_index: int = 0,
    anchor: Anchor | None = None,
) -> Tensor:
    """Move `x` towards the non-negative minimiser of H plus any `anchor`'s penalty.

    `sigma` (B, 1, 1, 1, 1) is the noise at the background. The momentum starts as if `first_index` iterations had gone
    before.
    """
    backprojection, epsilon = equations.backprojection, 1e-3 * sigma
    numerator = backprojection if anchor is None else torch.addcmul(backprojection, *anchor)
    terms = MultiplicativeTerms(numerator.relu(), backprojection, anchor.weights if anchor else None, epsilon)
    x = x.maximum(50 * epsilon).contiguous()
    extrapolated, update = x.clone(), equations.operator.backend.update_multiplicatively
    for index in range(first_index + 1, first_index + iteration_count + 1):
        x, extrapolated = update(x, extrapolated, equations.compute_gradient(extrapolated), terms, index / (index + 3))
    return x


def estimate_background_offset(
    x: Tensor, f: Tensor, packed_weights: Tensor, is_background: Tensor, operator: WeightedOperator, sigma: Tensor
) -> Tensor:
    """How much of each channel's apparent background is the blur of its bright parts, (B, C, 1, 1, 1)."""
    weights, offset = is_background * get_weight_magnitudes(packed_weights), torch.zeros_like(f[:, :, :1, :1, :1])
    for _ in range(3):
        x = run_multiplicative_updates(x, NormalEquations(operator, f + offset, packed_weights), sigma, 8, 2)
        excess = (weights * (operator.apply_forward(x) - f - offset)).sum((2, 3, 4), True)
        offset = (offset + divide_or_zero(excess, weights.sum((2, 3, 4), True))).relu()
    return offset
