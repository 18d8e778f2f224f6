"""Noise that grows with the signal, as in microscopy and astronomy: its parameters, and their estimate."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.units import Unit, read_setting
from .gaussian_noise import BLOCK_SIDE, MIN_BLOCK_COUNT, BlockStatistics, compute_block_statistics, get_block_spacing
from .initialization import fill_holes
from .intensity import Extremes

ImageKind = Literal["plane", "colour", "volume"]

DARK_MEDIAN = {"plane": 0.12, "volume": 0.3, "saturated": 0.03}
"""On a dark background, the median block is at most this fraction of the way from the darkest to the brightest."""

SKY_MEDIAN = 0.05
"""The same fraction after a plane is subtracted, and beyond what the noise of the block means explains."""

SKY_NOISE_SPREAD, SOURCE_SIGNIFICANCE = 3, 8
"""In standard deviations of a block's mean: from the darkest sky to its median, and from that to a source."""

PLANE_FIT_ITERATIONS = 12

MAX_SATURATED_FRACTION = 0.15
"""Saturated blocks have no statistics. With more saturated pixels, the median block does not represent the image."""

DARK_FEATURE_SIGNIFICANCE = 5
"""A 3×3 patch that is this many standard deviations under the darkest blocks belongs to the scene."""

CHANNEL_RANGE_RATIO, CHANNEL_NOISE_RATIO = 6, 2
"""Channels that differ by these factors in both range and noise are separate images, not the colours of one."""

MIN_VARIANCE_RATIO, MAX_MIDDLE_RATIO = 2, 2.5
"""Without a dark background, noise is taken for photons if its variance in the bright blocks is that many times that in
the dark ones, and if it is white: the flattest blocks of both have at most the second times as much at middle
frequencies."""

MIN_RELATIVE_NOISE = 1e-5
"""The least noise at the background, as a fraction of the brightest block's height above it."""


@dataclass(frozen=True, eq=False)
class PoissonGaussian:
    """Photon noise of variance gain · (value − offset) + read², as the `noise` of a solve.

    Each argument is in the image's units, and is a number, one number per channel, or None to have it estimated.

    Args:
        gain: The value of one photon.
        offset: The value with no light.
        read: The standard deviation with no light.
        background: The level under which the scene never falls.

    Example:
        >>> image = np.random.default_rng(0).poisson(20, (32, 32))
        >>> noise = pnpfast.PoissonGaussian(gain=1, offset=0, read=0)
        >>> pnpfast.deblur(image, pnpfast.psf.gaussian(1), noise=noise).photons.gain
        1.0
    """

    gain: Any = None
    offset: Any = None
    read: Any = None
    background: Any = None


class PoissonParameters(NamedTuple):
    """The variance at a height x above `background` is `base_variance` + `gain` · x. All (B, C), in working units."""

    background: Tensor
    base_variance: Tensor
    gain: Tensor

    def describe_image(self, image_index: int, unit: Unit) -> PoissonGaussian:
        """The parameters of one image, converted from the working `unit` to user units."""
        parameters = torch.stack([self.background, self.base_variance.sqrt(), self.gain])[:, image_index]
        background, read, gain = (parameters.cpu().double() * unit.get_size(image_index)).squeeze(1).tolist()
        return PoissonGaussian(gain, background, read, background)


class PoissonEstimate(NamedTuple):
    parameters: PoissonParameters
    is_poisson: Tensor  # (B,): which images have photon noise
    has_known_background: bool  # whether the user gave it


class _BlockLevels(NamedTuple):
    """Quantiles of the block means, (B, C)."""

    darkest: Tensor
    lower_quartile: Tensor
    brightest: Tensor
    is_dark: Tensor  # (B,): whether most of the image is background


def _read_parameter(name: str, value: Any, like: Tensor, unit: Unit) -> Tensor | None:
    """A field of `PoissonGaussian` in the working `unit`, shaped as `like`, which is (B, C)."""
    if value is None:
        return None
    values, is_magnitude = read_setting(value, name, like.device), name in ("gain", "read")
    if values.shape not in ((), (1,), like.shape[1:], like.shape):
        raise ValueError(f"{name} has shape {tuple(values.shape)}: give one value, or one for each of {like.shape[1]}")
    if not values.isfinite().all() or (is_magnitude and (values < 0).any()):
        raise ValueError(f"{name} must be finite{', and zero or more' if is_magnitude else ''}, not {value}")
    return unit.divide(values.expand_as(like))


