"""The Triton backend, for CUDA. It chooses the tiles and launches the kernels.

`interface.Backend` documents its functions.
"""

from functools import cache
from math import ceil
from typing import Any

import torch
import triton
from torch import Tensor

from ..interface import DataTerm, Geometry, MultiplicativeTerms
from ..line_search import Rule, bind_library
from ..scalars import REGULARIZER_CHANGE_COLUMNS, ScalarTable, count_tiles
from . import band_tables, banded, launch, regularizer, scalar_kernels, update
from .band_tables import MAX_UNROLL, STRIP_ROWS, Tables

prepare_tables = band_tables.prepare_tables

# The constexpr arguments and compiler options of each kernel.
ELEMENTWISE_TILE = {"BLOCK": 2048, "num_warps": 8}
REDUCTION_TILE = {"BLOCK": 8192, "num_warps": 16}
GRADIENT_TILE = {"ROWS": 8, "COLUMNS": 128, "num_warps": 4}
TRIAL_STEP_TILE = {"ROWS": 8, "COLUMNS": 128, "num_warps": 4}
SELECTION_TILE = {"ROWS": 8, "COLUMNS": 128, "UNROLL": 0, "num_warps": 4}
STENCIL_TILE = {"ROWS": STRIP_ROWS, "COLUMNS": 128, "UNROLL": MAX_UNROLL, "num_warps": 4, "maxnreg": 128}

# From this many loads per input row on, a stencil leaves no registers for unrolling.
_WIDE_STENCIL_LOADS = 13
_WIDE_STENCIL_OPTIONS = {"UNROLL": 1, "maxnreg": 255}


def _reduce_partial_sums(scalars: ScalarTable, tile_count: int, columns: tuple[int, ...]) -> None:
    """Add the partial sums of the preceding kernel, and store them in `columns`, which must be consecutive."""
    program_count = len(scalars.values) * len(columns)
    arguments = (scalars.partials, scalars.values, tile_count, int(columns[0]), len(columns))
    launch.launch_kernel(scalar_kernels.reduce_partial_sums, program_count, *arguments, **REDUCTION_TILE)


def _apply_bands(
    tables: Tables, source: Tensor, source_weights: Tensor | None, out: Tensor, data_term: DataTerm | None
) -> None:
    tile = SELECTION_TILE if tables.is_selection else STENCIL_TILE
    loads_per_row = tables.tap_count * (1 if source_weights is None else 2)
    if loads_per_row >= _WIDE_STENCIL_LOADS:
        tile = tile | _WIDE_STENCIL_OPTIONS
    tile_count = count_tiles(out, tile["ROWS"], tile["COLUMNS"])
    image_count, channels, depth, height, width = out.shape
    r, w, scalars = data_term or (None, None, None)
    partials = None if scalars is None else scalars.partials
    arrays = (source, source_weights, out, r, w, partials, *tables.arrays)
    sizes = (*tables.sizes, channels * depth, *source.shape[2:], depth, height, width)
    launch.launch_kernel(banded.apply_bands, image_count * tile_count, *arrays, *sizes, TAPS=tables.tap_count, **tile)
    if scalars is not None:
        _reduce_partial_sums(scalars, tile_count, banded.FORWARD_SUM_COLUMNS)


def _launch_regularizer_kernel(
    kernel: Any,
    tile: dict[str, int],
    arrays: tuple[Tensor, ...],
    geometry: Geometry,
    scalars: ScalarTable,
    sum_columns: tuple[int, ...],
) -> None:
    image_count, channels, depth, height, width = arrays[0].shape
    tile_count = count_tiles(arrays[0], tile["ROWS"], tile["COLUMNS"])
    sizes = (channels * depth, depth, height, width)
    arguments = (*arrays, scalars.values, scalars.partials, *sizes, *geometry.inverse_spacing)
    launch.launch_kernel(
        kernel, image_count * tile_count, *arguments, IS_VOLUME=depth > 1, HAS_FLOOR=geometry.has_floor, **tile
    )
    _reduce_partial_sums(scalars, tile_count, sum_columns)


