"""The default method: half-quadratic splitting with a falling denoiser strength (Zhang et al. 2021), as a proposal."""

from dataclasses import dataclass
from functools import partial
from math import log
from numbers import Integral
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.layout import repeat_rows
from ..core.validation import validate_number
from ..denoisers.recurrent import get_network_name
from ..descent.safeguard import SolverState
from ..noise_models import NoiseModel, merge_per_image
from ..noise_models.base import StepPlan
from ..operators.bound import BoundOperator
from ..problem.definition import Problem
from .base import Method, NoiseParameters, ProposalOptions, Schedule, collect_noise_parameters, iterate_noise_models
from .plane_denoiser import PlaneDenoiser
from .schedule import SplittingParameters, build_schedule

RECURRENT_STEPS, PLAIN_STEPS = 4, 8
"""The default step counts with a recurrent prior, and with a plain denoiser."""

MAX_STEPS = 10_000


class AnnealParameters(NamedTuple):
    """The fields of `SplittingParameters`, and then those of `NoiseParameters`."""

    sigma: Tensor
    mu: Tensor
    relaxation: Tensor
    momentum: Tensor
    beta: Tensor
    flips: Tensor
    conditioning: Tensor
    model_index: Tensor
    noise_values: Tensor


def _has_table(learned_tables: dict[str, Tensor], prefix: str) -> bool:
    return any(name.startswith(prefix) for name in learned_tables)


def _select_table(learned_tables: dict[str, Tensor], prefix: str, step_count: int) -> Tensor | None:
    """Of the tables whose names start with `prefix`, the one whose length is nearest to `step_count`."""
    tables = [table for name, table in learned_tables.items() if name.startswith(prefix)]
    return min(tables, key=lambda table: abs(log(len(table) / step_count)), default=None)


def _apply_prior(
    denoiser: PlaneDenoiser,
    state_key: object | None,
    parameters: AnnealParameters,
    options: ProposalOptions,
    x: Tensor,
    correction: Tensor,
) -> Tensor:
    """`x` has the images of the batch, or each of their channels as an image. A `state_key` selects recurrence."""
    if state_key is not None:
        return denoiser.refine(state_key, repeat_rows(parameters.conditioning.flatten(1), len(x)), x, correction)
    sigma = repeat_rows(parameters.sigma.flatten(), len(x))
    return (
        denoiser.denoise_flipped(x, sigma, parameters.flips[0].flatten()) if options.uses_flips else denoiser(x, sigma)
    )


@dataclass(frozen=True)
class Anneal(Method):
    """The default `method`: p = u − G(x, σ_k), where x is u moved towards the data and σ_k falls to the noise level.

    Args:
        steps: The number of denoiser calls, from 1 to 10,000. By default 8, or 4 for 2-D images if the weights
            hold only a recurrent prior.
        strength: Multiplies the noise level, from 0.01 to 100. Above 1 is smoother; below, sharper and noisier.
        gamma: The least slope of a step, in the image's units. By default it binds only on an ascending proposal.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> pnpfast.deblur(np.eye(16), np.ones((3, 3)), method=pnpfast.Anneal(steps=2)).iterations
        2
    """

    steps: int | None = None
    strength: float = 1.0
    gamma: float | None = None
    detects_photons = expects_full_steps = True
    stop = None

    def __post_init__(self) -> None:
        if not (self.steps is None or (isinstance(self.steps, Integral) and 1 <= self.steps <= MAX_STEPS)):
            raise ValueError(f"steps must be a whole number from 1 to {MAX_STEPS}, not {self.steps!r}")
        validate_number("strength", self.strength, 0.01, 100)
        super().__post_init__()

    def get_default_weight(self, problem: Problem) -> Tensor:
        weight = (self.strength * problem.sigma) ** 2 * problem.measured_count / problem.unknown_count
        return problem.query_noise_models(lambda model: model.adjust_tv_weight(weight, has_denoiser=True))

    def get_default_gamma(self, problem: Problem) -> Tensor:
        return 0.01 * self.strength * problem.sigma / problem.operator.gain * problem.measured_count.sqrt()

    def _plan_steps(
        self, model: NoiseModel, operator: BoundOperator, learned_tables: dict[str, Tensor]
    ) -> tuple[StepPlan, SplittingParameters]:
        key = model.get_schedule_key(operator, bool(learned_tables))
        prefix = f"{get_network_name(key.channel_count)}.{key.kind}"
        # A volume is sliced along another axis at each step, so no state can be carried.
        is_recurrent = operator.image_shape[2] == 1 and _has_table(learned_tables, prefix)
        if _has_table(learned_tables, key.kind):  # with more steps the plain prior is the better one
            is_recurrent &= operator.matches_training and (self.steps or PLAIN_STEPS) <= RECURRENT_STEPS
        step_count = self.steps or (RECURRENT_STEPS if is_recurrent else PLAIN_STEPS)
        table = key.fixed_table
        if table is None:
            table = _select_table(learned_tables, prefix if is_recurrent else key.kind, step_count)
        table = None if table is None else table.to(key.sigma)
        schedule = build_schedule(self.strength * key.sigma, step_count, key.factor, table)
        return StepPlan(step_count, is_recurrent), schedule

    def create_schedule(self, problem: Problem, learned_tables: dict[str, Tensor]) -> Schedule:
        operator, models = problem.operator, problem.noise_models
        plans, schedules = zip(*(self._plan_steps(model, operator, learned_tables) for model in models), strict=True)
        counts = {model: plan.step_count for model, plan in zip(models, plans, strict=True)}

        def merge_field(*fields: Tensor) -> Tensor:
            """A shorter schedule repeats its last step."""
            padded = (torch.cat([x, *[x[-1:]] * (max(counts.values()) - len(x))]).transpose(0, 1) for x in fields)
            return merge_per_image(zip((model.images for model in models), padded, strict=True)).transpose(0, 1)

        splitting = SplittingParameters(*map(merge_field, *schedules))
        if isinstance(operator.gain, Tensor):
            splitting = splitting._replace(mu=splitting.mu * operator.gain.square().view(-1, 1, 1, 1, 1))
        noise, options = collect_noise_parameters(problem)
        step_counts = None
        if len(set(counts.values())) > 1:
            step_counts = problem.query_noise_models(lambda model: torch.full_like(model.sigma, counts[model]))
        parameters = AnnealParameters(*splitting, noise.model_index[None], noise.values[None])
        return Schedule(parameters, options._replace(plans=plans, uses_flips=bool(learned_tables)), step_counts)

    def initialize_state(self, state: SolverState, anchor: Tensor) -> None:
        state.initialize_momentum(anchor)

    def propose(
        self, state: SolverState, denoiser: PlaneDenoiser, parameters: AnnealParameters, options: ProposalOptions
    ) -> None:
        noise, targets = NoiseParameters(parameters.model_index, parameters.noise_values), []
        models = iterate_noise_models(state, parameters.momentum, noise, options)
        for (model_type, images, inputs), plan in zip(models, options.plans, strict=True):
            refine = partial(_apply_prior, denoiser, model_type if plan.is_recurrent else None, parameters, options)
            targets.append((images, model_type.compute_target(inputs, parameters, plan, refine)))
        state.set_proposal(merge_per_image(targets))
