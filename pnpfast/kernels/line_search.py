"""The safeguard's projection and line search, as arithmetic on per-image scalars.

Each rule is written once and run by every backend: `xp` is torch, NumPy or triton.language, and the arguments are
columns of the `ScalarTable`. A rule therefore uses `where` instead of branches, calls no other Python function, and
uses only what the three libraries have in common.
"""

from collections.abc import Callable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import torch as xp

from .scalars import REGULARIZER_CHANGE_COLUMNS, TRIAL_STEP_COLUMNS, ScalarColumn


class Rule(NamedTuple):
    """A function of one image's scalars, for `Backend.apply_rule`.

    Attributes:
        function: Takes one argument per column in `reads`, and returns one result per column in `writes`.
        reads: Columns of the `ScalarTable`.
        writes: Columns of the `ScalarTable`, none of which is in `reads`.
    """

    function: Callable[..., tuple[Any, ...]]
    reads: tuple[int, ...]
    writes: tuple[int, ...]


@cache
def bind_library(rule: Rule, library: ModuleType) -> Callable[..., tuple[Any, ...]]:
    """Return a copy of `rule.function` in which `xp` is `library`.

    Triton accepts a module only as a global. It also resolves annotations, where it accepts a module but not `Any`.
    """
    return FunctionType(rule.function.__code__, globals() | {"xp": library, "Any": library})


def _compute_projection(gg: Any, pg: Any, pp: Any, gamma: Any, max_proposal_norm: Any) -> tuple[Any, ...]:
    """Return the coefficients of p and g for which ⟨d,g⟩ ≥ γ‖g‖. A p that is not finite gives d = g."""
    is_finite = pp < 1e38
    exceeds_max_norm = pp > max_proposal_norm * max_proposal_norm
    proposal_coefficient = xp.where(exceeds_max_norm, max_proposal_norm / xp.sqrt(pp), 1.0)
    violation = gamma * xp.sqrt(gg) - proposal_coefficient * pg
    gradient_coefficient = xp.where((violation > 0) & (gg > 1e-38), violation / gg, 0.0)
    return xp.where(is_finite, proposal_coefficient, 0.0), xp.where(is_finite, gradient_coefficient, 1.0)


def _select_gradient(active: Any) -> tuple[Any, ...]:
    """Return the coefficients of p and g for which d = g."""
    return active * 0.0, active


def _select_proposal(active: Any) -> tuple[Any, ...]:
    """Return the coefficients of p and g for which d = p."""
    return active, active * 0.0


def _select_unit_steps(active: Any) -> tuple[Any, ...]:
    """Return trial steps that are all 1."""
    return active, active, active, active, active


def _compute_trial_steps(
    dg: Any, dd: Any, data_curvature: Any, regularizer_curvature: Any, armijo: Any, active: Any
) -> tuple[Any, ...]:
    """Return the four largest powers of two up to 1 that can satisfy Armijo's condition, then a step that must.

    All are zero if d is not a descent direction or the image is not active.
    """
    max_step = 2.0 * (1.0 - armijo) * dg / data_curvature
    safe_step = dg / (data_curvature + regularizer_curvature * dd)
    is_descent = (dg > 0) & (safe_step > 0) & (active > 0)
    exponent = xp.floor(xp.log2(xp.where(max_step < 1.0, max_step, 1.0)))
    first_step = xp.where(is_descent, xp.exp2(exponent), 0.0)
    last_step = xp.where(is_descent, xp.where(safe_step < 1.0, safe_step, 1.0), 0.0)
    return first_step, first_step * 0.5, first_step * 0.25, first_step * 0.125, last_step


def _select_step(
    regularizer_value: Any, dg: Any, data_slope: Any, data_curvature: Any, armijo: Any,
    step_0: Any, step_1: Any, step_2: Any, step_3: Any, step_4: Any,
    change_0: Any, change_1: Any, change_2: Any, change_3: Any, change_4: Any,
) -> tuple[Any, ...]:  # fmt: skip
    """Return the first trial step t with E(u − t·d) ≤ E(u) − c·t·⟨d,g⟩, or else the last one; and R(u − t·d)."""
    linear = data_slope - armijo * dg
    quadratic = 0.5 * data_curvature
    satisfies_armijo_0 = change_0 <= step_0 * (linear - step_0 * quadratic)
    satisfies_armijo_1 = change_1 <= step_1 * (linear - step_1 * quadratic)
    satisfies_armijo_2 = change_2 <= step_2 * (linear - step_2 * quadratic)
    satisfies_armijo_3 = change_3 <= step_3 * (linear - step_3 * quadratic)

    step = xp.where(satisfies_armijo_3, step_3, step_4)
    step = xp.where(satisfies_armijo_2, step_2, step)
    step = xp.where(satisfies_armijo_1, step_1, step)
    step = xp.where(satisfies_armijo_0, step_0, step)

    change = xp.where(satisfies_armijo_3, change_3, change_4)
    change = xp.where(satisfies_armijo_2, change_2, change)
    change = xp.where(satisfies_armijo_1, change_1, change)
    change = xp.where(satisfies_armijo_0, change_0, change)
    return step, regularizer_value + xp.where(step > 0, change, 0.0)


_COEFFICIENT_COLUMNS = (ScalarColumn.PROPOSAL_COEFFICIENT, ScalarColumn.GRADIENT_COEFFICIENT)

PROJECT = Rule(
    _compute_projection,
    reads=(ScalarColumn.GG, ScalarColumn.PG, ScalarColumn.PP, ScalarColumn.GAMMA, ScalarColumn.MAX_PROPOSAL_NORM),
    writes=_COEFFICIENT_COLUMNS,
)
STEEPEST = Rule(_select_gradient, reads=(ScalarColumn.ACTIVE,), writes=_COEFFICIENT_COLUMNS)
BRACKET = Rule(
    _compute_trial_steps,
    reads=(
        ScalarColumn.DG,
        ScalarColumn.DD,
        ScalarColumn.DATA_CURVATURE,
        ScalarColumn.REGULARIZER_CURVATURE,
        ScalarColumn.ARMIJO,
        ScalarColumn.ACTIVE,
    ),
    writes=TRIAL_STEP_COLUMNS,
)
SELECT_STEP = Rule(
    _select_step,
    reads=(
        ScalarColumn.REGULARIZER_VALUE,
        ScalarColumn.DG,
        ScalarColumn.DATA_SLOPE,
        ScalarColumn.DATA_CURVATURE,
        ScalarColumn.ARMIJO,
        *TRIAL_STEP_COLUMNS,
        *REGULARIZER_CHANGE_COLUMNS,
    ),
    writes=(ScalarColumn.STEP, ScalarColumn.NEW_REGULARIZER_VALUE),
)

# Used instead of PROJECT and BRACKET, these two disable the safeguard.
UNCHANGED = Rule(_select_proposal, reads=(ScalarColumn.ACTIVE,), writes=_COEFFICIENT_COLUMNS)
FULL_STEP = Rule(_select_unit_steps, reads=(ScalarColumn.ACTIVE,), writes=TRIAL_STEP_COLUMNS)
