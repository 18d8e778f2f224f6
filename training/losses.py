"""What training minimises: the log of each patch's squared error, as a denoiser and at the end of `Anneal`."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pnpfast.core.linalg import IterationMasks, extrapolate
from pnpfast.denoisers.recurrent import RecurrentUNet
from pnpfast.kernels.reference import compute_data_term
from pnpfast.methods.schedule import SplittingParameters, build_schedule
from pnpfast.noise_models.base import Refine
from pnpfast.noise_models.gaussian import compute_gaussian_target

from .degradations import Sample, Task
from .sampling import draw_uniform, draw_white_noise

NEGLIGIBLE_ERROR = 1e-4
"""A squared error this small no longer matters, so that easy patches do not dominate the log."""

CONTEXT_ERROR = 0.012
"""Times σ: the error in the rest of a patch's image. Without it, smooth patches make the prior too strong."""


class Losses(NamedTuple):
    log_error: Tensor
    energy_rise: Tensor  # by how much E failed to fall, where the safeguard would intervene


class Unrolling:
    """The calls of one network on one batch, with the state that they carry. The network runs in `dtype`."""

    def __init__(self, network: RecurrentUNet, dtype: torch.dtype) -> None:
        self._network, self._dtype = network, dtype
        self._state: Tensor | None = None

    def refine(self, step: SplittingParameters, x: Tensor, correction: Tensor) -> Tensor:
        x, correction = x.squeeze(2), correction.squeeze(2)
        state = self._network.create_state(x, self._dtype) if self._state is None else self._state
        image, self._state = self._network.refine(x, correction, step.conditioning.flatten(1), state)
        return image.unsqueeze(2)

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        return self._network(x.squeeze(2), sigma, self._dtype).unsqueeze(2)

    def iterate_steps(self, schedule: SplittingParameters) -> Iterator[tuple[SplittingParameters, Refine]]:
        """The parameters of each step, and the prior at that step."""
        steps = map(schedule.select_step, range(len(schedule.sigma)))
        return ((step, partial(self.refine, step)) for step in steps)


def apply_momentum(current: Tensor, previous: Tensor, step: SplittingParameters) -> Tensor:
    return extrapolate(current, previous - current, step.momentum)


def _compute_log_error(error: Tensor, context_error: Tensor | float = 0) -> Tensor:
    return (error.square().mean((1, 2, 3, 4)) + NEGLIGIBLE_ERROR + context_error).log().mean()


def compute_denoising_losses(unrolling: Unrolling, truth: Tensor) -> Losses:
    sigma = draw_uniform(truth, 0.05, 0.55) ** 2
    error = unrolling.denoise(truth + sigma * draw_white_noise(truth), sigma) - truth
    return Losses(_compute_log_error(error), truth.new_zeros(()))


def _compute_energy(u: Tensor, r: Tensor, sample: Sample) -> Tensor:
    """E under the default weight, with plain TV in place of Huber-TV."""
    length = (u.diff(dim=3)[..., :-1].square() + u.diff(dim=4)[..., :-1, :].square() + 1e-6).sqrt()
    measured = r[0].numel() if sample.packed_weights is None else (sample.packed_weights != 0).sum((1, 2, 3, 4))
    return compute_data_term(r, sample.packed_weights).float() + sample.sigma**2 * measured * length.mean((1, 2, 3, 4))


def compute_energy_rise(energies: list[Tensor], fraction: float) -> Tensor:
    """By how much the steps fail to lower E by that `fraction` of it."""
    return ((torch.stack(energies) + 1e-12).log().diff(dim=0) + fraction).relu().sum(0).mean()


def compute_solver_losses(unrolling: Unrolling, table: Tensor, task: Task, sample: Sample) -> Losses:
    """The losses after full steps of `Anneal` with the learned `table`."""
    u = previous_u = sample.guess
    r = previous_r = sample.compute_residual(u)
    energies = []
    iterations: IterationMasks = [1.0] * sample.iteration_count
    for step, refine in unrolling.iterate_steps(build_schedule(sample.sigma, len(table), task.factor, table)):
        anchor, anchor_r = apply_momentum(u, previous_u, step), apply_momentum(r, previous_r, step)
        previous_u, previous_r = u, r
        u = compute_gaussian_target(
            anchor,
            anchor_r,
            sample.packed_weights,
            step,
            sample.solve_data_step,
            iterations,
            refine,
            task.kind == "blur",
        )
        r = sample.compute_residual(u)
        energies.append(_compute_energy(u, r, sample))
    error = u - sample.truth
    if task.is_saturated:  # how far a highlight is above white hardly shows
        error = torch.where(sample.truth > 1, u.clamp(max=1) - 1 + 0.02 * error, error)
    log_error = _compute_log_error(error[..., sample.frame, sample.frame], CONTEXT_ERROR * sample.sigma)
    return Losses(log_error, compute_energy_rise(energies, min(0.01, 0.04 / len(table))))
