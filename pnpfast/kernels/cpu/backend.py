"""The C++ backend, for the CPU. It passes NumPy views of its arguments to the bindings in csrc/.

`interface.Backend` documents its functions. They raise ValueError for an array of the wrong shape, dtype or strides.
"""

from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import _native  # type: ignore[attr-defined]  # after torch, so that both share one OpenMP runtime
from ..bands import Bands
from ..interface import MAX_EXTRAPOLATED_GROWTH, MAX_GROWTH, DataTerm, Geometry, MultiplicativeTerms
from ..line_search import SELECT_STEP, Rule, bind_library
from ..scalars import COLUMN_COUNT, REGULARIZER_CHANGE_COLUMNS, TRIAL_STEP_COLUMNS, ScalarColumn, ScalarTable


class BandTable(NamedTuple):
    """A `Band` in float32, with the result of its `find_uniform_range`."""

    input_index: NDArray[np.int32]
    values: NDArray[np.float32]
    input_count: int
    uniform_begin: int
    uniform_end: int


Tables = tuple[BandTable, ...]  # along z, y and x

instruction_sets: list[str] = _native.list_instruction_sets()
"""The instruction sets that this CPU supports, fastest first. The kernels use the first."""

_COLUMNS = _native.ScalarColumns(ScalarColumn, COLUMN_COUNT)
_create_executor = cache(_native.Executor)

# NumPy with a `where` that returns a scalar instead of a zero-dimensional array.
_scalar_numpy = ModuleType("scalar_numpy")
vars(_scalar_numpy).update(vars(np), where=lambda condition, if_true, if_false: if_true if condition else if_false)


def get_executor(instruction_set: str | None = None) -> Any:
    """Return the first argument of every binding, which selects its instruction set and torch's thread count.

    Args:
        instruction_set: One of `instruction_sets`, by default the first.

    Raises:
        ValueError: If this CPU does not support `instruction_set`.
    """
    return _create_executor(instruction_set or instruction_sets[0], torch.get_num_threads())


def to_optional_array(tensor: Tensor | None) -> NDArray | None:
    """Return a NumPy view of `tensor`, or None if it is None."""
    return None if tensor is None else tensor.numpy()


def supports_device(device: torch.device) -> bool:
    """Return whether `device` is the CPU."""
    return device.type == "cpu"


def prepare_tables(bands: Bands, device: torch.device) -> Tables:
    """Convert `bands` to the tuples that the bindings read."""
    return tuple(
        BandTable(band.index, band.values.astype(np.float32), band.input_count, *band.find_uniform_range())
        for band in bands
    )


def forward(tables: Tables, d: Tensor, out: Tensor, data_term: DataTerm | None) -> None:
    """Set out = Ad. With a `data_term`, write DATA_SLOPE and DATA_CURVATURE."""
    if data_term is None:
        adjoint(tables, d, None, out)  # without weights, this applies the tables and computes no sums
        return
    r, w, scalars = data_term
    arrays = (d.numpy(), out.numpy(), r.numpy(), to_optional_array(w))
    _native.forward(get_executor(), tables, *arrays, scalars.array, _COLUMNS)


def adjoint(tables: Tables, r: Tensor, w: Tensor | None, out: Tensor) -> None:
    """Set out = Aᵀψ(r, w), given the tables of Aᵀ."""
    _native.adjoint(get_executor(), tables, r.numpy(), to_optional_array(w), out.numpy())


def add_regularizer_gradient(u: Tensor, g: Tensor, p: Tensor, geometry: Geometry, scalars: ScalarTable) -> None:
    """Add ∇R(u) to g. Write REGULARIZER_VALUE, GG, PG and PP."""
    _native.add_regularizer_gradient(get_executor(), u.numpy(), g.numpy(), p.numpy(), geometry, scalars.array, _COLUMNS)


def project_direction(d: Tensor, g: Tensor, scalars: ScalarTable) -> None:
    """Set d = PROPOSAL_COEFFICIENT·d + GRADIENT_COEFFICIENT·g. Write DG and DD."""
    _native.project_direction(get_executor(), d.numpy(), g.numpy(), scalars.array, _COLUMNS)


def evaluate_trial_steps(u: Tensor, d: Tensor, geometry: Geometry, scalars: ScalarTable) -> None:
    """Write R(u − t·d) − R(u) for each trial step t until every image has an acceptable one, and +∞ for the rest.

    Each trial step is a separate pass, because its square roots cost more than its memory accesses.
    """
    arguments = (get_executor(), u.numpy(), d.numpy(), geometry, scalars.array, _COLUMNS)
    for change_column in REGULARIZER_CHANGE_COLUMNS:
        scalars.array[:, change_column] = np.inf
    for step_column, change_column in zip(TRIAL_STEP_COLUMNS, REGULARIZER_CHANGE_COLUMNS, strict=True):
        _native.evaluate_trial_step(*arguments, step_column, change_column)
        _, new_regularizer_value = _evaluate_rule(SELECT_STEP, scalars)
        if (new_regularizer_value < np.inf).all():
            return


def apply_step(u: Tensor, d: Tensor, ad: Tensor, data_term: DataTerm) -> None:
    """Subtract STEP·d from u and STEP·ad from the residual. Write DATA_VALUE."""
    r, w, scalars = data_term
    arrays = (u.numpy(), d.numpy(), r.numpy(), ad.numpy(), to_optional_array(w))
    _native.apply_step(get_executor(), *arrays, scalars.array, _COLUMNS)


def update_multiplicatively(
    x: Tensor, y: Tensor, gradient: Tensor, terms: MultiplicativeTerms, momentum: float
) -> tuple[Tensor, Tensor]:
    """Overwrite x with the next iterate and y with its extrapolation, and return them."""
    arrays = map(to_optional_array, (x, y, gradient, *terms))
    _native.update_multiplicatively(get_executor(), *arrays, momentum, MAX_GROWTH, MAX_EXTRAPOLATED_GROWTH)
    return x, y


def _get_columns(scalars: ScalarTable) -> NDArray:
    """Return a view indexed by column. For one image its items are scalars, on which NumPy is several times faster."""
    return scalars.array[0] if len(scalars.array) == 1 else scalars.array.T


def _evaluate_rule(rule: Rule, scalars: ScalarTable) -> tuple[Any, ...]:
    columns = _get_columns(scalars)
    function = bind_library(rule, _scalar_numpy if columns.ndim == 1 else np)
    with np.errstate(all="ignore"):
        return function(*[columns[column] for column in rule.reads])


def apply_rule(rule: Rule, scalars: ScalarTable) -> None:
    """Evaluate `rule` in NumPy."""
    columns = _get_columns(scalars)
    for column, result in zip(rule.writes, _evaluate_rule(rule, scalars), strict=True):
        columns[column] = result
