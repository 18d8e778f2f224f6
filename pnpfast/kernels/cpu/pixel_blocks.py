"""The calls of csrc/pixel_blocks.h: between float32 images (B, C, H, W) and a recurrent network's 2×2 blocks."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _native  # type: ignore[attr-defined]
from . import backend, buffer_pool


def pack_features(x: Tensor, correction: Tensor, means: Tensor, side: int, constants: Tensor, state: Tensor) -> Tensor:
    """The input of a recurrent network, channels last. `means` has one value per `side`² pixels of `x`."""
    row_means = F.interpolate(means, scale_factor=(1, side), mode="bilinear")[..., : x.shape[3]]
    features = buffer_pool.allocate_buffer(*state.shape[:3], 2 * state.shape[3])
    images, others = (
        [array.contiguous().numpy() for array in group] for group in ((x, correction, row_means), (constants, state))
    )
    _native.pack_features(backend.get_executor(), *images, side, *others, features.numpy())
    return features


def add_change(x: Tensor, output: Tensor) -> Tensor:
    """`x` plus the change that a recurrent network's `output` holds in 2×2 blocks."""
    result = torch.empty_like(x)
    _native.add_change(backend.get_executor(), x.numpy(), output.contiguous().numpy(), result.numpy())
    return result
