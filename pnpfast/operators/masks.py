"""Operators that select pixels. They bind to the identity, and express the selection as weights of 0 and 1."""

from collections.abc import Hashable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.layout import Layout, Shape, as_tensor
from .base import Operator, compose_operators
from .bound import BoundOperator, ExecutionContext, Identity

BAYER_PATTERNS = ("RGGB", "BGGR", "GRBG", "GBRG")


class _Selection(Operator):
    cache_key = "mask"

    def bind(self, context: ExecutionContext, share_margins: bool = False) -> BoundOperator:
        return Identity(context)

    def compose_with(self, inner: Any) -> Operator | None:
        return _SelectedData(self, inner) if isinstance(inner, Operator) else None


class Mask(_Selection):
    """Keeps the pixels where `known` is true.

    Args:
        known: Zero and one other value. It has the image's axes, or lacks the channel axis, or is (H, W).

    Raises:
        ValueError: If `known` has more than two values. A soft mask is passed to `solve` as `weights`.

    Example:
        >>> pnpfast.Mask(np.eye(2)).forward(np.full((2, 2), 5.0)).tolist()
        [[5.0, 0.0], [0.0, 5.0]]
    """

    def __init__(self, known: Any) -> None:
        self.known = as_tensor(known, "the mask")
        if not self.known.isfinite().all() or self.known.masked_select(self.known != self.known.max()).any():
            raise ValueError("the mask must hold only zero and one other value: for a soft mask, pass weights")

    def split_mask(self) -> tuple[Operator, Tensor | None]:
        return Mask(True), None if self.known.all() else self.known != 0

    def create_weights(self, layout: Layout, context: ExecutionContext) -> Tensor:
        return layout.broadcast_to_solver(self.known != 0, "the mask", context.data_shape, context.device)


class Bayer(_Selection):
    """A colour mosaic. Its data have three channels, or are the raw plane.

    Args:
        pattern: The colours of the top left 2×2 pixels: "RGGB", "BGGR", "GRBG" or "GBRG".

    Raises:
        ValueError: If `pattern` is none of these.

    Example:
        >>> pnpfast.solve(np.ones((16, 16)), pnpfast.Bayer("RGGB")).image.shape
        (16, 16, 3)
    """

    channel_count = 3

    def __init__(self, pattern: str = "RGGB") -> None:
        if pattern not in BAYER_PATTERNS:
            raise ValueError(f"pattern must be one of {', '.join(map(repr, BAYER_PATTERNS))}, not {pattern!r}")
        self._cell = torch.tensor([[letter == colour for letter in pattern] for colour in "RGB"]).view(3, 1, 2, 2)

    def create_weights(self, layout: Layout, context: ExecutionContext) -> Tensor:
        _, channel_count, _, height, width = context.data_shape
        if channel_count != 3:
            raise ValueError(f"a Bayer mosaic samples three channels, not {channel_count}")
        known = self._cell.to(context.device).tile(-(-height // 2), -(-width // 2))[..., :height, :width]
        return known.to(context.dtype).expand(context.data_shape)


class _SelectedData(Operator):
    """A selection of the data of a built-in operator."""

    def __init__(self, selection: Operator, inner: Operator) -> None:
        self.selection, self.inner = selection, inner
        self.volume, self.factor, self.is_varying = inner.volume, inner.factor, inner.is_varying
        self.channel_count = max(selection.channel_count, inner.channel_count)

    @property
    def cache_key(self) -> Hashable:
        return self.inner.cache_key

    def bind(self, context: ExecutionContext, share_margins: bool = False) -> BoundOperator:
        return self.inner.bind(context, share_margins)

    @property
    def blur_kernel(self) -> NDArray | None:
        return self.inner.blur_kernel

    def get_data_size(self, size: Shape) -> Shape:
        return self.inner.get_data_size(size)

    def create_weights(self, layout: Layout, context: ExecutionContext) -> Tensor | None:
        outer, inner = self.selection.create_weights(layout, context), self.inner.create_weights(layout, context)
        return outer if outer is None or inner is None else outer * inner

    def compose_with(self, inner: Any) -> Any:
        return compose_operators(self.selection, compose_operators(self.inner, inner))
