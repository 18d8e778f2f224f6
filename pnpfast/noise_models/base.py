"""The interface between a noise model and the rest of the solver."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..core.units import Unit
from ..estimation.parameters import Parameters
from ..operators.bound import BoundOperator

Refine = Callable[[Tensor, Tensor], Tensor]
"""The prior at one step, as a function of the data step's result and of the correction that the data step made."""


@dataclass(frozen=True, eq=False)
class Observation:
    """The data on the solver's 0 to 1 scale, with what a noise model may adjust. Images are (B, C, Z, H, W)."""

    f: Tensor  # zero where it is unmeasured
    weights: Tensor | None  # non-negative; None if all are 1
    saturated: Tensor | None  # True where f is only a lower bound
    guess: Tensor
    flat_start: Tensor  # the constant image that fits f best
    offset: Tensor  # (B, C or 1, 1, 1, 1): the user's value = unit · (offset + scale · ours)
    noise: Tensor  # (B,)
    sigma: Tensor  # (B,): the noise together with the model error
    floor: Tensor | None  # (B,), with −∞ for an image that has none


class ScheduleKey(NamedTuple):
    """Which of `Anneal`'s schedules an image takes."""

    kind: str
    sigma: Tensor  # (B,): the noise as the denoiser sees it
    factor: int
    channel_count: int  # of the images that the denoiser sees
    fixed_table: Tensor | None = None  # used in place of a learned table


class StepPlan(NamedTuple):
    """How `Anneal` treats the images of one noise model."""

    step_count: int
    is_recurrent: bool  # whether the denoiser receives the data step's correction and carries a state


class SplittingStep(Protocol):
    """The parameters of one step of half-quadratic splitting, each (B, 1, 1, 1, 1)."""

    @property
    def sigma(self) -> Tensor: ...
    @property
    def mu(self) -> Tensor: ...
    @property
    def relaxation(self) -> Tensor: ...
    @property
    def beta(self) -> Tensor: ...


class StepInputs(NamedTuple):
    """What a noise model reads during a step. It all lives in buffers that a CUDA graph can replay."""

    operator: BoundOperator
    f: Tensor
    packed_weights: Tensor | None
    u: Tensor  # extrapolated by the momentum
    residual: Tensor  # of `u`
    model_parameters: Tensor  # from `NoiseModel.get_step_parameters`


@dataclass(frozen=True, eq=False)
class NoiseModel(ABC):
    """A noise model, fitted to a batch. Its methods cover every image, and the solver keeps what concerns `images`.

    What runs during a step is static, and gets its numbers through `StepInputs`, as one graph serves many batches.
    """

    images: Tensor  # (B,): True for those that have this noise
    sigma: Tensor  # (B,)

    has_small_epsilon: ClassVar[bool] = False  # whether the default ε is far under the height of the features

    @staticmethod
    @abstractmethod
    def select_images(parameters: Parameters) -> Tensor | None:
        """Which images have this noise, or None if none does. A later model of `NOISE_MODELS` takes precedence."""

    @staticmethod
    def get_offset(parameters: Parameters) -> Tensor:
        """The value, (B, C or 1, 1, 1, 1), that becomes zero on the solver's scale."""
        return view_per_image(parameters.low)

    @classmethod
    @abstractmethod
    def fit(
        cls, images: Tensor, data: Observation, filled: Tensor, parameters: Parameters, operator: BoundOperator
    ) -> tuple[Self, Observation]:
        """Return the model, and `data` with its weights, guess and floor. `filled` is `data.f` without holes."""

    def get_huber_epsilon(self) -> Tensor:
        return torch.full_like(self.sigma, 0.01)

    def adjust_tv_weight(self, weight: Tensor, has_denoiser: bool) -> Tensor:
        """The default λ, given the `weight` that the method would take under white Gaussian noise."""
        return weight

    def adjust_for_minimizer(
        self, data: Observation, tv_weight: Tensor, operator: BoundOperator
    ) -> tuple[Self, Observation]:
        """This model and `data`, for a method that returns the minimiser of E under the default λ, `tv_weight`."""
        return self, data

    def estimate_image_norm(self, data: Observation) -> Tensor:
        """A norm that a plausible result may have, (B,)."""
        return data.f.flatten(1).norm(dim=1)

    def describe_image(self, image_index: int, unit: Unit) -> Any:
        """The value of `Result.photons` for one image."""
        return None

    @abstractmethod
    def get_schedule_key(self, operator: BoundOperator, has_learned_schedules: bool) -> ScheduleKey: ...

    @abstractmethod
    def get_step_parameters(self) -> Tensor:
        """The numbers that a step needs, (B, any count, 1, 1, 1)."""

    @staticmethod
    @abstractmethod
    def compute_target(inputs: StepInputs, step: SplittingStep, plan: StepPlan, refine: Refine) -> Tensor:
        """`Anneal`'s next image: a data step from `inputs.u`, followed by the prior."""

    @staticmethod
    def compute_data_curvature(inputs: StepInputs) -> Tensor | float:
        """A diagonal bound on the Hessian of H near `inputs.u`, for `Variational`'s step."""
        return 1.0
