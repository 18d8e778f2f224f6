"""Poisson-Gaussian noise: photon noise above a background, which is also the floor."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.layout import view_per_image
from ..core.units import Unit
from ..estimation.initialization import average_neighbours, resize_to_image
from ..estimation.multiplicative import NormalEquations, estimate_background_offset, run_multiplicative_updates
from ..estimation.parameters import Parameters
from ..estimation.poisson_noise import PoissonGaussian, PoissonParameters
from ..kernels.weights import get_weight_magnitudes, pack_weights
from ..operators.bound import BoundOperator
from .base import NoiseModel, Observation, Refine, ScheduleKey, SplittingStep, StepInputs, StepPlan
from .flat_regions import FLOOR_MARGIN, RELATIVE_EPSILON, compute_adaptive_weights
from .poisson_step import STABILIZED_NOISE, Variance, compute_poisson_target

MIN_VARIANCE = 1e-24
"""On the 0 to 1 scale. The variance of a very faint plane in a stack would underflow."""

GUESS_ITERATIONS = 16

VOLUME_TABLES = {"learned": [[-0.9, 1.2, 0, 0.7], [0.25, -0.8, 0, 0.7]], "other": [[0, -0.9, 0, 0.25]]}
"""The schedule's corrections in a volume, first to last, for a prior with learned schedules and for any other.
What was learned on planes is unstable there."""


def _to_channel_shape(x: Tensor) -> Tensor:
    return x[..., None, None, None]


def _compute_variance(noise: PoissonParameters, parameters: Parameters) -> tuple[Variance, Tensor]:
    """The variance on the solver's scale, which includes a given model error; and the noise at the background, (B,)."""
    scale = view_per_image(parameters.scale)
    base = (_to_channel_shape(noise.base_variance) / scale**2).clamp(min=MIN_VARIANCE)
    total = base + view_per_image(parameters.given_model_error) ** 2
    mean = total.mean(1, keepdim=True)
    variance = Variance(mean.sqrt(), total / mean, _to_channel_shape(noise.gain) / scale / mean)
    return variance, base.mean(1).flatten().sqrt()


def _refine_near_frame(operator: BoundOperator, refine: Refine, x: Tensor, correction: Tensor) -> Tensor:
    """Refine all but the far margin of a volume, which can be most of it."""
    if x.shape[2] == 1:
        return refine(x, correction)
    spans = zip(operator.frame_offset, operator.frame_size, strict=True)
    near = (slice(None), slice(None), *(slice(max(start - 2, 0), start + length + 2) for start, length in spans))
    x = x.clone()
    x[near] = refine(x[near], correction[near])
    return x


def _unpack_variance(inputs: StepInputs) -> Variance:
    channel_count = inputs.f.shape[1]
    return Variance(*inputs.model_parameters.split([1, channel_count, channel_count], 1))


