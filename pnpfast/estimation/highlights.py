"""Saturated highlights: light sources far above the saturation level.

Lower bounds alone leave them ringing: a quadratic data step spreads a highlight's light where it should concentrate it,
and the unsaturated fringe of its blur is only as well explained as the highlight is known. So a few multiplicative
updates, which do concentrate light, locate the highlights. These join the initial guess, and the data under their
blur get less weight.
"""

import torch
from torch import Tensor

from ..core.layout import view_per_image
from ..kernels.weights import pack_weights
from .multiplicative import NormalEquations, WeightedOperator, run_multiplicative_updates

ITERATION_COUNT = 24

CONTRAST, MIN_THRESHOLD, MAX_THRESHOLD = 3.0, 0.6, 2.0
"""A highlight is CONTRAST times as bright as the image's mean, but the threshold stays within these multiples of white.
So at night a lit window counts, whose light a camera's tone curve has compressed, and a white page never does."""

RELATIVE_ERROR = 1.0
"""The error in a highlight's blurred light, as a fraction of that light."""

BLACK_OFFSET = 0.05
"""Black lies this far under the darkest pixel, on the 0 to 1 scale."""


def downweight_highlights(
    f: Tensor, w: Tensor | None, saturated: Tensor, guess: Tensor, sigma: Tensor, operator: WeightedOperator
) -> tuple[Tensor, Tensor]:
    """Return new weights and a new guess. An image with no highlight keeps the ones that it has."""
    black = view_per_image(f.flatten(1).amin(1)) - BLACK_OFFSET
    white = view_per_image(torch.where(saturated, f, torch.inf).flatten(1).amin(1)) - black
    known = torch.ones_like(f) if w is None else (w != 0).to(f.dtype)
    photon_weights = pack_weights(known / (f - black), saturated)
    assert photon_weights is not None
    equations = NormalEquations(operator, f - black, photon_weights)
    light = run_multiplicative_updates(guess - black, equations, torch.ones_like(black), ITERATION_COUNT, first_index=2)
    mean = view_per_image(f.flatten(1).mean(1)) - black
    highlights = (light - (CONTRAST * mean).clamp(MIN_THRESHOLD * white, MAX_THRESHOLD * white)).relu()
    confidence = 1 / (1 + (RELATIVE_ERROR * operator.apply_forward(highlights) / view_per_image(sigma)) ** 2)
    new_guess = torch.lerp(guess, light + black, (2 * operator.apply_adjoint(1 - confidence)).clamp(0, 1))
    confidence = confidence.clamp(min=1e-6)
    return confidence if w is None else w * confidence, new_guess
