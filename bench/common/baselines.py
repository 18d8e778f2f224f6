"""Baselines: the same mathematics in plain eager torch."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pnpfast.denoisers.networks import UNet

DPIR_STEPS = 8
ARMIJO = 1e-4
MIN_STEP_SIZE = 1e-6


class LinearMap(NamedTuple):
    forward: Callable[[Tensor], Tensor]
    adjoint: Callable[[Tensor], Tensor]


class DescentResult(NamedTuple):
    image: Tensor
    energy: float


class _EnergyTerms(NamedTuple):
    """E at one image, and the intermediate arrays that its gradient reuses."""

    energy: float
    residual: Tensor
    dy: Tensor
    dx: Tensor
    magnitude: Tensor


def create_separable_blur(psf: Tensor) -> LinearMap:
    """The valid convolution with a symmetric, separable PSF."""
    vertical = psf.sum(1).view(1, 1, -1, 1)
    horizontal = psf.sum(0).view(1, 1, 1, -1)
    return LinearMap(
        lambda u: F.conv2d(F.conv2d(u, vertical), horizontal),
        lambda r: F.conv_transpose2d(F.conv_transpose2d(r, horizontal), vertical),
    )


def create_fft_blur(psf: Tensor, shape: torch.Size) -> LinearMap:
    """The valid convolution with a square PSF by FFT, for an image whose (H, W) is `shape`."""
    otf = torch.fft.rfft2(psf, shape)
    margin = len(psf) - 1
    return LinearMap(
        lambda u: torch.fft.irfft2(torch.fft.rfft2(u) * otf, shape)[..., margin:, margin:],
        lambda r: torch.fft.irfft2(torch.fft.rfft2(F.pad(r, (margin, 0, margin, 0))) * otf.conj(), shape),
    )


def run_backtracking_descent(
    f: Tensor,
    u: Tensor,
    blur: LinearMap,
    weight: float,
    epsilon: float,
    step_count: int,
    propose: Callable[[Tensor, Tensor], Tensor] | None = None,
    gamma: float = 1e-6,
) -> DescentResult:
    """Minimise E(u) = ½‖blur(u) − f‖² + Huber-TV(u) from `u`, by projected steps with a backtracking line search.

    The proposal is p = propose(u, ∇H), or ∇E if `propose` is None. It is projected so that ⟨d, ∇E⟩ ≥ gamma·‖∇E‖.
    """

    def evaluate_energy(u: Tensor) -> _EnergyTerms:
        residual = blur.forward(u) - f
        dy = F.pad(u.diff(dim=2), (0, 0, 0, 1))
        dx = F.pad(u.diff(dim=3), (0, 1))
        magnitude = (dy * dy + dx * dx).sqrt()
        huber = torch.where(magnitude <= epsilon, magnitude * magnitude / (2 * epsilon), magnitude - epsilon / 2)
        energy = (residual * residual).sum() / 2 + weight * huber.sum()
        return _EnergyTerms(float(energy), residual, dy, dx, magnitude)

    terms = evaluate_energy(u)
    for _ in range(step_count):
        diffusivity = weight / terms.magnitude.clamp(min=epsilon)
        data_gradient = blur.adjoint(terms.residual)
        gradient = data_gradient - F.pad(diffusivity * terms.dy, (0, 0, 1, 0)).diff(dim=2)
        gradient = gradient - F.pad(diffusivity * terms.dx, (1, 0)).diff(dim=3)
        proposal = propose(u, data_gradient) if propose else gradient
        norm = gradient.norm()
        slope_deficit = (gamma * norm - (proposal * gradient).sum()).clamp(min=0)
        direction = proposal + slope_deficit / norm**2 * gradient
        slope = float((direction * gradient).sum())
        step_size = 1.0
        while True:
            trial = u - step_size * direction
            trial_terms = evaluate_energy(trial)
            violates_armijo = trial_terms.energy > terms.energy - ARMIJO * step_size * slope
            if not violates_armijo or step_size <= MIN_STEP_SIZE:
                break
            step_size /= 2
        u, terms = trial, trial_terms
    return DescentResult(u, terms.energy)


def create_drunet(device: torch.device) -> UNet:
    """DRUNet's architecture with random weights, on which its time does not depend: channels last, float16 on CUDA."""
    network = UNet(4, 3, [64, 128, 256, 512], 4, 4).requires_grad_(False)
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    return network.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


def run_dpir(f: Tensor, psf: Tensor, noise: float, network: UNet) -> Tensor:
    """Zhang et al.'s half-quadratic splitting: closed-form data steps with wrapped borders, each with one call."""
    otf = torch.fft.rfft2(psf, f.shape[2:])
    backprojection = otf.conj() * torch.fft.rfft2(f)
    power = otf.abs() ** 2
    sigmas = torch.logspace(torch.tensor(49 / 255).log10(), torch.tensor(noise).log10(), DPIR_STEPS)
    u = f
    for sigma in sigmas.tolist():
        mu = 0.23 * noise**2 / sigma**2
        x = torch.fft.irfft2((backprojection + mu * torch.fft.rfft2(u)) / (power + mu), f.shape[2:])
        u = network(x, x.new_full((len(x), 1, 1, 1), sigma))
    return u