@dataclass(frozen=True, eq=False)
class PoissonModel(NoiseModel):
    parameters: PoissonParameters  # in the working unit
    variance: Variance  # on the solver's scale
    has_given_floor: bool
    relative_epsilon: float = 1  # the default ε over σ

    has_small_epsilon = True

    @staticmethod
    def select_images(parameters: Parameters) -> Tensor | None:
        return parameters.poisson.is_poisson if parameters.poisson else None

    @staticmethod
    def get_offset(parameters: Parameters) -> Tensor:
        assert parameters.poisson is not None
        return _to_channel_shape(parameters.poisson.parameters.background)

    @classmethod
    def fit(
        cls, images: Tensor, data: Observation, filled: Tensor, parameters: Parameters, operator: BoundOperator
    ) -> tuple[Self, Observation]:
        assert parameters.poisson is not None
        noise = parameters.poisson.parameters
        variance, background_noise = _compute_variance(noise, parameters)
        given_weights = torch.ones_like(filled) if data.weights is None else data.weights
        smoothed = average_neighbours(filled)
        packed_weights = pack_weights(given_weights * variance.compute_weights(smoothed), data.saturated)
        assert packed_weights is not None
        guess, haze = resize_to_image(smoothed, operator), torch.zeros_like(variance.base)
        if not parameters.poisson.has_known_background:  # the true background may lie under all of the data
            is_background = smoothed <= variance.sigma
            haze = estimate_background_offset(guess, data.f, packed_weights, is_background, operator, variance.sigma)
        f = torch.where(packed_weights != 0, data.f + haze, 0)
        equations = NormalEquations(operator, f, packed_weights)
        guess = run_multiplicative_updates(guess, equations, variance.sigma, GUESS_ITERATIONS)
        weights = given_weights * variance.compute_weights((operator.apply_forward(guess) - haze).relu())
        shift, sigma = haze * view_per_image(parameters.scale), variance.sigma.flatten()
        noise = noise._replace(background=noise.background - shift.flatten(1))
        model = cls(images, sigma, noise, variance, parameters.floor is not None)
        return model, replace(
            data,
            f=f,
            weights=weights,
            guess=guess,
            flat_start=data.flat_start + haze,
            offset=data.offset - shift,
            noise=background_noise,
            sigma=sigma,
            floor=torch.zeros_like(sigma),
        )

    def get_huber_epsilon(self) -> Tensor:
        return self.relative_epsilon * self.sigma

    def adjust_tv_weight(self, weight: Tensor, has_denoiser: bool) -> Tensor:
        """Total variation takes about 3λ·gain/σ² of a bright star's flux. A denoiser makes it all but unnecessary."""
        if has_denoiser:
            return 1e-5 * self.sigma
        return (0.0015 / self.variance.gain.flatten(1).amax(1)).minimum(0.06 * self.sigma)

    def adjust_for_minimizer(
        self, data: Observation, tv_weight: Tensor, operator: BoundOperator
    ) -> tuple[Self, Observation]:
        if data.weights is None or data.floor is None or not operator.is_blur:
            return self, data
        weights = compute_adaptive_weights(data, tv_weight, operator)
        weights = torch.where(view_per_image(self.images), weights, data.weights)
        floor = data.floor if self.has_given_floor else data.floor - FLOOR_MARGIN * self.sigma * self.images
        return replace(self, relative_epsilon=RELATIVE_EPSILON), replace(data, weights=weights, floor=floor)

    def estimate_image_norm(self, data: Observation) -> Tensor:
        return super().estimate_image_norm(data).maximum(data.guess.flatten(1).norm(dim=1))

    def describe_image(self, image_index: int, unit: Unit) -> PoissonGaussian:
        return self.parameters.describe_image(image_index, unit)

    def get_schedule_key(self, operator: BoundOperator, has_learned_schedules: bool) -> ScheduleKey:
        key = ScheduleKey("photon", torch.full_like(self.sigma, STABILIZED_NOISE), 1, 1)
        if operator.frame_size[0] == 1:
            return key
        constants = torch.tensor(VOLUME_TABLES["learned" if has_learned_schedules else "other"])
        return key._replace(fixed_table=F.pad(constants[..., None], (0, 2)))

    def get_step_parameters(self) -> Tensor:
        return torch.cat(self.variance, 1)

    @staticmethod
    def compute_target(inputs: StepInputs, step: SplittingStep, plan: StepPlan, refine: Refine) -> Tensor:
        assert inputs.packed_weights is not None
        equations = NormalEquations(inputs.operator, inputs.f, inputs.packed_weights)
        refine = partial(_refine_near_frame, inputs.operator, refine)
        return compute_poisson_target(inputs.u, equations, _unpack_variance(inputs), step, plan.step_count, refine)

    @staticmethod
    def compute_data_curvature(inputs: StepInputs) -> Tensor:
        """The bound of the multiplicative update, under which a pixel's step grows with its light."""
        assert inputs.packed_weights is not None
        light = inputs.u.relu() + 0.1 * _unpack_variance(inputs).sigma
        return inputs.operator.apply_normal(light, get_weight_magnitudes(inputs.packed_weights)).relu() / light + 1e-6
