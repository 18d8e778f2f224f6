"""Sparse matrices that act along one axis of an image.

Blurring, decimation, padding, cropping and their adjoints are all Σ_k Z ⊗ Y_k ⊗ X_k for such matrices. One kernel
therefore serves every operator and boundary, and an adjoint is the same kernel with transposed tables.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MAX_BAND_WIDTH = 33
"""The number of entries per row that every backend supports."""


@dataclass(frozen=True)
class Band:
    """One sparse matrix per term k, all with the same pattern: out[i] = Σ_t values[k, t, i]·in[index[t, i]].

    Attributes:
        index: (width, output_count). The input that each tap t of each output reads.
        values: (term_count, width, output_count). Rows with fewer than `width` entries are padded with zeros.
        input_count: The length of the input axis.

    Example:
        >>> crop = Band.from_selection(np.array([1, 2]), 4)
        >>> crop.output_count, crop.transpose().output_count
        (2, 4)
    """

    index: NDArray[np.int32]
    values: NDArray[np.float64]
    input_count: int

    @classmethod
    def from_entries(cls, rows: NDArray, columns: NDArray, values: NDArray, shape: tuple[int, int]) -> Self:
        """Build a band from coordinates. Entries at the same position are added.

        Args:
            rows: (entry_count,). The output index of each entry.
            columns: (entry_count,). The input index of each entry.
            values: (term_count, entry_count).
            shape: (output_count, input_count).
        """
        output_count, input_count = shape
        flat_positions = rows.astype(np.int64) * input_count + columns
        unique_positions, unique_index = np.unique(flat_positions, return_inverse=True)
        rows, columns = np.divmod(unique_positions, input_count)
        row_starts = np.searchsorted(rows, rows)
        taps = np.arange(len(rows)) - row_starts
        index = np.zeros((taps.max() + 1, output_count), np.int32)
        index[taps, rows] = columns
        summed_values = np.zeros((len(values), *index.shape))
        summed_values[:, taps, rows] = [np.bincount(unique_index, term_values) for term_values in values]
        # Padding taps repeat the last index of their row.
        return cls(np.maximum.accumulate(index), summed_values, input_count)

    @classmethod
    def from_selection(cls, sources: NDArray, input_count: int, output_count: int | None = None) -> Self:
        """Build the band for out[i] = in[sources[i]].

        Args:
            sources: The input index of each output. A negative index gives an output of zero.
            input_count: The length of the input axis.
            output_count: The length of the output axis, by default `len(sources)`. Additional outputs are zero.
        """
        padding = (0, (output_count or len(sources)) - len(sources))
        index = np.pad(sources.clip(0), padding).astype(np.int32)
        values = np.pad(sources >= 0, padding).astype(np.float64)
        return cls(index[None], values[None, None], input_count)

    @property
    def term_count(self) -> int:
        """The number of matrices."""
        return len(self.values)

    @property
    def width(self) -> int:
        """The number of taps per output."""
        return self.index.shape[0]

    @property
    def output_count(self) -> int:
        """The length of the output axis."""
        return self.index.shape[1]

    def find_uniform_range(self) -> tuple[int, int]:
        """Return the outputs [begin, end) around the center that share one stencil, shifted by one per output.

        The kernels need no gather in this range.
        """
        center = self.output_count // 2
        shifts = self.index - np.arange(self.output_count)
        has_same_shifts = (shifts == shifts[:, center, None]).all(axis=0)
        has_same_values = (self.values == self.values[..., center, None]).all(axis=(0, 1))
        nonuniform = np.flatnonzero(~(has_same_shifts & has_same_values))
        begin = nonuniform[nonuniform < center].max(initial=-1) + 1
        end = nonuniform[nonuniform > center].min(initial=self.output_count)
        return int(begin), int(end)

    def list_entries(self) -> tuple[NDArray, NDArray, NDArray]:
        """Return the rows, columns and values of the entries that are not zero in every term, as in `from_entries`."""
        taps, rows = np.nonzero(self.values.any(axis=0))
        return rows, self.index[taps, rows], self.values[:, taps, rows]

    def transpose(self) -> Self:
        """Return the band of the transposed matrices."""
        rows, columns, values = self.list_entries()
        return self.from_entries(columns, rows, values, (self.input_count, self.output_count))


class Bands(NamedTuple):
    """The operator Σ_k z ⊗ y_k ⊗ x_k on the last three axes. `z` has one term; `y` and `x` have equally many."""

    z: Band
    y: Band
    x: Band

    def transpose(self) -> "Bands":
        """Return the bands of the adjoint operator."""
        return Bands(*(band.transpose() for band in self))
