"""An operator bound to one shape, device and backend: what the solver calls."""

from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.layout import Shape
from ..core.linalg import IterationMasks, run_conjugate_gradients
from ..kernels.bands import Band, Bands
from ..kernels.interface import Backend, DataTerm

GENERIC_ITERATIONS = 16
"""Of conjugate gradients, in the data step of an operator that has no faster one."""


class ExecutionContext(NamedTuple):
    data_shape: Shape  # (B, C, Z, H, W)
    backend: Backend
    device: torch.device
    dtype: torch.dtype = torch.float32


class Damping(NamedTuple):
    """The penalty ½μ(‖δ‖² + β‖∇δ‖²) on a data step δ. Each field is (B, 1, 1, 1, 1); β is None or for 2-D blurs."""

    mu: Tensor
    beta: Tensor | None = None

    def apply_hessian(self, x: Tensor) -> Tensor:
        """μ(I + β∇ᵀ∇)x, with differences along y and x that are zero across the border."""
        result = self.mu * x
        if self.beta is None:
            return result
        for axis in (3, 4):
            flux, length = self.mu * self.beta * x.diff(dim=axis), x.shape[axis] - 1
            result.narrow(axis, 0, length).sub_(flux)
            result.narrow(axis, 1, length).add_(flux)
        return result


class BoundOperator(ABC):
    """Arrays are contiguous (B, C, Z, H, W). Weights `w` are packed as `kernels.weights` packs them."""

    schedule_kind = "blur"
    """Which of a prior's learned schedules suits it."""

    matches_training = True
    """Whether priors are trained on operators of its kind. If not, a plain prior generalises better."""

    factor = 1
    """Pixels of u per pixel of the data, along y and x."""

    frame_offset: Shape = (0, 0, 0)
    """The width of the margin of u ahead of the frame."""

    gain: Tensor | float = 1.0
    """For each image: the data's units per unit of u."""

    is_blur = False
    """Whether the data are a blurred image at full resolution."""

    has_iterative_data_step = False
    """Whether `solve_data_step` has to iterate even where every pixel is measured."""

    supports_capture = True
    """Whether its calls can be recorded in a CUDA graph."""

    def __init__(self, context: ExecutionContext, image_shape: Shape, frame_size: Shape) -> None:
        """`image_shape` is the (B, C, Z, H, W) of u, and `frame_size` the (Z, H, W) of u without its margin."""
        self.context, self.image_shape, self.frame_size = context, image_shape, frame_size
        self.backend = context.backend
        self.full_shape = image_shape  # that of `unfold_margins`

    def allocate(self, shape: Shape) -> Tensor:
        return torch.empty(shape, dtype=self.context.dtype, device=self.context.device)

    @abstractmethod
    def forward(self, d: Tensor, out: Tensor, data_term: DataTerm | None = None) -> None:
        """out = A d. With `data_term`, also sum the slope and the curvature of H along d."""

    @abstractmethod
    def adjoint(self, r: Tensor, w: Tensor | None, out: Tensor) -> None:
        """out = Aᵀ(w r)"""

    def apply_forward(self, u: Tensor) -> Tensor:
        """A u, in a new array."""
        out = self.allocate(self.context.data_shape)
        self.forward(u, out)
        return out

    def apply_adjoint(self, r: Tensor, w: Tensor | None = None) -> Tensor:
        """Aᵀ(w r), in a new array."""
        out = self.allocate(self.image_shape)
        self.adjoint(r, w, out)
        return out

    def apply_normal(self, u: Tensor, w: Tensor | None) -> Tensor:
        """Aᵀ(w A u), in a new array."""
        return self.apply_adjoint(self.apply_forward(u), w)

    def unfold_margins(self, u: Tensor) -> Tensor:
        """u with its whole margin, where opposite margins share unknowns."""
        return u

    def precondition(self, x: Tensor, mu: Tensor) -> Tensor:
        """An approximation of (AᵀA + μ)⁻¹x."""
        return x

    def solve_data_step(self, r: Tensor, w: Tensor | None, damping: Damping, iterations: IterationMasks) -> Tensor:
        """δ that approximately minimises ½ Σ w (r − Aδ)² plus the `damping`, for 0 ≤ w ≤ 1."""
        zero = self.allocate(self.image_shape).zero_()
        return self.refine_data_step(zero, r, w, damping, [1.0] * GENERIC_ITERATIONS)

    def refine_data_step(
        self, delta: Tensor, r: Tensor, w: Tensor | None, damping: Damping, iterations: IterationMasks
    ) -> Tensor:
        """Improve `delta`, an approximation of `solve_data_step`, by conjugate gradients."""

        def apply_matrix(direction: Tensor) -> tuple[Tensor, Tensor]:
            return self.apply_normal(direction, w).add_(damping.apply_hessian(direction)), direction

        residual = self.apply_adjoint(r - self.apply_forward(delta), w).sub_(damping.apply_hessian(delta))
        precondition = partial(self.precondition, mu=damping.mu)
        return run_conjugate_gradients(delta, residual, apply_matrix, precondition, iterations)


class Identity(BoundOperator):
    schedule_kind = "mask"

    def __init__(self, context: ExecutionContext) -> None:
        super().__init__(context, context.data_shape, context.data_shape[2:])
        bands = Bands(*(Band.from_selection(np.arange(length), length) for length in self.frame_size))
        self._tables = context.backend.prepare_tables(bands, context.device)

    def forward(self, d: Tensor, out: Tensor, data_term: DataTerm | None = None) -> None:
        self.context.backend.forward(self._tables, d, out, data_term)

    def adjoint(self, r: Tensor, w: Tensor | None, out: Tensor) -> None:
        self.context.backend.adjoint(self._tables, r, w, out)

    @staticmethod
    def solve_data_step(r: Tensor, w: Tensor | None, damping: Damping, iterations: IterationMasks) -> Tensor:
        return r / (1 + damping.mu) if w is None else w * r / (w + damping.mu)
