"""The backend in plain torch: the specification of the others, and the fallback for any device and float dtype.

`interface.Backend` documents its functions.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from .bands import Bands
from .interface import MAX_EXTRAPOLATED_GROWTH, MAX_GROWTH, DataTerm, Geometry, MultiplicativeTerms
from .line_search import Rule
from .scalars import REGULARIZER_CHANGE_COLUMNS, TRIAL_STEP_COLUMNS, ScalarColumn, ScalarTable

_Z_AXIS, _Y_AXIS, _X_AXIS = -3, -2, -1  # these also index `Geometry.inverse_spacing`


class BandTable(NamedTuple):
    """The arrays of a `Band` as tensors."""

    input_index: Tensor  # (width, output_count)
    values: Tensor  # (term_count, width, output_count)


Tables = tuple[BandTable, ...]  # along z, y and x


def compute_weighted_residual(r: Tensor, w: Tensor | None) -> Tensor:
    """Return ψ(r, w) = ∂H/∂r for the residual `r` and the packed weights `w`, or `r` itself if `w` is None."""
    if w is None:
        return r
    return w.abs() * torch.where(w < 0, r.clamp(max=0), r)


def compute_data_term(r: Tensor, w: Tensor | None) -> Tensor:
    """Return H = ½ Σ r·ψ(r, w) of each image. It is differentiable.

    Args:
        r: The residual Au − f, of shape (B, C, Z, H, W).
        w: Packed weights that broadcast with `r`, or None for a weight of 1.

    Returns:
        A float64 tensor of shape (B,).
    """
    return _sum_per_image(r * compute_weighted_residual(r, w)) / 2


def _sum_per_image(x: Tensor) -> Tensor:
    return x.sum((1, 2, 3, 4), dtype=torch.float64)


def _add_tensors(tensors: Iterable[Tensor]) -> Tensor:
    """Like `sum`, without its initial addition of zero."""
    return reduce(torch.add, tensors)


def _get_scalar(scalars: ScalarTable, column: int, like: Tensor) -> Tensor:
    """Return `column` with shape (B, 1, 1, 1, 1) and the dtype of `like`."""
    return scalars[column].to(like.dtype).view(-1, 1, 1, 1, 1)


def _compute_differences(u: Tensor, geometry: Geometry) -> dict[int, Tensor]:
    """Return ∇u by axis: forward differences divided by the spacing, and zero across the border."""
    axes = (_Z_AXIS, _Y_AXIS, _X_AXIS) if u.shape[_Z_AXIS] > 1 else (_Y_AXIS, _X_AXIS)
    return {axis: u.diff(dim=axis, append=u.narrow(axis, -1, 1)) * geometry.inverse_spacing[axis] for axis in axes}


def _compute_norm(differences: dict[int, Tensor]) -> Tensor:
    return _add_tensors(difference * difference for difference in differences.values()).sqrt()


def _compute_floor_violation(u: Tensor, scalars: ScalarTable) -> Tensor:
    """Return min(u − b, 0)."""
    return (u - _get_scalar(scalars, ScalarColumn.FLOOR, u)).clamp(max=0)


def _compute_pixel_penalties(u: Tensor, norm: Tensor, geometry: Geometry, scalars: ScalarTable) -> Tensor:
    """Return each pixel's term of R, λ·h(norm) + ν/2·min(u − b, 0)², where `norm` is |∇u|."""
    weight = _get_scalar(scalars, ScalarColumn.REGULARIZER_WEIGHT, u)
    epsilon = _get_scalar(scalars, ScalarColumn.EPSILON, u)
    clamped_norm = torch.minimum(norm, epsilon)
    penalties = weight / epsilon * clamped_norm * (norm - clamped_norm / 2)
    if geometry.has_floor:
        stiffness = _get_scalar(scalars, ScalarColumn.FLOOR_STIFFNESS, u)
        penalties = penalties + stiffness / 2 * _compute_floor_violation(u, scalars) ** 2
    return penalties


def _apply_band(x: Tensor, axis: int, table: BandTable, term: int) -> Tensor:
    broadcast_shape = (-1,) + (1,) * (_X_AXIS - axis)
    taps = zip(table.input_index, table.values[term].to(x.dtype), strict=True)
    return _add_tensors(x.index_select(axis, index) * values.view(broadcast_shape) for index, values in taps)


def _apply_bands(tables: Tables, source: Tensor) -> Tensor:
    z, y, x = tables
    planes = _apply_band(source, _Z_AXIS, z, 0)

    def apply_term(term: int) -> Tensor:
        rows = _apply_band(planes, _Y_AXIS, y, term)
        return _apply_band(rows, _X_AXIS, x, term)

    return _add_tensors(apply_term(term) for term in range(len(y.values)))


def supports_device(device: torch.device) -> bool:
    """Return True: torch runs on every device."""
    return True


def prepare_tables(bands: Bands, device: torch.device) -> Tables:
    """Copy `bands` to `device`."""
    return tuple(
        BandTable(torch.tensor(band.index, device=device), torch.tensor(band.values, device=device)) for band in bands
    )


