"""Validation and normalisation of the user's PSFs, and the kernels of image resizers."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..core.layout import as_tensor
from ..core.memory import HOST


def normalize_psf(psf: Any) -> NDArray:
    """Scale a 2-D or 3-D PSF to sum to 1. Raises ValueError if it is not finite or its sum is not positive."""
    values = as_tensor(psf, "the PSF", torch.float64, HOST).detach().numpy()
    if values.ndim not in (2, 3):
        raise ValueError(f"a PSF has two or three axes, but this one has shape {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("the PSF holds NaN or infinite values")
    if values.sum() <= 1e-6 * np.abs(values).sum():
        raise ValueError(f"the PSF sums to {values.sum():.3g}, but a blur needs a positive sum")
    return values / values.sum()


def stack_kernels(psf: Any) -> NDArray:
    """Convert one PSF, or a list with one per channel, to (channels, ...), normalised and centred at `shape // 2`."""
    is_list = isinstance(psf, list | tuple) and len(psf) > 0 and np.ndim(psf[0]) >= 2
    kernels = [normalize_psf(channel) for channel in (psf if is_list else [psf])]
    if len({kernel.ndim for kernel in kernels}) > 1:
        raise ValueError("the PSFs of the channels must be all 2-D or all 3-D")
    shape = np.max([kernel.shape for kernel in kernels], axis=0)
    stacked = np.zeros((len(kernels), *shape))
    for padded, kernel in zip(stacked, kernels, strict=True):
        corner = shape // 2 - np.array(kernel.shape) // 2
        padded[tuple(map(slice, corner, corner + kernel.shape))] = kernel
    return stacked


def evaluate_cubic(x: NDArray) -> NDArray:
    """Keys' interpolation kernel with a = −½, which image resizers call bicubic."""
    x = abs(x)
    inner = (1.5 * x - 2.5) * x * x + 1
    outer = ((2.5 - 0.5 * x) * x - 4) * x + 2
    return np.where(x < 1, inner, np.where(x < 2, outer, 0))


def create_resizing_kernel(name: str, factor: int) -> NDArray:
    """The kernel, "area" or "bicubic", with which an image resizer shrinks by `factor`."""
    if name not in ("area", "bicubic"):
        raise ValueError(f"kernel must be 'area', 'bicubic' or an array, not {name!r}")
    tap_count = 4 * factor - factor % 2
    offsets = np.arange(tap_count) - (tap_count - 1) / 2
    profile = np.ones(factor) if name == "area" else evaluate_cubic(offsets / factor)
    return np.outer(profile, profile)
