"""The elementwise Triton kernels, which update the direction and the image. A tile is BLOCK consecutive elements."""

import triton
import triton.language as tl

from .. import interface
from ..scalars import ScalarColumn
from .device_functions import compute_weighted_residual, load_scalar, store_partial_sums

PROPOSAL_COEFFICIENT = tl.constexpr(ScalarColumn.PROPOSAL_COEFFICIENT.value)
GRADIENT_COEFFICIENT = tl.constexpr(ScalarColumn.GRADIENT_COEFFICIENT.value)
STEP = tl.constexpr(ScalarColumn.STEP.value)
MAX_GROWTH = tl.constexpr(interface.MAX_GROWTH)
MAX_EXTRAPOLATED_GROWTH = tl.constexpr(interface.MAX_EXTRAPOLATED_GROWTH)

# The columns that each kernel's partial sums belong to, in order.
DIRECTION_SUM_COLUMNS = (ScalarColumn.DG, ScalarColumn.DD)
STEP_SUM_COLUMNS = (ScalarColumn.DATA_VALUE,)


@triton.jit
def _locate_elements(image: tl.tensor, tile: tl.tensor, image_size: tl.tensor, BLOCK: tl.constexpr) -> tl.tuple:
    """Return the offset of a tile in the batch, and the mask of its elements that are inside the image."""
    start = tile.to(tl.int64) * BLOCK
    offset = image.to(tl.int64) * image_size + start
    element_count = tl.minimum(image_size - start, BLOCK).to(tl.int32)
    return offset, tl.arange(0, BLOCK) < element_count


@triton.jit(do_not_specialize=["image_size", "tile_count"])
def project_direction(
    d: tl.tensor,  # (B, image_size): the proposal on entry, the direction on return
    g: tl.tensor,  # (B, image_size)
    scalars: tl.tensor,  # (B, COLUMN_COUNT)
    partials: tl.tensor,  # (B, 2, tile_count)
    image_size: tl.int64,
    tile_count: tl.tensor,  # programs per image
    BLOCK: tl.constexpr,
) -> None:
    """d = PROPOSAL_COEFFICIENT·d + GRADIENT_COEFFICIENT·g, with the partial sums of ⟨d,g⟩ and ‖d‖²."""
    image = tl.program_id(0) // tile_count
    tile = tl.program_id(0) % tile_count
    lanes = tl.arange(0, BLOCK)
    offset, mask = _locate_elements(image, tile, image_size, BLOCK)
    proposal = tl.load(d + offset + lanes, mask, 0.0)
    gradient = tl.load(g + offset + lanes, mask, 0.0)
    proposal_coefficient = load_scalar(scalars, image, PROPOSAL_COEFFICIENT)
    scaled_proposal = tl.where(proposal_coefficient > 0, proposal_coefficient * proposal, 0.0)
    direction = scaled_proposal + load_scalar(scalars, image, GRADIENT_COEFFICIENT) * gradient
    tl.store(d + offset + lanes, direction, mask)
    store_partial_sums(partials, image, tile, tile_count, (direction * gradient, direction * direction))


@triton.jit
def _subtract_step(x: tl.tensor, direction: tl.tensor, step: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Store and return x − step·direction, given pointers to both. A step of zero ignores the direction."""
    result = tl.load(x, mask, 0.0) - tl.where(step > 0, step * tl.load(direction, mask, 0.0), 0.0)
    tl.store(x, result, mask)
    return result


@triton.jit(do_not_specialize=["image_size", "data_size", "tile_count"])
def apply_step(
    u: tl.tensor,  # (B, image_size)
    d: tl.tensor,  # (B, image_size)
    r: tl.tensor,  # (B, data_size)
    ad: tl.tensor,  # (B, data_size)
    w: tl.tensor,  # (B, data_size), or None
    scalars: tl.tensor,  # (B, COLUMN_COUNT)
    partials: tl.tensor,  # (B, 1, tile_count)
    image_size: tl.int64,
    data_size: tl.int64,
    tile_count: tl.tensor,  # programs per image, enough for the larger size
    BLOCK: tl.constexpr,
) -> None:
    """u −= STEP·d and r −= STEP·ad, with the partial sums of H = ½ Σ r·ψ(r, w)."""
    image = tl.program_id(0) // tile_count
    tile = tl.program_id(0) % tile_count
    lanes = tl.arange(0, BLOCK)
    step = load_scalar(scalars, image, STEP)

    offset, mask = _locate_elements(image, tile, image_size, BLOCK)
    _subtract_step(u + offset + lanes, d + offset + lanes, step, mask)

    offset, mask = _locate_elements(image, tile, data_size, BLOCK)
    residual = _subtract_step(r + offset + lanes, ad + offset + lanes, step, mask)
    weighted_residual = residual
    if w is not None:
        weighted_residual = compute_weighted_residual(residual, tl.load(w + offset + lanes, mask, 0.0))
    store_partial_sums(partials, image, tile, tile_count, (0.5 * residual * weighted_residual,))


@triton.jit(do_not_specialize=["image_size", "tile_count"])
def update_multiplicatively(
    x: tl.tensor,  # (B, image_size), like the next five
    y: tl.tensor,
    gradient: tl.tensor,
    numerator: tl.tensor,
    backprojection: tl.tensor,
    damping: tl.tensor,  # or None
    epsilons: tl.tensor,  # (B,)
    momentum: tl.tensor,
    image_size: tl.int64,
    tile_count: tl.tensor,  # programs per image
    BLOCK: tl.constexpr,
) -> None:
    """x' = max(y·(numerator + ε) / (gradient + backprojection + damping·y + ε), ε), and y' = x' extrapolated."""
    image = tl.program_id(0) // tile_count
    offset, mask = _locate_elements(image, tl.program_id(0) % tile_count, image_size, BLOCK)
    lanes = tl.arange(0, BLOCK)
    epsilon = tl.load(epsilons + image)
    extrapolated = tl.load(y + offset + lanes, mask, 1.0)
    denominator = tl.load(gradient + offset + lanes, mask, 1.0) + tl.load(backprojection + offset + lanes, mask, 1.0)
    if damping is not None:
        denominator += tl.load(damping + offset + lanes, mask, 1.0) * extrapolated
    growth = (tl.load(numerator + offset + lanes, mask, 1.0) + epsilon) / (tl.maximum(denominator, 0.0) + epsilon)
    updated = tl.maximum(extrapolated * tl.minimum(growth, MAX_GROWTH), epsilon)
    ratio = tl.minimum(updated / tl.load(x + offset + lanes, mask, 1.0), MAX_EXTRAPOLATED_GROWTH)
    tl.store(x + offset + lanes, updated, mask)
    tl.store(y + offset + lanes, updated * (1 + momentum * (ratio - 1)), mask)
