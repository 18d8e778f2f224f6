"""A network's layers on CUDA: this file chooses tiles and launches the kernels of `network_kernels`."""

from math import gcd
from typing import NamedTuple

import torch
import triton
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from . import launch, network_kernels

PIXEL_TILE = {"BLOCKS": 64, "num_warps": 4}
MEAN_TILE = {"BLOCKS": 8, "num_warps": 4}


class ConvolutionTile(NamedTuple):
    """A program computes `rows` × 16 pixels of `outputs` channels."""

    rows: int
    outputs: int
    warps: int
    stages: int


COLUMNS = 16


def _choose_tile(outputs: int) -> ConvolutionTile:
    if outputs % 128 == 0 or outputs == 96:
        return ConvolutionTile(8, 128, 4, 3)
    return ConvolutionTile(8, 64 if outputs >= 64 else triton.next_power_of_2(outputs), 4, 3)


class Convolution:
    """relu(conv2d(x, weight, bias, padding=1)) + Σ addends, in half precision and channels last."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._outputs, self._inputs = weight.shape[:2]
        self._tile, self._bias = _choose_tile(self._outputs), bias
        self._block_k = gcd(self._inputs, 64)
        matrix = weight.detach().permute(0, 2, 3, 1).reshape(self._outputs, -1)
        self._weight = TensorDescriptor.from_tensor(matrix, [self._tile.outputs, self._block_k])

    @staticmethod
    def supports_weight(weight: Tensor) -> bool:
        """Tensor cores multiply 16 channels at a time."""
        return weight.dtype in (torch.float16, torch.bfloat16) and all(n % 16 == 0 for n in weight.shape[:2])

    def _create_descriptor(self, x: Tensor, channels: int) -> TensorDescriptor:
        """A descriptor of `x` (B, C, H, W). Its strides are stated, as those of an axis of length 1 are arbitrary."""
        batch, count, height, width = x.shape
        strides = [height * width * count, width * count, count, 1]
        pixels = x.permute(0, 2, 3, 1).contiguous()
        return TensorDescriptor(pixels, [batch, height, width, count], strides, [1, self._tile.rows, COLUMNS, channels])

    def __call__(self, x: Tensor, *addends: Tensor, relu: bool = False) -> Tensor:
        (batch, _, height, width), tile = x.shape, self._tile
        out = x.new_empty(batch, height, width, self._outputs).permute(0, 3, 1, 2)
        row_tiles, column_tiles = -(-height // tile.rows), -(-width // COLUMNS)
        tile_count = batch * row_tiles * column_tiles * -(-self._outputs // tile.outputs)
        out_descriptor, *addend_descriptors = (
            self._create_descriptor(array, tile.outputs) for array in (out, *addends)
        )
        arrays = (
            self._create_descriptor(x, self._block_k),
            self._weight,
            self._bias,
            tuple(addend_descriptors),
            out_descriptor,
        )
        launch.launch_kernel(
            network_kernels.convolve_3x3, tile_count, *arrays, row_tiles, column_tiles,
            INPUTS=self._inputs, OUTPUTS=self._outputs, RELU=relu, ROWS=tile.rows, COLUMNS=COLUMNS,
            BLOCK_N=tile.outputs, BLOCK_K=self._block_k, num_warps=tile.warps, num_stages=tile.stages,
        )  # fmt: skip
        return out


def average_blocks(x: Tensor, side: int) -> Tensor:
    """`avg_pool2d(x, side, ceil_mode=True)` of a contiguous float32 (B, C, H, W)."""
    batch, channels, height, width = x.shape
    means = x.new_empty(batch, channels, -(-height // side), -(-width // side))
    program_count = means.shape[:3].numel() * -(-means.shape[3] // MEAN_TILE["BLOCKS"])
    launch.launch_kernel(network_kernels.average_blocks, program_count, x, means, height, width, SIDE=side, **MEAN_TILE)
    return means


def _launch_over_blocks(kernel: object, arrays: tuple[Tensor, ...], state: Tensor, **options: int) -> None:
    batch, block_rows, block_columns, _ = state.shape
    _, channels, height, width = arrays[0].shape
    program_count = batch * block_rows * -(-block_columns // PIXEL_TILE["BLOCKS"])
    sizes = height, width, block_rows, block_columns
    launch.launch_kernel(kernel, program_count, *arrays, *sizes, CHANNELS=channels, **options, **PIXEL_TILE)


def pack_features(x: Tensor, correction: Tensor, means: Tensor, side: int, constants: Tensor, state: Tensor) -> Tensor:
    """The input of a recurrent network, channels last. `means` has one value per `side`² pixels of `x`."""
    features = state.new_empty(*state.shape[:3], 2 * state.shape[3])
    arrays = tuple(array.contiguous() for array in (x, correction, means, constants, state))
    _launch_over_blocks(network_kernels.pack_features, (*arrays, features), state, SIDE=side)
    return features


def add_change(x: Tensor, output: Tensor) -> Tensor:
    """`x` plus the change that a recurrent network's `output` holds in 2×2 blocks."""
    result = torch.empty_like(x)
    _launch_over_blocks(network_kernels.add_change, (x, output.contiguous(), result), output)
    return result
