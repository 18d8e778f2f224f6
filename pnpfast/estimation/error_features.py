"""The statistics of a blurred image from which its model error is regressed.

Where the PSF passes almost nothing, an image should hold only noise. So its spectrum is summarised in cells: rings of
frequency, each divided by the PSF's gain, from its nulls to its peaks. Amplitudes are logs, relative to the noise.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import fft
from torch import Tensor

from .compression import BLOCK_SIDE, measure_block_edges

MIN_FREQUENCY, RING_RATIO, RING_COUNT = 0.015, 1.32, 14
"""In cycles per pixel."""

GAIN_QUANTILES = (0.12, 0.35, 0.65)
"""Of |H|², at which each ring is divided."""

GROUP_COUNT = len(GAIN_QUANTILES) + 1
CELL_COUNT = RING_COUNT * GROUP_COUNT

LOCAL_QUANTILES = (0.1, 0.5, 0.9, 0.99)
"""Of the blocks' power at the highest frequencies, which show noise that varies across the image."""

CELL_FEATURE_COUNT, IMAGE_FEATURE_COUNT = 9, 6 + len(LOCAL_QUANTILES)

MIN_POWER = 1e-9
"""On the 0 to 1 scale."""


class ErrorFeatures(NamedTuple):
    """Each feature has a magnitude of about 1."""

    cells: Tensor  # (B, CELL_FEATURE_COUNT, RING_COUNT, GROUP_COUNT): the first is 1, and all are 0 in an empty cell
    image: Tensor  # (B, IMAGE_FEATURE_COUNT)


class _Cells(NamedTuple):
    indices: Tensor  # the cell of each frequency of a flattened spectrum, or CELL_COUNT for none
    counts: Tensor  # (CELL_COUNT,), like the following
    log_frequency: Tensor
    log_gain: Tensor


def _create_window(length: int) -> NDArray:
    window = np.hanning(length + 2)[1:-1]
    return window / np.linalg.norm(window)


def _compute_transfer_power(shape: tuple[int, int], kernels: NDArray) -> NDArray:
    """The mean |H|² of `kernels` on a patch of `shape`, as the window smears it, flattened."""
    wrapped = np.zeros((len(kernels), *shape))
    np.add.at(wrapped, np.ix_(*(np.arange(k) % n for k, n in zip(kernels.shape, wrapped.shape, strict=True))), kernels)
    kernel_lags = fft.irfft2((abs(fft.rfft2(wrapped)) ** 2).mean(0), shape)
    window_lags = np.outer(*(fft.irfft(abs(fft.rfft(_create_window(side))) ** 2, side) for side in shape))
    return fft.rfft2(kernel_lags * window_lags).real.ravel().clip(MIN_POWER)


