"""The level of white noise in an image, from its flattest blocks (after Ponomarenko et al. 2007).

Blocks are selected by one part of their content and measured by another, so that the selection adds no bias.
"""

from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

BLOCK_SIDE = 8
MAX_BLOCK_COUNT = 8192
MIN_BLOCK_COUNT = 16

_FREQUENCY_SUMS = np.add.outer(np.arange(BLOCK_SIDE), np.arange(BLOCK_SIDE)).ravel()
_FREQUENCY_ORDER = np.argsort(_FREQUENCY_SUMS, kind="stable")[1:]  # from low to high, without the mean
_BASIS = np.kron(*[dct(np.eye(BLOCK_SIDE), norm="ortho")] * 2)[:, _FREQUENCY_ORDER]
_HIGH_COUNT = int((_FREQUENCY_SUMS >= BLOCK_SIDE).sum())
_MIDDLE_BAND = slice(2, 14)
_CORNER_BAND = np.flatnonzero(np.minimum(*np.divmod(_FREQUENCY_ORDER, BLOCK_SIDE)) >= BLOCK_SIDE // 2).tolist()


class BlockStatistics(NamedTuple):
    """Each field has one value per block along its last axis."""

    mean: Tensor
    middle_variance: Tensor  # at middle frequencies
    high_variance: Tensor  # at frequencies that are high along both axes


def get_block_spacing(value_count: int) -> int:
    """The distance in pixels between sampled blocks. It is odd, so that they do not line up with a JPEG's."""
    return ceil(sqrt(value_count / MAX_BLOCK_COUNT)) | 1


def _sample_blocks(f: Tensor) -> Tensor:
    """(B, blocks, 64), spread evenly."""
    spacing = get_block_spacing(f[0].numel())
    return f.unfold(3, BLOCK_SIDE, spacing).unfold(4, BLOCK_SIDE, spacing).reshape(len(f), -1, BLOCK_SIDE**2)


def _compute_power(blocks: Tensor) -> Tensor:
    """The squared DCT coefficients but the mean's, from low to high frequency."""
    centred = blocks - blocks[..., :1]  # an offset would take the precision of the sums
    return (centred @ torch.as_tensor(_BASIS, dtype=blocks.dtype, device=blocks.device)).square_()


def _correct_median_bias(variance: Tensor, degrees_of_freedom: Tensor | int) -> Tensor:
    """Scale a χ²-distributed estimate so that its median, and not its mean, is the true variance."""
    return variance / (1 - 2 / (9 * degrees_of_freedom)) ** 3


def compute_block_statistics(f: Tensor) -> BlockStatistics:
    """The statistics, (B, blocks), of blocks spread over `f`. An image smaller than a block is one noise-free block."""
    if min(f.shape[3:]) < BLOCK_SIDE:
        mean = f.flatten(1).nanmean(1, keepdim=True)
        return BlockStatistics(mean, 0 * mean, 0 * mean)
    blocks = _sample_blocks(f)
    power = _compute_power(blocks)
    bands = power[..., _MIDDLE_BAND], power[..., _CORNER_BAND]
    return BlockStatistics(blocks.mean(2), *(_correct_median_bias(band.mean(2), band.shape[2]) for band in bands))


def _measure_flattest_blocks(roughness: Tensor, variance: Tensor, degrees_of_freedom: Tensor | int) -> Tensor:
    """The root of the median variance in the least rough tenth of the blocks. NaN marks unusable blocks."""
    is_usable = (roughness + variance).isfinite()
    order = torch.where(is_usable, roughness, torch.inf).argsort(dim=1, stable=True)
    ordered = torch.where(is_usable, _correct_median_bias(variance, degrees_of_freedom), torch.nan).gather(1, order)
    selected_count = (is_usable.sum(1, keepdim=True) // 10).clamp(min=MIN_BLOCK_COUNT)
    is_selected = torch.arange(order.shape[1], device=order.device) < selected_count
    return torch.where(is_selected, ordered, torch.nan).nanmedian(1).values.nan_to_num().sqrt()


def _compute_variance(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """The variance of each block's finite values, and its degrees of freedom."""
    degrees_of_freedom = blocks.isfinite().sum(2) - 1
    squares = (blocks - blocks.nanmean(2, keepdim=True)).square().nansum(2)
    return torch.where(degrees_of_freedom > 1, squares / degrees_of_freedom, torch.nan), degrees_of_freedom


def _estimate_strip_noise(f: Tensor) -> Tensor:
    """For an image too narrow for blocks: from the median fourth difference along it, or 0 if it is also short."""
    if max(f.shape[3:]) < 4 * BLOCK_SIDE:
        return f.new_zeros(len(f))
    differences = f.diff(n=4, dim=3 if f.shape[3] > f.shape[4] else 4).flatten(1)
    median_of_unit_noise = 0.6745 * sqrt(70)  # 70 is the sum of the squared coefficients
    return differences.abs().nanmedian(1).values.nan_to_num() / median_of_unit_noise


def estimate_noise(f: Tensor, minimum: Tensor, maximum: Tensor) -> Tensor:
    """The standard deviation, (B,), for each image of `f`, in which NaN is unmeasured. The extremes are (B,) too."""
    if min(f.shape[3:]) < BLOCK_SIDE:
        return _estimate_strip_noise(f)
    blocks = _sample_blocks(f)
    block_count, complete_count = blocks.shape[1], blocks.isfinite().all(2).sum(1)
    is_sparse = (complete_count < 10 * MIN_BLOCK_COUNT) & (complete_count < block_count // 10)
    # Clipping hides noise, so blocks that reach an extreme are excluded, unless there is little else, as on a page.
    is_clipped = ((blocks <= minimum.view(-1, 1, 1)) | (blocks >= maximum.view(-1, 1, 1))).any(2, keepdim=True)
    blocks = blocks.masked_fill(is_clipped & (is_clipped.sum(1, keepdim=True) < 0.75 * block_count), torch.nan)
    power = _compute_power(blocks)
    roughness, variance = power[..., :-_HIGH_COUNT].sum(2), power[..., -_HIGH_COUNT:].mean(2)
    noise = _measure_flattest_blocks(roughness, variance, _HIGH_COUNT)
    if not is_sparse.any():
        return noise
    # Where holes leave few complete blocks, half of each block's pixels select and the other half measure.
    roughness, _ = _compute_variance(blocks[..., ::2])
    return torch.where(is_sparse, _measure_flattest_blocks(roughness, *_compute_variance(blocks[..., 1::2])), noise)
