"""Cuts an image into overlapping tiles that fit a memory budget, and blends their results."""

from dataclasses import dataclass
from itertools import product
from math import ceil, prod

import numpy as np
import torch
from numpy.typing import NDArray

from ..core.memory import MAX_IMAGE_VALUES, MemoryBudget
from ..core.regions import ALIGNMENT, Region, Span, get_region_shape, intersect_regions, split_axis, to_relative
from ..operators import Operator
from ..solver.memory_model import estimate_peak_bytes

TileIndex = tuple[int, ...]
"""A tile's index along each of the image's axes."""

DENOISER_RADIUS, PSF_WIDTH_COUNT = 16, 3.5
"""A tile's halo is the denoiser's effective radius plus this many widths of the PSF, not counting its faint wings.

Neighbouring tiles are blended over a band as wide as the halo.
"""


@dataclass(frozen=True)
class _Axis:
    length: int
    halo: int = 0
    alignment: int = 1
    margin: int = 0  # what the unknown boundary adds to the result
    factor: int = 1

    def get_stride(self, tile_count: int) -> int:
        return max(ceil((self.length - 2 * self.halo) / (tile_count * self.alignment)), 1) * self.alignment

    def get_unknown_length(self, tile_count: int) -> int:
        """The length of one tile's unknown u."""
        return self.factor * min(self.length, self.get_stride(tile_count) + 2 * self.halo) + self.margin

    def split(self, tile_count: int) -> list[Span]:
        stride = self.get_stride(tile_count)
        inner_edges = range(stride + self.halo, self.length - self.halo, stride) if tile_count > 1 else []
        return split_axis([0, *inner_edges, self.length], self.halo, min(self.halo, stride))


def _create_axis(name: str, length: int, operator: Operator) -> _Axis:
    tap_count = dict(zip("ZYX", operator.kernel_shape, strict=True)).get(name, 1)
    if name in "YX":
        margin = tap_count - operator.factor
        halo = DENOISER_RADIUS + max(PSF_WIDTH_COUNT * max(operator.get_kernel_width(name), 9), margin / 2)
        return _Axis(length, ceil(halo / operator.factor / ALIGNMENT) * ALIGNMENT, ALIGNMENT, margin, operator.factor)
    if name == "Z" and operator.volume:
        return _Axis(length, halo=tap_count + 4, margin=tap_count - 1)
    return _Axis(length)


