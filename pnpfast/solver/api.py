"""`solve` and `Solver`: from the user's arrays and keywords to the loop, and back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import torch
from torch import Tensor

from ..core.layout import SOLVER_AXES, Array, Layout, as_tensor
from ..denoisers import Denoiser, builtin_denoiser
from ..descent.regularizer import HuberTV, create_geometry
from ..descent.status import StopReason
from ..estimation.initialization import pad_with_edges
from ..kernels import select_backend
from ..kernels.scalars import ScalarColumn
from ..methods.plane_denoiser import Denoise
from ..operators.base import Operator, is_linear_operator
from ..operators.bound import BoundOperator, ExecutionContext
from ..operators.user import UserOperator
from ..problem.builder import build_problem
from ..problem.definition import Problem
from . import cuda_graph
from .loop import SolverLoop, StepConfiguration
from .memory_model import validate_solve_size
from .options import SolveKeywords, SolveOptions
from .result import Result, collect_statistics, create_result, extract_images
from .workspace import WorkspaceCache, acquire_workspace, get_thread_cache


class _Measurement(NamedTuple):
    f: Tensor
    weights: Tensor | None
    layout: Layout
    context: ExecutionContext


class _Progress(NamedTuple):
    """The solve after a step, or at its end."""

    create_result: Callable[[StopReason], Result]  # takes the reason for the images that are still active
    reason: StopReason


def _validate_operator(operator: Any) -> None:
    if not is_linear_operator(operator):
        raise ValueError("the operator needs `forward` and `adjoint`: for a PSF, pass Blur(psf)")


def _read_measurement(f: Array, operator: Any, options: SolveOptions) -> _Measurement:
    """Move the data and their weights to the solver's device and layout."""
    builtin = operator if isinstance(operator, Operator) else None
    layout = Layout.from_array(f, options.axes, getattr(operator, "volume", False))
    device = options.get_device(layout)
    validate_solve_size([layout.sizes[axis] for axis in SOLVER_AXES], builtin.factor if builtin else 1, device)
    data = layout.to_solver_layout(as_tensor(f, "the image", device=device).detach())
    if builtin and builtin.channel_count > data.shape[1] == 1:
        layout, data = layout.with_channels(builtin.channel_count), data.expand(-1, builtin.channel_count, -1, -1, -1)
    context = ExecutionContext(tuple(data.shape), select_backend(options.backend, device), device)
    weights = builtin.create_weights(layout, context) if builtin else None
    if options.weights is not None:
        user_weights = layout.broadcast_to_solver(options.weights, "weights", context.data_shape, device)
        weights = user_weights * (1 if weights is None else weights)
    return _Measurement(data.contiguous(), weights, layout, context)


def _read_start(start: Any, problem: Problem, layout: Layout) -> Tensor:
    """The user's start, with or without its margin, on the solver's scale."""
    operator, device = problem.operator, problem.operator.context.device
    try:
        u = layout.broadcast_to_solver(start, "start", operator.full_shape, device)
        u = u[tuple(map(slice, operator.image_shape))]
    except ValueError:
        u = layout.broadcast_to_solver(start, "start", (*operator.image_shape[:2], *operator.frame_size), device)
        u = pad_with_edges(u, operator.frame_offset, operator.image_shape[2:])
    if not u.isfinite().all():
        raise ValueError("start must be finite everywhere")
    return problem.from_user_units(u)


def _select_denoiser(options: SolveOptions) -> Denoise | None:
    if not options.get_method().uses_denoiser:
        return None
    denoiser = options.denoiser if callable(options.denoiser) else builtin_denoiser()
    return denoiser.unfused if options.backend == "torch" and isinstance(denoiser, Denoiser) else denoiser


