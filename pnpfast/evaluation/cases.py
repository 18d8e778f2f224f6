"""Test cases: a ground-truth image with a reproducibly degraded measurement of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.memory import HOST
from ..core.validation import validate_number
from ..kernels import select_backend
from ..operators import Filter, Mask, Operator
from ..operators.bound import ExecutionContext
from .metrics import SSIM_WINDOW

MAX_CHANNELS = 4

Seed = int | Sequence[int]


@dataclass(frozen=True, eq=False)
class Case:
    """One problem, and how its result is scored. Intensities are on the 0 to 1 scale.

    Attributes:
        truth: The reference, (H, W) or (H, W, C), with the shape of a result.
        measurement: The solver's input.
        operator: The degradation, as the solver receives it.
        noise: The standard deviation that the solver receives, or None to estimate it.
        border: The width in pixels of the border that is excluded from the scores.
        clips_result: Whether a result is clipped to 0 to 1 before it is scored.
    """

    truth: NDArray
    measurement: NDArray
    operator: Operator
    noise: float | None
    border: int = 0
    clips_result: bool = True


def _validate_truth(truth: NDArray) -> None:
    if not (truth.ndim == 2 or (truth.ndim == 3 and truth.shape[2] <= MAX_CHANNELS)):
        raise ValueError(f"the ground truth has shape {truth.shape}; expected (H, W) or (H, W, C ≤ {MAX_CHANNELS})")
    if not np.isfinite(truth).all():
        raise ValueError("the ground truth has NaN or infinite values; expected a finite value at every pixel")


def _crop_to_operator(truth: NDArray, operator: Operator) -> tuple[NDArray, NDArray]:
    """Return the largest top left part of `truth` that `operator` accepts, and the part of that which a result has."""
    if operator.volume:
        raise ValueError(f"the PSF has shape {operator.kernel_shape}; expected a 2-D PSF")
    factor = operator.factor
    has_margin = isinstance(operator, Filter) and operator.boundary == "unknown"
    margins = np.subtract(operator.kernel_shape[1:], factor) * has_margin
    data_size = (truth.shape[:2] - margins) // factor
    height, width = data_size * factor
    if min(height, width) < SSIM_WINDOW:
        min_size = margins + -(-SSIM_WINDOW // factor) * factor
        raise ValueError(
            f"the ground truth has size {list(truth.shape[:2])}; this degradation needs at least {min_size.tolist()}"
        )
    data_shape = (1, np.atleast_3d(truth).shape[2], 1, *data_size.tolist())
    _, top, left = operator.bind(ExecutionContext(data_shape, select_backend("torch", HOST), HOST)).frame_offset
    scene = truth[: height + margins[0], : width + margins[1]]
    return scene, scene[top : top + height, left : left + width]


def simulate_case(truth: ArrayLike, operator: Operator, noise: float, seed: Seed = 0) -> Case:
    """Apply `operator` to `truth`, and add Gaussian noise. The measurement is neither clipped nor quantised.

    Rows and columns beyond a multiple of the operator's factor are dropped. With unknown boundaries the outer pixels of
    `truth` are the scene past the frame, so the case's own truth is smaller by the kernel's margin.

    Args:
        truth: (H, W) or (H, W, C ≤ 4), on the 0 to 1 scale.
        operator: A `Blur`, `Downsample` or `Mask`.
        noise: The standard deviation, on the same scale.
        seed: Of the noise.

    Raises:
        ValueError: If `truth` has another shape, is too small or is not finite, or `noise` is negative.

    Example:
        >>> case = simulate_case(np.eye(33), pnpfast.Downsample(2), noise=0.01)
        >>> case.truth.shape, case.measurement.shape
        ((32, 32), (16, 16))
    """
    truth = np.asarray(truth, np.float64)
    _validate_truth(truth)
    noise = validate_number("noise", noise)
    scene, frame = _crop_to_operator(truth, operator)
    clean = np.asarray(operator.forward(scene))
    measurement = clean + noise * np.random.default_rng(seed).normal(size=clean.shape)
    if isinstance(operator, Mask):
        measurement = np.asarray(operator.forward(measurement))  # missing pixels stay zero
    return Case(frame, measurement, operator, noise)


def create_random_mask(size: tuple[int, int], missing_fraction: float, seed: Seed = 0) -> Mask:
    """Return a mask of `size` (H, W) in which each pixel is missing with probability `missing_fraction`.

    Raises:
        ValueError: If `missing_fraction` is not from 0 to 1.

    Example:
        >>> create_random_mask((8, 8), 0.5).known.shape
        torch.Size([8, 8])
    """
    missing_fraction = validate_number("missing_fraction", missing_fraction, maximum=1)
    return Mask(np.random.default_rng(seed).random(size) < 1 - missing_fraction)
