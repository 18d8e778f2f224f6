"""The data that are missing from whole rows of a periodic grid, found by one small Toeplitz system per frequency.

With K = G/(G + M), as in `FourierFilter.solve_data_step`, the missing data z solve (I − K) (b + z) = 0 on their rows.
Along those rows nothing is missing, so that system decouples between the horizontal frequencies.
"""

import torch
from torch import Tensor

MAX_MARGIN = 160
"""The cost grows with the cube of the margin. A wider one is left to conjugate gradients."""

RIDGE = 1e-3
"""Relative to the diagonal. It keeps the systems positive definite in float32."""

MAX_MATRIX_VALUES, MAX_CPU_MATRIX_VALUES = 1 << 22, 1 << 17
"""The systems are solved in groups of about this many entries."""


def _solve_toeplitz(lags: Tensor, right_sides: Tensor) -> Tensor:
    """`lags` (..., 2m − 1) holds positive definite matrices' diagonals, lowest first. `right_sides` is (..., m, n)."""
    factor = torch.linalg.cholesky_ex(lags.unfold(-1, right_sides.shape[-2], 1).flip(-2)).L
    half_solved = torch.linalg.solve_triangular(factor, right_sides, upper=False)
    return torch.linalg.solve_triangular(factor.mH, half_solved, upper=True)


def find_missing_rows(b: Tensor, complement: Tensor) -> Tensor:
    """The rows that follow `b`, (B, C, 1, known rows, W), on a grid on which I − K has the eigenvalues `complement`."""
    (known_count, width), height = b.shape[3:], complement.shape[3]
    margin = height - known_count
    filtered = torch.fft.ifft(torch.fft.rfft2(b, (height, width)) * complement, dim=3)[..., known_count:, :]
    offsets = torch.arange(margin - 1, -margin, -1, device=b.device).remainder_(height)
    lags = torch.fft.ifft(complement, dim=3).index_select(3, offsets).mT
    lags[..., margin - 1] *= 1 + RIDGE
    # Channels that share a kernel share the factorisation.
    right_sides = filtered.mT[..., None] if lags.shape[1] > 1 else filtered.mT[..., None].transpose(1, 5)
    max_values = MAX_CPU_MATRIX_VALUES if b.is_cpu else MAX_MATRIX_VALUES
    group_size = max(max_values // (lags.shape[:3].numel() * margin**2), 1)
    groups = zip(lags.split(group_size, 3), right_sides.split(group_size, 3), strict=True)
    solutions = torch.cat([_solve_toeplitz(*group) for group in groups], 3)
    solutions = solutions if lags.shape[1] > 1 else solutions.transpose(1, 5)
    return torch.fft.irfft(solutions[..., 0].mT, width).neg_()
