"""Blurring and downsampling as one bound operator: a correlation, sampled at a stride, under any boundary."""

from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.linalg import IterationMasks
from ..kernels.bands import MAX_BAND_WIDTH, Band, Bands
from ..kernels.interface import DataTerm
from .bound import GENERIC_ITERATIONS, BoundOperator, Damping, ExecutionContext
from .fourier import FourierFilter, get_fast_length

MAX_SEPARABLE_TAPS = 100
"""Above this many multiply-adds per pixel, an FFT is faster than a sum of separable filters."""

PADDING_MODES = {"reflect": "symmetric", "wrap": "wrap", "mirror": "reflect", "nearest": "edge", "constant": "constant"}
"""NumPy's names for the boundaries of `scipy.ndimage`."""


class FilterAxis(NamedTuple):
    """out[i] = Σ_t kernel[t] · u[source_indices[stride·i + t]]"""

    output_count: int
    tap_count: int
    stride: int
    boundary: str
    share_margins: bool = False  # the unknown margins at the two ends may overlap, as on a ring

    @property
    def leading_margin(self) -> int:
        return (self.tap_count - self.stride) // 2

    @property
    def padded_length(self) -> int:
        return self.stride * (self.output_count - 1) + self.tap_count

    @property
    def input_count(self) -> int:
        if self.boundary == "unknown":
            return min(self.padded_length, self.fft_length)
        return self.stride * self.output_count

    @property
    def fft_length(self) -> int:
        """With shared margins, half a kernel of margin still keeps light from the frame from wrapping into it."""
        length = self.padded_length
        if self.share_margins:
            length = min(length, self.output_count + max(self.tap_count // 2, 16))
        return self.stride * get_fast_length(-(-length // self.stride))

    @property
    def source_indices(self) -> NDArray:
        """The index in u of each padded sample; −1 stands for a zero."""
        if self.boundary == "unknown":
            return np.arange(self.padded_length) % self.input_count
        margins = (self.leading_margin, self.padded_length - self.input_count - self.leading_margin)
        mode: Any = PADDING_MODES[self.boundary]
        return np.pad(np.arange(self.input_count) + 1, margins, mode) - 1

    def create_filter_band(self, filters: NDArray) -> Band:
        """The matrix that pads, correlates with each of `filters` (terms, taps), and samples."""
        row, tap = np.divmod(np.arange(self.output_count * self.tap_count), self.tap_count)
        sources = self.source_indices[self.stride * row + tap]
        values = filters[:, tap] * (sources >= 0)
        return Band.from_entries(row, sources.clip(0), values, (self.output_count, self.input_count))

    def create_padding_band(self) -> Band:
        return Band.from_selection(self.source_indices[: self.fft_length], self.input_count, self.fft_length)

    def create_sampling_band(self) -> Band:
        return Band.from_selection(self.stride * np.arange(self.output_count), self.fft_length)


def _separate_kernel(kernel: NDArray) -> tuple[NDArray, ...] | None:
    """Filters along z, y and x whose products sum to the kernel, if there are few enough to beat an FFT."""
    if kernel.shape[:3] != (1, 1, 1) or max(kernel.shape) > MAX_BAND_WIDTH:
        return None
    columns, singular_values, rows = np.linalg.svd(kernel[0, 0, 0], full_matrices=False)
    rank = int((singular_values > 1e-7 * singular_values[0]).sum())
    if rank * sum(kernel.shape[3:]) > MAX_SEPARABLE_TAPS:
        return None
    return np.ones((1, 1)), (columns * singular_values).T[:rank], rows[:rank]


def _append_mirror_image(x: Tensor) -> Tensor:
    for axis in (2, 3, 4):
        if x.shape[axis] > 1:
            x = torch.cat([x, x.flip(axis)], axis)
    return x


class Convolution(BoundOperator):
    """A kernel of low rank is one banded pass. Any other is an FFT between a padding pass and a sampling pass."""

    def __init__(
        self, context: ExecutionContext, kernel: NDArray, factor: int, boundary: str, share_margins: bool
    ) -> None:
        """`kernel` is (B or 1, C or 1, z, y, x), in the order of a correlation, and at least `factor` across."""
        image_count, channel_count, *data_size = context.data_shape
        if kernel.shape[1] not in (1, channel_count):
            raise ValueError(f"there are {kernel.shape[1]} PSFs for an image with {channel_count} channel(s)")
        if len(kernel) not in (1, image_count):
            raise ValueError(f"there are {len(kernel)} PSFs for a batch of {image_count} image(s)")
        self._kernel, self._boundary, self._stride = kernel, boundary, (1, factor, factor)
        self._taps = torch.tensor(kernel, dtype=context.dtype, device=context.device)
        sizes = zip(data_size, kernel.shape[2:], self._stride, strict=True)
        self._axes = axes = [FilterAxis(*size, boundary, share_margins) for size in sizes]
        image_shape = (image_count, channel_count, *(axis.input_count for axis in axes))
        super().__init__(context, image_shape, tuple(axis.output_count * axis.stride for axis in axes))
        self.factor, self.is_blur = factor, factor == 1
        self.schedule_kind = "blur" if self.is_blur else "downsample"
        if boundary == "unknown":
            self.frame_offset = tuple(axis.leading_margin for axis in axes)
            self.full_shape = (image_count, channel_count, *(axis.padded_length for axis in axes))

        filters = _separate_kernel(kernel)
        self._uses_fft = filters is None
        if filters is None:
            stages = [
                Bands(*map(FilterAxis.create_padding_band, axes)),
                Bands(*map(FilterAxis.create_sampling_band, axes)),
            ]
        else:
            stages = [Bands(*map(FilterAxis.create_filter_band, axes, filters))]
        self._forward_tables = [context.backend.prepare_tables(stage, context.device) for stage in stages]
        self._adjoint_tables = [context.backend.prepare_tables(stage.transpose(), context.device) for stage in stages]

    @cached_property
    def _padded_filter(self) -> FourierFilter:
        """On a grid so large that nothing wraps round."""
        return FourierFilter(self._taps, tuple(axis.fft_length for axis in self._axes), self._stride)

    @cached_property
    def _exact_filter(self) -> FourierFilter | None:
        """A periodic filter that has the boundary built in, if there is one."""
        if self._boundary == "unknown":
            return self._padded_filter
        if self._boundary == "wrap":
            grid = tuple(axis.input_count for axis in self._axes)
        elif self._boundary == "reflect" and self._is_symmetric():
            grid = tuple(axis.input_count * (2 if axis.output_count > 1 else 1) for axis in self._axes)
        else:
            return None
        return FourierFilter(self._taps, grid, self._stride, tuple(axis.leading_margin for axis in self._axes))

    def _is_symmetric(self) -> bool:
        is_centred = all((axis.tap_count - axis.stride) % 2 == 0 for axis in self._axes)
        return is_centred and all(np.allclose(self._kernel, np.flip(self._kernel, k), atol=1e-9) for k in (2, 3, 4))

    @property
    def _iterates_margins(self) -> bool:
        padded_filter, size = self._padded_filter, self.context.data_shape[2:]
        return padded_filter.data_grid != size and not padded_filter.solves_margins(size)

    @cached_property
    def has_iterative_data_step(self) -> bool:  # type: ignore[override]
        if self._boundary == "unknown":
            return self._iterates_margins
        return self._exact_filter is None

    def _allocate_padded(self) -> Tensor:
        return self.allocate((*self.image_shape[:2], *self._padded_filter.grid))

    def forward(self, d: Tensor, out: Tensor, data_term: DataTerm | None = None) -> None:
        if self._uses_fft:
            padded = self._allocate_padded()
            self.context.backend.forward(self._forward_tables[0], d, padded, None)
            d = self._padded_filter.correlate(padded).contiguous()
        self.context.backend.forward(self._forward_tables[-1], d, out, data_term)

    def adjoint(self, r: Tensor, w: Tensor | None, out: Tensor) -> None:
        if self._uses_fft:
            padded = self._allocate_padded()
            self.context.backend.adjoint(self._adjoint_tables[1], r, w, padded)
            r, w = self._padded_filter.convolve(padded).contiguous(), None
        self.context.backend.adjoint(self._adjoint_tables[0], r, w, out)

    def unfold_margins(self, u: Tensor) -> Tensor:
        for axis, length in enumerate(self.full_shape):
            if length > u.shape[axis]:
                u = torch.cat([u, u.narrow(axis, 0, length - u.shape[axis])], axis)
        return u

    def solve_data_step(self, r: Tensor, w: Tensor | None, damping: Damping, iterations: IterationMasks) -> Tensor:
        if self._exact_filter is None:
            return self._solve_padded_data_step(r, w, damping, iterations)
        if self._boundary == "reflect":
            r, w = _append_mirror_image(r), None if w is None else _append_mirror_image(w)
        depth, height, width = self.image_shape[2:]
        return self._exact_filter.solve_data_step(r, w, damping, iterations)[..., :depth, :height, :width]

    def _solve_padded_data_step(
        self, r: Tensor, w: Tensor | None, damping: Damping, iterations: IterationMasks
    ) -> Tensor:
        """Start from the step under unknown boundaries, which is wrong only near them, and refine it."""
        planes, rows, columns = (
            slice(axis.leading_margin, axis.leading_margin + axis.input_count) for axis in self._axes
        )
        padded_delta = self._padded_filter.solve_data_step(
            r, w, damping, [1.0, 1.0] * self._iterates_margins + iterations
        )
        delta = padded_delta[..., planes, rows, columns].contiguous()
        interior = prod(max(axis.input_count - axis.tap_count + 1, 0) / axis.input_count for axis in self._axes)
        extra_count = int(GENERIC_ITERATIONS * (1 - interior) ** 2)
        return self.refine_data_step(delta, r, w, damping, [1.0] * extra_count + iterations)
