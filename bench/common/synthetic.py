"""Synthetic inputs, which need no files."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor

from pnpfast.operators import Blur, Operator

from .backends import apply_operator

NOISE = 0.01
"""The default standard deviation of the noise."""


def create_scene(channel_count: int, height: int, width: int, device: torch.device) -> Tensor:
    """Return a (1, C, H, W) image of piecewise constant regions with added texture."""
    generator = torch.Generator().manual_seed(0)

    def create_random_field(cell_size: int, mode: str) -> Tensor:
        samples = torch.rand(1, channel_count, height // cell_size + 2, width // cell_size + 2, generator=generator)
        return F.interpolate(samples.to(device), (height, width), mode=mode)

    regions = (create_random_field(32, "bicubic") * 5).round() / 7
    return regions + 0.1 * create_random_field(3, "bilinear") + 0.1


def add_noise(image: NDArray | Tensor, sigma: float) -> Tensor:
    """Add Gaussian noise of standard deviation `sigma`, with a fixed seed."""
    image = torch.as_tensor(image)
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(1))
    return image + sigma * noise.to(image.device)


def simulate_measurement(truth: Tensor, operator: Operator, noise: float = NOISE) -> Tensor:
    """Apply `operator` to `truth`, and add Gaussian noise of standard deviation `noise`."""
    return add_noise(apply_operator(operator, truth), noise)


def create_shake_psf(size: int, seed: int | np.random.Generator = 0) -> NDArray:
    """Return a `size`² camera-shake PSF: the histogram of a smoothed random walk."""
    velocity = gaussian_filter(np.random.default_rng(seed).normal(size=(2, 300)), (0, 20))
    y, x = velocity.cumsum(1)
    psf = gaussian_filter(np.histogram2d(y, x, size)[0], 0.5)
    return psf / psf.sum()


def create_gaussian_profile(sigma: float, radius: int) -> NDArray:
    """Return 2·`radius` + 1 samples of a Gaussian whose peak is 1."""
    return np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)


def create_gaussian_psf(sigma: float, radius: int) -> NDArray:
    """Return an unnormalised 2-D Gaussian. Unlike `pnpfast.psf.gaussian`, its size does not follow from `sigma`."""
    profile = create_gaussian_profile(sigma, radius)
    return np.outer(profile, profile)


SHAKE_PSF = create_shake_psf(25)


def simulate_shake(truth: Tensor, boundary: str = "wrap", noise: float = NOISE) -> Tensor:
    """Blur `truth` with `SHAKE_PSF`, and add Gaussian noise."""
    return simulate_measurement(truth, Blur(SHAKE_PSF, boundary), noise)
