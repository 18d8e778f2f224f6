"""White Gaussian noise: the default, with a quadratic data step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..core.linalg import IterationMasks
from ..estimation.highlights import downweight_highlights
from ..estimation.parameters import Parameters
from ..kernels.weights import pack_weights, select_active_weights
from ..operators.bound import BoundOperator, Damping
from .base import NoiseModel, Observation, Refine, ScheduleKey, SplittingStep, StepInputs, StepPlan

DataStep = Callable[[Tensor, Tensor | None, Damping, IterationMasks], Tensor]

MARGIN_ITERATIONS, HOLE_ITERATIONS = 2, 4
"""Of the data step, where the operator iterates for its margin, and where pixels inside the frame are."""


def compute_gaussian_target(
    anchor: Tensor,
    residual: Tensor,
    packed_weights: Tensor | None,
    step: SplittingStep,
    solve_data_step: DataStep,
    iterations: IterationMasks,
    refine: Refine,
    damps_gradients: bool,
) -> Tensor:
    """G(anchor − relaxation · δ), where anchor − δ minimises H plus a `Damping` of δ. `residual` is the anchor's."""
    mu, weights = step.mu, None
    if packed_weights is not None:
        weights = select_active_weights(packed_weights, residual)
        max_weight = view_per_image(weights.flatten(1).amax(1).clamp(min=1e-30))
        weights, mu = weights / max_weight, mu / max_weight
    # μ_k is the penalty at the frequency where ∇ᵀ∇ has the eigenvalue ½, whatever β is.
    damping = Damping(mu / (1 + step.beta / 2), step.beta) if damps_gradients else Damping(mu)
    correction = solve_data_step(residual, weights, damping, iterations)
    return refine(torch.addcmul(anchor, step.relaxation, correction, value=-1), correction)


@dataclass(frozen=True, eq=False)
class GaussianModel(NoiseModel):
    iteration_counts: Tensor  # (B,): of each image's data step

    @staticmethod
    def select_images(parameters: Parameters) -> Tensor:
        return torch.ones_like(parameters.noise, dtype=torch.bool)

    @classmethod
    def fit(
        cls, images: Tensor, data: Observation, filled: Tensor, parameters: Parameters, operator: BoundOperator
    ) -> tuple[Self, Observation]:
        if data.saturated is not None and operator.is_blur:
            arguments = data.weights, data.saturated, data.guess, data.sigma
            weights, guess = downweight_highlights(filled, *arguments, operator)
            data = replace(data, weights=weights, guess=guess)
        iteration_counts = torch.full_like(data.sigma, MARGIN_ITERATIONS * operator.has_iterative_data_step)
        if (packed_weights := pack_weights(data.weights, data.saturated)) is not None:
            iteration_counts.masked_fill_((packed_weights != 1).flatten(1).any(1), HOLE_ITERATIONS)
        return cls(images, data.sigma, iteration_counts), data

    def get_schedule_key(self, operator: BoundOperator, has_learned_schedules: bool) -> ScheduleKey:
        channel_count = operator.image_shape[1]
        return ScheduleKey(operator.schedule_kind, self.sigma / operator.gain, operator.factor, channel_count)

    def get_step_parameters(self) -> Tensor:
        return view_per_image(self.iteration_counts)

    @staticmethod
    def compute_target(inputs: StepInputs, step: SplittingStep, plan: StepPlan, refine: Refine) -> Tensor:
        operator, _, packed_weights, anchor, residual, iteration_counts = inputs
        iterations: IterationMasks
        if packed_weights is None:
            iterations = [1.0] * (MARGIN_ITERATIONS * operator.has_iterative_data_step)
        else:
            iterations = [iteration_counts > index for index in range(HOLE_ITERATIONS)]
        damps_gradients = plan.is_recurrent and operator.schedule_kind == "blur"
        return compute_gaussian_target(
            anchor, residual, packed_weights, step, operator.solve_data_step, iterations, refine, damps_gradients
        )
