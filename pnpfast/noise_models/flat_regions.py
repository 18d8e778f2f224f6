"""The data weights of `Variational` under photon noise, which smooth the sky more than the sources.

A λ that is small enough to conserve the flux of bright sources lets the minimiser fit the sky's noise with spikes. The
rest of the sky then lies on the floor, and an aperture that subtracts its median measures too much. Dividing a pixel's
weight by k has the effect of multiplying λ by k around it.
"""

import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..operators.bound import BoundOperator
from .base import Observation

MIN_SIGNIFICANCE, FULL_SIGNIFICANCE = 3.0, 5.0
"""The band-pass response, in its own standard deviations, over which a pixel changes from flat to a source."""

DILATION_GAIN = 6.0
"""A pixel belongs to a source if the blurred detections exceed the inverse of this."""

FLAT_SMOOTHING, SOURCE_SMOOTHING = 2.0, 0.5
"""The minimum of λ / (weight · σ · ‖PSF‖) in a flat region, and at a source. σ‖PSF‖ is the noise of Aᵀf."""

WEIGHT_GAIN = 4
"""Multiplies the weights that are under those limits, since λ no longer has to smooth the sky."""

FLOOR_MARGIN = 0.2
"""In σ. The floor is lowered by this, since noise that it cuts off near a source adds to the source's flux."""

RELATIVE_EPSILON = 0.3
"""ε / σ. With a larger one, the floor around a source pulls the surrounding sky down."""


def _blur_twice(x: Tensor, operator: BoundOperator) -> Tensor:
    return operator.apply_forward(operator.apply_adjoint(x))


def _compute_noise_gains(like: Tensor, operator: BoundOperator) -> tuple[Tensor, Tensor]:
    """For each channel, the norms of the impulse responses of Aᵀ and of the band-pass B − B², where B = AAᵀ."""
    impulse = torch.zeros_like(like)
    depth, height, width = like.shape[2:]
    impulse[..., depth // 2, height // 2, width // 2] = 1
    response = _blur_twice(impulse, operator)
    band_pass_norm = torch.linalg.vector_norm(response - _blur_twice(response, operator), dim=(2, 3, 4), keepdim=True)
    return response.amax((2, 3, 4), True).sqrt(), band_pass_norm


def compute_adaptive_weights(data: Observation, tv_weight: Tensor, operator: BoundOperator) -> Tensor:
    """Return the weights of `data`, limited for the λ `tv_weight`, (B,), most where no source is detected."""
    assert data.weights is not None
    is_measured = (data.weights > 0).to(data.f.dtype)
    coverage = _blur_twice(is_measured, operator).clamp(min=1e-3)

    def blur_measured(x: Tensor) -> Tensor:
        return _blur_twice(x * is_measured, operator) / coverage

    sigma, smoothed = view_per_image(data.sigma), blur_measured(data.f)
    psf_norm, band_pass_norm = _compute_noise_gains(data.f, operator)
    significance = (smoothed - blur_measured(smoothed)) * data.weights.sqrt() / (sigma * band_pass_norm)
    detections = ((significance - MIN_SIGNIFICANCE) / (FULL_SIGNIFICANCE - MIN_SIGNIFICANCE)).clamp(0, 1)
    detections = torch.where(band_pass_norm > 1e-5, detections, 1)  # without a blur, the filter passes nothing
    source_fraction = (DILATION_GAIN * blur_measured(detections)).clamp(0, 1).square().maximum(detections)
    relative_tv_weight = view_per_image(tv_weight) / (sigma * psf_norm)
    max_weights = torch.lerp(
        relative_tv_weight / FLAT_SMOOTHING, relative_tv_weight / SOURCE_SMOOTHING, source_fraction
    )
    return max_weights.minimum(WEIGHT_GAIN * data.weights)
