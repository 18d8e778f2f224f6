"""Samples a large image region by region, so that all its tiles share the parameters of the whole."""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..core.layout import as_tensor
from ..core.memory import HOST
from ..core.regions import Region
from ..estimation import gaussian_noise, intensity
from ..estimation.parameters import (
    EstimationOptions,
    ImageSample,
    MeasurementInfo,
    convert_extremes,
    estimate_parameters,
    needs_blocks,
    needs_patches,
    select_outliers,
    select_unit,
)
from ..estimation.patches import PATCH_SIDE

Indices = tuple[NDArray, ...]
"""Indices along C, Z, Y and X."""


class RegionSample(NamedTuple):
    """What one region contributes to an `ImageSample`."""

    region: Region
    minima: NDArray  # of each channel
    maxima: NDArray
    maximum_counts: NDArray
    points: NDArray
    blocks: NDArray
    patches: NDArray


class SharedParameters(NamedTuple):
    options: EstimationOptions  # with a value for everything that a tile would otherwise estimate by itself
    fill_value: float | None  # the result of a tile in which nothing was measured


def _list_window_indices(length: int, side: int, step: int) -> NDArray:
    """The indices, concatenated, of windows of `side` samples at intervals of `step`."""
    return (np.arange(0, length - side + 1, step)[:, None] + np.arange(side)).ravel()


def _test_inside(indices: Indices, region: Region) -> list[NDArray]:
    return [(part.start <= index) & (index < part.stop) for index, part in zip(indices, region, strict=True)]


