"""One solve as many: what each tile is given."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.layout import Layout, as_tensor, permute_axes
from ..core.memory import HOST, create_placeholder
from ..core.regions import Region, iterate_blocks, to_absolute, to_relative
from ..estimation.parameters import EstimationOptions, read_noise_levels
from ..estimation.poisson_noise import PoissonGaussian
from ..operators import Operator
from ..solver.options import SolveOptions
from .grid import Grid, TileIndex
from .holes import keeps_known_pixels
from .sampling import ImageSampler, RegionSample, SharedParameters

SAMPLE_BLOCK_SIZE = 2048
"""The side of the regions in which an image is sampled."""


@dataclass(frozen=True)
class Subproblem:
    """All that the solve of one tile or batch needs, so that it can be sent to any worker."""

    f: Any
    operator: Operator
    options: SolveOptions
    fill_value: float | None = None  # the result, if nothing in `f` is measured
    core: Region | None = None  # the part of `f` that belongs to no other tile, if the tiles overlap
    keeps_known: bool = False  # only the holes of the result are used


def mark_unmeasured(f: Any, weights: list[NDArray]) -> NDArray:
    """`f` as float32, with NaN where it is not finite or any of `weights` is zero."""
    f = as_tensor(f, "the image").numpy()
    known = reduce(np.logical_and, (w > 0 for w in weights), np.isfinite(f))
    return f if known.all() else np.where(known, f, np.float32(np.nan))


def _get_estimation_fields(options: EstimationOptions) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for field in fields(EstimationOptions)}


def _sample_region(sampler: ImageSampler, f: Any, weights: list[NDArray], axes: str, region: Region) -> RegionSample:
    values = permute_axes(mark_unmeasured(f, weights), axes, "CZYX")
    return sampler.sample_region(np.ascontiguousarray(values), region)


def _apply_stack_range[T: EstimationOptions](options: T, stack: SharedParameters | None) -> T:
    return options if stack is None else replace(options, data_range=stack.options.data_range)


def _estimate_parameters(
    sampler: ImageSampler, stack: SharedParameters | None, samples: list[RegionSample]
) -> SharedParameters:
    return replace(sampler, options=_apply_stack_range(sampler.options, stack)).estimate_shared_parameters(samples)


def _create_subproblem(
    template: Subproblem, f: Any, weights: list[NDArray], stack: SharedParameters | None, image: SharedParameters | None
) -> Subproblem:
    options = replace(_apply_stack_range(template.options, stack), weights=np.prod(weights, 0) if weights else None)
    if image is None:
        return replace(template, f=f, options=options, core=None)
    options = replace(options, **_get_estimation_fields(image.options))
    return replace(template, f=f, options=options, fill_value=image.fill_value)


class TiledProblem:
    """The subproblems of an image `f`, which is anything with a shape that can be sliced, on the tiles of `grid`.

    With a `window`, the grid covers only that region, but the whole image is sampled. `defer` wraps each function that
    reads pixels, as `dask.delayed` does.
    """

    def __init__(
        self,
        f: Any,
        operator: Operator,
        options: SolveOptions,
        grid: Grid,
        window: Region | None = None,
        defer: Callable[..., Any] = lambda function: function,
    ) -> None:
        self.f, self.grid, self._window, self._defer = f, grid, window, defer
        self._layout = Layout.from_array(create_placeholder(f.shape), grid.axes, operator.volume)
        self._options = replace(options, axes=grid.axes, weights=None)
        self._estimates: dict[tuple[int, ...], Any] = {}
        self._splits_images = bool(window or grid.cut_axes - set(grid.batch_axes))
        operator, known = operator.split_mask()
        self._operator = operator.with_boundary("unknown") if self._splits_images else operator
        self._weights = [
            self._layout.broadcast_to_user(array, name, HOST).numpy()
            for name, array in (("weights", options.weights), ("the mask", known))
            if array is not None
        ]

    def _create_template(self, tile: TileIndex) -> Subproblem:
        """A subproblem without data, with this tile's share of whatever has one value per image."""
        indices, image_count = self.grid.get_image_indices(tile), self._layout.image_count

        def select_levels(name: str, value: Any) -> Any:
            if isinstance(value, PoissonGaussian | None):
                return value
            levels = read_noise_levels(name, value, image_count, HOST).numpy()
            return float(levels[0]) if (levels == levels[0]).all() else levels[indices]

        noise, error = (
            select_levels("noise", self._options.noise),
            select_levels("model_error", self._options.model_error),
        )
        options = replace(self._options, noise=noise, model_error=error)
        core = to_relative(self.grid.get_core(tile), self.grid.get_window(tile))
        operator = self._operator.select_images(indices, image_count)
        return Subproblem(None, operator, options, core=core, keeps_known=keeps_known_pixels(operator, options))

    def _estimate_image(self, tile: TileIndex, fixed_axes: list[str], template: Subproblem, stack: Any = None) -> Any:
        """The `SharedParameters` of all the pixels that lie where the tile does along `fixed_axes`."""
        axes, sizes = self.grid.axes, self._layout.sizes | dict.fromkeys(fixed_axes, 1)
        fixed = {name: part for name, part in zip(axes, self.grid.get_core(tile), strict=True) if name in fixed_axes}
        key = tuple(part.start for part in fixed.values())
        if key not in self._estimates:
            info = template.options.describe_measurement(template.operator, self._layout.is_volume, stack_size=1)
            options = EstimationOptions(**_get_estimation_fields(template.options))
            sampler, samples = ImageSampler(tuple(sizes[name] for name in "CZYX"), options, info), []
            plane_values = sizes["C"] * min(sizes["Y"], SAMPLE_BLOCK_SIZE) * min(sizes["X"], SAMPLE_BLOCK_SIZE)
            depth = max(1, SAMPLE_BLOCK_SIZE**2 // plane_values)
            for region in iterate_blocks(sampler.shape, (sizes["C"], depth, SAMPLE_BLOCK_SIZE, SAMPLE_BLOCK_SIZE)):
                slices = dict(zip("CZYX", region, strict=True)) | fixed
                index = tuple(slices[name] for name in axes)
                weights = [w[index] for w in self._weights]
                samples.append(self._defer(_sample_region)(sampler, self.f[index], weights, axes, region))
            self._estimates[key] = self._defer(_estimate_parameters)(sampler, stack, samples)
        return self._estimates[key]

    def estimate_shared_parameters(self, tile: TileIndex) -> tuple[Any, Any]:
        """What a tile cannot estimate alone, or None: the range of a stack that is cut, and all of an image that is."""
        template, batch_axes, stack = self._create_template(tile), self.grid.batch_axes, None
        if "Z" in batch_axes and "Z" in self.grid.cut_axes and template.options.data_range is None:
            range_only = replace(template, options=replace(template.options, noise=0, model_error=0))
            stack = self._estimate_image(tile, [name for name in batch_axes if name != "Z"], range_only)
        return stack, self._estimate_image(tile, batch_axes, template, stack) if self._splits_images else None

    def create_subproblem(self, tile: TileIndex, f: Any = None) -> Any:
        """A tile's `Subproblem`, deferred. If `f` is given, the tile's data are read from it."""
        window = self.grid.get_window(tile)
        if self._window:
            window = to_absolute(window, self._window)
        estimates, weights = self.estimate_shared_parameters(tile), [w[window] for w in self._weights]
        data, template = (self.f if f is None else f)[window], self._create_template(tile)
        template = replace(template, operator=template.operator.select_region(window, self.f.shape, self.grid.axes))
        return self._defer(_create_subproblem)(template, data, weights, *estimates)
