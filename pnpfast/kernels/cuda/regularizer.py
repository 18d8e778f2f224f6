"""The Triton kernels of the regularizer R: its value and gradient, and its change along a direction.

A thread processes whole columns of a tile. Rows are unrolled into tuples, so that all of a tile's loads are issued
together and adjacent rows share registers. Indices are clamped to the image, which makes ∇u zero across the border.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from ..scalars import TRIAL_STEP_COLUMNS, ScalarColumn
from .device_functions import load_scalar, locate_tile, store_partial_sums

REGULARIZER_WEIGHT = tl.constexpr(ScalarColumn.REGULARIZER_WEIGHT.value)
EPSILON = tl.constexpr(ScalarColumn.EPSILON.value)
FLOOR = tl.constexpr(ScalarColumn.FLOOR.value)
FLOOR_STIFFNESS = tl.constexpr(ScalarColumn.FLOOR_STIFFNESS.value)
TRIAL_STEPS = tl.constexpr(TRIAL_STEP_COLUMNS)
TRIAL_COUNT = tl.constexpr(len(TRIAL_STEP_COLUMNS))

# The columns that the partial sums of `add_regularizer_gradient` belong to, in order.
GRADIENT_SUM_COLUMNS = (ScalarColumn.REGULARIZER_VALUE, ScalarColumn.GG, ScalarColumn.PG, ScalarColumn.PP)

_SIZE_ARGUMENTS = ["plane_count", "depth", "height", "width"]


class Vector(NamedTuple):
    """One component per spatial axis. `z` is ignored unless IS_VOLUME."""

    z: tl.tensor
    y: tl.tensor
    x: tl.tensor


@triton.jit
def _load_parameters(scalars: tl.tensor, image: tl.tensor) -> tl.tuple:
    """Return λ, ε, b and ν."""
    weight = load_scalar(scalars, image, REGULARIZER_WEIGHT)
    epsilon = load_scalar(scalars, image, EPSILON)
    floor = load_scalar(scalars, image, FLOOR)
    stiffness = load_scalar(scalars, image, FLOOR_STIFFNESS)
    return weight, epsilon, floor, stiffness


@triton.jit
def _compute_row_offsets(first_row: tl.tensor, height: tl.tensor, width: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """Return the offsets in a plane of COUNT consecutive rows, clamped to the image."""
    offsets: tl.tuple = ()
    for i in tl.static_range(COUNT):
        row = tl.minimum(tl.maximum(first_row + i, 0), height - 1)
        offsets += (row * width,)
    return offsets


@triton.jit
def _load_differences(
    center: tl.tensor,  # (COLUMNS,) pointers into row 0 of a plane
    next_x: tl.tensor,  # the pointers to their successors along x
    next_z: tl.tensor,  # the pointers to their successors along z
    row_offsets: tl.tuple,
    inverse_spacing: Vector,
    IS_VOLUME: tl.constexpr,
) -> tl.tuple:
    """Return two tuples with an item for each row but the last: the values u, and the `Vector`s ∇u."""
    values: tl.tuple = ()
    differences: tl.tuple = ()
    value = tl.load(center + row_offsets[0])
    for i in tl.static_range(len(row_offsets) - 1):
        next_value = tl.load(center + row_offsets[i + 1])
        dz = (tl.load(next_z + row_offsets[i]) - value) * inverse_spacing.z if IS_VOLUME else value
        dy = (next_value - value) * inverse_spacing.y
        dx = (tl.load(next_x + row_offsets[i]) - value) * inverse_spacing.x
        values += (value,)
        differences += (Vector(dz, dy, dx),)
        value = next_value
    return values, differences


@triton.jit
def _compute_dot_product(a: Vector, b: Vector, IS_VOLUME: tl.constexpr) -> tl.tensor:
    return a.z * b.z + a.y * b.y + a.x * b.x if IS_VOLUME else a.y * b.y + a.x * b.x


@triton.jit
def _compute_diffusivity(differences: Vector, epsilon: tl.tensor, IS_VOLUME: tl.constexpr) -> tl.tensor:
    """Return 1 / max(|∇u|, ε)."""
    return tl.rsqrt(tl.maximum(_compute_dot_product(differences, differences, IS_VOLUME), epsilon * epsilon))


@triton.jit
def _compute_scaled_huber(differences: Vector, epsilon: tl.tensor, IS_VOLUME: tl.constexpr) -> tl.tensor:
    """Return ε·h(|∇u|)."""
    norm = tl.sqrt(_compute_dot_product(differences, differences, IS_VOLUME))
    clamped_norm = tl.minimum(norm, epsilon)
    return clamped_norm * (norm - 0.5 * clamped_norm)


@triton.jit(do_not_specialize=_SIZE_ARGUMENTS)
def add_regularizer_gradient(
    u: tl.tensor,  # (B, plane_count, height, width)
    g: tl.tensor,  # like u
    p: tl.tensor,  # like u
    scalars: tl.tensor,  # (B, COLUMN_COUNT)
    partials: tl.tensor,  # (B, 4, tile_count)
    plane_count: tl.tensor,  # C·depth
    depth: tl.tensor, height: tl.tensor, width: tl.tensor,
    inverse_spacing_z: tl.tensor, inverse_spacing_y: tl.tensor, inverse_spacing_x: tl.tensor,
    IS_VOLUME: tl.constexpr,  # depth > 1
    HAS_FLOOR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """g += ∇R(u), with the partial sums of R(u), ‖g‖², ⟨p,g⟩ and ‖p‖². A program processes ROWS × COLUMNS pixels.

    ∇R(u) = −λ·div(∇u / max(|∇u|, ε)) + ν·min(u − b, 0), where div takes backward differences.
    """
    image, plane, tile_row, tile_column, tile, tile_count = locate_tile(plane_count, height, width, ROWS, COLUMNS)
    weight, epsilon, floor, stiffness = _load_parameters(scalars, image)
    inverse_spacing = Vector(inverse_spacing_z, inverse_spacing_y, inverse_spacing_x)
    plane_size = (height * width).to(tl.int64)
    columns = tile_column * COLUMNS + tl.arange(0, COLUMNS)
    backward_z = tl.where(plane % depth > 0, plane_size, 0)
    forward_z = tl.where(plane % depth < depth - 1, plane_size, 0)
    x = tl.minimum(columns, width - 1)
    rows = _compute_row_offsets(tile_row * ROWS - 1, height, width, ROWS + 2)  # with a halo of one row
    u += plane * plane_size
    g = g + plane * plane_size + x
    p = p + plane * plane_size + x
    center = u + x
    left = u + tl.maximum(x - 1, 0)
    right = u + tl.minimum(x + 1, width - 1)

    # ∇u at each pixel, and at its predecessors along x and z. The predecessor along y is the previous row.
    values, differences = _load_differences(center, right, center + forward_z, rows, inverse_spacing, IS_VOLUME)
    previous_x = _load_differences(left, center, left + forward_z, rows, inverse_spacing, IS_VOLUME)[1]
    if IS_VOLUME:
        previous_z = _load_differences(center - backward_z, right - backward_z, center, rows, inverse_spacing, True)[1]

    gradients: tl.tuple = ()
    masks: tl.tuple = ()
    penalties = tl.zeros((COLUMNS,), tl.float32)
    gg, pg, pp = penalties, penalties, penalties
    for i in tl.static_range(1, ROWS + 1):
        mask = columns < tl.where(tile_row * ROWS + i <= height, width, 0)
        previous_y = differences[i - 1]
        inflow = previous_y.y * inverse_spacing.y * _compute_diffusivity(previous_y, epsilon, IS_VOLUME)
        inflow += previous_x[i].x * inverse_spacing.x * _compute_diffusivity(previous_x[i], epsilon, IS_VOLUME)
        if IS_VOLUME:
            inflow += previous_z[i].z * inverse_spacing.z * _compute_diffusivity(previous_z[i], epsilon, IS_VOLUME)
        difference_sum = _compute_dot_product(differences[i], inverse_spacing, IS_VOLUME)
        outflow = difference_sum * _compute_diffusivity(differences[i], epsilon, IS_VOLUME)
        net_inflow = inflow - outflow
        gradient = tl.load(g + rows[i]) + weight * net_inflow
        penalty = weight / epsilon * _compute_scaled_huber(differences[i], epsilon, IS_VOLUME)
        if HAS_FLOOR:
            violation = tl.minimum(values[i] - floor, 0.0)
            gradient += stiffness * violation
            penalty += 0.5 * stiffness * violation * violation
        gradient = tl.where(mask, gradient, 0.0)
        proposal = tl.where(mask, tl.load(p + rows[i]), 0.0)
        penalties += tl.where(mask, penalty, 0.0)
        gg += gradient * gradient
        pg += proposal * gradient
        pp += proposal * proposal
        gradients += (gradient,)
        masks += (mask,)
    # The stores follow all loads, which the compiler could not otherwise move ahead of them.
    for i in tl.static_range(ROWS):
        tl.store(g + rows[i + 1], gradients[i], masks[i])
    store_partial_sums(partials, image, tile, tile_count, (penalties, gg, pg, pp))


@triton.jit(do_not_specialize=_SIZE_ARGUMENTS)
def evaluate_trial_steps(
    u: tl.tensor,  # (B, plane_count, height, width)
    d: tl.tensor,  # like u
    scalars: tl.tensor,  # (B, COLUMN_COUNT)
    partials: tl.tensor,  # (B, TRIAL_COUNT, tile_count)
    plane_count: tl.tensor,  # C·depth
    depth: tl.tensor, height: tl.tensor, width: tl.tensor,
    inverse_spacing_z: tl.tensor, inverse_spacing_y: tl.tensor, inverse_spacing_x: tl.tensor,
    IS_VOLUME: tl.constexpr,  # depth > 1
    HAS_FLOOR: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """The partial sums of R(u − t·d) − R(u) for each trial step t. A program processes ROWS × COLUMNS pixels.

    Subtracting per pixel avoids the cancellation of two large sums.
    """
    image, plane, tile_row, tile_column, tile, tile_count = locate_tile(plane_count, height, width, ROWS, COLUMNS)
    weight, epsilon, floor, stiffness = _load_parameters(scalars, image)
    inverse_spacing = Vector(inverse_spacing_z, inverse_spacing_y, inverse_spacing_x)
    plane_size = (height * width).to(tl.int64)
    columns = tile_column * COLUMNS + tl.arange(0, COLUMNS)
    forward_z = tl.where(plane % depth < depth - 1, plane_size, 0)
    x = tl.minimum(columns, width - 1)
    next_x = tl.minimum(columns + 1, width - 1)
    u += plane * plane_size
    d += plane * plane_size
    rows = _compute_row_offsets(tile_row * ROWS, height, width, ROWS + 1)
    u_values, u_differences = _load_differences(u + x, u + next_x, u + x + forward_z, rows, inverse_spacing, IS_VOLUME)
    d_values, d_differences = _load_differences(d + x, d + next_x, d + x + forward_z, rows, inverse_spacing, IS_VOLUME)

    changes: tl.tuple = ()
    for _ in tl.static_range(TRIAL_COUNT):
        changes += (tl.zeros((COLUMNS,), tl.float32),)
    for i in tl.static_range(ROWS):
        du, dd = u_differences[i], d_differences[i]
        huber = _compute_scaled_huber(du, epsilon, IS_VOLUME)
        mask = columns < tl.where(tile_row * ROWS + i < height, width, 0)
        indicator = tl.where(mask, 1.0, 0.0)
        updated_changes: tl.tuple = ()
        for k in tl.static_range(TRIAL_COUNT):
            step = load_scalar(scalars, image, TRIAL_STEPS[k])
            new_differences = Vector(du.z - step * dd.z, du.y - step * dd.y, du.x - step * dd.x)
            new_huber = _compute_scaled_huber(new_differences, epsilon, IS_VOLUME)
            change = changes[k] + indicator * (weight / epsilon) * (new_huber - huber)
            if HAS_FLOOR:
                violation = tl.minimum(u_values[i] - floor, 0.0)
                new_violation = tl.minimum(u_values[i] - step * d_values[i] - floor, 0.0)
                change += indicator * (0.5 * stiffness) * (new_violation - violation) * (new_violation + violation)
            updated_changes += (change,)
        changes = updated_changes
    store_partial_sums(partials, image, tile, tile_count, changes)
