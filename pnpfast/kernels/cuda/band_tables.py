"""Converts `Bands` to the tables that the kernel `banded.apply_bands` reads."""

from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..bands import MAX_BAND_WIDTH, Band, Bands

TAP_COUNTS = (1, 2, 3, 5, 7, 9, 13, 17, 25, MAX_BAND_WIDTH)
"""The x stencil is padded to one of these widths, which bounds the number of kernels to compile."""

STRIP_ROWS = 16
"""The number of output rows in a strip, which is one row of the kernel's tiles."""

MAX_UNROLL = 4
"""A strip's input rows are padded to a multiple of this, so that the kernel can issue several rows' loads together."""


class TableArrays(NamedTuple):
    """The array arguments of `apply_bands`, which documents their shapes."""

    z_index: Tensor
    z_values: Tensor
    y_index: Tensor
    y_values: Tensor
    x_index: Tensor
    x_values: Tensor


class TableSizes(NamedTuple):
    """The integer arguments of `apply_bands` that describe the tables."""

    term_count: int
    z_tap_count: int
    strip_input_rows: int
    uniform_top: int
    uniform_bottom: int
    uniform_left: int
    uniform_right: int


class Tables(NamedTuple):
    """An operator, prepared for `apply_bands`."""

    arrays: TableArrays
    sizes: TableSizes
    tap_count: int  # one of TAP_COUNTS
    is_selection: bool  # whether each output reads one pixel per input plane, so that the y tables have no strips


def _pad_taps(band: Band, tap_count: int) -> tuple[NDArray, NDArray]:
    """Return the index and values of `band`, padded to `tap_count` taps with zeros that repeat the last index."""
    padding = (0, tap_count - band.width)
    return np.pad(band.index, (padding, (0, 0)), "edge"), np.pad(band.values, ((0, 0), padding, (0, 0)))


def _group_into_strips(band: Band) -> tuple[NDArray, NDArray]:
    """Return the S input rows that each strip reads (strips, S), and their values (terms, strips, S, STRIP_ROWS)."""
    rows, columns, values = band.list_entries()
    entry_count = len(rows)
    strip_count = ceil(band.output_count / STRIP_ROWS)
    # A band with one output per strip, and one term for each pair of a term and a row within the strip.
    values_by_row = np.zeros((band.term_count, STRIP_ROWS, entry_count))
    values_by_row[:, rows % STRIP_ROWS, np.arange(entry_count)] = values
    shape = (strip_count, band.input_count)
    strips = Band.from_entries(rows // STRIP_ROWS, columns, values_by_row.reshape(-1, entry_count), shape)
    strip_index, strip_values = _pad_taps(strips, ceil(strips.width / MAX_UNROLL) * MAX_UNROLL)
    strip_values = strip_values.reshape(band.term_count, STRIP_ROWS, -1, strip_count)
    return strip_index.T, strip_values.transpose(0, 3, 2, 1)


def _find_convolution_range(band: Band, tap_count: int) -> tuple[int, int]:
    """Return the outputs [begin, end) that are one convolution of `tap_count` consecutive inputs."""
    center = band.output_count // 2
    index = band.index[:, center]
    is_consecutive = (np.diff(index) == 1).all()
    uses_every_tap = band.values[..., center].any(axis=0).all()
    if band.width > tap_count or not is_consecutive or not uses_every_tap:
        return 0, 0
    begin, end = band.find_uniform_range()
    last_in_bounds = center + band.input_count - int(index[0]) - tap_count  # the padding taps are read too
    return begin, min(end, last_in_bounds + 1)


def _to_tensor(table: NDArray, device: torch.device) -> Tensor:
    dtype = np.int32 if table.dtype.kind == "i" else np.float32
    return torch.tensor(np.ascontiguousarray(table, dtype), device=device)


def prepare_tables(bands: Bands, device: torch.device) -> Tables:
    """Convert `bands` to tables on `device`.

    Raises:
        ValueError: If `bands.x` is wider than `MAX_BAND_WIDTH`.
    """
    z, y, x = bands
    if x.width > MAX_BAND_WIDTH:
        raise ValueError(
            f"with this boundary, the operator has {x.width} taps along x, but backend='triton' supports at most "
            f"{MAX_BAND_WIDTH}: pass boundary='unknown', or crop the PSF"
        )
    is_selection = x.width == 1 and y.width == 1
    y_index, y_values = (y.index, y.values) if is_selection else _group_into_strips(y)
    tap_count = next(count for count in TAP_COUNTS if count >= x.width)
    x_index, x_values = _pad_taps(x, tap_count)
    host_arrays = (z.index, z.values, y_index, y_values, x_index, x_values)
    arrays = TableArrays(*(_to_tensor(table, device) for table in host_arrays))

    strip_input_rows = y_index.shape[1]
    uniform_rows = uniform_columns = (0, 0)
    if strip_input_rows >= tap_count:
        uniform_rows = _find_convolution_range(y, tap_count)
        uniform_columns = _find_convolution_range(x, tap_count)
    sizes = TableSizes(x.term_count, z.width, strip_input_rows, *uniform_rows, *uniform_columns)
    return Tables(arrays, sizes, tap_count, is_selection)
