"""Random degradations, made on the device in fixed shapes, so that a whole update can be one CUDA graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from pnpfast.estimation.highlights import downweight_highlights
from pnpfast.estimation.initialization import enlarge_planes, fill_holes, pad_with_edges
from pnpfast.estimation.intensity import SATURATION_TOLERANCE
from pnpfast.estimation.model_error import MIN_SIGMA
from pnpfast.kernels.weights import pack_weights
from pnpfast.noise_models.gaussian import HOLE_ITERATIONS, DataStep
from pnpfast.operators.bound import Identity
from pnpfast.operators.fourier import FourierFilter

from .differentiable_operator import DifferentiableOperator
from .jpeg import compress_images
from .sampling import apply_box_filter, draw_field, draw_uniform, draw_white_noise

OVERESTIMATED_SHARE, MAX_LOG_OVERESTIMATE, MAX_SIGMA = 0.24, 2.2, 0.3
"""The solver is given too high a noise level for that share of the inexact captures, and a quarter as many of the
others, as a wrong PSF or `strength` makes it. A network that never saw this degrades such images."""


class Task(NamedTuple):
    kind: str
    share: float  # of the updates
    tap_count: int = 1
    factor: int = 1
    has_margin: bool = False  # unknown boundaries, not wrapped ones
    is_inexact: bool = False  # whether some images are blurred by a PSF other than the solver's
    is_saturated: bool = False
    has_outliers: bool = False  # some pixels are excluded from the data term
    jpeg_share: float = 0
    all_step_counts: bool = False  # whether it is also trained at other step counts than the default

    @property
    def has_kernel(self) -> bool:
        return self.kind not in ("mask", "denoise")


TASKS = (
    Task("blur", 0.37, 61, all_step_counts=True),
    Task("blur", 0.09, 25, is_inexact=True, jpeg_share=0.4),
    Task("blur", 0.05, 13, has_margin=True, is_inexact=True, jpeg_share=0.3),
    Task("blur", 0.11, 25, has_margin=True, is_inexact=True, jpeg_share=0.2, all_step_counts=True),
    Task("blur", 0.03, 25, has_margin=True, is_inexact=True, is_saturated=True, jpeg_share=0.3),
    Task("blur", 0.01, 25, has_margin=True, is_inexact=True, has_outliers=True),
    Task("downsample", 0.045, factor=2, jpeg_share=0.15, all_step_counts=True),
    Task("downsample", 0.015, factor=3, jpeg_share=0.15),
    Task("downsample", 0.07, factor=4, jpeg_share=0.1, all_step_counts=True),
    Task("mask", 0.055, all_step_counts=True),
    Task("photon", 0.06, 21, all_step_counts=True),
    Task("denoise", 0.13),
)


class Sample(NamedTuple):
    """A batch of problems. Images are (B, 1 or 3, 1, H, W)."""

    truth: Tensor
    f: Tensor
    packed_weights: Tensor | None
    sigma: Tensor  # (B,): the noise level that the solver is given
    guess: Tensor
    fourier_filter: FourierFilter | None  # None for a mask
    iteration_count: int  # of the data step
    frame: slice

    @property
    def solve_data_step(self) -> DataStep:
        return self.fourier_filter.solve_data_step if self.fourier_filter else Identity.solve_data_step

    def compute_residual(self, u: Tensor) -> Tensor:
        side = self.f.shape[-1]
        return (self.fourier_filter.forward(u)[..., :side, :side] if self.fourier_filter else u) - self.f


def _draw_noise(f: Tensor, clean_share: float) -> tuple[Tensor, Tensor]:
    """Noise, and a slightly wrong level for it. That share is all but zero; some is correlated, as a camera's is."""
    level = (0.95 * torch.randn_like(draw_uniform(f)) - 4).exp().clamp(MIN_SIGMA, 0.15)
    white, is_correlated = draw_white_noise(f), draw_uniform(f) < 0.1
    correlated = torch.lerp(white, white[:, :1], draw_uniform(f, 0.3, 1.3).clamp(max=1))
    correlated = torch.lerp(correlated, 2 * apply_box_filter(correlated), draw_uniform(f, -0.5, 0.8).clamp(min=0))
    noise = torch.where(is_correlated, correlated / correlated.std((1, 2, 3, 4), keepdim=True), white)
    is_clean = draw_uniform(f) < clean_share
    sigma = torch.where(is_clean, draw_uniform(f, -8, -5).exp(), level * (0.05 * torch.randn_like(level)).exp())
    return noise * torch.where(is_clean, sigma * draw_uniform(f, -1, 1).clamp(min=0), level), sigma


def _draw_known_pixels(u: Tensor) -> Tensor:
    """Scattered pixels, scratches and blots go missing; or in some colour images, all but a Bayer mosaic."""
    density = torch.where(draw_uniform(u) < 0.55, draw_uniform(u, 0.1, 0.8), 1)
    known = torch.rand_like(u[:, :1]) < density
    known &= draw_field(u, 7).abs() > draw_uniform(u, -0.1, 0.25)
    known &= draw_field(u, 14) < draw_uniform(u, 1, 3.5)
    if u.shape[1] == 1:
        return known
    indices = torch.arange(u.shape[-1], device=u.device)
    row_phase, column_phase = ((indices + (draw_uniform(u) < 0.5)) % 2 for _ in range(2))
    mosaic = row_phase.transpose(3, 4) + column_phase == torch.arange(3, device=u.device).view(3, 1, 1, 1)
    return torch.where(draw_uniform(u) < 0.15, mosaic, known)


