"""`Anneal`'s parameters for each step: the schedule of DPIR, with a prior's learned corrections."""

from math import log
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..denoisers.recurrent import CONDITIONING_COUNT

FIRST_SIGMA, MU_FACTOR = 49 / 255, 0.23
"""Of Zhang et al. (2021)."""

UPSCALING_RELAXATION = 0.6
"""The over-relaxation without a learned table."""

LOG_BETA = 1.0


class _Corrections(NamedTuple):
    """The rows of a learned table. That of a prior of format 1 has only the first four."""

    log_strength: Tensor
    log_mu: Tensor
    relaxation: Tensor
    momentum: Tensor
    log_beta: Tensor
    embedding: Tensor


_CORRECTION_WIDTHS = [1, 1, 1, 1, 1, CONDITIONING_COUNT - 2]
LEARNED_COUNT = sum(_CORRECTION_WIDTHS)


class SplittingParameters(NamedTuple):
    """Each field is (steps, B, its width, 1, 1, 1); for one step, the same without the first axis."""

    sigma: Tensor  # the denoiser's σ_k
    mu: Tensor  # the data step's μ_k
    relaxation: Tensor
    momentum: Tensor
    beta: Tensor  # the weight of the gradient in the data step's damping
    flips: Tensor  # 1 to flip y, and 1 to flip x
    conditioning: Tensor  # for a recurrent prior: σ_k, σ, and σ_k times a learned embedding of the step

    def select_step(self, index: int) -> "SplittingParameters":
        return SplittingParameters(*(field[index] for field in self))


def resample_table(table: Tensor, step_count: int) -> Tensor:
    """A learned table (steps, parameters, 3), interpolated linearly to `step_count` steps."""
    return F.interpolate(table.permute(1, 2, 0), step_count, mode="linear", align_corners=True).permute(2, 0, 1)


def _evaluate_table(table: Tensor | None, sigma: Tensor, step_count: int, factor: int) -> _Corrections:
    """Each correction is (step_count, B, its width), and is linear in log σ and log `factor`. `sigma` is (B, 1)."""
    if table is None:
        zeros = _Corrections(*sigma.new_zeros(step_count, len(sigma), LEARNED_COUNT).split(_CORRECTION_WIDTHS, 2))
        return zeros._replace(relaxation=zeros.relaxation + UPSCALING_RELAXATION * (factor > 1))
    table = F.pad(resample_table(table, step_count), (0, 0, 0, LEARNED_COUNT - table.shape[1]))
    constant, per_noise, per_factor = table[:, None].unbind(3)
    log_noise = (sigma / 0.02).log().clamp(max=2) / 2
    values = constant + per_noise * log_noise + per_factor * log(min(factor, 4) / 3)
    return _Corrections(*values.split(_CORRECTION_WIDTHS, 2))


def build_schedule(sigma: Tensor, step_count: int, factor: int, table: Tensor | None) -> SplittingParameters:
    """The parameters for images with noise levels `sigma` (B,), upscaled by `factor`, with any learned `table`."""
    sigma = sigma[:, None]
    progress = torch.linspace(0 if step_count > 1 else 0.5, 1, step_count, device=sigma.device).view(-1, 1, 1)
    last_level = sigma.clamp(min=factor / 255) if factor > 1 else sigma
    levels = torch.lerp((2 * sigma).clamp(min=FIRST_SIGMA).log(), last_level.log(), progress).exp()
    corrections = _evaluate_table(table, sigma, step_count, factor)
    denoising_sigma = levels * corrections.log_strength.exp()
    # The first step extrapolates back to the initial guess, and the second would repeat the jump from the flat start.
    momentum = corrections.momentum
    momentum = torch.cat([torch.ones_like(momentum[:1]), 0 * momentum[1:2], momentum[2:]])
    remaining = torch.arange(step_count - 1, -1, -1, device=sigma.device).view(-1, 1, 1).expand_as(levels)
    conditioning = [denoising_sigma, sigma.expand_as(levels), denoising_sigma * corrections.embedding]
    parameters = SplittingParameters(
        sigma=denoising_sigma,
        mu=MU_FACTOR * (sigma / levels) ** 2 * corrections.log_mu.exp(),
        relaxation=1 + corrections.relaxation,
        momentum=momentum,
        beta=(LOG_BETA + 2 * corrections.log_beta).exp(),
        flips=torch.cat([remaining % 2, (remaining + 1) // 2 % 2], 2).to(sigma.dtype),
        conditioning=torch.cat(conditioning, 2),
    )
    return SplittingParameters(*(field[..., None, None, None] for field in parameters))