def _launch_elementwise_kernel(
    kernel: Any,
    arrays: tuple[Tensor | None, ...],
    sizes: tuple[int, ...],
    scalars: ScalarTable,
    sum_columns: tuple[int, ...],
) -> None:
    """`sizes` are the numbers of elements per image that `kernel` takes."""
    tile_count = ceil(max(sizes) / ELEMENTWISE_TILE["BLOCK"])
    arguments = (*arrays, scalars.values, scalars.partials, *sizes, tile_count)
    launch.launch_kernel(kernel, len(scalars.values) * tile_count, *arguments, **ELEMENTWISE_TILE)
    _reduce_partial_sums(scalars, tile_count, sum_columns)


@cache
def _build_rule_options(rule: Rule) -> dict[str, Any]:
    return {
        "FUNCTION": triton.jit(bind_library(rule, triton.language)),
        "READS": tuple(map(int, rule.reads)),
        "WRITES": tuple(map(int, rule.writes)),
    }


def supports_device(device: torch.device) -> bool:
    """Return whether `device` is a CUDA device. Triton's interpreter runs on any device."""
    return device.type == "cuda" or triton.knobs.runtime.interpret


def forward(tables: Tables, d: Tensor, out: Tensor, data_term: DataTerm | None) -> None:
    """Set out = Ad. With a `data_term`, write DATA_SLOPE and DATA_CURVATURE."""
    _apply_bands(tables, d, None, out, data_term)


def adjoint(tables: Tables, r: Tensor, w: Tensor | None, out: Tensor) -> None:
    """Set out = Aᵀψ(r, w), given the tables of Aᵀ."""
    _apply_bands(tables, r, w, out, None)


def add_regularizer_gradient(u: Tensor, g: Tensor, p: Tensor, geometry: Geometry, scalars: ScalarTable) -> None:
    """Add ∇R(u) to g. Write REGULARIZER_VALUE, GG, PG and PP."""
    kernel = regularizer.add_regularizer_gradient
    _launch_regularizer_kernel(kernel, GRADIENT_TILE, (u, g, p), geometry, scalars, regularizer.GRADIENT_SUM_COLUMNS)


def evaluate_trial_steps(u: Tensor, d: Tensor, geometry: Geometry, scalars: ScalarTable) -> None:
    """Write R(u − t·d) − R(u) for every trial step t, in one pass."""
    kernel = regularizer.evaluate_trial_steps
    _launch_regularizer_kernel(kernel, TRIAL_STEP_TILE, (u, d), geometry, scalars, REGULARIZER_CHANGE_COLUMNS)


def project_direction(d: Tensor, g: Tensor, scalars: ScalarTable) -> None:
    """Set d = PROPOSAL_COEFFICIENT·d + GRADIENT_COEFFICIENT·g. Write DG and DD."""
    image_size = d.numel() // len(d)
    _launch_elementwise_kernel(update.project_direction, (d, g), (image_size,), scalars, update.DIRECTION_SUM_COLUMNS)


def apply_step(u: Tensor, d: Tensor, ad: Tensor, data_term: DataTerm) -> None:
    """Subtract STEP·d from u and STEP·ad from the residual. Write DATA_VALUE."""
    r, w, scalars = data_term
    sizes = (u.numel() // len(u), r.numel() // len(r))
    _launch_elementwise_kernel(update.apply_step, (u, d, r, ad, w), sizes, scalars, update.STEP_SUM_COLUMNS)


def update_multiplicatively(
    x: Tensor, y: Tensor, gradient: Tensor, terms: MultiplicativeTerms, momentum: float
) -> tuple[Tensor, Tensor]:
    """Overwrite x with the next iterate and y with its extrapolation, and return them."""
    image_size = x.numel() // len(x)
    tile_count = ceil(image_size / ELEMENTWISE_TILE["BLOCK"])
    arguments = (x, y, gradient, *terms, momentum, image_size, tile_count)
    launch.launch_kernel(update.update_multiplicatively, len(x) * tile_count, *arguments, **ELEMENTWISE_TILE)
    return x, y


def apply_rule(rule: Rule, scalars: ScalarTable) -> None:
    """Evaluate `rule` in a kernel, which is compiled on first use."""
    image_count = len(scalars.values)
    launch.launch_kernel(
        scalar_kernels.apply_rule, image_count, scalars.values, **_build_rule_options(rule), num_warps=1
    )
