"""`Anneal`'s step under photon noise, where values count up from the background.

A quadratic data step spreads light that it should concentrate, and leaves a dark ring round every star. This one is
multiplicative, as Richardson-Lucy is, and the denoiser sees a square root of the result, in which the variance is
constant. Nothing depends on the image's range, so a faint object is treated alike whatever shines beside it.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..estimation.multiplicative import Anchor, NormalEquations, run_multiplicative_updates
from .base import Refine, SplittingStep

STABILIZED_NOISE, STABILIZED_BACKGROUND = 0.01, 0.5
"""As the denoiser sees them. Networks recognise faint noise best at mid-grey."""

MAX_SPIKE_HEIGHT = 3.0
"""The denoiser sees a spike cut off at this height, since its errors round one grow with it."""


class Variance(NamedTuple):
    """The variance at x is σ²(base + gain·x). σ is (B, 1, 1, 1, 1), and the others (B, C, 1, 1, 1)."""

    sigma: Tensor
    base: Tensor
    gain: Tensor

    def compute_weights(self, x: Tensor) -> Tensor:
        """σ² over the variance."""
        return torch.addcmul(self.base, self.gain, x).reciprocal()

    def stabilize(self, x: Tensor) -> Tensor:
        """The generalised Anscombe transform, scaled so that the noise is STABILIZED_NOISE and 0 maps to 0."""
        roots = self.base.sqrt() + torch.addcmul(self.base, self.gain, x).sqrt()
        return 2 * STABILIZED_NOISE / self.sigma * x / roots

    def invert_stabilization(self, v: Tensor) -> Tensor:
        v = v * (self.sigma / STABILIZED_NOISE)
        return v * torch.addcmul(self.base.sqrt(), self.gain / 4, v)


def count_iterations(step_count: int) -> int:
    """Multiplicative updates per data step: 160 in all for 4 to 8 steps."""
    return 160 // min(max(step_count, 4), 8)


def _average_locally(x: Tensor) -> Tensor:
    planes = x.flatten(0, 2).unsqueeze(1)
    return F.interpolate(F.avg_pool2d(planes, 16, 8, 8), planes.shape[2:], mode="bilinear").view_as(x).relu()


def _find_local_minimum(x: Tensor) -> Tensor:
    """Of each 5×5 neighbourhood. On a CPU this is several times faster than `max_pool2d`."""
    x = F.pad(x, (2, 2, 2, 2), value=torch.inf)
    for axis in (3, 4):
        for shift in (1, 1, 2):
            length = x.shape[axis] - shift
            x = x.narrow(axis, 0, length).minimum(x.narrow(axis, shift, length))
    return x


def _restore_flux(x: Tensor, equations: NormalEquations, sigma: Tensor) -> Tensor:
    """Scale `x` by the smooth factor that fits the data best, as a denoiser does not conserve flux."""
    epsilon = sigma**2 / 100
    numerator = _average_locally(x * equations.backprojection) + epsilon
    return x * numerator / (_average_locally(x * equations.apply_normal(x)) + epsilon)


def compute_poisson_target(
    anchor: Tensor, equations: NormalEquations, variance: Variance, step: SplittingStep, step_count: int, refine: Refine
) -> Tensor:
    """G(x), where x ≥ 0 minimises H(x) + μ_k/2 ‖x − anchor‖² in the metric of the noise."""
    anchor = anchor.relu()
    penalty = Anchor(anchor, step.mu * variance.compute_weights(anchor))
    x = run_multiplicative_updates(anchor, equations, variance.sigma, count_iterations(step_count), 5, penalty)
    stabilized_anchor = variance.stabilize(anchor)
    correction = stabilized_anchor - variance.stabilize(x)
    v = torch.addcmul(stabilized_anchor, step.relaxation, correction, value=-1)
    network_input = v.minimum(_find_local_minimum(v) + MAX_SPIKE_HEIGHT) + STABILIZED_BACKGROUND
    correction = correction.clamp(-STABILIZED_BACKGROUND, STABILIZED_BACKGROUND)
    refined = refine(*(array.flatten(0, 1).unsqueeze(1) for array in (network_input, correction)))  # as grey images
    max_change = 3 * step.sigma  # a denoiser that moves a pixel further takes a star for noise
    change = (refined.view_as(v) - network_input).clamp(-max_change, max_change)
    return _restore_flux(variance.invert_stabilization((v + change).relu()), equations, variance.sigma)
