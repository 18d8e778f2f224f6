"""The Triton kernel of the banded operator Σ_k Z ⊗ Y_k ⊗ X_k. `band_tables` prepares its tables.

A thread processes whole columns of a tile and keeps their x stencils in registers. It iterates over the input rows that
the tile needs, filters each along x once, and adds it to every output row with that row's coefficient. If the tile is a
uniform convolution, as most tiles of a blur are, the offsets are constants and no zero is multiplied.
"""

import triton
import triton.language as tl

from ..scalars import ScalarColumn
from .band_tables import TableSizes
from .device_functions import compute_weighted_residual, locate_tile, store_partial_sums

MAX_UNIFORM_TAPS = tl.constexpr(13)
"""Wider stencils, and weighted inputs, would take too long to compile as uniform convolutions."""

FORWARD_SUM_COLUMNS = (ScalarColumn.DATA_SLOPE, ScalarColumn.DATA_CURVATURE)
"""The columns that the partial sums of `apply_bands` belong to, in order."""

_SHAPE_ARGUMENTS = ["plane_count", "input_depth", "input_height", "input_width", "depth", "height", "width"]


@triton.jit
def _load_tile(pointers: tl.tensor) -> tl.tensor:
    """Load a (rows, COLUMNS) tile with one thread per column and the column's rows in that thread's registers.

    The layout of a 2-D gather depends on the Triton version: 3.6 distributes a warp over the first axis and 3.9 over
    the last. A 1-D gather has one layout, in which element i belongs to thread i % COLUMNS if a program has COLUMNS
    threads. Both reshapes preserve that assignment and generate no instructions.
    """
    return tl.reshape(tl.load(tl.ravel(pointers)), pointers.shape)


@triton.jit
def _filter_rows(
    source: tl.tensor, w: tl.tensor, row_offsets: tl.tensor, columns: tl.tuple, stencil: tl.tuple
) -> tl.tensor:
    """Return Σ_t stencil[t]·ψ(source[i], w[i]) with i = row_offsets + columns[t]. `w` may be None."""
    result = 0.0
    for tap in tl.static_range(len(columns)):
        value = _load_tile(source + row_offsets + columns[tap])
        if w is not None:
            value = compute_weighted_residual(value, _load_tile(w + row_offsets + columns[tap]))
        result = value * stencil[tap] if tap == 0 else result + value * stencil[tap]
    return result


@triton.jit
def _unstack_rows(tile: tl.tensor) -> tl.tuple:
    """Return the rows of `tile`. A column is in one thread's registers, so this generates no instructions."""
    rows: tl.tuple = ()
    bits = tile.to(tl.int32, bitcast=True)
    for i in tl.static_range(tile.shape[0]):
        is_selected = tl.arange(0, tile.shape[0])[:, None] == i
        row = tl.sum(tl.where(is_selected, bits, 0), 0, keep_dims=True)
        rows += (row.to(tl.float32, bitcast=True),)
    return rows


