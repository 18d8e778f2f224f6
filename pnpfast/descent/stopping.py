"""Rules that end an image's solve. Each reads the scalars of the last few steps, and answers on the device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ..core.validation import validate_number
from ..kernels.scalars import ScalarColumn
from ..problem.definition import Problem
from .status import StopReason

HISTORY_STEPS = 6
"""A rule sees the scalars after each of this many steps, and before them."""


def get_energy(scalars: Tensor) -> Tensor:
    """E = H + R, from the values of a scalar table."""
    return scalars[..., ScalarColumn.DATA_VALUE] + scalars[..., ScalarColumn.NEW_REGULARIZER_VALUE]


def _get_data_change(earlier: Tensor, later: Tensor) -> Tensor:
    return (later - earlier)[:, ScalarColumn.DATA_VALUE].abs()


class StopRule(ABC):
    reason: ClassVar[StopReason]

    @abstractmethod
    def should_stop(self, history: Sequence[Tensor], problem: Problem) -> Tensor:
        """Which images end, (B,)."""

    def should_revert(self, history: Sequence[Tensor], problem: Problem) -> Tensor | None:
        """Which images undo their last step, and end."""
        return None


@dataclass(frozen=True)
class Discrepancy(StopRule):
    """The paper's rule, as the `stop` of a solve: end once H(u) ≤ β · ½ m σ², for m measured pixels.

    Args:
        beta: β > 0. The true image would have β = 1.

    Raises:
        ValueError: If `beta` is not positive.

    Example:
        >>> options = {"method": pnpfast.GradientDescent(), "stop": pnpfast.Discrepancy(0.9), "noise": 0.2}
        >>> pnpfast.deblur(np.eye(16), np.ones((3, 3)), **options).stopped
        'the residual fell to the noise level'
    """

    beta: float = 0.9
    reason = StopReason.DISCREPANCY

    def __post_init__(self) -> None:
        validate_number("beta", self.beta, exclusive=True)

    def should_stop(self, history: Sequence[Tensor], problem: Problem) -> Tensor:
        return history[-1][:, ScalarColumn.DATA_VALUE] <= self.beta / 2 * problem.measured_count * problem.sigma**2


@dataclass(frozen=True)
class RelativeTolerance(StopRule):
    """Stop once E, and H, which can oscillate while E falls, change by less than this fraction of E in four steps."""

    tolerance: float
    reason = StopReason.CONVERGED

    def should_stop(self, history: Sequence[Tensor], problem: Problem) -> Tensor:
        step_count = min(len(history) - 1, 4)
        earlier, latest = history[-1 - step_count], history[-1]
        change = torch.maximum((get_energy(latest) - get_energy(earlier)).abs(), _get_data_change(earlier, latest))
        return change <= self.tolerance * step_count / 4 * get_energy(latest)


@dataclass(frozen=True)
class SlowProgress(StopRule):
    """Stop once E falls by under 1.8% in HISTORY_STEPS, but not on a step that moves H much: that brings in noise."""

    reason = StopReason.CONVERGED

    def should_stop(self, history: Sequence[Tensor], problem: Problem) -> Tensor:
        energy = get_energy(history[-1])
        is_slow = get_energy(history[0]) - energy <= 0.018 * energy
        is_steady = _get_data_change(history[-2], history[-1]) <= 0.002 * energy
        return is_slow & is_steady & (len(history) > HISTORY_STEPS)


@dataclass(frozen=True)
class AscentDetection(RelativeTolerance):
    """Also stop before a proposal that is over 120° from g, once the data are explained.

    From there on the safeguard moves the image from the denoiser's choice to the minimum of E, and quality falls.
    """

    reason = StopReason.CONVERGED_OR_ASCENT

    def should_revert(self, history: Sequence[Tensor], problem: Problem) -> Tensor:
        scalars = history[-1]
        norm_product = (scalars[:, ScalarColumn.GG] * scalars[:, ScalarColumn.PP]).sqrt()
        is_ascent = scalars[:, ScalarColumn.PG] < -0.5 * norm_product
        return is_ascent & Discrepancy(1).should_stop(history, problem)
