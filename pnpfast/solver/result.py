"""What a solve returns."""

from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.layout import Array, Layout
from ..descent.status import StopReason, StopStatus
from ..descent.stopping import get_energy
from ..kernels.scalars import ScalarColumn
from ..problem.definition import Problem
from .statistics import SolveStatistics


@dataclass(frozen=True)
class Result:
    """The outcome of a solve, in the input's units.

    For a batch or a stack, the fields from `energy` to `stopped` gain a last axis of length B.

    Attributes:
        image: The reconstruction, float32, with the input's array type, layout and device.
        full: The same with its margin, under unknown boundaries.
        energy: E in float64, before the first step and after each.
        steps: The size t of each step: 0 once an image has stopped.
        iterations: The number of steps taken.
        noise: The noise's standard deviation, as given or estimated. Under photon noise, that at the background.
        model_error: What was allowed for the operator's error, on top of the noise.
        photons: The `PoissonGaussian` that was used, or None for Gaussian noise.
        stopped: Why the solve ended, in words.
        outliers: None, or a mask like `image` that is True where a pixel was excluded from the data term.
        psf: The PSF that `deblur` was given or estimated. None for other solves.

    Example:
        >>> result = pnpfast.deblur(np.eye(16), np.ones((3, 3)), method=pnpfast.Anneal(2))
        >>> result.image.shape, result.full.shape, result.energy.shape
        ((16, 16), (18, 18), (3,))
    """

    image: Array
    full: Array
    energy: Array
    steps: Array
    iterations: Any
    noise: Any
    model_error: Any
    photons: Any
    stopped: Any
    outliers: Array | None
    statistics: SolveStatistics = field(repr=False)
    psf: Any = field(default=None, repr=False)


def create_result(
    image: Array, full: Array, outliers: Array | None, statistics: SolveStatistics, layout: Layout
) -> Result:
    def convert_array(values: NDArray) -> Any:
        values = values if layout.is_batched else values[..., 0]
        return layout.to_user_array(torch.from_numpy(values)) if values.ndim else values.item()

    def convert_list(values: list[Any]) -> Any:
        return values if layout.is_batched else values[0]

    return Result(
        image=image,
        full=full,
        energy=convert_array(statistics.energy),
        steps=convert_array(statistics.steps),
        iterations=convert_array(statistics.iterations),
        noise=convert_array(statistics.noise),
        model_error=convert_array(statistics.model_error),
        photons=convert_list(statistics.photons),
        stopped=convert_list([status.describe() for status in statistics.statuses]),
        outliers=outliers,
        statistics=statistics,
    )


def extract_images(u: Tensor, problem: Problem, layout: Layout) -> tuple[Array, Array, Array | None]:
    """The solver's `u` as the user's array, without its margin and with it; and the mask of the outliers."""
    operator, outliers = problem.operator, problem.outliers
    restored = problem.to_user_units(operator.unfold_margins(u))
    if outliers and problem.padding_values is not None:
        (z, y, x), (depth, height, width) = operator.frame_offset, operator.frame_size
        restored[..., z : z + depth, y : y + height, x : x + width][outliers.padding] = problem.padding_values
    full = layout.to_user_array(layout.to_user_layout(restored))
    mask = layout.to_user_array(layout.to_user_layout(outliers.mask)) if outliers else None
    spans = zip("ZYX", operator.frame_offset, operator.frame_size, strict=True)
    frame = {axis: slice(start, start + length) for axis, start, length in spans if axis != "Z" or layout.is_volume}
    image = full[tuple(frame.get(axis, slice(None)) for axis in layout.axes)]
    return image.contiguous() if isinstance(image, Tensor) else image, full, mask


def _count_shortened_steps(scalars: Tensor) -> tuple[int, int] | None:
    """From one image's scalars after each step: how many of how many proposals were overruled, if most were."""
    is_shortened = (scalars[:, ScalarColumn.STEP] < 0.5) | (scalars[:, ScalarColumn.PROPOSAL_COEFFICIENT] == 0)
    shortened_count = int(is_shortened.sum())
    return (shortened_count, len(scalars)) if 2 * shortened_count > len(scalars) else None


def collect_statistics(
    history: list[Tensor],
    is_active: Tensor,
    problem: Problem,
    finished_reason: StopReason,
    active_reason: StopReason,
    expects_full_steps: bool,
) -> SolveStatistics:
    """Read the metrics from the device. `history` has the scalars before the first step and after each."""
    scalars = torch.stack(history).cpu()
    if not get_energy(scalars[0]).isfinite().all():
        raise ValueError(
            "the initial energy overflows float32: a pixel or a setting is too large for the image's data range. "
            "Mark no-data values as NaN, and give noise, data_range and start in the image's units"
        )
    masks = [model.images for model in problem.noise_models]
    columns = [problem.scale, problem.data.noise, problem.sigma, problem.measured_count, is_active, *masks]
    scale, noise, sigma, measured_count, is_active, *masks = torch.stack(columns).double().cpu()
    user_scale = scale * scale.new_tensor([problem.unit.get_size(index) for index in range(len(scale))])
    iterations = scalars[1:, :, ScalarColumn.ACTIVE].sum(0).long()
    scalars = scalars[: int(iterations.max()) + 1]
    start_fits_data = scalars[0, :, ScalarColumn.DATA_VALUE] <= measured_count * sigma**2
    excluded = problem.outliers.mask.flatten(1).sum(1).cpu() if problem.outliers else torch.zeros_like(iterations)
    statuses, photons = [], []
    for index, step_count in enumerate(iterations.tolist()):
        may_warn = expects_full_steps and not start_fits_data[index]
        shortened_steps = _count_shortened_steps(scalars[1 : step_count + 1, index]) if may_warn else None
        statuses.append(StopStatus(active_reason if is_active[index] else finished_reason, shortened_steps))
        model = next(model for model, mask in zip(problem.noise_models, masks, strict=True) if mask[index])
        photons.append(model.describe_image(index, problem.unit))
    return SolveStatistics(
        noise=(noise * user_scale).numpy(),
        model_error=((sigma**2 - noise**2).clamp(min=0).sqrt() * user_scale).numpy(),
        iterations=iterations.numpy(),
        statuses=statuses,
        steps=scalars[1:, :, ScalarColumn.STEP].numpy(),
        energy=(get_energy(scalars) * user_scale**2).numpy(),
        photons=photons,
        excluded=excluded.numpy(),
    )
