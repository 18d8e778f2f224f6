"""The Huber-TV regulariser: its settings in a solve, and the fused pass by itself, as a loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..core.layout import view_per_image
from ..core.validation import validate_number
from ..kernels import select_backend
from ..kernels.interface import Geometry
from ..kernels.scalars import ScalarColumn, ScalarTable


@dataclass(frozen=True)
class HuberTV:
    """The `regularizer` of a solve: R(u) = weight · Σ h(|∇u|), where h is quadratic up to `epsilon` and linear beyond.

    Args:
        weight: λ ≥ 0, in the image's units. By default the method sets it from the noise.
        epsilon: ε > 0, in the image's units. By default a hundredth of the data range.

    Raises:
        ValueError: If either is out of range.

    Example:
        >>> result = pnpfast.deblur(np.eye(16), np.ones((3, 3)), regularizer=pnpfast.HuberTV(0.002, 0.01))
    """

    weight: float | None = None
    epsilon: float | None = None

    def __post_init__(self) -> None:
        if self.weight is not None:
            validate_number("weight", self.weight)
        if self.epsilon is not None:
            validate_number("epsilon", self.epsilon, exclusive=True)


def create_geometry(spacing: Sequence[float] | None, has_floor: bool, is_volume: bool) -> Geometry:
    """`spacing` is the pixel size along (y, x), or (z, y, x) for a volume."""
    axis_count = 3 if is_volume else 2
    if spacing is not None and len(spacing) != axis_count:
        raise ValueError(
            f"spacing needs {axis_count} values, one for each axis of the {axis_count}-D problem, not {spacing}"
        )
    inverses = [] if spacing is None else [1 / validate_number("spacing", step, exclusive=True) for step in spacing]
    z, y, x = [1.0] * (3 - len(inverses)) + inverses
    return Geometry((z, y, x), has_floor)


class _HuberTVFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, epsilon: float, geometry: Geometry) -> Tensor:
        u = u.detach().contiguous()
        scalars, gradient = ScalarTable(u), torch.zeros_like(u)
        scalars[ScalarColumn.REGULARIZER_WEIGHT] = 1
        scalars[ScalarColumn.EPSILON] = epsilon
        backend = select_backend("torch" if u.dtype == torch.float64 else "auto", u.device)
        backend.add_regularizer_gradient(u, gradient, u, geometry, scalars)
        ctx.save_for_backward(gradient)
        return scalars[ScalarColumn.REGULARIZER_VALUE].to(u.dtype, copy=True)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * view_per_image(output_gradient.contiguous()), None, None


def huber_tv(x: Tensor, epsilon: float = 0.01, spacing: Sequence[float] | None = None) -> Tensor:
    """Return Σ h(|∇x|) for each image. One fused pass computes it and its gradient; it can be differentiated once.

    Args:
        x: A floating-point tensor (B, C, H, W) or (B, C, Z, H, W).
        epsilon: The gradient magnitude up to which h is quadratic, in the units of `x`.
        spacing: The pixel size along (y, x) or (z, y, x).

    Returns:
        A tensor (B,).

    Raises:
        ValueError: If `x` has another type or rank, or a parameter is not positive.

    Example:
        >>> x = torch.rand(2, 3, 32, 32, requires_grad=True)
        >>> pnpfast.huber_tv(x).mean().backward()
    """
    if not (isinstance(x, Tensor) and x.ndim in (4, 5) and x.numel() and x.is_floating_point()):
        raise ValueError("x must be a floating-point tensor of shape (B, C, H, W) or (B, C, Z, H, W)")
    is_volume = x.ndim == 5
    u = x.to(torch.promote_types(x.dtype, torch.float32))
    geometry = create_geometry(spacing, False, is_volume)
    epsilon = validate_number("epsilon", epsilon, exclusive=True)
    return _HuberTVFunction.apply(u if is_volume else u.unsqueeze(2), epsilon, geometry)
