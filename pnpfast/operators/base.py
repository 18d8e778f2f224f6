"""The interface of a built-in operator, which describes a measurement for images of any size."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.layout import Array, Layout, Shape, as_tensor
from ..core.regions import Region
from ..kernels import select_backend
from .bound import BoundOperator, ExecutionContext


def is_linear_operator(candidate: Any) -> bool:
    """Whether `candidate` has `forward` and `adjoint`, as a built-in or a user's operator does."""
    return hasattr(candidate, "forward") and hasattr(candidate, "adjoint")


class Operator(ABC):
    """A linear map A from an image u to data. `outer @ inner` applies `inner` first.

    A subclass defines `cache_key` and `bind`, and overrides the other members where it differs from a selection of
    pixels. `forward` and `adjoint` take and return arrays as `solve` does, keep float64, and pass gradients.
    """

    volume = False
    """Whether it acts on (Z, Y, X) volumes, and not on each plane."""

    factor = 1
    """Pixels of u per pixel of the data, along y and x."""

    channel_count = 1
    """The number of channels that data with a single channel stand for."""

    is_varying = False
    """Whether its blur changes across the frame."""

    memory_factor = 1
    """The peak memory of a solve, over that under a uniform blur."""

    @property
    @abstractmethod
    def cache_key(self) -> Hashable:
        """Equal for operators whose bound forms are interchangeable."""

    @abstractmethod
    def bind(self, context: ExecutionContext, share_margins: bool = False) -> BoundOperator:
        """Prepare the operator for `context`. With `share_margins`, opposite unknown margins of u may overlap."""

    @property
    def kernel_shape(self) -> Shape:
        """The (z, y, x) extent of the pixels of u on which one measurement depends."""
        return 1, 1, 1

    def get_kernel_width(self, axis: str) -> int:
        """The width in pixels, along "Y" or "X", of the central nine tenths of the kernel's weight."""
        return 0

    @property
    def blur_kernel(self) -> NDArray | None:
        """The kernels (B or 1, any count, z, y, x) if the data are a blurred image at full resolution, else None."""
        return None

    def with_boundary(self, boundary: str) -> Self:
        """The same operator with another boundary, if it has one."""
        return self

    def select_images(self, indices: NDArray, image_count: int) -> Self:
        """The operator for the images at `indices` of a batch of `image_count`."""
        return self

    def select_region(self, region: Region, shape: Shape, axes: str) -> Self:
        """The operator for a `region` of data that have that `shape` and those `axes`."""
        return self

    def split_mask(self) -> "tuple[Operator, Tensor | None]":
        """An operator that applies to any crop of the data, and the mask of known pixels that it leaves out."""
        return self, None

    def get_data_size(self, size: Shape) -> Shape:
        """The (Z, H, W) of A u, given that of u."""
        return size

    def create_weights(self, layout: Layout, context: ExecutionContext) -> Tensor | None:
        """1 for each pixel of the data that is measured, else 0; None if all are."""
        return None

    def compose_with(self, inner: Any) -> Any:
        """One built-in operator that equals `self @ inner`, or None if there is none."""
        return None

    def __matmul__(self, inner: Any) -> Any:
        return compose_operators(self, inner)

    def __rmatmul__(self, outer: Any) -> Any:
        return compose_operators(outer, self)

    def forward(self, u: Array, axes: str | None = None) -> Array:
        """Return A u. `axes` names the axes of `u`, as in `solve`."""
        return self._apply(u, axes, is_adjoint=False)

    def adjoint(self, r: Array, axes: str | None = None) -> Array:
        """Return Aᵀr. `axes` names the axes of `r`, as in `solve`."""
        return self._apply(r, axes, is_adjoint=True)

    def _apply(self, array: Array, axes: str | None, is_adjoint: bool) -> Array:
        layout = Layout.from_array(array, axes, self.volume)
        dtype = torch.float64 if getattr(array, "dtype", None) in (torch.float64, np.float64) else torch.float32
        x = layout.to_solver_layout(as_tensor(array, "the image", dtype)).contiguous()
        backend = select_backend("torch" if x.requires_grad or dtype == torch.float64 else "auto", x.device)
        data_size = x.shape[2:] if is_adjoint else self.get_data_size(x.shape[2:])
        context = ExecutionContext((*x.shape[:2], *data_size), backend, x.device, dtype)
        bound, weights = self.bind(context), self.create_weights(layout, context)

        def mask_data(data: Tensor) -> Tensor:
            return data if weights is None else torch.where(weights > 0, data, 0).contiguous()

        result = bound.apply_adjoint(mask_data(x)) if is_adjoint else mask_data(bound.apply_forward(x))
        return layout.to_user_array(layout.to_user_layout(result))


class _Chain:
    """Any two operators in sequence. The solver runs it as it runs a user's operator."""

    def __init__(self, outer: Any, inner: Any) -> None:
        self.outer, self.inner = outer, inner
        self.volume = getattr(outer, "volume", False) or getattr(inner, "volume", False)

    def forward(self, u: Any) -> Any:
        return self.outer.forward(self.inner.forward(u))

    def adjoint(self, r: Any) -> Any:
        return self.inner.adjoint(self.outer.adjoint(r))

    def __matmul__(self, inner: Any) -> Any:
        return compose_operators(self, inner)


def compose_operators(outer: Any, inner: Any) -> Any:
    """`outer @ inner`: one built-in operator, which runs on the fused kernels, where there is one."""
    if not (is_linear_operator(outer) and is_linear_operator(inner)):
        return NotImplemented
    merged = outer.compose_with(inner) if isinstance(outer, Operator) else None
    return _Chain(outer, inner) if merged is None else merged
