"""The architectures. Each takes x (B, C, H, W) and sigma (B, 1, 1, 1) in float32, whatever its weights' precision."""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import pairwise
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..core.modules import create_without_weights

MEAN_BLOCK = 16
"""The side in pixels of the blocks over which the local mean is taken."""


def smooth_block_means(means: Tensor) -> Tensor:
    """The mean of each 3×3 neighbourhood of `means` (B, C, H, W), with repeated edges."""
    return F.avg_pool2d(F.pad(means, (1, 1, 1, 1), "replicate"), 3, 1)


def compute_block_means(x: Tensor) -> Tensor:
    """The smoothed means of the blocks of `x` (B, C, H, W)."""
    return smooth_block_means(F.avg_pool2d(x, MEAN_BLOCK, ceil_mode=True))


def compute_local_mean(x: Tensor) -> Tensor:
    """The block means of `x`, interpolated bilinearly to its size."""
    return F.interpolate(compute_block_means(x), scale_factor=MEAN_BLOCK, mode="bilinear")[
        ..., : x.shape[2], : x.shape[3]
    ]


class Convolve(Protocol):
    def __call__(self, x: Tensor, *addends: Tensor, relu: bool = False) -> Tensor: ...


class Conv3x3(nn.Conv2d):
    """A 3×3 convolution, with the ReLU or the sums that follow it. A `fused` kernel, once set, does all three."""

    fused: Convolve | None = None

    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=bias)

    def forward(self, x: Tensor, *addends: Tensor, relu: bool = False) -> Tensor:
        if self.fused:
            return self.fused(x, *addends, relu=relu)
        y = super().forward(x).relu_() if relu else super().forward(x)
        return reduce(Tensor.add_, addends, y)


class Resampling(nn.Module):
    """A 2×2 convolution of stride 2, or if it `upsamples`, its transpose. A `fused` kernel, once set, computes it."""

    fused: Callable[[Tensor], Tensor] | None = None

    def __init__(self, fine_width: int, coarse_width: int, upsamples: bool) -> None:
        super().__init__()
        self.weight, self.upsamples = nn.Conv2d(fine_width, coarse_width, 2, bias=False).weight, upsamples

    def forward(self, x: Tensor) -> Tensor:
        if self.fused:
            return self.fused(x)
        return F.conv_transpose2d(x, self.weight, stride=2) if self.upsamples else F.conv2d(x, self.weight, stride=2)


class Network(nn.Module):
    channels: int  # of the images that it takes
    size_multiple = 1  # their height and width must be multiples of this
    level: float | None = None  # the only noise level that it knows, if it takes no sigma
    half_precision = torch.float16
    accepts_equal_channels = False  # whether it was also trained on grey images as three equal channels
    accepts_any_range = False  # whether it was trained on values far outside 0 to 1

    def select_network(self, channel_count: int) -> "Network":
        """The network that runs images with `channel_count` channels."""
        return self

    def build_features(self, x: Tensor, sigma: Tensor | None, unshuffle: int = 1) -> Tensor:
        """`x` in blocks of `unshuffle`², then a plane of `sigma`: channels last, in the weights' precision."""
        dtype = next(self.parameters()).dtype
        planes = F.pixel_unshuffle(x.to(dtype), unshuffle) if unshuffle > 1 else x.to(dtype)
        if sigma is not None:
            planes = torch.cat([planes, sigma.to(dtype).expand(-1, 1, *planes.shape[2:])], 1)
        return planes.contiguous(memory_format=torch.channels_last)


