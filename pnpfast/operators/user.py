"""The adapter for a user's operator."""

from typing import Any

import torch
from torch import Tensor

from ..core.linalg import compute_inner_product, divide_or_zero
from ..kernels.interface import DataTerm
from .bound import BoundOperator, ExecutionContext, Identity

POWER_ITERATIONS = 4


def _normalize(x: Tensor) -> Tensor:
    return divide_or_zero(x, compute_inner_product(x, x).sqrt())


class UserOperator(BoundOperator):
    """Any object with `forward` and `adjoint`, which take (B, C, H, W), or (B, C, Z, H, W) for a volume.

    Raises ValueError if its shapes disagree or its adjoint is wrong.
    """

    supports_capture = False  # it may synchronise, or keep state on the host
    matches_training = False

    def __init__(self, context: ExecutionContext, operator: Any, is_volume: bool) -> None:
        self.context, self._operator, self._is_volume = context, operator, is_volume
        self._identity = Identity(context)
        generator = torch.Generator(context.device).manual_seed(0)
        y = self.allocate(context.data_shape).normal_(generator=generator)
        x = self._call_method("adjoint", y)
        super().__init__(context, tuple(x.shape), tuple(x.shape[2:]))
        self.support = None if x.all() else x != 0  # the pixels on which the data depend, unless all
        ax = self._call_method("forward", x)
        if ax.shape != y.shape:
            raise ValueError("the operator's forward does not return the shape of the data that its adjoint takes")
        left, right = float(compute_inner_product(ax, y).sum()), float(compute_inner_product(x, x).sum())
        if not abs(left - right) < 1e-3 * right:
            raise ValueError(f"the operator's adjoint is wrong: ⟨Ax, y⟩ is {left:.6g}, but ⟨x, Aᵀy⟩ is {right:.6g}")
        self.flat_response = self.apply_forward(torch.ones_like(x))  # A applied to a constant image of 1
        self.gain = self._estimate_gain(x)

    def _estimate_gain(self, x: Tensor) -> Tensor:
        """‖A‖ by power iteration from x, or the RMS of the flat response if that is more, as when A downsamples."""
        for _ in range(POWER_ITERATIONS):
            x = self.apply_adjoint(_normalize(self.apply_forward(_normalize(x))))
        flat_power = compute_inner_product(self.flat_response, self.flat_response) / self.flat_response[0].numel()
        gain = compute_inner_product(x, x).maximum(flat_power).sqrt().flatten().to(x.dtype)
        return torch.where(gain > 0, gain, 1)

    def _call_method(self, name: str, x: Tensor, *arguments: Tensor) -> Tensor:
        """Call the user's method on a copy of `x`, which it may modify."""
        result = getattr(self._operator, name)((x if self._is_volume else x.squeeze(2)).clone(), *arguments)
        result = torch.as_tensor(result, dtype=x.dtype, device=x.device).contiguous()
        return result if self._is_volume else result.unsqueeze(2)

    def forward(self, d: Tensor, out: Tensor, data_term: DataTerm | None = None) -> None:
        self._identity.forward(self._call_method("forward", d), out, data_term)

    def adjoint(self, r: Tensor, w: Tensor | None, out: Tensor) -> None:
        out.copy_(self._call_method("adjoint", self._identity.apply_adjoint(r, w)))

    def precondition(self, x: Tensor, mu: Tensor) -> Tensor:
        return self._call_method("precondition", x, mu.flatten()) if hasattr(self._operator, "precondition") else x
