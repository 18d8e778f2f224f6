"""Test inputs, and NumPy reference implementations that share no code with the library."""

from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage import data

from pnpfast.denoisers.loading import SCHEDULE_PREFIX, save_prior
from pnpfast.denoisers.recurrent import RecurrentPrior, RecurrentUNet
from pnpfast.methods.schedule import LEARNED_COUNT

FORMAT_1 = Path(__file__).parent / "data" / "format1"
"""Written by release 0.1.0 with widths 4, 6 and 8: weights, a training checkpoint, and a result with those weights."""


def compute_psnr(actual, expected):
    """In dB, for a peak value of 1."""
    return -10 * np.log10(np.mean((np.asarray(actual, float) - expected) ** 2))


def load_photograph(height=96, width=80, colour=False):
    image = data.astronaut()[60 : 60 + height, 170 : 170 + width] / 255
    return image if colour else image.mean(2)


def add_noise(x, sigma, seed=0):
    return x + sigma * np.random.default_rng(seed).normal(size=x.shape)


def make_random_psf(size=9, seed=0):
    """A PSF with no symmetry and full rank."""
    return np.random.default_rng(seed).random((size, size)) ** 8


def smooth_image(x, sigma):
    """A fast denoiser, which interpolates between `x` and its 3×3 mean."""
    return torch.lerp(x, F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), (4 * sigma).clamp(max=1).view(-1, 1, 1, 1))


def compute_huber_tv(u, weight, epsilon):
    """The Huber-TV value of a grey image `u`."""
    length = np.hypot(np.diff(u, axis=0, append=u[-1:]), np.diff(u, axis=1, append=u[:, -1:]))
    return weight * np.where(length <= epsilon, length**2 / (2 * epsilon), length - epsilon / 2).sum()


def write_random_prior(path):
    """Write a small `RecurrentPrior` of format 2, with seeded random weights and schedule tables of zeros."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        tensors = RecurrentPrior(*(RecurrentUNet(channels, [8, 12, 16], 1, 1) for channels in (1, 3))).state_dict()
    for network, kind in product(("grey", "colour"), ("blur", "downsample", "mask", "photon")):
        tensors[f"{SCHEDULE_PREFIX}{network}.{kind}"] = torch.zeros(4, LEARNED_COUNT, 3)
    save_prior(tensors, path)


def draw_shake_psf():
    """A curved trajectory, 17 pixels across, with no symmetry."""
    t = np.linspace(0, 4, 400)
    path = np.array([3 * np.sin(1.4 * t) + t, 3 * t])
    counts, _, _ = np.histogram2d(*(path - path.mean(1, keepdims=True)), np.arange(18) - 8.5)
    return ndimage.gaussian_filter(counts, 0.6) / counts.sum()