class Grid:
    """The tiles of an image of `shape` with the letters `axes`. Raises ValueError if no tiling fits the `budget`.

    Attributes:
        batch_axes: The axes along which the solver sees separate images.
        cut_axes: The axes along which there are several tiles.
        result_shape: The shape of the restored image.
        peak_bytes: What the solve of one tile takes.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        axes: str,
        operator: Operator,
        budget: MemoryBudget,
        device: torch.device,
        one_image_per_tile: bool = False,
    ) -> None:
        self.axes, self.device, self._memory_factor = axes, device, operator.memory_factor
        self.batch_axes = [name for name in "BZ" if name in axes and not (name == "Z" and operator.volume)]
        self._axes = {name: _create_axis(name, length, operator) for name, length in zip(axes, shape, strict=True)}
        self.factors = [axis.factor for axis in self._axes.values()]
        self.result_shape = tuple(axis.factor * axis.length for axis in self._axes.values())
        if prod(self.result_shape) > MAX_IMAGE_VALUES:
            raise ValueError(
                f"the result would have {prod(self.result_shape):,} values, but the limit is {MAX_IMAGE_VALUES:,}: "
                "solve it in parts"
            )
        counts = dict.fromkeys(axes, 1)
        if one_image_per_tile:
            counts |= {name: self._axes[name].length for name in self.batch_axes}
        counts = self._increase_counts(counts, budget.target_bytes, min_core_halos=2)
        counts = self._increase_counts(counts, budget.max_bytes, min_core_halos=0)
        self.peak_bytes = self._estimate_bytes(counts)
        if self.peak_bytes > budget.max_bytes:
            raise ValueError(
                f"even the smallest tiles take {self.peak_bytes / 1e9:.2g} GB, but "
                f"{max(budget.max_bytes, 0) / 1e9:.2g} GB is left for them: allow more memory, or crop the PSF"
            )
        self.spans = [axis.split(counts[name]) for name, axis in self._axes.items()]
        self.tiles = list(product(*(range(len(spans)) for spans in self.spans)))
        self.cut_axes = {name for name, spans in zip(axes, self.spans, strict=True) if len(spans) > 1}

    def _estimate_bytes(self, counts: dict[str, int]) -> int:
        lengths = {name: axis.get_unknown_length(counts[name]) for name, axis in self._axes.items()}
        image_count, channel_count = prod(lengths.pop(name) for name in self.batch_axes), lengths.pop("C", 1)
        return self._memory_factor * estimate_peak_bytes(image_count, channel_count, [*lengths.values()], self.device)

    def _increase_counts(self, counts: dict[str, int], max_bytes: float, min_core_halos: int) -> dict[str, int]:
        """Separate the images first, then cut the axis that wastes least, while cores span `min_core_halos` halos."""
        counts = dict(counts)
        while self._estimate_bytes(counts) > max_bytes:
            separable = [name for name in self.batch_axes if self._axes[name].get_stride(counts[name]) > 1]
            efficiencies = {}
            for name, axis in self._axes.items():
                stride = axis.get_stride(counts[name] + 1)
                if axis.halo and stride >= max(min_core_halos * axis.halo, 2 * axis.alignment):
                    efficiencies[name] = stride / axis.halo
            if not (separable or efficiencies):
                break
            counts[separable[0] if separable else max(efficiencies, key=efficiencies.__getitem__)] += 1
        return counts

    def _get_spans(self, tile: TileIndex) -> list[Span]:
        return [spans[index] for spans, index in zip(self.spans, tile, strict=True)]

    def get_window(self, tile: TileIndex) -> Region:
        """The region of the data that a tile reads."""
        return tuple(span.window for span in self._get_spans(tile))

    def get_core(self, tile: TileIndex) -> Region:
        """The tile's part of a partition of the data."""
        return tuple(span.core for span in self._get_spans(tile))

    def get_blended_region(self, tile: TileIndex) -> Region:
        """The region of the result to which a tile contributes."""
        return self.to_result_region(tuple(span.blended for span in self._get_spans(tile)))

    def to_result_region(self, region: Region) -> Region:
        """The region of the result that corresponds to a `region` of the data."""
        return tuple(slice(part.start * n, part.stop * n) for part, n in zip(region, self.factors, strict=True))

    @property
    def image_count(self) -> int:
        return prod(self._axes[name].length for name in self.batch_axes)

    def get_image_indices(self, tile: TileIndex) -> NDArray:
        """Which images of the solver's batch a tile holds."""
        indices = np.arange(self.image_count).reshape([self._axes[name].length for name in self.batch_axes])
        core = dict(zip(self.axes, self.get_core(tile), strict=True))
        return indices[tuple(core[name] for name in self.batch_axes)].ravel()

    def find_contributing_tiles(self, region: Region) -> list[TileIndex]:
        """The tiles that contribute to a `region` of the result."""

        def find_indices(spans: list[Span], factor: int, part: slice) -> list[int]:
            limits = enumerate((factor * span.blended.start, factor * span.blended.stop) for span in spans)
            return [index for index, (start, stop) in limits if start < part.stop and part.start < stop]

        return list(product(*map(find_indices, self.spans, self.factors, region)))

    def apply_blend_weights(self, tile: TileIndex, image: NDArray) -> NDArray:
        """The blended region of a tile's result `image`, weighted so that the tiles' weights sum to 1 everywhere."""
        window, core = self.to_result_region(self.get_window(tile)), self.to_result_region(self.get_core(tile))
        blended = self.get_blended_region(tile)
        weighted = np.array(image[to_relative(blended, window)], np.float32, order="C")
        for axis, (inner, outer) in enumerate(zip(core, blended, strict=True)):
            lines = np.moveaxis(weighted, axis, -1)
            for view, half_width in ((lines, inner.start - outer.start), (lines[..., ::-1], outer.stop - inner.stop)):
                width = 2 * half_width
                view[..., :width] *= (np.arange(width, dtype=np.float32) + 0.5) / max(width, 1)
        return weighted


def blend_tiles(region: Region, contributions: list[tuple[Region, NDArray]]) -> NDArray:
    """A `region` of the result, from the weighted tiles that contribute to it, each with its blended region."""
    result = np.zeros(get_region_shape(region), np.float32)
    for tile_region, weighted in contributions:
        shared = intersect_regions(region, tile_region)
        result[to_relative(shared, region)] += weighted[to_relative(shared, tile_region)]
    return result
