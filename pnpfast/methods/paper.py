"""The methods of Sommerhoff, Kolb and Moeller (2019)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.validation import validate_number
from ..descent.safeguard import SolverState
from ..descent.stopping import AscentDetection, RelativeTolerance, SlowProgress
from .base import Method, ProposalOptions
from .plane_denoiser import PlaneDenoiser


@dataclass(frozen=True)
class GradientDescent(Method):
    """The variational baseline, p = ∇E, as the `method` of a solve. It uses no denoiser.

    Example:
        >>> result = pnpfast.deblur(np.eye(16), np.ones((3, 3)), method=pnpfast.GradientDescent())
    """

    follows_gradient, uses_denoiser = True, False
    stop = RelativeTolerance(4e-6)
    gamma = None

    def propose(self, state: SolverState, denoiser: PlaneDenoiser, parameters: Any, options: ProposalOptions) -> None:
        pass


@dataclass(frozen=True, kw_only=True)
class _FixedStrengthMethod(Method):
    gamma: float | None = None
    strength: float = 25 / 255

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_number("strength", self.strength, exclusive=True)

    def _denoise_image(self, x: Tensor, denoiser: PlaneDenoiser) -> Tensor:
        return denoiser(x, x.new_full((len(x),), self.strength))


@dataclass(frozen=True)
class Conv(_FixedStrengthMethod):
    """The convex combination p = u − α ρ(u; 2τ) − (1 − α) G(u), where ρ(u; τ) = u − τ∇H(u) and G is the denoiser.

    Args:
        alpha: α, from 0 to 1.
        tau: τ ≥ 0.
        gamma: The least slope of a step, in the image's units. By default the paper's, scaled to the image's size.
        strength: The denoiser's σ, on the 0 to 1 scale.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> result = pnpfast.deblur(np.eye(16), np.ones((3, 3)), method=pnpfast.Conv(), max_iterations=5)
    """

    alpha: float = 0.0
    tau: float = 1.0
    stop = SlowProgress()

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_number("alpha", self.alpha, maximum=1)
        validate_number("tau", self.tau)

    def propose(self, state: SolverState, denoiser: PlaneDenoiser, parameters: Any, options: ProposalOptions) -> None:
        torch.sub(state.u, self._denoise_image(state.u.clone(), denoiser), out=state.d)
        if self.alpha:
            state.d.mul_(1 - self.alpha).add_(state.g, alpha=2 * self.alpha * self.tau)


@dataclass(frozen=True)
class Prox(_FixedStrengthMethod):
    """The proximal gradient step p = u − G(u − τ∇H(u)), where G is the denoiser.

    Args:
        tau: τ ≥ 0.
        gamma: The least slope of a step, in the image's units. By default the paper's, scaled to the image's size.
        strength: The denoiser's σ, on the 0 to 1 scale.

    Raises:
        ValueError: If a parameter is out of range.

    Example:
        >>> result = pnpfast.deblur(np.eye(16), np.ones((3, 3)), method=pnpfast.Prox(), max_iterations=5)
    """

    tau: float = 30.0
    stop = AscentDetection(1e-4)

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_number("tau", self.tau)

    def propose(self, state: SolverState, denoiser: PlaneDenoiser, parameters: Any, options: ProposalOptions) -> None:
        torch.sub(state.u, self._denoise_image(state.u.add(state.g, alpha=-self.tau), denoiser), out=state.d)
