"""A solve as a Dask graph."""

from dataclasses import fields
from math import inf
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from ..core.layout import Layout
from ..core.memory import DEFAULT_BUDGET_BYTES, HOST, MemoryBudget, create_placeholder
from ..core.regions import Region, to_relative
from ..operators import Operator
from ..solver.options import SolveOptions
from ..solver.result import Result, create_result
from ..solver.statistics import SolveStatistics
from .dask_graphs import assemble_array, clone_array, defer_call, is_persisted, to_graph_array
from .eager import Solution, merge_outliers, merge_statistics, solve_subproblem
from .grid import Grid, TileIndex, blend_tiles
from .known_pixels import copy_known_pixels
from .subproblems import Subproblem, TiledProblem


def _solve_tile(grid: Grid, tile: TileIndex, subproblem: Subproblem) -> Solution:
    solution = solve_subproblem(subproblem)
    return solution._replace(image=grid.apply_blend_weights(tile, solution.image))


def _blend_around_known_pixels(
    core: Region, contributions: list[tuple[Region, NDArray]], window: Region, subproblem: Subproblem
) -> NDArray:
    """Blend the `core` of an inpainted tile, and copy in the known pixels of `subproblem`, which covers `window`."""
    block, index, options = blend_tiles(core, contributions), to_relative(core, window), subproblem.options
    weights = [] if options.weights is None else [options.weights[index]]
    copy_known_pixels(block, subproblem.f[index], weights, options.saturation)
    return block


def _summarize_tiles(grid: Grid, layout: Layout, tiles: list[SolveStatistics]) -> Result:
    """A result without an image."""
    return create_result(np.empty(0), np.empty(0), None, merge_statistics(grid, tiles), layout)


def solve_lazily(
    f: da.Array, operator: Operator, options: SolveOptions, memory: float | None, keep_known: bool
) -> Result:
    """The image is a Dask array with a chunk for each tile, and the other fields are delayed.

    With `keep_known`, measured pixels are copied from `f` to the image.
    """
    if np.isnan(f.shape).any():
        raise ValueError("the Dask array's shape is unknown: call its compute_chunk_sizes first")
    f = to_graph_array(f)
    layout = Layout.from_array(create_placeholder(f.shape), options.axes, operator.volume)
    budget = MemoryBudget(DEFAULT_BUDGET_BYTES["cpu"], inf) if memory is None else MemoryBudget(memory, memory)
    grid = Grid(f.shape, layout.axes, operator, budget, HOST)
    # Sampling reads its own copy, and tiles are read only after it. Otherwise Dask would hold every chunk meanwhile.
    is_held = is_persisted(f)
    problem = TiledProblem(f if is_held else clone_array(f), operator, options, grid, defer=defer_call)
    estimates = [x for tile in grid.tiles for x in problem.estimate_shared_parameters(tile) if x is not None]
    tile_source = clone_array(f, after=delayed(len)(estimates)) if estimates and not is_held else f
    delayed_grid = delayed(grid, traverse=False)
    subproblems = {tile: problem.create_subproblem(tile, tile_source) for tile in grid.tiles}
    outcomes = {tile: delayed(_solve_tile)(delayed_grid, tile, subproblem) for tile, subproblem in subproblems.items()}
    weighted_images = {tile: outcome.image for tile, outcome in outcomes.items()}
    blocks = {}
    for tile in grid.tiles:
        core = grid.to_result_region(grid.get_core(tile))
        others = grid.find_contributing_tiles(core)
        contributions = [(grid.get_blended_region(other), weighted_images[other]) for other in others]
        if keep_known:
            window = grid.get_window(tile)
            blocks[tile] = delayed(_blend_around_known_pixels)(core, contributions, window, subproblems[tile])
        else:
            blocks[tile] = delayed(blend_tiles)(core, contributions)
    chunks = [
        [factor * (span.core.stop - span.core.start) for span in spans]
        for factor, spans in zip(grid.factors, grid.spans, strict=True)
    ]
    # The graph keeps only the names of persisted chunks, which the cluster would drop once the caller lets go of `f`.
    image = assemble_array(blocks, chunks, f.dask)
    summary = delayed(_summarize_tiles)(delayed_grid, layout, [outcome.statistics for outcome in outcomes.values()])

    outliers = delayed(merge_outliers)(delayed_grid, [outcome.outliers for outcome in outcomes.values()])

    def get_field(name: str) -> Any:
        if name in ("image", "full"):
            return image
        value = outliers if name == "outliers" else getattr(summary, name)
        return Delayed(value.key, HighLevelGraph.merge(value.dask, f.dask))

    return Result(*(get_field(field.name) for field in fields(Result) if field.name != "psf"))