def _compute_median(x: Tensor, is_selected: Tensor) -> Tensor:
    return torch.where(is_selected, x, torch.nan).nanmedian(-1).values.nan_to_num()


def _compute_channel_statistics(f: Tensor) -> BlockStatistics:
    """The statistics (B, C, blocks) of each channel. Where holes leave few complete blocks, they are filled first."""
    planes = f.flatten(0, 1).unsqueeze(1)
    statistics = compute_block_statistics(planes)
    is_sparse = statistics.mean.isfinite().float().mean(1, keepdim=True) < 0.1
    if is_sparse.any():
        known = planes.isfinite().float()
        filled = compute_block_statistics(fill_holes(planes.nan_to_num(), known))
        filled = filled._replace(high_variance=filled.high_variance / known.mean((2, 3, 4)).clamp(min=1e-3))
        statistics = BlockStatistics(*(torch.where(is_sparse, *pair) for pair in zip(filled, statistics, strict=True)))
    return BlockStatistics(*(x.unflatten(0, f.shape[:2]) for x in statistics))


def _find_levels(f: Tensor, means: Tensor, maximum: Tensor, saturated: Tensor | None, is_volume: bool) -> _BlockLevels:
    darkest, quartile, median, brightest = means.nanquantile(means.new_tensor([0.02, 0.25, 0.5, 1]), -1).nan_to_num()
    limit = torch.full_like(brightest[:, 0], DARK_MEDIAN["volume" if is_volume else "plane"])
    if f.shape[1] == 1:  # the blocks may miss every one of a few small sources
        brightest = brightest.maximum(darkest + (maximum[:, None] - darkest) / 8)
    if saturated is not None:
        fraction = saturated.flatten(1).count_nonzero(1) / saturated[0].numel()
        limit = limit.masked_fill(fraction > 0, DARK_MEDIAN["saturated"])
        limit = limit.masked_fill(fraction > MAX_SATURATED_FRACTION, -1)
        brightest = torch.where(saturated.flatten(2).any(2), f.nan_to_num(-torch.inf).amax((2, 3, 4)), brightest)
    is_dark = ((median - darkest) <= limit[:, None] * (brightest - darkest)).all(1) & (brightest > darkest).any(1)
    return _BlockLevels(darkest, quartile, brightest, is_dark)


