"""Solves within a memory budget: whole if that fits, else in tiles, and in smaller ones if the device runs out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.layout import Layout, as_tensor
from ..core.memory import HOST, MemoryBudget, create_budget, get_capacity, trim_heap
from ..descent.status import StopReason, StopStatus
from ..estimation.poisson_noise import PoissonGaussian
from ..operators import Operator
from ..solver.api import run_solve
from ..solver.options import SolveOptions
from ..solver.result import Result, create_result
from ..solver.statistics import SolveStatistics
from ..solver.workspace import release_memory
from .grid import Grid
from .holes import solve_around_holes
from .subproblems import Subproblem, TiledProblem, mark_unmeasured

MIN_VALUES_FOR_TRIM = 1 << 18
"""A smaller solve is too quick to trim the heap for."""


class Solution(NamedTuple):
    """Of one tile or batch, or of a whole tiled problem."""

    image: Any
    statistics: SolveStatistics
    outliers: Any  # None, or a mask; that of a tile covers its core


def merge_outliers(grid: Grid, masks: Sequence[NDArray | None]) -> NDArray | None:
    """The mask of the whole image, from those of the tiles' cores."""
    if all(mask is None for mask in masks):
        return None
    outliers = np.zeros(grid.result_shape, bool)
    for tile, mask in zip(grid.tiles, masks, strict=True):
        if mask is not None:
            outliers[grid.get_core(tile)] = mask
    return outliers


def merge_statistics(grid: Grid, tiles: Sequence[SolveStatistics]) -> SolveStatistics:
    """The statistics of a whole image from its tiles: energies are summed, and a step is the shortest taken."""
    image_count, step_count = grid.image_count, max(len(tile.steps) for tile in tiles)
    noise, model_error, iterations = np.zeros(image_count), np.zeros(image_count), np.zeros(image_count, int)
    energy, steps = np.zeros((step_count + 1, image_count)), np.full((step_count, image_count), np.nan)
    excluded = np.zeros(image_count, int)
    statuses: list[list[StopStatus]] = [[] for _ in range(image_count)]
    photons: list[PoissonGaussian | None] = [None] * image_count
    for index, tile in zip(grid.tiles, tiles, strict=True):
        images, taken_count = grid.get_image_indices(index), len(tile.steps)
        energy[:, images] += np.pad(tile.energy, ((0, step_count - taken_count), (0, 0)), "edge")
        steps[:taken_count, images] = np.fmin(steps[:taken_count, images], np.where(tile.steps > 0, tile.steps, np.nan))
        for merged, own in ((noise, tile.noise), (model_error, tile.model_error), (iterations, tile.iterations)):
            merged[images] = np.maximum(merged[images], own)
        excluded[images] += tile.excluded
        for image, status, model in zip(images, tile.statuses, tile.photons, strict=True):
            statuses[image].append(status)
            photons[image] = photons[image] or model
    worst = [max(candidates, key=lambda status: status.severity) for candidates in statuses]
    return SolveStatistics(noise, model_error, iterations, worst, np.nan_to_num(steps), energy, photons, excluded)


def _fill_unmeasured_tile(subproblem: Subproblem) -> Solution:
    sizes = zip(subproblem.options.axes or "", subproblem.f.shape, strict=True)
    shape = [length * subproblem.operator.factor if axis in "YX" else length for axis, length in sizes]
    zero, count, statuses = np.zeros(1), np.zeros(1, int), [StopStatus(StopReason.NO_DATA)]
    statistics = SolveStatistics(zero, zero, count, statuses, np.zeros((0, 1)), zero[None], [None], count)
    return Solution(np.full(shape, subproblem.fill_value, np.float32), statistics, None)


def solve_subproblem(subproblem: Subproblem) -> Solution:
    f, options = subproblem.f, subproblem.options
    weights = [] if options.weights is None else [np.asarray(options.weights)]
    if subproblem.fill_value is not None and np.isnan(mark_unmeasured(f, weights)).all():
        return _fill_unmeasured_tile(subproblem)
    if f.size > MIN_VALUES_FOR_TRIM:
        trim_heap()
    solve = partial(solve_within_budget, budget=MemoryBudget(inf, inf))
    arguments = f, subproblem.operator, options
    result = solve_around_holes(*arguments, solve) if subproblem.keeps_known else solve(*arguments)
    if result.outliers is None or subproblem.core is None:
        return Solution(result.image, result.statistics, result.outliers)
    outliers = result.outliers[subproblem.core]
    return Solution(result.image, replace(result.statistics, excluded=np.array([outliers.sum()])), outliers)


def solve_tiles(problem: TiledProblem) -> Solution:
    """Solve a whole problem, one tile after another."""
    grid, image, statistics, masks = problem.grid, np.zeros(problem.grid.result_shape, np.float32), [], []
    for tile in grid.tiles:
        solution = solve_subproblem(problem.create_subproblem(tile))
        image[grid.get_blended_region(tile)] += grid.apply_blend_weights(tile, solution.image)
        statistics.append(solution.statistics)
        masks.append(solution.outliers)
    return Solution(image, merge_statistics(grid, statistics), merge_outliers(grid, masks))


def _solve_on_grid(f: Any, operator: Operator, options: SolveOptions, grid: Grid, layout: Layout) -> Result:
    if 4 * prod(grid.result_shape) > get_capacity(HOST):
        raise ValueError(
            f"the result would have {prod(grid.result_shape):,} values, more than memory holds: "
            "pass a Dask array, to solve it in parts"
        )
    f = as_tensor(f.detach(), "the image", device=HOST).numpy() if isinstance(f, Tensor) else np.asanyarray(f)
    array, statistics, mask = solve_tiles(TiledProblem(f, operator, replace(options, device=grid.device), grid))
    image = layout.to_user_array(torch.from_numpy(array))
    outliers = None if mask is None else layout.to_user_array(torch.from_numpy(mask))
    return create_result(image, image, outliers, statistics, layout)


def solve_within_budget(
    f: Any, operator: Operator, options: SolveOptions, budget: MemoryBudget | float | None
) -> Result:
    """`budget` may be the user's `memory`."""
    layout = Layout.from_array(f, options.axes, operator.volume)
    device = options.get_device(layout)
    if not isinstance(budget, MemoryBudget):
        budget = create_budget(budget, device)
    while True:
        grid = Grid(layout.shape, layout.axes, operator, budget, device)
        if grid.cut_axes:
            return _solve_on_grid(f, operator, options, grid, layout)
        try:
            return run_solve(f, operator, options)
        except torch.OutOfMemoryError:
            budget = MemoryBudget(grid.peak_bytes / 2, grid.peak_bytes * 0.9)
        release_memory()  # only now that the exception no longer refers to the failed solve's arrays
