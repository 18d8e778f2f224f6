"""How far an image departs from its operator, over and above white noise.

An inexact PSF, compression and noise that is correlated or uneven are just what deblurring would amplify. A small
network regresses the noise level that restores such an image best from its `ErrorFeatures`.
"""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from ..core.modules import create_without_weights
from .compression import estimate_compression_error
from .error_features import CELL_FEATURE_COUNT, IMAGE_FEATURE_COUNT, ErrorFeatures, compute_error_features
from .patches import MIN_PATCH_SIDE, extract_patches

WEIGHTS_PATH = Path(__file__).with_name("model_error.safetensors")

MIN_SIGMA = 0.001
"""The solver never trusts the data further than this, on the 0 to 1 scale."""

MAX_MODEL_ERROR = 0.2

MIN_RATIO = 1.05
"""Of the regressed level to the noise. Under it there is no model error."""

DISCOUNTED_RATIO, DISCOUNT_EXPONENT = 4, 0.4
"""An asymmetric PSF was measured or estimated, and its spurious nulls overstate its error. So the ratio's excess over
the first is raised to the second. They are fitted to Levin's captures and, by eye, to real photographs."""


class ErrorRegressor(nn.Module):
    """Returns the log of the best noise level over the given one, (B,). A negative value stands for zero."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.condition = nn.Linear(IMAGE_FEATURE_COUNT, width)
        self.first = nn.Conv2d(CELL_FEATURE_COUNT, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.third = nn.Conv2d(width, width, 1)
        inputs = 2 * width + IMAGE_FEATURE_COUNT
        layers = nn.Linear(inputs, 2 * width), nn.SiLU(), nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, 1)
        self.head = nn.Sequential(*layers)

    def forward(self, features: ErrorFeatures) -> Tensor:
        is_used = features.cells[:, :1]
        x = (self.first(features.cells) + self.condition(features.image)[..., None, None]).relu() * is_used
        x = self.third(x + self.second(x).relu()).relu() * is_used
        return self.head(torch.cat([x.amax((2, 3)), x.sum((2, 3)) / is_used.sum((2, 3)), features.image], 1))[:, 0]


@cache
def _load_regressor(device: torch.device) -> ErrorRegressor:
    with create_without_weights():
        regressor = ErrorRegressor()
    regressor.load_state_dict(load_file(WEIGHTS_PATH), assign=True)
    return regressor.to(device).requires_grad_(False)


def _regress_noise_level(patches: Tensor, kernels: NDArray, noise: Tensor) -> Tensor:
    """The RMS of the best levels of each image's `patches`, or 0 if that is not above its `noise`."""
    patch_count = patches.shape[1]
    patch_kernels = kernels.repeat(patch_count, 0) if len(kernels) > 1 else kernels
    features = compute_error_features(patches.flatten(0, 1), patch_kernels, noise.repeat_interleave(patch_count))
    ratio = _load_regressor(noise.device)(features).view(-1, patch_count).mul(2).exp().mean(1).sqrt()
    is_asymmetric = [not np.allclose(kernel, kernel[:, ::-1, ::-1], atol=1e-3 * kernel.max()) for kernel in kernels]
    discounted = ratio.minimum(DISCOUNTED_RATIO * (ratio / DISCOUNTED_RATIO) ** DISCOUNT_EXPONENT)
    ratio = torch.where(torch.tensor(is_asymmetric, device=noise.device), discounted, ratio)
    return torch.where(ratio > MIN_RATIO, ratio * noise, 0)


def estimate_model_error(f: Tensor, blur_kernel: NDArray | None, noise: Tensor, scale: Tensor) -> Tensor:
    """The error's standard deviation, (B,), for each 2-D image of `f`.

    `blur_kernel` is (B or 1, any count, 1, y, x), or None for another operator: then only compression is measured.
    `scale` is the width of each image's range. The result and `noise` are fractions of it.
    """
    if min(f.shape[3:]) < MIN_PATCH_SIDE:
        return torch.zeros_like(noise)
    patches = extract_patches(f, scale)
    if blur_kernel is None:
        total = estimate_compression_error(patches)
    else:
        total = _regress_noise_level(patches, blur_kernel[:, :, 0], noise.clamp(min=MIN_SIGMA))
    return (total.square() - noise.square()).relu().sqrt().clamp(max=MAX_MODEL_ERROR)
