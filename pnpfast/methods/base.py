"""The interface of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..core.validation import validate_number
from ..descent.safeguard import SolverState
from ..descent.stopping import StopRule
from ..noise_models import NoiseModel
from ..noise_models.base import StepInputs, StepPlan
from ..problem.definition import Problem
from .plane_denoiser import PlaneDenoiser


class ProposalOptions(NamedTuple):
    """What shapes a method's sequence of kernels. Solves with equal options can share a CUDA graph."""

    noise_models: tuple[tuple[type[NoiseModel], int], ...] = ()  # each with the count of its step parameters
    plans: tuple[StepPlan, ...] = ()  # one for each of them
    uses_flips: bool = False  # only for a prior with learned schedules: another denoiser may depend on orientation


class NoiseParameters(NamedTuple):
    """The step parameters of a batch's noise models."""

    model_index: Tensor  # (B, 1, 1, 1, 1): into `ProposalOptions.noise_models`
    values: Tensor  # (B, the sum of their counts, 1, 1, 1)


class Schedule:
    """A method's parameters for each step. The last step's are repeated for as long as the solve runs.

    They are packed into one tensor, so that a step reads them from one buffer, and a CUDA graph can replay any step.
    """

    def __init__(self, parameters: Any, options: ProposalOptions, step_counts: Tensor | None = None) -> None:
        """`parameters` is a named tuple of tensors (steps or 1, B or 1, any width, 1, 1, 1).

        `step_counts` (B,) is given if some images' schedules end before the last row.
        """
        self.options, self.step_counts, self._parameter_type = options, step_counts, type(parameters)
        self._widths = [field.shape[2] for field in parameters]
        sizes = np.broadcast_shapes(*(field.shape[:2] for field in parameters))
        self.rows = torch.cat([field.expand(*sizes, -1, 1, 1, 1) for field in parameters], 2)

    def view_row(self, row: Tensor) -> Any:
        """The named tuple whose fields, each (B, its width, 1, 1, 1), are views of one of `rows`."""
        return self._parameter_type(*row.split(self._widths, 1))


class _NoParameters(NamedTuple):
    unused: Tensor


def collect_noise_parameters(problem: Problem) -> tuple[NoiseParameters, ProposalOptions]:
    """The step parameters of the problem's noise models, and the options that list those models."""
    models, values = problem.noise_models, [model.get_step_parameters() for model in problem.noise_models]
    model_index = problem.query_noise_models(lambda model: torch.full_like(model.sigma, models.index(model)))
    layout = tuple((type(model), own.shape[1]) for model, own in zip(models, values, strict=True))
    return NoiseParameters(view_per_image(model_index), torch.cat(values, 1)), ProposalOptions(layout)


def iterate_noise_models(
    state: SolverState, momentum: Tensor, noise: NoiseParameters, options: ProposalOptions
) -> Iterator[tuple[type[NoiseModel], Tensor, StepInputs]]:
    """Each noise model of a step, the mask of its images, and its inputs at the state extrapolated by `momentum`."""
    u, residual = state.extrapolate_state(momentum)
    values = noise.values.split([count for _, count in options.noise_models], 1)
    for index, ((model_type, _), own) in enumerate(zip(options.noise_models, values, strict=True)):
        images = noise.model_index == index if index else noise.model_index  # the first model is the default
        yield model_type, images, StepInputs(state.operator, state.f, state.w, u, residual, own)


class Method(ABC):
    """A subclass is a frozen dataclass of its settings, and defines `stop` and `propose`."""

    follows_gradient: ClassVar[bool] = False
    uses_denoiser: ClassVar[bool] = True
    detects_photons: ClassVar[bool] = False  # whether its proposal suits photon noise, so that this may be detected
    expects_full_steps: ClassVar[bool] = False  # whether the user is warned if the safeguard shortens most steps
    stop: ClassVar[StopRule | None]  # what stop="auto" means; None ends with the schedule
    gamma: float | None

    def __post_init__(self) -> None:
        if self.gamma is not None:
            validate_number("gamma", self.gamma)

    def get_default_weight(self, problem: Problem) -> Tensor:
        """λ, (B,), on the 0 to 1 scale."""
        return problem.sigma / 10

    def get_default_gamma(self, problem: Problem) -> Tensor:
        """γ, (B,): the paper's 5, for its images of 256²."""
        return torch.full_like(problem.sigma, 5 / 256 * problem.unknown_count**0.5)

    def adjust_problem(self, problem: Problem) -> Problem:
        """The problem to solve with the default regulariser. It may have other data weights, which then stay fixed."""
        return problem

    def create_schedule(self, problem: Problem, learned_tables: dict[str, Tensor]) -> Schedule:
        """`learned_tables` are those of the denoiser's weight file."""
        return Schedule(_NoParameters(view_per_image(problem.sigma)[None, :, :0]), ProposalOptions())

    def initialize_state(self, state: SolverState, anchor: Tensor) -> None:  # noqa: B027
        """Called before the first step, with the best image at hand."""

    @abstractmethod
    def propose(self, state: SolverState, denoiser: PlaneDenoiser, parameters: Any, options: ProposalOptions) -> None:
        """Write p to `state.d`, given ∇H in `state.g`. `parameters` is this step's `Schedule.view_row`."""