class SequentialNetwork(Network):
    """Convolutions with ReLU between them: DnCNN, FDnCNN and FFDNet, told apart by their inputs and outputs."""

    def __init__(self, layers: list[tuple[Tensor, Tensor | None]], sign: float, level: float) -> None:
        """A chain that takes no sigma was trained at `level`, and its output times `sign` is added to x."""
        super().__init__()
        inputs, outputs = layers[0][0].shape[1], layers[-1][0].shape[0]
        self.size_multiple = 2 if outputs in (4, 12) else 1
        self.channels, self.sign = outputs // self.size_multiple**2, sign
        self.level = level if inputs == outputs else None
        if self.channels not in (1, 3) or inputs not in (self.channels, outputs + 1):
            raise ValueError(f"a chain of convolutions from {inputs} to {outputs} channels is no known denoiser")
        if any(len(first) != second.shape[1] for (first, _), (second, _) in pairwise(layers)):
            raise RuntimeError("the widths of consecutive layers differ")
        with create_without_weights():
            self.layers = [Conv3x3(weight.shape[1], len(weight), bias is not None) for weight, bias in layers]
        for k, (conv, (weight, bias)) in enumerate(zip(self.layers, layers, strict=True)):
            conv.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}), assign=True)
            self.add_module(str(k), conv)

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        y = self.build_features(x, sigma if self.level is None else None, self.size_multiple)
        for conv in self.layers[:-1]:
            y = conv(y, relu=True)
        y = self.layers[-1](y)
        return F.pixel_shuffle(y, self.size_multiple).float() if self.level is None else x.add(y, alpha=self.sign)


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.res = nn.ModuleDict({"0": Conv3x3(width, width), "2": Conv3x3(width, width)})

    def forward(self, x: Tensor, *skips: Tensor) -> Tensor:
        return self.res["2"](self.res["0"](x, relu=True), x, *skips)


def _run_with_skip(layers: Iterable[nn.Module], x: Tensor, skip: Tensor) -> Tensor:
    """The `layers` in sequence, plus `skip`, which the last one adds if it is a residual block."""
    *others, last = layers
    for layer in others:
        x = layer(x)
    return last(x, skip) if isinstance(last, _ResidualBlock) else last(x).add_(skip)


class UNet(Network):
    """A residual U-Net without biases, under the tensor names of DRUNet, which it is with four levels."""

    def __init__(self, inputs: int, outputs: int, widths: list[int], blocks: int, body: int) -> None:
        super().__init__()
        self.channels, self.size_multiple, self.depth = outputs, 2 ** (len(widths) - 1), len(widths) - 1
        self.m_head, self.m_tail = Conv3x3(inputs, widths[0]), Conv3x3(widths[0], outputs)
        self.m_body = nn.Sequential(*(_ResidualBlock(widths[-1]) for _ in range(body)))
        for k, (fine, coarse) in enumerate(pairwise(widths), 1):
            down, up = Resampling(fine, coarse, upsamples=False), Resampling(fine, coarse, upsamples=True)
            self.add_module(f"m_down{k}", nn.Sequential(*(_ResidualBlock(fine) for _ in range(blocks)), down))
            self.add_module(f"m_up{k}", nn.Sequential(up, *(_ResidualBlock(fine) for _ in range(blocks))))

    def run_layers(self, features: Tensor) -> Tensor:
        skips = [self.m_head(features)]
        for k in range(1, self.depth + 1):
            skips.append(self.get_submodule(f"m_down{k}")(skips[-1]))
        y = skips.pop()  # no other name refers to it, so its buffer is free for the decoder
        y = _run_with_skip(self.m_body, y, y)
        for k in range(self.depth, 0, -1):
            y = _run_with_skip(self.get_submodule(f"m_up{k}").children(), y, skips.pop())
        return self.m_tail(y)

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        return self.run_layers(self.build_features(x, sigma)).float()


class PlainPrior(UNet):
    """Our plain prior: a U-Net on 2×2 blocks of colour pixels, less their local mean."""

    half_precision = torch.bfloat16  # its range has room for a star far above the rest of the image
    accepts_equal_channels = accepts_any_range = True

    def __init__(self, widths: list[int], blocks: int, body: int) -> None:
        super().__init__(16, 16, widths, blocks, body)
        self.channels, self.size_multiple = 3, 2 * self.size_multiple

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        blocks = (x - compute_local_mean(x)).view(batch, 3, height // 2, 2, width // 2, 2).permute(0, 2, 4, 3, 5, 1)
        features = x.new_empty(*blocks.shape[:-1], 4, dtype=self.m_head.weight.dtype)
        features[..., :3] = blocks
        features[..., 3] = 4 * sigma.unsqueeze(-1)
        output = self.run_layers(features.flatten(3).permute(0, 3, 1, 2))
        change = output.permute(0, 2, 3, 1).unflatten(3, (2, 2, 4))[..., :3]
        return x + change.permute(0, 5, 1, 3, 2, 4).reshape(x.shape)
