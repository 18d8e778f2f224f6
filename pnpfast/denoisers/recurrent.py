"""The built-in prior: a grey and a colour U-Net, each of which carries a state from one solver step to the next."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .networks import Network, UNet, compute_local_mean

CONDITIONING_COUNT = 8
"""Scalars per image and step that the network receives as constant planes. The first is the denoising level σ_k."""

CONDITIONING_GAIN = 4.0
"""Scales the conditioning planes to about the amplitude of the image planes."""


class Refinement(NamedTuple):
    """The result of one call: the image (B, C, H, W), and the state for the next call."""

    image: Tensor
    state: Tensor


def get_network_name(channel_count: int) -> str:
    """The member of `RecurrentPrior`, and the prefix of the schedules, for an image with `channel_count` channels."""
    return "colour" if channel_count in (3, 4) else "grey"


def _unshuffle_pixels(x: Tensor, dtype: torch.dtype) -> Tensor:
    """From (B, C, H, W) to (B, H/2, W/2, 4C), in the channel order of `pixel_unshuffle`."""
    blocks = x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 2, 4, 1, 3, 5)
    return blocks.to(dtype, memory_format=torch.contiguous_format).flatten(3)


def pack_features(x: Tensor, correction: Tensor, constants: Tensor, state: Tensor) -> Tensor:
    """The network's input, channels last, with the size and dtype of `state`. Edges are repeated to fill it."""
    padding = (0, 2 * state.shape[2] - x.shape[3], 0, 2 * state.shape[1] - x.shape[2])
    planes = [x - compute_local_mean(x.detach()), correction]
    if any(padding):
        planes = [F.pad(plane, padding, "replicate") for plane in planes]
    constants = constants.to(state.dtype)[:, None, None].expand(*state.shape[:3], -1)
    return torch.cat([*(_unshuffle_pixels(plane, state.dtype) for plane in planes), constants, state], 3)


def add_change(x: Tensor, output: Tensor) -> Tensor:
    """`x` (B, C, H, W), plus the first 4C channels of the network's `output`, shuffled back to pixels."""
    _, channels, height, width = x.shape
    blocks = output[..., : 4 * channels].unflatten(3, (channels, 2, 2))
    return x + blocks.permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)[..., :height, :width]


class RecurrentUNet(UNet):
    """A U-Net on 2×2 blocks of pixels. Its output, whose first 4C channels are added to the image, is also its state.

    The input channels are: the image less its local mean (4C), the data step's correction (4C), the conditioning (8),
    and the previous call's output (8C + 8).
    """

    pack_features = staticmethod(pack_features)
    add_change = staticmethod(add_change)
    """A backend may replace these two on an instance with fused kernels."""

    def __init__(self, channels: int, widths: list[int], blocks: int, body: int) -> None:
        self.state_channels = 8 * channels + CONDITIONING_COUNT
        super().__init__(2 * self.state_channels, self.state_channels, widths, blocks, body)
        self.channels, self.size_multiple = channels, 2 * self.size_multiple

    def create_state(self, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """The zero state (B, H'/2, W'/2, 8C + 8) for `x`, whose sides are rounded up to `size_multiple`."""
        sides = [(side + -side % self.size_multiple) // 2 for side in x.shape[2:]]
        return x.new_zeros(len(x), *sides, self.state_channels, dtype=dtype or self.m_head.weight.dtype)

    def refine(self, x: Tensor, correction: Tensor, conditioning: Tensor, state: Tensor) -> Refinement:
        """One call. `x` and `correction` are float32 (B, C, H, W) of any size, and `conditioning` is (B, 8)."""
        x = x.contiguous()
        features = self.pack_features(x, correction, CONDITIONING_GAIN * conditioning, state)
        output = self.run_layers(features.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return Refinement(self.add_change(x, output), output)

    def forward(self, x: Tensor, sigma: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Plain denoising: no correction, no state, and σ as the only conditioning."""
        conditioning = F.pad(sigma.view(-1, 1), (0, CONDITIONING_COUNT - 1))
        return self.refine(x, torch.zeros_like(x), conditioning, self.create_state(x, dtype)).image


class RecurrentPrior(Network):
    """The two recurrent networks of a weight file of format 2 or 3."""

    half_precision = torch.bfloat16  # its range has room for a star far above the rest of the image
    accepts_equal_channels = accepts_any_range = True
    channels = 3

    def __init__(self, grey: RecurrentUNet, colour: RecurrentUNet) -> None:
        super().__init__()
        self.grey, self.colour = grey, colour

    def share_inner_layers(self) -> None:
        """Replaces every layer of the grey network but its first and last with the colour network's."""
        for name, module in self.colour.named_children():
            if name not in ("m_head", "m_tail"):
                self.grey.add_module(name, module)

    def select_network(self, channel_count: int) -> RecurrentUNet:
        return getattr(self, get_network_name(channel_count))

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        return self.select_network(x.shape[1])(x, sigma)
