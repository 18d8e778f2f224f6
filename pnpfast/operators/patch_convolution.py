"""A blur that varies across the frame, bound: each node's kernel filters a patch, and the patches are blended."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.layout import repeat_rows
from ..core.linalg import IterationMasks
from ..kernels.bands import Band, Bands
from ..kernels.interface import DataTerm
from .bound import BoundOperator, Damping, ExecutionContext
from .convolution import FilterAxis
from .fourier import FourierFilter, get_fast_length


def compute_node_weights(nodes: NDArray, positions: NDArray) -> NDArray:
    """The weight, (nodes, positions), of linear interpolation between `nodes`, which is constant beyond them."""
    return np.array([np.interp(positions, nodes, row) for row in np.eye(len(nodes))])


@dataclass(frozen=True)
class _PatchAxis:
    """Along one axis, a mosaic holds the patches one after another, each padded to a fast length for the FFT."""

    axis: FilterAxis
    nodes: NDArray  # their positions in the data

    @cached_property
    def _data_weights(self) -> NDArray:
        return compute_node_weights(self.nodes, np.arange(self.axis.output_count))

    @cached_property
    def length(self) -> int:
        """Of a patch's data."""
        return int((self._data_weights > 0).sum(1).max())

    @property
    def padded_length(self) -> int:
        return self.length + self.axis.tap_count - 1

    @property
    def fft_length(self) -> int:
        return get_fast_length(self.padded_length)

    def _list_positions(self, length: int) -> NDArray:
        """(nodes, length): the index of each sample of each patch, in the data or in the padded image."""
        starts = (self._data_weights > 0).argmax(1).clip(0, self.axis.output_count - self.length)
        return starts[:, None] + np.arange(length)

    def _create_blending_band(self, length: int, margin: int, first: int, output_count: int) -> Band:
        """Blend `length` samples of each patch, of which `margin` precede its data, from position `first` on."""
        positions = self._list_positions(length)
        clamped = (positions - margin).clip(0, self.axis.output_count - 1)
        weights = np.take_along_axis(self._data_weights, clamped, 1)
        nodes, offsets = np.nonzero(weights * (positions >= first) * (positions < first + output_count))
        shape = output_count, len(self.nodes) * self.fft_length
        columns = nodes * self.fft_length + offsets
        return Band.from_entries(positions[nodes, offsets] - first, columns, weights[None, nodes, offsets], shape)

    def create_image_band(self) -> Band:
        """From the image to its mosaic."""
        sources = self.axis.source_indices[self._list_positions(self.padded_length)]
        padding = (0, 0), (0, self.fft_length - self.padded_length)
        return Band.from_selection(np.pad(sources, padding, constant_values=-1).ravel(), self.axis.input_count)

    def create_data_band(self) -> Band:
        """From the data to their mosaic, which has no padding."""
        return Band.from_selection(self._list_positions(self.length).ravel(), self.axis.output_count)

    def create_data_blending_band(self) -> Band:
        return self._create_blending_band(self.length, 0, 0, self.axis.output_count)

    def create_image_blending_band(self) -> Band:
        margin = self.axis.leading_margin
        first = 0 if self.axis.boundary == "unknown" else margin
        return self._create_blending_band(self.padded_length, margin, first, self.axis.input_count)


class PatchConvolution(BoundOperator):
    """A u = Σ_i w_i ⊙ (k_i ⋆ u), where w_i interpolates bilinearly between the nodes."""

    is_blur = True

    def __init__(self, context: ExecutionContext, kernels: NDArray, nodes: tuple[NDArray, ...], boundary: str) -> None:
        """`kernels` is (rows, columns, y, x), in the order of a correlation. `nodes` are their y and x positions."""
        image_count, channel_count, _, *data_size = context.data_shape
        axes = [FilterAxis(*size, 1, boundary) for size in zip(data_size, kernels.shape[2:], strict=True)]
        image_shape = (image_count, channel_count, 1, *(axis.input_count for axis in axes))
        super().__init__(context, image_shape, (1, *data_size))
        if boundary == "unknown":
            self.frame_offset = (0, *(axis.leading_margin for axis in axes))
        self._node_counts = kernels.shape[:2]
        rows, columns = map(_PatchAxis, axes, nodes)
        self._patch_size, self._grid = (rows.length, columns.length), (rows.fft_length, columns.fft_length)
        taps = torch.tensor(kernels, dtype=context.dtype, device=context.device).flatten(0, 1)[:, None, None]
        self._filter = FourierFilter(taps.repeat(image_count, 1, 1, 1, 1), (1, *self._grid), (1, 1, 1))
        self.has_iterative_data_step = not self._filter.solves_margins((1, *self._patch_size))

        plane = Band.from_selection(np.zeros(1, int), 1)
        image = Bands(plane, rows.create_image_band(), columns.create_image_band())
        blending = Bands(plane, rows.create_data_blending_band(), columns.create_data_blending_band())
        stages = {
            "cut image": image,
            "sum image": image.transpose(),
            "blend data": blending,
            "spread data": blending.transpose(),
            "cut data": Bands(plane, rows.create_data_band(), columns.create_data_band()),
            "blend image": Bands(plane, rows.create_image_blending_band(), columns.create_image_blending_band()),
        }
        self._tables = {name: context.backend.prepare_tables(bands, context.device) for name, bands in stages.items()}

    def _create_patches(self, stage: str, x: Tensor, w: Tensor | None, size: tuple[int, int]) -> Tensor:
        """The batch (B · nodes, C, 1, *size) of the patches that `stage` makes of ψ(x, w)."""
        (rows, columns), (height, width) = self._node_counts, size
        mosaic = self.allocate((*x.shape[:3], rows * height, columns * width))
        self.context.backend.adjoint(self._tables[stage], x.contiguous(), w, mosaic)
        return mosaic.view(*x.shape[:3], rows, height, columns, width).permute(0, 3, 5, 1, 2, 4, 6).flatten(0, 2)

    def _merge_patches(self, stage: str, patches: Tensor, out: Tensor, data_term: DataTerm | None = None) -> None:
        mosaic = patches.unflatten(0, (-1, *self._node_counts)).permute(0, 3, 4, 1, 5, 2, 6).flatten(5).flatten(3, 4)
        self.context.backend.forward(self._tables[stage], mosaic.contiguous(), out, data_term)

    def forward(self, d: Tensor, out: Tensor, data_term: DataTerm | None = None) -> None:
        patches = self._create_patches("cut image", d, None, self._grid)
        self._merge_patches("blend data", self._filter.correlate(patches), out, data_term)

    def adjoint(self, r: Tensor, w: Tensor | None, out: Tensor) -> None:
        patches = self._create_patches("spread data", r, w, self._grid)
        self._merge_patches("sum image", self._filter.convolve(patches), out)

    def solve_data_step(self, r: Tensor, w: Tensor | None, damping: Damping, iterations: IterationMasks) -> Tensor:
        """Each patch takes the step of its own kernel, which approximates that of A."""
        residuals = self._create_patches("cut data", r, None, self._patch_size)
        weights = None if w is None else self._create_patches("cut data", w.expand_as(r), None, self._patch_size)

        def repeat_per_patch[T](value: T) -> T | Tensor:
            return repeat_rows(value, len(residuals)) if isinstance(value, Tensor) else value

        damping = Damping(repeat_per_patch(damping.mu), repeat_per_patch(damping.beta))
        steps = self._filter.solve_data_step(residuals, weights, damping, list(map(repeat_per_patch, iterations)))
        delta = self.allocate(self.image_shape)
        self._merge_patches("blend image", steps, delta)
        return delta