def _create_plane_basis(f: Tensor) -> Tensor:
    """(blocks, 4): a constant, and the coordinates of the blocks that `_compute_channel_statistics` samples."""
    spacing = get_block_spacing(f[0, 0].numel())
    counts = [f.shape[2], *((side - BLOCK_SIDE) // spacing + 1 for side in f.shape[3:])]
    lines = [torch.arange(count, dtype=torch.float64, device=f.device) / count for count in counts]
    return torch.cartesian_prod(lines[0].new_ones(1), *lines)


def _fit_plane(means: Tensor, noise: Tensor, basis: Tensor) -> Tensor:
    """The plane with the least absolute deviation from `means`, (B, C, blocks), whose `noise` is (B, C)."""
    values, is_measured = means.nan_to_num().double(), means.isfinite().double()
    weights, min_deviation = is_measured, noise[..., None].double().clamp(min=1e-30)
    for _ in range(PLANE_FIT_ITERATIONS):
        weighted_basis = (weights[..., None] * basis).mT
        coefficients = torch.linalg.pinv(weighted_basis @ basis, hermitian=True) @ (weighted_basis @ values[..., None])
        plane = (basis @ coefficients)[..., 0]
        weights = is_measured / (values - plane).abs().maximum(min_deviation)
    return plane.to(means.dtype)


def _include_sky(f: Tensor, statistics: BlockStatistics, levels: _BlockLevels) -> _BlockLevels:
    """Also count as dark an image of sources on a sky whose slope or noise is large beside them."""
    noise = statistics.middle_variance.nanmedian(2).values.nan_to_num().sqrt() / BLOCK_SIDE
    plane = _fit_plane(statistics.mean, noise, _create_plane_basis(f))
    quantiles = plane.new_tensor([0.02, 0.5, 1])
    darkest, median, brightest = (statistics.mean - plane).nanquantile(quantiles, -1).nan_to_num()
    is_level = median - darkest <= SKY_NOISE_SPREAD * noise + SKY_MEDIAN * (brightest - median)
    has_source = brightest - median > SOURCE_SIGNIFICANCE * noise
    is_sky = is_level.all(1) & (has_source & (noise > 0)).any(1) & ~levels.is_dark
    lowest_sky = (plane.amin(2) + darkest).minimum(levels.darkest)
    return levels._replace(
        darkest=torch.where(is_sky[:, None], lowest_sky, levels.darkest), is_dark=levels.is_dark | is_sky
    )


def _has_dark_feature(f: Tensor, statistics: BlockStatistics, levels: _BlockLevels) -> Tensor:
    """Which images, (B,), have a 3×3 patch far under their darkest blocks, which a floor there would erase.

    A constant patch does not count: it is padding or a defect, not a blurred part of the scene.
    """
    height, width = (side // 3 * 3 for side in f.shape[3:])
    patches = f[..., :height, :width].unflatten(4, (-1, 3)).unflatten(3, (-1, 3))
    maxima, minima = patches.amax(4).amax(5), patches.amin(4).amin(5)
    lowest = torch.where(maxima > minima, maxima, torch.inf).flatten(2).amin(2)  # a patch with NaN is excluded too
    noise = _compute_median(statistics.middle_variance, statistics.mean <= levels.lower_quartile[..., None]).sqrt()
    return (levels.darkest - lowest > DARK_FEATURE_SIGNIFICANCE * noise).any(1)


def find_unequal_ranges(channel_ranges: NDArray) -> NDArray:
    """Which images, (B,), have a channel whose range is CHANNEL_RANGE_RATIO times another's, constant ones aside."""
    return channel_ranges.max(1) >= CHANNEL_RANGE_RATIO * np.where(channel_ranges > 0, channel_ranges, np.inf).min(1)


def _find_unequal_channels(statistics: BlockStatistics, channel_ranges: NDArray) -> Tensor:
    """Which images, (B,), have channels that no single noise level suits, as in fluorescence microscopy."""
    variance = statistics.high_variance.nanmedian(2).values[:, : channel_ranges.shape[1]].nan_to_num()
    is_noisier = variance.amax(1) >= CHANNEL_NOISE_RATIO**2 * torch.where(variance > 0, variance, torch.inf).amin(1)
    return is_noisier & torch.tensor(find_unequal_ranges(channel_ranges), device=variance.device)


def _measure_background(statistics: BlockStatistics, levels: _BlockLevels) -> BlockStatistics:
    """The median statistics, (B, C), of the darkest quarter of the blocks."""
    is_background = statistics.mean <= levels.lower_quartile[..., None]
    return BlockStatistics(*(_compute_median(x, is_background) for x in statistics))


def _select_bright_blocks(statistics: BlockStatistics, level: Tensor, white_variance: Tensor) -> Tensor:
    """The blocks that are both far above `level` and flat: edges leak to high frequencies."""
    height, block_count = statistics.mean - level[..., None], statistics.mean.shape[2]
    uncertainty = (white_variance[..., None] + 0.01 * statistics.middle_variance) / height
    uncertainty = uncertainty.masked_fill(~(height > 0), torch.inf)
    selected_count = min(max(MIN_BLOCK_COUNT, block_count // 20), block_count)
    return (uncertainty <= uncertainty.kthvalue(selected_count, keepdim=True).values) & (height > 0)


def _estimate_slope(statistics: BlockStatistics, level: Tensor, white_variance: Tensor) -> Tensor:
    """The rise of the variance with the mean."""
    slopes = (statistics.high_variance - white_variance[..., None]) / (statistics.mean - level[..., None])
    return _compute_median(slopes, _select_bright_blocks(statistics, level, white_variance)).clamp(min=0)


def _has_rising_variance(statistics: BlockStatistics, levels: _BlockLevels) -> Tensor:
    """Which images, (B,), have white noise that is much stronger in their bright parts, in every channel."""
    level, _, dark_variance = _measure_background(statistics, levels)
    is_selected = _select_bright_blocks(statistics, level, dark_variance)
    _, middle_variance, bright_variance = (_compute_median(x, is_selected) for x in statistics)
    is_rising = bright_variance >= MIN_VARIANCE_RATIO * dark_variance
    is_dark = statistics.mean <= levels.lower_quartile[..., None]
    dark_middle_variance = statistics.middle_variance.masked_fill(~is_dark, torch.nan).nanquantile(0.2, 2)
    middle_ratio = torch.maximum(middle_variance / bright_variance, dark_middle_variance / dark_variance)
    return (is_rising & (middle_ratio <= MAX_MIDDLE_RATIO)).all(1)


def _fit_parameters(
    statistics: BlockStatistics, levels: _BlockLevels, given: PoissonGaussian, unit: Unit
) -> PoissonParameters:
    darkest, _, brightest, is_dark = levels
    # The darkest blocks hold no detail, so their middle frequencies are noise too: more of it, if it is correlated.
    level, middle_variance, white_variance = _measure_background(statistics, levels)
    variance = torch.where(is_dark[:, None], middle_variance.maximum(white_variance), white_variance)
    gain, offset, read, background = (
        _read_parameter(field.name, getattr(given, field.name), level, unit) for field in fields(given)
    )
    if gain is None:
        correlation_factor = torch.where(white_variance > 0, variance / white_variance, 1).clamp(max=10)
        gain = _estimate_slope(statistics, level, white_variance) * correlation_factor
    if offset is not None and read is not None:
        level, variance = offset, read**2
    if background is None:  # without a dark background, the scene may be darker than any of its blur
        if offset is None:
            offset = (level - 1.5 * variance / gain).nan_to_num(-torch.inf).maximum(2 * darkest - brightest)
        background = torch.where(is_dark[:, None], darkest, darkest.minimum(offset))
    span = torch.where(brightest > background, brightest - background, brightest.abs())
    widest_span = span.amax(1, keepdim=True)
    span = torch.where(span > 0, span, widest_span + (widest_span == 0))  # an all-zero channel has no scale of its own
    min_variance = torch.maximum(gain**2 / 4, (MIN_RELATIVE_NOISE * span) ** 2)
    return PoissonParameters(background, (variance + gain * (background - level)).maximum(min_variance), gain)


def estimate_poisson_noise(
    f: Tensor,
    extremes: Extremes,
    saturated: Tensor | None,
    kind: ImageKind,
    given: PoissonGaussian | None,
    floor: float | None,
    unit: Unit,
) -> PoissonEstimate | None:
    """Fit photon noise to every image if it is `given`. None if no image has it.

    Otherwise an image has it if its channels are unequal; or, unless its `kind` is "colour", if it is mostly background
    or its noise rises with the signal.
    NaN in `f` is unmeasured. `f`, its `extremes` and the result are in the working `unit`; `given` and `floor` are in
    user units.
    """
    statistics = _compute_channel_statistics(f if saturated is None else f.masked_fill(saturated, torch.nan))
    levels = _find_levels(f, statistics.mean, extremes.maximum, saturated, kind == "volume")
    channel_ranges = extremes.channel_ranges[:, :3] if kind == "colour" else extremes.channel_ranges
    is_poisson = _find_unequal_channels(statistics, channel_ranges) | (given is not None)
    has_blocks = min(f.shape[3:]) >= BLOCK_SIDE
    if has_blocks and kind != "colour" and saturated is None and not levels.is_dark.all():
        levels = _include_sky(f, statistics, levels)
    if given is None and kind != "colour" and has_blocks and levels.is_dark.any():
        is_poisson |= levels.is_dark & ~_has_dark_feature(f, statistics, levels)
    if kind != "colour" and has_blocks and not is_poisson.all():
        is_poisson |= _has_rising_variance(statistics, levels) & ~levels.is_dark
    if not is_poisson.any():
        return None
    given = given or PoissonGaussian()
    given = given if floor is None else replace(given, background=floor)
    return PoissonEstimate(_fit_parameters(statistics, levels, given, unit), is_poisson, given.background is not None)
