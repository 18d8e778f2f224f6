"""The photon-limited task: light on a dark background, through `Anneal`'s step for Poisson-Gaussian noise."""

from functools import partial

import torch
from torch import Tensor

from pnpfast.estimation.initialization import average_neighbours
from pnpfast.estimation.multiplicative import NormalEquations, run_multiplicative_updates
from pnpfast.kernels.reference import compute_data_term
from pnpfast.methods.schedule import build_schedule
from pnpfast.noise_models.poisson import GUESS_ITERATIONS
from pnpfast.noise_models.poisson_step import STABILIZED_NOISE, Variance, compute_poisson_target
from pnpfast.operators.fourier import FourierFilter

from .differentiable_operator import DifferentiableOperator
from .losses import Losses, Unrolling, apply_momentum, compute_energy_rise
from .sampling import draw_field, draw_uniform


def _create_centred_filter(kernel: Tensor, like: Tensor) -> FourierFilter:
    radius = kernel.shape[-1] // 2
    return FourierFilter(kernel, like.shape[2:], (1, 1, 1), (0, radius, radius))


def _apply_gaussian_blur(x: Tensor, width: Tensor) -> Tensor:
    squares = torch.arange(-4, 5, device=x.device) ** 2
    kernel = (-(squares + squares[:, None]) / (2 * width**2)).exp()
    return _create_centred_filter(kernel / kernel.sum((3, 4), True), x).forward(x).relu()


def _draw_signed_distance(like: Tensor, cell_count: int) -> Tensor:
    """The signed distance, in pixels, to a random curve."""
    height = draw_field(like, cell_count) - draw_uniform(like, 0, 1)
    return height / torch.hypot(*torch.gradient(height, dim=(3, 4))).clamp(min=1e-3)


def _draw_filaments(like: Tensor, cell_count: int) -> Tensor:
    return (-(_draw_signed_distance(like, cell_count) ** 2) / 0.3).exp() * (draw_field(like, 3) + 0.7).clamp(0, 1)


def draw_sparse_scenes(texture: Tensor) -> Tensor:
    """Textured bodies, filaments and points: mostly one of them to an image."""
    texture = texture.clamp(min=0)
    body_brightness = torch.lerp(draw_field(texture, 4).sigmoid(), texture, draw_uniform(texture))
    bodies = _draw_signed_distance(texture, 5).clamp(0, 1) * body_brightness
    filaments = torch.stack([_draw_filaments(texture, cell_count) for cell_count in (3, 3, 4, 6)]).sum(0)
    is_point = torch.rand_like(texture) < draw_uniform(texture, -6.5, -4).exp()
    points = is_point * (-4 * torch.rand_like(texture)).exp()
    gains = (3 * torch.randn(3, len(texture), 1, 1, 1, 1, device=texture.device)).exp()
    scene = (torch.stack([bodies, filaments, 8 * points]) * gains).sum(0)
    return _apply_gaussian_blur(scene, draw_uniform(texture, 0.1, 1)) + 1e-9


def compute_photon_losses(unrolling: Unrolling, table: Tensor, texture: Tensor, kernels: Tensor) -> Losses:
    """The log error after full steps, both linear and variance-stabilised, plus the error in the flux.

    E is the data term alone here, and falls by little, so that a rise counts for more than in the other tasks.
    """
    truth = draw_sparse_scenes(texture)
    blur = _create_centred_filter(kernels[torch.randint(len(kernels), (len(truth),), device=truth.device)], truth)
    peak, sigma = draw_uniform(truth, 3, 8.5).exp(), draw_uniform(truth, 0.3, 2.3).exp()
    truth = truth * (peak / blur.forward(truth).amax((3, 4), True)) + draw_uniform(truth, 0, 0.3) * sigma
    f = torch.poisson(blur.forward(truth).relu()) + sigma * torch.randn_like(truth)
    variance, smoothed = Variance(sigma, torch.ones_like(sigma), sigma**-2), average_neighbours(f)

    build_equations = partial(NormalEquations, DifferentiableOperator(blur, f.shape[-1]), f)
    equations = build_equations(variance.compute_weights(smoothed))
    u = previous = run_multiplicative_updates(smoothed, equations, sigma, GUESS_ITERATIONS)
    weights = variance.compute_weights(blur.forward(u).relu())
    equations, energies = build_equations(weights), []
    schedule = build_schedule(torch.full_like(sigma.flatten(), STABILIZED_NOISE), len(table), 1, table)
    for step, refine in unrolling.iterate_steps(schedule):
        anchor, previous = apply_momentum(u, previous, step), u
        u = compute_poisson_target(anchor, equations, variance, step, len(table), refine)
        energies.append(compute_data_term(blur.forward(u) - f, weights).float())
    errors = (u - truth) * STABILIZED_NOISE / sigma, variance.stabilize(u) - variance.stabilize(truth)
    log_errors = torch.stack([(error.square().mean((1, 2, 3, 4)) + 1e-6).log() for error in errors])
    flux_error = ((u - truth).sum((1, 2, 3, 4)) / truth.sum((1, 2, 3, 4))).abs().clamp(max=0.1)
    return Losses(log_errors.mean() + 3 * flux_error.mean(), 30 * compute_energy_rise(energies, 0.003))
