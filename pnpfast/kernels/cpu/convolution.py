"""A network's convolutions on the CPU: the weight layouts and calls of csrc/winograd.h and csrc/strided.h.

Tensors are float32 of shape (B, C, H, W). Results are channels-last in memory, and inputs in another layout are copied.
Nothing here is differentiable.
"""

from math import ceil

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from .. import _native  # type: ignore[attr-defined]
from . import backend, buffer_pool

_TILE_SIDE = 4
_COEFFICIENT_COUNT = 36

# The matrix G of Winograd's F(4, 3).
_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], dtype=torch.float32) / 24
FILTER_TRANSFORM = torch.kron(_G, _G)
"""(36, 9): maps the taps of a 3×3 filter to its Winograd coefficients."""


def _to_channels_last(x: Tensor) -> NDArray:
    """Return `x` as a contiguous (B, H, W, C) array."""
    return x.detach().permute(0, 2, 3, 1).contiguous().numpy()


def _split_into_panels(weight: Tensor, instruction_set: str) -> Tensor:
    """Rearrange (outputs, inputs, taps) as (taps, panels, inputs, panel_width), padding the outputs with zeros."""
    panel_width = backend.get_executor(instruction_set).panel_width
    padded = F.pad(weight, (0, 0, 0, 0, 0, -len(weight) % panel_width))
    return padded.unflatten(0, (-1, panel_width)).permute(3, 0, 2, 1)


def transform_tiles(x: Tensor, is_gradient: bool) -> Tensor:
    """Return the Winograd coefficients of each 4×4 tile of `x`, from which training computes a weight's gradient.

    Args:
        x: (B, C, H, W). The input of a convolution, or the gradient of a loss with respect to its output.
        is_gradient: Whether `x` is the gradient.

    Returns:
        A tensor of shape (36, tile_count, C).

    Example:
        The gradient of the weight, with shape (9, output channels × input channels)::

            products = transform_tiles(output_gradient, True).mT @ transform_tiles(x, False)
            weight_gradient = FILTER_TRANSFORM.T @ products.flatten(1)
    """
    image_count, channel_count, height, width = x.shape
    tile_count = image_count * ceil(height / _TILE_SIDE) * ceil(width / _TILE_SIDE)
    row_count = tile_count | 1  # an odd count maps the 36 matrices to different cache sets
    out = x.new_empty(_COEFFICIENT_COUNT, row_count, channel_count)
    _native.transform_tiles(backend.get_executor(), _to_channels_last(x), is_gradient, out.numpy())
    return out[:, :tile_count]


class WinogradConvolution:
    """A 3×3 convolution with zero padding, fused with its bias, activation and residual connection.

    Args:
        weight: (output channels, input channels, 3, 3). Later changes to it have no effect.
        bias: (output channels,), or None.

    Example:
        >>> WinogradConvolution(torch.ones(4, 3, 3, 3))(torch.ones(1, 3, 8, 8), relu=True).shape
        torch.Size([1, 4, 8, 8])
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._instruction_set = backend.instruction_sets[0]
        self._output_channels = len(weight)
        self._bias = backend.to_optional_array(bias)
        panels = _split_into_panels(weight.flatten(2), self._instruction_set)
        coefficients = FILTER_TRANSFORM @ panels.flatten(1)
        self._weights = coefficients.view(_COEFFICIENT_COUNT, *panels.shape[1:]).numpy()

    def __call__(self, x: Tensor, *addends: Tensor, relu: bool = False) -> Tensor:
        """Return conv2d(x, weight, bias, padding=1), rectified if `relu`, plus `addends` of the result's shape.

        Raises:
            ValueError: If the dtype or shape of `x` or of the first addend does not match the weight.
        """
        image_count, _, height, width = x.shape
        executor = backend.get_executor(self._instruction_set)
        out = buffer_pool.allocate_buffer(image_count, height, width, self._output_channels)
        fused_addend = _to_channels_last(addends[0]) if addends else None
        _native.convolve_winograd(
            executor, _to_channels_last(x), self._weights, self._bias, fused_addend, relu, out.numpy()
        )
        result = out.permute(0, 3, 1, 2)
        for addend in addends[1:]:
            result.add_(addend)
        return result


class StridedConvolution:
    """A 2×2 convolution of stride 2 without bias, or its transpose.

    Args:
        weight: (output channels, input channels, 2, 2), with the first two axes exchanged if `up`, as in torch.
        up: Whether to upsample by `conv_transpose2d` instead of downsampling by `conv2d`.

    Example:
        >>> StridedConvolution(torch.ones(4, 3, 2, 2), up=False)(torch.ones(1, 3, 8, 8)).shape
        torch.Size([1, 4, 4, 4])
    """

    def __init__(self, weight: Tensor, up: bool) -> None:
        self._instruction_set = backend.instruction_sets[0]
        self._input_block_side = 1 if up else 2
        self._output_block_side = 2 if up else 1
        self._output_channels = weight.shape[1 if up else 0]
        matrix = weight.permute(0, 2, 3, 1).flatten(1)
        if up:
            matrix = matrix.T
        (panels,) = _split_into_panels(matrix[..., None], self._instruction_set)
        self._weights = panels.contiguous().numpy()

    def __call__(self, x: Tensor) -> Tensor:
        """Return the convolution of `x`, whose height and width must be even unless `up`.

        Raises:
            ValueError: If the dtype or shape of `x` does not match the weight.
        """
        image_count, _, height, width = x.shape
        input_side, output_side = self._input_block_side, self._output_block_side
        block_rows, block_columns = height // input_side, width // input_side
        out = buffer_pool.allocate_buffer(
            image_count, output_side * block_rows, output_side * block_columns, self._output_channels
        )
        input_blocks = _to_channels_last(x).reshape(image_count * block_rows, input_side, block_columns, -1)
        output_blocks = out.numpy().reshape(image_count * block_rows, output_side, block_columns, -1)
        executor = backend.get_executor(self._instruction_set)
        _native.convolve_strided(executor, input_blocks, self._weights, output_blocks)
        return out.permute(0, 3, 1, 2)