@contextmanager
def _bind_operator(
    operator: Any, context: ExecutionContext, is_volume: bool, cache: WorkspaceCache | None
) -> Iterator[tuple[BoundOperator, WorkspaceCache | None]]:
    """The bound operator, and the cache for the rest of the solve. Without a `cache`, a GPU uses the thread's."""
    if not isinstance(operator, Operator):
        yield UserOperator(context, operator, is_volume), None
        return
    if cache is None and cuda_graph.should_capture(context, operator.factor):
        cache = get_thread_cache()
    bind = partial(operator.bind, context, share_margins=True)
    with acquire_workspace(cache, "operator", (operator.cache_key, context), bind) as bound:
        yield bound, cache


@torch.inference_mode(False)
@torch.no_grad()
def _iterate_solve(f: Array, operator: Any, options: SolveOptions, cache: WorkspaceCache | None) -> Iterator[_Progress]:
    """Yield after each step, and once more with the reason for which the solve ended."""
    method, denoiser = options.get_method(), _select_denoiser(options)
    data, weights, layout, context = _read_measurement(f, operator, options)
    info = options.describe_measurement(operator, layout.is_volume, layout.stack_size)
    with _bind_operator(operator, context, layout.is_volume, cache) as (bound, cache):
        problem = build_problem(data, weights, bound, options, info)
    del data, weights
    if options.regularizer is None and options.stop in ("auto", None):  # both refer to the unadjusted weights
        problem = method.adjust_problem(problem)

    schedule = method.create_schedule(problem, denoiser.schedules if isinstance(denoiser, Denoiser) else {})
    geometry = create_geometry(options.spacing, problem.data.floor is not None, layout.is_volume)
    has_weights = problem.data.weights is not None or problem.data.saturated is not None
    configuration = StepConfiguration(
        bound, method, denoiser, geometry, has_weights, options.safeguard, schedule.options
    )
    rule = method.stop if isinstance(options.stop, str) else options.stop
    step_count, final_reason = options.max_iterations, StopReason.MAX_ITERATIONS
    if options.stop == "auto" and rule is None and len(schedule.rows) <= step_count:
        step_count, final_reason = len(schedule.rows), StopReason.SCHEDULE_COMPLETE

    with acquire_workspace(cache, "loop", configuration, partial(SolverLoop, configuration, schedule)) as loop:
        state = loop.state
        start = None if options.start is None else _read_start(options.start, problem, layout)
        loop.load_problem(problem, options.regularizer or HuberTV(), start)
        # The state has copies of the large arrays, so the problem's own can be freed.
        problem = replace(problem, data=replace(problem.data, f=state.f, weights=None, saturated=None, guess=state.u))
        history = [state.scalars.values.clone()]

        def create_current_result(active_reason: StopReason) -> Result:
            is_active, finished_reason = (
                state.scalars[ScalarColumn.ACTIVE],
                rule.reason if rule else StopReason.SCHEDULE_COMPLETE,
            )
            reasons = finished_reason, active_reason
            statistics = collect_statistics(history, is_active, problem, *reasons, method.expects_full_steps)
            return create_result(*extract_images(state.u, problem, layout), statistics, layout)

        for scalars in loop.run_steps(problem, schedule, rule, step_count, options.stop == "auto"):
            history.append(scalars)
            yield _Progress(create_current_result, StopReason.RUNNING)
        yield _Progress(create_current_result, final_reason)


def run_solve(f: Array, operator: Any, options: SolveOptions, cache: WorkspaceCache | None = None) -> Result:
    """`solve`, with its keywords as `options`. Workspaces are kept in `cache`."""
    for create_current_result, reason in _iterate_solve(f, operator, options, cache):
        if reason is not StopReason.RUNNING:
            result = create_current_result(reason)  # the loop has to end, so that the workspace returns to its cache
        elif options.callback:
            try:
                options.callback(create_current_result(reason))
            except StopIteration:
                return create_current_result(StopReason.CANCELLED)
    return result


