"""The Triton kernels that write the `ScalarTable`."""

import triton
import triton.language as tl

from .device_functions import SCALAR_ROW_STRIDE


@triton.jit(do_not_specialize=["tile_count", "first_column", "sum_count"])
def reduce_partial_sums(
    partials: tl.tensor,  # (B, sum_count, tile_count) float32
    scalars: tl.tensor,  # (B, COLUMN_COUNT) float64
    tile_count: tl.tensor,
    first_column: tl.tensor,
    sum_count: tl.tensor,
    BLOCK: tl.constexpr,  # partial sums per iteration
) -> None:
    """scalars[image, first_column + k] = Σ partials[image, k, :], with one program per image and k.

    The sum is in float64 and in a fixed order, so results are reproducible.
    """
    program = tl.program_id(0)
    partials += program.to(tl.int64) * tile_count
    accumulator = tl.zeros((BLOCK,), tl.float64)
    start = 0
    while start < tile_count:
        tiles = start + tl.arange(0, BLOCK)
        accumulator += tl.load(partials + tiles, tiles < tile_count, 0.0).to(tl.float64)
        start += BLOCK
    row = scalars + program // sum_count * SCALAR_ROW_STRIDE
    tl.store(row + first_column + program % sum_count, tl.sum(accumulator))


@triton.jit
def apply_rule(
    scalars: tl.tensor,  # (B, COLUMN_COUNT) float64
    FUNCTION: tl.constexpr,  # a `triton.jit` function
    READS: tl.constexpr,  # the columns of its arguments
    WRITES: tl.constexpr,  # the columns of its results
) -> None:
    """scalars[image, WRITES] = FUNCTION(*scalars[image, READS]), with one program per image."""
    row = scalars + tl.program_id(0) * SCALAR_ROW_STRIDE
    arguments: tl.tuple = ()
    for k in tl.static_range(len(READS)):
        arguments += (tl.load(row + READS[k]),)
    results = FUNCTION(*arguments)
    for k in tl.static_range(len(WRITES)):
        tl.store(row + WRITES[k], results[k])
