"""Hot pixels, dead pixels and cosmic-ray tracks: features that are sharper than the PSF lets a scene be."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from .intensity import sample_values

MIN_SIDE = 8

TAIL_FRACTION, TAIL_MULTIPLE = 0.005, 2.5
"""A candidate departs from its neighbours' mean by this multiple of what that fraction of its channel's pixels do.

For Gaussian noise that is seven standard deviations. Events that are more frequent, such as photons, are noise.
"""

MIN_TAIL_COUNT = 40
"""In a small image, one track could otherwise fill the tail."""

LOCAL_MULTIPLE = 10
"""A spike is also this many times the median deviation around it, so the threshold follows the local variance."""

SOURCE_NEIGHBOUR, SPIKE_NEIGHBOUR = 0.4, 0.25
"""A neighbour that has at least the first fraction of the peak in the PSF has at most the second in a spike."""

TRACK_NEIGHBOURS = 2

TRACK_FRACTION, TRACK_MULTIPLE = 0.05, 8
"""The same for a track, which must be higher than a thin line that is in focus."""

PASS_COUNT = 3
"""Each pass disregards the neighbours that the last found to be spikes, which exposes the thick parts of a track."""

_OFFSETS = np.stack(np.divmod(np.arange(25), 5)) - 2
_DISTANCES = abs(_OFFSETS).max(0)
_CENTRE = int(_DISTANCES.argmin())
_NEIGHBOURS, _RING = (np.flatnonzero(distance == _DISTANCES).tolist() for distance in (1, 2))


def _count_exempt_neighbours(kernel: NDArray) -> int | None:
    """How many of its eight neighbours a spike may share its height with. None if the PSF can be as sharp as a spike.

    A track has two such neighbours, and so has the image of a point under motion blur.
    """
    counts = []
    for psf in kernel.reshape(-1, *kernel.shape[2:]):
        z, y, x = np.unravel_index(psf.argmax(), psf.shape)
        neighbourhood = np.pad(psf[z], 1)[y : y + 3, x : x + 3]
        counts.append(np.count_nonzero(neighbourhood >= SOURCE_NEIGHBOUR * psf.max()) - 1)
    return TRACK_NEIGHBOURS if min(counts) > TRACK_NEIGHBOURS + 1 else 0 if min(counts) else None


def _compute_departure(f: Tensor) -> Tensor:
    """The magnitude of each pixel less the mean of its 3×3 neighbourhood in its plane; 0 beside an unmeasured pixel."""
    padded = F.pad(f.flatten(0, 2), (1, 1, 1, 1), "reflect")
    row_sums = (padded[..., :-2] + padded[..., 1:-1]).add_(padded[..., 2:])
    sums = (row_sums[:, :-2] + row_sums[:, 1:-1]).add_(row_sums[:, 2:])
    return sums.view_as(f).div_(9).sub_(f).abs_().nan_to_num_(0, 0, 0)


def _gather_windows(x: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
    """The 5×5 window, (N, 25), around each of the pixels at `indices`, mirrored at the frame."""
    *planes, rows, columns = (index[:, None] for index in indices)
    offsets = torch.as_tensor(_OFFSETS, device=x.device)
    last_row, last_column = x.shape[3] - 1, x.shape[4] - 1
    rows = last_row - (last_row - (rows + offsets[0]).abs()).abs()
    columns = last_column - (last_column - (columns + offsets[1]).abs()).abs()
    return x[*planes, rows, columns]


def find_spikes(f: Tensor, kernel: NDArray) -> Tensor | None:
    """True at each spike of `f`, (B, C, Z, H, W), which is blurred by `kernel` and NaN where it is unmeasured.

    None if there is none.
    """
    exempt_count = _count_exempt_neighbours(kernel)
    if exempt_count is None or min(f.shape[3:]) < MIN_SIDE:
        return None
    departure = _compute_departure(f)
    samples = sample_values(departure.flatten(0, 1).flatten(1))

    def compute_tail(fraction: float) -> Tensor:
        return (
            samples.topk(max(int(fraction * samples.shape[1]), MIN_TAIL_COUNT))
            .values[:, -1]
            .view(*f.shape[:2], 1, 1, 1)
        )

    tail = compute_tail(TAIL_FRACTION)
    threshold = torch.where(tail > 0, TAIL_MULTIPLE * tail, torch.inf)  # without noise, each photon would be a spike
    candidates = (departure > threshold).nonzero(as_tuple=True)
    if not len(candidates[0]):
        return None
    windows = _gather_windows(f, candidates)
    windows = windows - windows.nanmedian(1, keepdim=True).values
    windows = windows * windows[:, _CENTRE, None].sign()
    height = windows[:, _CENTRE]
    # A track inflates the first measure of the local noise, and an edge the second.
    local_noise = torch.minimum(
        _gather_windows(departure, candidates)[:, _RING].median(1).values, windows.abs().nanmedian(1).values
    )
    is_significant = height > torch.maximum(LOCAL_MULTIPLE * local_noise, threshold.expand_as(f)[candidates])
    track_threshold = TRACK_MULTIPLE * compute_tail(TRACK_FRACTION).expand_as(f)[candidates]
    rows, columns = candidates[3:]
    # At the frame, mirroring turns a gradient into a ridge.
    is_interior = (rows % (f.shape[3] - 1) > 0) & (columns % (f.shape[4] - 1) > 0)
    max_shared_count = exempt_count * (is_interior & (height > track_threshold))
    is_shared = ~(windows[:, _NEIGHBOURS] < SPIKE_NEIGHBOUR * height[:, None])
    spikes = torch.zeros_like(f, dtype=torch.bool)
    for _ in range(PASS_COUNT if exempt_count else 1):
        is_found = _gather_windows(spikes, candidates)[:, _NEIGHBOURS]
        continues_track = is_found.any(1) & (max_shared_count > 0)  # at a staircase it has one more neighbour
        shared_count = (is_shared & ~is_found).sum(1)
        spikes[candidates] = is_spike = is_significant & (shared_count <= max_shared_count + continues_track)
    return spikes if is_spike.any() else None