def _separate_blocks(mosaic: NDArray) -> NDArray:
    """From blocks side by side, (C, Z, H, W), to one block per plane, (1, C, blocks, 8, 8)."""
    if not mosaic.size:
        return np.zeros((1, 1, 1, 1, 1), np.float32)
    side, (channel_count, depth, height, width) = gaussian_noise.BLOCK_SIDE, mosaic.shape
    blocks = mosaic.reshape(channel_count, depth, height // side, side, width // side, side).swapaxes(3, 4)
    return blocks.reshape(1, channel_count, -1, side, side)


@dataclass(frozen=True)
class ImageSampler:
    """For an image of `shape`, (C, Z, Y, X): call `sample_region` on each region, then `estimate_shared_parameters`."""

    shape: tuple[int, ...]
    options: EstimationOptions
    info: MeasurementInfo

    def _get_point_indices(self) -> Indices:
        value_count = prod(self.shape)
        indices = np.arange(min(value_count, intensity.RANGE_SAMPLE_COUNT))
        if value_count > len(indices):
            indices = intensity.scatter_indices(indices, value_count)
        return np.unravel_index(indices, self.shape)

    def _get_block_indices(self) -> Indices:
        channel_count, depth, *sides = self.shape
        if not needs_blocks(self.options):
            return np.arange(channel_count), *[np.arange(0)] * 3
        spacing = min(gaussian_noise.get_block_spacing(prod(self.shape)), min(sides) // 2 | 1)
        planes = np.arange(0, depth, max(1, prod(self.shape) // (spacing**2 * gaussian_noise.MAX_BLOCK_COUNT)))
        lines = (_list_window_indices(length, gaussian_noise.BLOCK_SIDE, spacing) for length in sides)
        return np.arange(channel_count), planes, *lines

    def _get_patch_indices(self) -> Indices:
        channel_count, _, *sides = self.shape
        if not needs_patches(self.options, self.info):
            return np.arange(channel_count), *[np.arange(0)] * 3
        side = PATCH_SIDE
        lines = (_list_window_indices(n, side, (n - side) // 2) if n > 3 * side else np.arange(n) for n in sides)
        return np.arange(min(channel_count, 3)), np.arange(1), *lines

    def sample_region(self, f: NDArray, region: Region) -> RegionSample:
        """`f` is the image's `region`: float32, with NaN where it is unmeasured."""
        if outliers := select_outliers(as_tensor(f, "the image")[None], self.options, self.info):
            f = np.where(outliers.mask[0].numpy(), np.float32(np.nan), f)
        minima, maxima = np.fmin.reduce(f, (1, 2, 3)), np.fmax.reduce(f, (1, 2, 3))
        maximum_counts = np.array([np.count_nonzero(channel == top) for channel, top in zip(f, maxima, strict=True)])

        def to_local(indices: Indices, masks: list[NDArray]) -> Indices:
            return tuple(index[mask] - part.start for index, mask, part in zip(indices, masks, region, strict=True))

        point_indices = self._get_point_indices()
        points = f[to_local(point_indices, [np.all(_test_inside(point_indices, region), 0)] * 4)]
        blocks, patches = (
            f[np.ix_(*to_local(indices, _test_inside(indices, region)))]
            for indices in (self._get_block_indices(), self._get_patch_indices())
        )
        return RegionSample(region, minima, maxima, maximum_counts, points, blocks, patches)

    def _assemble_arrays(self, samples: list[RegionSample]) -> tuple[NDArray, NDArray, NDArray]:
        """The points, and the blocks and the patches side by side."""
        point_indices, block_indices, patch_indices = (
            self._get_point_indices(),
            self._get_block_indices(),
            self._get_patch_indices(),
        )
        points = np.empty(len(point_indices[0]), np.float32)
        blocks, patches = (np.empty(list(map(len, indices)), np.float32) for indices in (block_indices, patch_indices))
        for sample in samples:
            points[np.all(_test_inside(point_indices, sample.region), 0)] = sample.points
            blocks[np.ix_(*_test_inside(block_indices, sample.region))] = sample.blocks
            patches[np.ix_(*_test_inside(patch_indices, sample.region))] = sample.patches
        return points, blocks, patches

    def _merge_samples(self, samples: list[RegionSample]) -> ImageSample:
        points, blocks, patches = self._assemble_arrays(samples)
        minima, maxima = (
            np.stack([sample.minima for sample in samples]),
            np.stack([sample.maxima for sample in samples]),
        )
        channel_ranges = torch.from_numpy(np.stack([np.fmin.reduce(minima), np.fmax.reduce(maxima)], 1))
        if channel_ranges.isnan().all():
            raise ValueError("the image has no pixel that is both finite and measured")
        extremes = intensity.find_extremes(channel_ranges[None, :, None, None], has_holes=True)
        is_ignored = extremes.values.isnan().flatten(2).all(2)[0].numpy()
        maximum_counts = np.stack([sample.maximum_counts for sample in samples])
        maximum_count = maximum_counts[(maxima == float(extremes.maximum)) & ~is_ignored].sum()
        informative_blocks = blocks.copy()
        points[is_ignored[self._get_point_indices()[0]]] = informative_blocks[is_ignored] = np.nan
        unit = select_unit(extremes.magnitudes, 1, self.options.data_range, HOST)
        return ImageSample(
            range_values=convert_extremes(extremes._replace(values=torch.tensor(points[None])), unit),
            blocks=unit.divide(torch.tensor(_separate_blocks(blocks))),
            block_extremes=convert_extremes(
                extremes._replace(values=torch.tensor(_separate_blocks(informative_blocks))), unit
            ),
            patches=unit.divide(torch.tensor(patches[None])),
            has_holes=bool(np.isnan(patches).any()),
            value_count=prod(self.shape),
            maximum_count=torch.tensor([maximum_count]),
            unit=unit,
        )

    def estimate_shared_parameters(self, samples: list[RegionSample]) -> SharedParameters:
        """Run the estimation policy on the merged `samples`, and express its result as keywords in user units."""
        sample, given = self._merge_samples(samples), self.options
        parameters = estimate_parameters(sample, given, self.info)
        unit_size = sample.unit.get_size(0)
        low, scale = unit_size * float(parameters.low), unit_size * float(parameters.scale)
        noise = scale * float(parameters.noise) if given.noise is None else given.noise
        if parameters.poisson:
            noise = parameters.poisson.parameters.describe_image(0, sample.unit)
            if self.info.is_volume:  # each tile finds the background under its own haze
                noise = replace(noise, background=None if given.noise is None else given.noise.background)
        saturation = given.saturation
        if saturation == "auto":
            is_saturated = parameters.saturation_threshold is not None
            saturation = unit_size * float(sample.block_extremes.maximum) if is_saturated else None
        options = EstimationOptions(
            noise=noise,
            model_error=scale * float(parameters.model_error) if given.model_error is None else given.model_error,
            saturation=saturation,
            floor=given.floor,
            outliers=given.outliers,
            data_range=(low, low + scale) if given.data_range is None else given.data_range,
        )
        median = sample.range_values.values.nanmedian().nan_to_num(float(sample.range_values.minimum))
        return SharedParameters(options, unit_size * float(median))
