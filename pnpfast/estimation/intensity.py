"""The range of an image's values, and the level at which its sensor saturated."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.layout import view_per_image

RANGE_SAMPLE_COUNT = 1 << 16
GOLDEN_STRIDE = 10368889  # the golden section of 2²⁴

NEGLIGIBLE_RANGE = 1e-7
"""A fraction of the full range: the precision of float32."""

MIN_PLATEAU_COUNT = 16
"""This many pixels at exactly the maximum show that the sensor saturated there."""

SATURATION_TOLERANCE = 0.02
"""Pixels within this fraction of the range from the level count as saturated: compression dents a plateau."""


class Extremes(NamedTuple):
    values: Tensor  # the image, with NaN for a constant channel beside others, such as opaque alpha
    minimum: Tensor  # (B,): of `values`
    maximum: Tensor  # (B,): of `values`
    magnitudes: NDArray  # (B,), on the host: the largest absolute value in any channel
    channel_ranges: NDArray  # (B, C), on the host: the maximum less the minimum


def find_extremes(f: Tensor, has_holes: bool) -> Extremes:
    """Reduce each image of `f`, with one device-to-host transfer. `has_holes` is whether `f` may contain NaN."""
    minima = (f.nan_to_num(torch.inf) if has_holes else f).amin((2, 3, 4))
    maxima = (f.nan_to_num(-torch.inf) if has_holes else f).amax((2, 3, 4))
    is_ignored = (minima >= maxima) & (minima < maxima).any(1, keepdim=True)
    host_minima, host_maxima, host_ignored = torch.stack([minima, maxima, is_ignored]).cpu().numpy()
    if host_ignored.any():
        f = f.masked_fill(is_ignored[..., None, None, None], torch.nan)
    magnitudes = np.maximum(-host_minima, host_maxima).max(1, initial=0)
    minimum = minima.masked_fill(is_ignored, torch.inf).amin(1)
    maximum = maxima.masked_fill(is_ignored, -torch.inf).amax(1)
    return Extremes(f, minimum, maximum, magnitudes, host_maxima.astype(np.float64) - host_minima)


def scatter_indices(sample_indices: Any, value_count: int) -> Any:
    """Spread `sample_indices` (NumPy or torch) over `value_count`. An even stride could hit the same few columns."""
    return sample_indices * GOLDEN_STRIDE % (1 << 24) * value_count >> 24


def sample_values(values: Tensor) -> Tensor:
    """At most RANGE_SAMPLE_COUNT scattered values of each row."""
    if values.shape[1] <= RANGE_SAMPLE_COUNT:
        return values
    return values[:, scatter_indices(torch.arange(RANGE_SAMPLE_COUNT, device=values.device), values.shape[1])]


def estimate_range(extremes: Extremes, stack_size: int) -> tuple[Tensor, Tensor]:
    """The low end and the width of each image's values, but for a thousandth at either end. A stack has one range."""
    values = sample_values(extremes.values.reshape(len(extremes.values) // stack_size, -1))
    rank = (values.isfinite().sum(1, keepdim=True) - 1).clamp(min=0) // 1000

    def find_upper_quantile(x: Tensor) -> Tensor:
        return x.nan_to_num(-torch.inf).topk(x.shape[1] // 1000 + 1).values.gather(1, rank)[:, 0]

    low, high = -find_upper_quantile(-values), find_upper_quantile(values)
    minimum, maximum = extremes.minimum.view(-1, stack_size).amin(1), extremes.maximum.view(-1, stack_size).amax(1)
    # A noise-free point source on a constant background has quantiles in its tails, which say nothing of its scale.
    mostly_constant = 2 * (values == low[:, None]).sum(1) > values.shape[1]
    has_spread = high - low > mostly_constant * NEGLIGIBLE_RANGE * (maximum - minimum)
    low = torch.where(has_spread, low, minimum)
    width = torch.where(has_spread, high, maximum) - low
    width = torch.where(width > 0, width, torch.where(low != 0, low.abs(), 1))
    return low.repeat_interleave(stack_size), width.repeat_interleave(stack_size)


def count_maxima(extremes: Extremes) -> Tensor:
    """The number of values in each image that equal its maximum."""
    return (extremes.values == view_per_image(extremes.maximum)).flatten(1).count_nonzero(1)


def detect_saturation_level(extremes: Extremes, maximum_count: Tensor, value_count: int) -> Tensor:
    """Each image's maximum, if `maximum_count` of its `value_count` values form a plateau there; else NaN."""
    has_plateau = maximum_count >= max(MIN_PLATEAU_COUNT, value_count // 100_000)
    return torch.where(has_plateau & (extremes.maximum > extremes.minimum), extremes.maximum, torch.nan)


def compute_saturation_threshold(extremes: Extremes, level: Tensor | float) -> Tensor:
    """The value from which each image's pixels count as saturated at `level`. NaN for an image that has none."""
    threshold = level - SATURATION_TOLERANCE * (level - extremes.minimum)
    return torch.where(extremes.maximum >= threshold, threshold, torch.nan)
