"""The error of JPEG compression, from the discontinuities at the edges of its 8×8 blocks.

It is found from the pixels alone and at any phase, so it survives cropping, rotation by 90° and a change of format.
"""

import torch
from torch import Tensor

BLOCK_SIDE = 8

MIN_SIGNIFICANCE = 5.0
"""Standard errors by which one phase must exceed the others, along both axes."""

MAX_CONTRAST = 0.2
"""On the 0 to 1 scale, across one block. A larger step is an edge of the scene, which may lie on a grid too."""

ERROR_PER_DISCONTINUITY = 0.65
"""The noise level that restores a JPEG best, per unit of excess third difference. Fitted to simulated degradations."""


def _measure_axis(patches: Tensor) -> tuple[Tensor, Tensor]:
    """The excess third difference at block edges along the last axis of `patches` (B, N, H, W), and its significance.

    Both are (B,). Square roots of the differences are averaged, so that the scene's own edges count for little.
    """
    width = (patches.shape[3] - BLOCK_SIDE) // BLOCK_SIDE * BLOCK_SIDE
    contrast = (patches[..., BLOCK_SIDE : BLOCK_SIDE + width] - patches[..., :width]).abs_()
    is_smooth = (contrast < MAX_CONTRAST).to(patches.dtype)
    roots = patches[..., 2 : width + 5].diff(n=3).abs_().sqrt_().mul_(is_smooth)
    sums, counts = (x.sum(2).unflatten(2, (-1, BLOCK_SIDE)).sum(2) for x in (roots, is_smooth))
    phase_means = sums / counts.clamp(min=1)
    edge_mean, edge_phase = phase_means.max(2)
    # The third difference also responds at the two adjacent phases.
    interior_phases = (edge_phase[..., None] + torch.arange(2, BLOCK_SIDE - 1, device=roots.device)) % BLOCK_SIDE
    interior_means = phase_means.gather(2, interior_phases)
    excess = (edge_mean**4 - interior_means.mean(2) ** 4).mean(1).relu().sqrt()
    total_count = counts.sum((1, 2)).clamp(min=1)
    variance = roots.square().sum((1, 2, 3)) / total_count - (sums.sum((1, 2)) / total_count) ** 2
    independent_count = counts.amin(2).mean(1) / 2
    standard_error = (variance.relu() / independent_count).sqrt().nan_to_num(torch.inf)
    return excess, (edge_mean - interior_means.amax(2)).mean(1) / standard_error.clamp(min=1e-30)


def measure_block_edges(patches: Tensor) -> tuple[Tensor, Tensor]:
    """The excess third difference at the block edges of `patches`, and its significance along the weaker axis."""
    luma = patches.mean(2)
    (excess_x, significance_x), (excess_y, significance_y) = map(_measure_axis, (luma, luma.mT))
    return (excess_x + excess_y) / 2, torch.minimum(significance_x, significance_y)


def estimate_compression_error(patches: Tensor) -> Tensor:
    """The noise level, (B,), for the compression of `patches`, on the 0 to 1 scale; 0 if there is none."""
    excess, significance = measure_block_edges(patches)
    return (significance > MIN_SIGNIFICANCE) * ERROR_PER_DISCONTINUITY * excess