@triton.jit
def _add_uniform_convolution(
    source: tl.tensor,
    first_offsets: tl.tensor,  # (1, COLUMNS): the offset in `source` of each column's top left input
    row_stride: tl.tensor,
    x_stencil: tl.tuple,  # TAPS tensors (1, COLUMNS)
    strip_values: tl.tensor,  # a pointer to the strip's (strip_input_rows, ROWS) coefficients
    result: tl.tensor,  # (ROWS, COLUMNS)
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tensor:
    """Return `result` plus the separable convolution of `source` with TAPS × TAPS consecutive taps."""
    x_shifts: tl.tuple = ()
    y_stencil: tl.tuple = ()
    for tap in tl.static_range(TAPS):
        x_shifts += (tap,)
        y_stencil += (tl.load(strip_values + tap * ROWS),)
    rows = tl.arange(0, ROWS)[:, None]
    # The TAPS − 1 rows below the tile. The last is repeated, because the length of a range must be a power of two.
    HALO_LENGTH: tl.constexpr = 4 if TAPS <= 5 else 8 if TAPS <= 9 else 16
    halo_rows = ROWS + tl.minimum(tl.arange(0, HALO_LENGTH), TAPS - 2)[:, None]
    filtered = _unstack_rows(_filter_rows(source, None, first_offsets + rows * row_stride, x_shifts, x_stencil))
    filtered += _unstack_rows(_filter_rows(source, None, first_offsets + halo_rows * row_stride, x_shifts, x_stencil))
    for i in tl.static_range(ROWS):
        output_row = filtered[i] * y_stencil[0]
        for tap in tl.static_range(1, TAPS):
            output_row += filtered[i + tap] * y_stencil[tap]
        result = tl.where(rows == i, result + output_row, result)
    return result


@triton.jit(do_not_specialize=[*TableSizes._fields, *_SHAPE_ARGUMENTS])
def apply_bands(
    source: tl.tensor,  # (B, C, input_depth, input_height, input_width)
    source_weights: tl.tensor,  # like source, or None
    out: tl.tensor,  # (B, C, depth, height, width)
    r: tl.tensor,  # like out, or None for no sums
    w: tl.tensor,  # like out, or None
    partials: tl.tensor,  # (B, 2, tile_count), or None for no sums
    z_index: tl.tensor,  # (z_tap_count, depth)
    z_values: tl.tensor,  # (z_tap_count, depth)
    y_index: tl.tensor,  # (strips, strip_input_rows), or (height,) if UNROLL is 0
    y_values: tl.tensor,  # (term_count, strips, strip_input_rows, ROWS), or (term_count, height) if UNROLL is 0
    x_index: tl.tensor,  # (TAPS, width)
    x_values: tl.tensor,  # (term_count, TAPS, width)
    term_count: tl.tensor,
    z_tap_count: tl.tensor,
    strip_input_rows: tl.tensor,  # input rows that a strip of ROWS output rows reads: a multiple of UNROLL
    uniform_top: tl.tensor,  # output rows [uniform_top, uniform_bottom) are a uniform convolution
    uniform_bottom: tl.tensor,
    uniform_left: tl.tensor,  # as are the output columns [uniform_left, uniform_right)
    uniform_right: tl.tensor,
    plane_count: tl.tensor,  # C·depth
    input_depth: tl.tensor, input_height: tl.tensor, input_width: tl.tensor,
    depth: tl.tensor, height: tl.tensor, width: tl.tensor,
    TAPS: tl.constexpr,  # the width of the x stencil
    UNROLL: tl.constexpr,  # input rows per iteration, or 0 if each output row reads one input row
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,  # the output tile of a program, which must have COLUMNS threads
) -> None:  # fmt: skip
    """out = (Σ_k Z ⊗ Y_k ⊗ X_k)·ψ(source, source_weights).

    Given `r`, it also stores the partial sums of the slope Σ ψ(r, w)·out and the curvature Σ |w|·q², where q = out,
    except that q = max(out − r, 0) at a lower bound that is satisfied (w < 0 and r > 0).
    """
    image, plane, strip, tile_column, tile, tile_count = locate_tile(plane_count, height, width, ROWS, COLUMNS)
    rows = tl.arange(0, ROWS)[:, None]
    top = strip * ROWS
    y = top + rows
    left = tile_column * COLUMNS
    x = left + tl.arange(0, COLUMNS)[None, :]
    mask = (y < height) & (x < width)
    y = tl.minimum(y, height - 1)
    x = tl.minimum(x, width - 1)
    is_uniform = (top >= uniform_top) & (top + ROWS <= uniform_bottom)
    is_uniform &= (left >= uniform_left) & (tl.minimum(left + COLUMNS, width) <= uniform_right)

    result = tl.zeros((ROWS, COLUMNS), tl.float32)
    iteration = 0
    while iteration < term_count * z_tap_count:
        term = iteration // z_tap_count
        z_entry = iteration % z_tap_count * depth + plane % depth
        input_plane = plane // depth * input_depth + tl.load(z_index + z_entry)
        plane_offset = input_plane.to(tl.int64) * input_height * input_width
        columns: tl.tuple = ()
        stencil: tl.tuple = ()
        for tap in tl.static_range(TAPS):
            columns += (tl.load(x_index + tap * width + x),)
            stencil += (tl.load(x_values + (term * TAPS + tap) * width + x) * tl.load(z_values + z_entry),)
        strip_index = y_index + strip * strip_input_rows
        strip_values = y_values + (term * tl.cdiv(height, ROWS) + strip) * strip_input_rows * ROWS
        if UNROLL == 0:
            row_offsets = plane_offset + tl.load(y_index + y) * input_width
            row_values = tl.load(y_values + term * height + y)
            result += row_values * _filter_rows(source, source_weights, row_offsets, columns, stencil)
        elif TAPS <= MAX_UNIFORM_TAPS and source_weights is None and is_uniform:
            first_offsets = plane_offset + tl.load(strip_index) * input_width + columns[0]
            result = _add_uniform_convolution(
                source, first_offsets, input_width, stencil, strip_values, result, TAPS, ROWS
            )
        else:
            first_row = 0
            while first_row < strip_input_rows:
                for k in tl.static_range(UNROLL):
                    row_offset = plane_offset + tl.load(strip_index + first_row + k) * input_width
                    coefficients = tl.load(strip_values + (first_row + k) * ROWS + rows)
                    result += coefficients * _filter_rows(source, source_weights, row_offset, columns, stencil)
                first_row += UNROLL
        iteration += 1

    output_plane_offset = plane.to(tl.int64) * height * width
    pixel_offsets = y * width + x
    if r is not None:
        residual = _load_tile(r + output_plane_offset + pixel_offsets)
        ad = tl.where(mask, result, 0.0)
        if w is None:
            slope = residual * ad
            curvature = ad * ad
        else:
            weight = _load_tile(w + output_plane_offset + pixel_offsets)
            satisfies_bound = (weight < 0) & (residual > 0)
            penalized_change = tl.where(satisfies_bound, tl.maximum(ad - residual, 0.0), ad)
            slope = compute_weighted_residual(residual, weight) * ad
            curvature = tl.abs(weight) * penalized_change * penalized_change
        store_partial_sums(partials, image, tile, tile_count, (slope, curvature))
    # A 1-D store, for the reason given in `_load_tile`.
    tl.store(tl.ravel(out + output_plane_offset + pixel_offsets), tl.ravel(result), tl.ravel(mask))