def _draw_masked_sample(u: Tensor) -> Sample:
    noise, sigma = _draw_noise(u, 0.6)
    weights = _draw_known_pixels(u).float()
    f = (u + noise) * weights
    return Sample(u, f, weights, sigma.flatten().clamp(min=MIN_SIGMA), fill_holes(f, weights), None, 0, slice(None))


def _draw_outlier_weights(f: Tensor) -> Tensor:
    """Zero at scattered pixels and along thin curves."""
    is_scattered = torch.rand_like(f[:, :1]) < draw_uniform(f, -7, -2).exp()
    return (~is_scattered & (draw_field(f, 7).abs() > draw_uniform(f, -0.1, 0.1))).float().expand_as(f)


def _compress_some(f: Tensor, sigma: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """`f` with that `share` of its images saved as JPEG, and `sigma` raised by an inexact estimate of the error."""
    quality, subsample = 98 - 45 * draw_uniform(f).square().flatten(), draw_uniform(f).flatten() < 0.75
    error = (compress_images(f[:, :, 0], quality, subsample).unsqueeze(2) - f) * (draw_uniform(f) < share)
    return f + error, torch.hypot(sigma, error.std((1, 2, 3, 4), keepdim=True) * draw_uniform(f, -0.6, 0.9).exp())


def _add_highlights(u: Tensor) -> Tensor:
    """With light sources and bright areas far above the saturation level."""
    sources = (draw_field(u, 40) - draw_uniform(u, 2.2, 3.5)).clamp(min=0) * draw_uniform(u, 0, 25)
    return u + sources + (u - 0.85).clamp(min=0) * draw_uniform(u, 0, 8)


def _blur_inexactly(u: Tensor, kernel: Tensor) -> Tensor:
    """Blur in something like linear light, by a kernel that is a little off and varies across the frame."""
    exponent, light = draw_uniform(u, 0.4, 1.8).clamp(min=1), u.clamp(min=0) + 0.02
    variants = []
    for _ in range(2):
        perturbed = kernel * (0.3 * draw_uniform(u) * torch.randn_like(kernel)).exp()
        perturbed = torch.lerp(perturbed, apply_box_filter(perturbed), draw_uniform(u, -0.4, 0.7)).clamp(min=0)
        blur = FourierFilter(perturbed / perturbed.sum((3, 4), True), u.shape[2:], (1, 1, 1))
        variants.append(blur.forward(light**exponent))
    blurred = torch.lerp(variants[0], variants[1], draw_field(u, 2).sigmoid())
    return blurred.clamp(min=0) ** (1 / exponent) - 0.02 + u.clamp(max=0)


def _measure_image(task: Task, u: Tensor, kernel: Tensor, clean: Tensor) -> tuple[Tensor, Tensor]:
    """The data, of which `clean` is the exact model's, and the noise level that the solver is given."""
    noise, sigma = _draw_noise(clean, 0.05 if task.kind == "blur" else 0.6)
    if task.is_inexact:
        side = clean.shape[-1]
        error = (_blur_inexactly(u, kernel)[..., :side, :side] - clean) * (draw_uniform(u) < 0.55)
        error_level = (error * (clean < 1)).std((1, 2, 3, 4), keepdim=True)
        noise_gain = torch.where(error_level > 0, draw_uniform(u, 0.2, 1), 1)  # real captures mostly have little noise
        noise = noise * noise_gain + error
        sigma = torch.hypot(sigma * noise_gain, error_level * draw_uniform(u, -0.7, 0.8).exp())
    white_level = 1 if task.is_saturated else torch.inf
    f = (clean + noise).clamp(max=white_level)
    if task.jpeg_share:
        f, sigma = _compress_some(f, sigma, task.jpeg_share)
    is_overestimated = draw_uniform(u) < (OVERESTIMATED_SHARE if task.is_inexact else OVERESTIMATED_SHARE / 4)
    sigma = sigma * (is_overestimated * draw_uniform(u, 0, MAX_LOG_OVERESTIMATE)).exp()
    return f.clamp(max=white_level), sigma.flatten().clamp(MIN_SIGMA, MAX_SIGMA)


def draw_sample(task: Task, u: Tensor, kernels: Tensor | None) -> Sample:
    """Degrade the square images `u`, each with one of `kernels`, or with a mask if there are none."""
    if kernels is None:
        return _draw_masked_sample(u)
    u = _add_highlights(u) if task.is_saturated else u
    kernel = kernels[torch.randint(len(kernels), (len(u),), device=u.device)]
    side, radius = u.shape[-1], (kernel.shape[-1] - task.factor) // 2
    margin = radius * task.has_margin
    origin, data_side = (0, radius - margin, radius - margin), side // task.factor - 2 * margin
    fourier_filter = FourierFilter(kernel, u.shape[2:], (1, task.factor, task.factor), origin)
    operator = DifferentiableOperator(fourier_filter, data_side)
    f, sigma = _measure_image(task, u, kernel, operator.apply_forward(u))
    weights = _draw_outlier_weights(f) if task.has_outliers else None
    f = f if weights is None else f * weights
    guess = pad_with_edges(enlarge_planes(fill_holes(f, weights), task.factor), (0, margin, margin), u.shape[2:])
    if task.is_saturated:
        saturated = f >= 1 - SATURATION_TOLERANCE
        weights, guess = downweight_highlights(f, weights, saturated, guess, sigma, operator)
        weights = pack_weights(weights, saturated)
    iteration_count = 0 if weights is None else HOLE_ITERATIONS
    return Sample(u, f, weights, sigma, guess, fourier_filter, iteration_count, slice(margin, side - margin))