@lru_cache(maxsize=4)
def _divide_spectrum(shape: tuple[int, int], kernel_shape: tuple[int, ...], kernel_bytes: bytes) -> _Cells:
    power = _compute_transfer_power(shape, np.frombuffer(kernel_bytes).reshape(kernel_shape))
    frequency = np.hypot(fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1])).ravel()
    is_resolved = frequency > max(MIN_FREQUENCY, 1.5 / min(shape))  # the window smears the mean into lower ones
    rings = np.where(is_resolved, np.log(frequency.clip(MIN_FREQUENCY) / MIN_FREQUENCY) // np.log(RING_RATIO), -1)
    indices = np.full(len(power), CELL_COUNT)
    for ring in range(RING_COUNT):
        members = np.flatnonzero(rings == ring)
        bounds = np.multiply(GAIN_QUANTILES, len(members)).round().astype(int)
        for group, part in enumerate(np.split(members[power[members].argsort()], bounds)):
            indices[part] = ring * GROUP_COUNT + group
    counts, frequency_sums, power_sums = (
        np.bincount(indices, values, CELL_COUNT + 1)[:-1] for values in (None, frequency, power)
    )
    log_frequency, log_power = (np.log((x / counts.clip(1)).clip(MIN_POWER)) for x in (frequency_sums, power_sums))
    return _Cells(torch.tensor(indices), *(torch.tensor(x).float() for x in (counts, log_frequency, log_power / 2)))


def _measure_cells(patches: Tensor, kernels: NDArray, log_noise: Tensor) -> Tensor:
    divisions = [_divide_spectrum(patches.shape[2:], kernel.shape, kernel.tobytes()) for kernel in kernels]
    indices, counts, log_frequency, log_gain = (torch.stack(x).to(patches.device) for x in zip(*divisions, strict=True))
    window = torch.outer(*(patches.new_tensor(_create_window(side)) for side in patches.shape[2:]))
    spectra = torch.view_as_real(torch.fft.rfft2(patches * window)).flatten(2, 3)
    power = torch.add(*spectra.square().mean(1).unbind(2))
    luma_power = torch.add(*spectra.mean(1).square_().unbind(2)) * patches.shape[1]
    # A mean of fourth roots discounts the spectral ridges of edges and text.
    values = torch.stack([power, power.sqrt().sqrt(), luma_power], 1).double()  # a GPU adds them in any order
    sums = values.new_zeros(*values.shape[:2], CELL_COUNT + 1)
    sums.scatter_add_(2, indices[:, None].expand_as(values), values)
    mean_power, mean_root, mean_luma_power = (sums[..., :-1].float() / counts.clamp(min=1)[:, None]).unbind(1)
    log_rms, log_typical, log_luma = ((x + MIN_POWER).log() / 2 for x in (mean_power, mean_root**4, mean_luma_power))
    features = torch.broadcast_tensors(
        torch.ones_like(log_rms),
        log_frequency + 2,
        log_gain / 3,
        (log_typical - log_noise[:, None]) / 2,
        2 * (log_rms - log_typical),
        2 * (log_luma - log_rms),
        (log_typical + log_frequency - log_gain + 4) / 3,  # the scene's contrast, if the power is the scene's
        counts.clamp(1, 2000).log() / 4,
        torch.arange(CELL_COUNT, dtype=patches.dtype, device=patches.device) % GROUP_COUNT / 2,
    )
    return (torch.stack(features, 1) * (counts > 0)[:, None]).unflatten(2, (RING_COUNT, GROUP_COUNT))


def _measure_image(patches: Tensor, log_noise: Tensor) -> Tensor:
    def compute_relative_log(power: Tensor) -> Tensor:
        return (power + MIN_POWER).log() / 2 - log_noise

    finest = patches.diff(n=2, dim=2).diff(n=2, dim=3).square_().mean(1)
    local_power = F.avg_pool2d(finest, BLOCK_SIDE).flatten(1) / 36  # the sum of the squared coefficients
    excess, significance = measure_block_edges(patches[:, None])
    samples = patches[..., ::3, ::3].flatten(2)
    features = (
        (log_noise + 5) / 2,
        torch.full_like(log_noise, patches.shape[1] > 1),
        compute_relative_log(excess.square()).clamp(min=-2) / 2,
        significance.nan_to_num().clamp(-5, 15) / 5,
        *((samples == extreme).float().mean((1, 2)).sqrt() for extreme in samples.aminmax(dim=2, keepdim=True)),
        *compute_relative_log(local_power.quantile(local_power.new_tensor(LOCAL_QUANTILES), 1)).clamp(min=-3),
    )
    return torch.stack(features, 1)


def compute_error_features(patches: Tensor, kernels: NDArray, noise: Tensor) -> ErrorFeatures:
    """For `patches` (B, C, H, W) of zero mean, their `kernels` (B or 1, any count, y, x) and `noise` (B,) above 0."""
    return ErrorFeatures(_measure_cells(patches, kernels, noise.log()), _measure_image(patches, noise.log()))