def solve(f: Array, operator: Any, **options: Unpack[SolveKeywords]) -> Result:
    """Find u with A u ≈ f, by steps that each lower E(u) = ½ Σ w (Au − f)² + Huber-TV(u), whatever the denoiser does.

    Intensities, in the keywords and in the result, are in the units of `f`.

    Args:
        f: The data: a NumPy array (H, W), (H, W, C ≤ 4) or (Z, H, W), or a tensor (H, W), (C, H, W), (B, C, H, W) or
            (B, C, Z, H, W), of any real dtype. NaN, an infinity or a masked entry marks an unmeasured pixel.
        operator: `Blur`, `Downsample`, `Mask`, `Bayer`, a composition by `@`, or an
            object with `forward` and `adjoint`.
        method: `Anneal()` by default; or `Prox`, `Conv`, `GradientDescent` or `Variational`.
        denoiser: A callable `denoiser(x, sigma)`; None for the built-in prior; or "none", which selects `Variational`.
        regularizer: `HuberTV(weight, epsilon)`. What is left out follows from the noise and the range.
        noise: The standard deviation, one per image, or a `PoissonGaussian`. Estimated by default.
        model_error: What to allow on top for an inexact PSF. By default 0 if `noise` is given, else estimated.
        weights: Each pixel's weight in the data term; 0 is unmeasured.
        saturation: The level from which pixels are only lower bounds; "auto" detects it for a blur; None is off.
        floor: Values under it are penalised.
        spacing: The pixel size along (y, x), or (z, y, x) for a volume, for the regulariser.
        data_range: The (low, high) that becomes 0 and 1 for the denoiser. Estimated by default.
        outliers: "auto" excludes hot and dead pixels, cosmic rays and padding from the data of a blur; None is off.
        start: An image, with or without its margin, or a number. By default the constant that fits best.
        stop: "auto" for the method's own rule; `Discrepancy(beta)`; or None, to run `max_iterations`.
        max_iterations: Caps every rule; 500 by default.
        safeguard: False takes every proposal in full, and can diverge.
        axes: The axes of `f`, as letters of "BCZYX".
        device: Where to compute. By default a tensor's own device, and for NumPy a GPU if there is one.
        backend: "auto", "native" (CPU), "triton" (CUDA) or "torch", the slow reference.
        callback: Receives a `Result` after each step, and may raise StopIteration.

    Returns:
        A `Result`, whose `image` is float32 and is never clipped or rescaled.

    Raises:
        ValueError: If an argument is invalid, or the solve would not fit the device.

    Example:
        >>> operator = pnpfast.Mask(np.eye(16) == 0) @ pnpfast.Blur(np.ones((3, 3)))
        >>> pnpfast.solve(np.ones((16, 16)), operator, noise=0.01).image.shape
        (16, 16)
    """
    _validate_operator(operator)
    return run_solve(f, operator, SolveOptions(**options))


@dataclass(frozen=True, eq=False)
class Solver(SolveOptions):
    """A prepared `solve`, which keeps its tables and buffers from one image to the next of the same shape.

    Threads may share it, and it can be pickled. It never cuts an image into tiles.

    Args:
        operator: As for `solve`, whose keywords it also takes.

    Raises:
        ValueError: If an argument is invalid.

    Example:
        >>> solver = pnpfast.Solver(pnpfast.Blur(np.ones((3, 3))), noise=0.01)
        >>> results = [solver(frame) for frame in np.ones((2, 16, 16))]
    """

    operator: Any
    _cache: WorkspaceCache = field(default_factory=dict, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        _validate_operator(self.operator)
        super().__post_init__()

    def __getstate__(self) -> dict[str, Any]:
        """Exclude the cached tables, buffers and CUDA graph, which the copy rebuilds on its first call."""
        return vars(self) | {"_cache": {}}

    def __call__(self, f: Array, **changes: Unpack[SolveKeywords]) -> Result:
        """Solve for the data `f`. `changes` are keywords that differ for this image."""
        solver = replace(self, **changes)
        return run_solve(f, solver.operator, solver, self._cache)

    def steps(self, f: Array, **changes: Unpack[SolveKeywords]) -> Iterator[Result]:
        """Yield the result after each step. To cancel, stop iterating."""
        solver = replace(self, **changes)
        progress = _iterate_solve(f, solver.operator, solver, self._cache)
        return (create(reason) for create, reason in progress if reason is StopReason.RUNNING)