def forward(tables: Tables, d: Tensor, out: Tensor, data_term: DataTerm | None) -> None:
    """Set out = Ad. With a `data_term`, write DATA_SLOPE and DATA_CURVATURE."""
    out.copy_(_apply_bands(tables, d))
    if data_term is None:
        return
    r, w, scalars = data_term
    scalars[ScalarColumn.DATA_SLOPE] = _sum_per_image(compute_weighted_residual(r, w) * out)
    if w is None:
        scalars[ScalarColumn.DATA_CURVATURE] = _sum_per_image(out * out)
    else:
        # A satisfied lower bound contributes only its violation at t = 1: exact there, and an upper bound for t < 1.
        satisfies_bound = (w < 0) & (r > 0)
        penalized_change = torch.where(satisfies_bound, (out - r).clamp(min=0), out)
        scalars[ScalarColumn.DATA_CURVATURE] = _sum_per_image(w.abs() * penalized_change * penalized_change)


def adjoint(tables: Tables, r: Tensor, w: Tensor | None, out: Tensor) -> None:
    """Set out = Aᵀψ(r, w), given the tables of Aᵀ."""
    out.copy_(_apply_bands(tables, compute_weighted_residual(r, w)))


def add_regularizer_gradient(u: Tensor, g: Tensor, p: Tensor, geometry: Geometry, scalars: ScalarTable) -> None:
    """Add ∇R(u) = −div(λ·∇u / max(|∇u|, ε)) + ν·min(u − b, 0) to g. Write REGULARIZER_VALUE, GG, PG and PP."""
    differences = _compute_differences(u, geometry)
    norm = _compute_norm(differences)
    weight = _get_scalar(scalars, ScalarColumn.REGULARIZER_WEIGHT, u)
    epsilon = _get_scalar(scalars, ScalarColumn.EPSILON, u)
    diffusivity = weight / torch.maximum(norm, epsilon)
    for axis, difference in differences.items():
        flux = diffusivity * difference * geometry.inverse_spacing[axis]
        border_flux = torch.zeros_like(flux.narrow(axis, 0, 1))
        g -= flux.diff(dim=axis, prepend=border_flux)
    if geometry.has_floor:
        g += _get_scalar(scalars, ScalarColumn.FLOOR_STIFFNESS, u) * _compute_floor_violation(u, scalars)
    scalars[ScalarColumn.REGULARIZER_VALUE] = _sum_per_image(_compute_pixel_penalties(u, norm, geometry, scalars))
    scalars[ScalarColumn.GG] = _sum_per_image(g * g)
    scalars[ScalarColumn.PG] = _sum_per_image(p * g)
    scalars[ScalarColumn.PP] = _sum_per_image(p * p)


def project_direction(d: Tensor, g: Tensor, scalars: ScalarTable) -> None:
    """Set d = PROPOSAL_COEFFICIENT·d + GRADIENT_COEFFICIENT·g. Write DG and DD."""
    proposal_coefficient = _get_scalar(scalars, ScalarColumn.PROPOSAL_COEFFICIENT, d)
    gradient_coefficient = _get_scalar(scalars, ScalarColumn.GRADIENT_COEFFICIENT, d)
    d.copy_(torch.where(proposal_coefficient > 0, proposal_coefficient * d, 0) + gradient_coefficient * g)
    scalars[ScalarColumn.DG] = _sum_per_image(d * g)
    scalars[ScalarColumn.DD] = _sum_per_image(d * d)


def evaluate_trial_steps(u: Tensor, d: Tensor, geometry: Geometry, scalars: ScalarTable) -> None:
    """Write R(u − t·d) − R(u) for every trial step t."""
    u_differences = _compute_differences(u, geometry)
    d_differences = _compute_differences(d, geometry)
    penalties = _compute_pixel_penalties(u, _compute_norm(u_differences), geometry, scalars)
    for step_column, change_column in zip(TRIAL_STEP_COLUMNS, REGULARIZER_CHANGE_COLUMNS, strict=True):
        step = _get_scalar(scalars, step_column, u)
        norm = _compute_norm({axis: u_differences[axis] - step * d_differences[axis] for axis in u_differences})
        changes = _compute_pixel_penalties(u - step * d, norm, geometry, scalars) - penalties
        scalars[change_column] = _sum_per_image(changes)


def apply_step(u: Tensor, d: Tensor, ad: Tensor, data_term: DataTerm) -> None:
    """Subtract STEP·d from u and STEP·ad from the residual. Write DATA_VALUE."""
    r, w, scalars = data_term
    step = _get_scalar(scalars, ScalarColumn.STEP, u)
    u -= torch.where(step > 0, step * d, 0)
    r -= torch.where(step > 0, step * ad, 0)
    scalars[ScalarColumn.DATA_VALUE] = compute_data_term(r, w)


def update_multiplicatively(
    x: Tensor, y: Tensor, gradient: Tensor, terms: MultiplicativeTerms, momentum: float
) -> tuple[Tensor, Tensor]:
    """Return the next iterate and its extrapolation, in new arrays. It is differentiable."""
    numerator, backprojection, damping, epsilon = terms
    denominator = gradient + backprojection if damping is None else torch.addcmul(gradient + backprojection, damping, y)
    growth = ((numerator + epsilon) / (denominator.relu() + epsilon)).clamp(max=MAX_GROWTH)
    updated = (y * growth).maximum(epsilon)
    return updated, updated * (1 + momentum * ((updated / x).clamp(max=MAX_EXTRAPOLATED_GROWTH) - 1))


def apply_rule(rule: Rule, scalars: ScalarTable) -> None:
    """Evaluate `rule` on the columns of `scalars`."""
    results = rule.function(*(scalars[column] for column in rule.reads))
    for column, result in zip(rule.writes, results, strict=True):
        scalars[column] = result
