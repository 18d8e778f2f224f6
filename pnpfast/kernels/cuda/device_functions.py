"""The Triton functions that the kernels of a solve share. `interface` defines the notation.

A program processes one tile and stores its float32 sums in `partials`, which has the layout (B, sum_count, tile_count).
`scalar_kernels.reduce_partial_sums` then adds them. No kernel is specialized on a size, so a new image shape needs no
compilation. Offsets are 64-bit up to the start of a plane, and 32-bit within it.
"""

import triton
import triton.language as tl

from ..scalars import COLUMN_COUNT

SCALAR_ROW_STRIDE = tl.constexpr(int(COLUMN_COUNT))


@triton.jit
def locate_tile(
    plane_count: tl.tensor, height: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    """Locate this program's tile of ROWS × COLUMNS pixels, in images that have `plane_count` = C·Z planes.

    Returns:
        The indices of the image, of the plane in the batch, of the tile's row and column in the plane, and of the tile
        in the image; then the number of tiles per image.
    """
    tile_columns = tl.cdiv(width, COLUMNS)
    tile_rows = tl.cdiv(height, ROWS)
    program = tl.program_id(0)
    tile_count = plane_count * tile_rows * tile_columns
    image = program // tile_count
    plane = program // (tile_rows * tile_columns)
    tile_row = program // tile_columns % tile_rows
    tile_column = program % tile_columns
    return image, plane, tile_row, tile_column, program % tile_count, tile_count


@triton.jit
def store_partial_sums(
    partials: tl.tensor, image: tl.tensor, tile: tl.tensor, tile_count: tl.tensor, summands: tl.tuple
) -> None:
    """Set partials[image, k, tile] = Σ summands[k] for each k."""
    for k in tl.static_range(len(summands)):
        tl.store(partials + (image.to(tl.int64) * len(summands) + k) * tile_count + tile, tl.sum(summands[k]))


@triton.jit
def compute_weighted_residual(r: tl.tensor, w: tl.tensor) -> tl.tensor:
    """Return ψ(r, w) = |w|·r, or |w|·min(r, 0) where w < 0 marks a lower bound."""
    return tl.abs(w) * tl.where(w < 0, tl.minimum(r, 0.0), r)


@triton.jit
def load_scalar(scalars: tl.tensor, image: tl.tensor, column: tl.tensor) -> tl.tensor:
    """Return scalars[image, column] in float32."""
    return tl.load(scalars + image * SCALAR_ROW_STRIDE + column).to(tl.float32)
