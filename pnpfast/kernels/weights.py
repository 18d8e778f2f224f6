"""The packed form of the data term's per-pixel weights. All functions are differentiable torch.

The magnitude of a packed weight w is the pixel's weight. A negative sign marks a saturated pixel, whose measurement f
is only a lower bound on Au. With the residual r = Au − f, the pixel adds ½|w|r² to the data term H, or ½|w|min(r, 0)²
if it is saturated. The packing saves the kernels the read of a separate mask.
"""

import torch
from torch import Tensor


def pack_weights(weights: Tensor | None, saturated: Tensor | None) -> Tensor | None:
    """Combine weights and a saturation mask into the array that the backends read.

    Args:
        weights: Non-negative weights, or None for a weight of 1.
        saturated: A boolean mask that broadcasts with `weights`, or None if no pixel is saturated.

    Returns:
        The packed weights: None if both arguments are None, and ±1 in float32 if only `weights` is None.

    Example:
        >>> pack_weights(torch.tensor([2.0, 3.0]), torch.tensor([False, True]))
        tensor([ 2., -3.])
    """
    if saturated is None:
        return weights
    if weights is None:
        weights = torch.ones_like(saturated, dtype=torch.float32)
    return torch.where(saturated, -weights, weights)


def get_weight_magnitudes(packed: Tensor) -> Tensor:
    """Return the non-negative weight of each pixel of `packed`, whether it is saturated or not."""
    return packed.abs()


def select_active_weights(packed: Tensor, residual: Tensor) -> Tensor:
    """Return the non-negative weights a for which H = ½ Σ a·residual² at this `residual`, Au − f.

    Saturated pixels with residual > 0 satisfy Au ≥ f and get zero weight.
    """
    satisfies_bound = (packed < 0) & (residual > 0)
    return torch.where(satisfies_bound, 0, get_weight_magnitudes(packed))
