"""The minimum of the energy itself, with no denoiser: for measurements that must not depend on a network."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..descent.safeguard import SolverState
from ..descent.stopping import RelativeTolerance
from ..kernels.scalars import ScalarColumn
from ..noise_models import merge_per_image
from ..problem.definition import Problem
from .base import Method, NoiseParameters, ProposalOptions, Schedule, collect_noise_parameters, iterate_noise_models
from .plane_denoiser import PlaneDenoiser

MOMENTUM_STEPS = 200
"""The momentum grows for this many steps."""


class VariationalParameters(NamedTuple):
    momentum: Tensor
    model_index: Tensor
    noise_values: Tensor


def _compute_relative_curvature(u: Tensor, state: SolverState) -> Tensor:
    """The diagonal of the quadratic majoriser of Huber-TV at `u`, as a fraction of its value on a constant image."""
    epsilon = view_per_image(state.scalars[ScalarColumn.EPSILON].to(u.dtype))
    spacings = zip((2, 3, 4), state.geometry.inverse_spacing, strict=True)
    axis_weights = {axis: inverse**2 for axis, inverse in spacings if axis > 2 or u.shape[2] > 1}
    squared_norm = torch.zeros_like(u)
    for axis, weight in axis_weights.items():
        difference = u.diff(dim=axis)
        squared_norm.narrow(axis, 0, u.shape[axis] - 1).addcmul_(difference, difference, value=weight)
    diffusivity = squared_norm.clamp_(min=epsilon**2).rsqrt_().mul_(epsilon)
    curvature, total_weight = diffusivity / 2, sum(axis_weights.values())
    for axis, weight in axis_weights.items():
        length = u.shape[axis] - 1
        curvature.narrow(axis, 1, length).add_(diffusivity.narrow(axis, 0, length), alpha=weight / total_weight / 2)
    return curvature


@dataclass(frozen=True)
class Variational(Method):
    """Nesterov's accelerated gradient towards the minimum of E, as the `method` of a solve. It uses no denoiser.

    `denoiser="none"` selects it.

    Example:
        >>> result = pnpfast.deblur(np.eye(16), np.ones((3, 3)), method=pnpfast.Variational())
    """

    uses_denoiser, detects_photons = False, True
    stop = RelativeTolerance(2e-5)
    gamma = None

    def get_default_weight(self, problem: Problem) -> Tensor:
        weight = super().get_default_weight(problem)
        return problem.query_noise_models(lambda model: model.adjust_tv_weight(weight, has_denoiser=False))

    def get_default_gamma(self, problem: Problem) -> Tensor:
        return 1e-4 * problem.sigma * problem.measured_count.sqrt()

    def adjust_problem(self, problem: Problem) -> Problem:
        data, tv_weight, models = problem.data, self.get_default_weight(problem), []
        for model in problem.noise_models:
            adjusted_model, data = model.adjust_for_minimizer(data, tv_weight, problem.operator)
            models.append(adjusted_model)
        return replace(problem, data=data, noise_models=tuple(models))

    def create_schedule(self, problem: Problem, learned_tables: dict[str, Tensor]) -> Schedule:
        index = torch.arange(MOMENTUM_STEPS).to(problem.sigma).view(-1, 1, 1, 1, 1, 1)
        momentum = torch.where(index == 0, 1, (index - 1) / (index + 2))  # the first step starts from the guess
        noise, options = collect_noise_parameters(problem)
        return Schedule(VariationalParameters(momentum, noise.model_index[None], noise.values[None]), options)

    def initialize_state(self, state: SolverState, anchor: Tensor) -> None:
        state.initialize_momentum(anchor)

    def propose(
        self, state: SolverState, denoiser: PlaneDenoiser, parameters: VariationalParameters, options: ProposalOptions
    ) -> None:
        noise, scalars = NoiseParameters(parameters.model_index, parameters.noise_values), state.scalars
        max_tv_curvature = scalars[ScalarColumn.REGULARIZER_CURVATURE] - scalars[ScalarColumn.FLOOR_STIFFNESS]
        max_tv_curvature = view_per_image(max_tv_curvature.to(state.u.dtype))
        curvatures = []
        for model_type, images, inputs in iterate_noise_models(state, parameters.momentum, noise, options):
            tv_curvature = max_tv_curvature
            if model_type.has_small_epsilon:
                tv_curvature = tv_curvature * _compute_relative_curvature(inputs.u, state)
            curvatures.append((images, tv_curvature + model_type.compute_data_curvature(inputs)))
        gradient = state.operator.apply_adjoint(inputs.residual, state.w)
        state.backend.add_regularizer_gradient(inputs.u, gradient, inputs.u, state.geometry, scalars)
        state.set_proposal(inputs.u - gradient / merge_per_image(curvatures))
