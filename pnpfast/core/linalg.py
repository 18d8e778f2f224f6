"""Linear algebra on batches of images. Everything here is differentiable, and never synchronises with the device."""

from collections.abc import Callable

import torch
from torch import Tensor

from .layout import view_per_image

LinearMap = Callable[[Tensor], Tensor]

IterationMasks = list[Tensor | float]
"""One entry per iteration of conjugate gradients: 1 for the images that take it, and 0 for the others."""


def compute_inner_product(a: Tensor, b: Tensor) -> Tensor:
    """⟨a, b⟩ for each image, as (B, 1, 1, 1, 1)."""
    return view_per_image((a * b).flatten(1).sum(1))


def divide_or_zero(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, or zero where the non-negative `denominator` has underflowed."""
    return numerator / torch.where(denominator > 1e-30, denominator, torch.inf)


def extrapolate(current: Tensor, last_step: Tensor, momentum: Tensor) -> Tensor:
    """current + momentum · (current − previous), given `last_step` = previous − current."""
    return torch.addcmul(current, momentum, last_step, value=-1)


def run_conjugate_gradients(
    solution: Tensor,
    residual: Tensor,
    apply_matrix: Callable[[Tensor], tuple[Tensor, Tensor]],
    precondition: LinearMap,
    iterations: IterationMasks,
) -> Tensor:
    """Improve a solution of M z = b by preconditioned conjugate gradients, for each image separately.

    Args:
        solution: L z₀, for the initial z₀ and any linear map L, such as the identity or a Fourier transform.
        residual: b − M z₀.
        apply_matrix: Maps a direction p to (M p, L p).
        precondition: An approximation of M⁻¹.
        iterations: Which images take each iteration.

    Returns:
        L z.
    """
    direction = previous_product = residual
    for index, is_taken in enumerate(iterations):
        preconditioned = precondition(residual)
        product = compute_inner_product(residual, preconditioned)
        if index:
            direction = torch.addcmul(preconditioned, divide_or_zero(product, previous_product), direction)
        else:
            direction = preconditioned
        matrix_direction, mapped_direction = apply_matrix(direction)
        step = is_taken * divide_or_zero(product, compute_inner_product(direction, matrix_direction))
        solution, previous_product = torch.addcmul(solution, mapped_direction, step), product
        if index + 1 < len(iterations):
            residual = torch.addcmul(residual, step, matrix_direction, value=-1)
    return solution
