"""Random PSFs and resizing kernels for each task."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor

from pnpfast import psf
from pnpfast.psf.kernels import create_resizing_kernel

from .degradations import Task

COMMON_TAPS, LARGE_SHARE = 29, 0.1
"""Only that share of a task's PSFs may be wider than COMMON_TAPS."""


def draw_shake(rng: Generator, size: int) -> NDArray:
    """The trace of a camera whose velocity is a smooth random process."""
    velocity = gaussian_filter(rng.normal(size=(2, 400)), (0, rng.uniform(8, 60)))
    path = np.cumsum(velocity + rng.normal(size=(2, 1)) * velocity.std() * rng.uniform(0, 1), 1)
    path -= (path.max(1, keepdims=True) + path.min(1, keepdims=True)) / 2
    path *= rng.uniform(0.3, 1) * (size / 2 - 1.5) / abs(path).max()
    row_weights, column_weights = np.maximum(0, 1 - abs(path[..., None] - (np.arange(size) - size // 2)))
    return gaussian_filter(row_weights.T @ column_weights, rng.uniform(0, 0.8))


def _draw_spot(rng: Generator, size: int, width: float) -> NDArray:
    """A Gaussian or Moffat profile, round or elliptical."""
    x = np.arange(size) - (size - 1) / 2
    angle, aspect = rng.uniform(0, np.pi), rng.uniform(0.5, 1) if rng.random() < 0.4 else 1
    along = x * np.cos(angle) + x[:, None] * np.sin(angle)
    across = x[:, None] * np.cos(angle) - x * np.sin(angle)
    squared_radius = (along**2 + (across / aspect) ** 2) / width**2
    return np.exp(-squared_radius / 2) if rng.random() < 0.8 else (1 + squared_radius / 4) ** -3


def draw_camera_blur(rng: Generator, size: int) -> NDArray:
    size = size if rng.random() < LARGE_SHARE else min(size, COMMON_TAPS)
    scale = max(1, size / COMMON_TAPS)
    match rng.choice(["shake", "spot", "disk", "box", "motion"], p=[0.55, 0.23, 0.09, 0.06, 0.07]):
        case "shake":
            return draw_shake(rng, size)
        case "spot":
            return _draw_spot(rng, size, min(scale**1.5 * np.exp(rng.normal(0.25, 0.5)), size / 6))
        case "disk":
            return psf.disk(rng.uniform(1, min(size // 2, 8 * scale)))
        case "box":
            return np.ones(2 * [2 * rng.integers(6) + 1])
    return psf.motion(rng.uniform(3, size - 4), rng.uniform(0, 180))


def _draw_resizing_kernel(rng: Generator, size: int, factor: int) -> NDArray:
    name = rng.choice(["area", "bicubic", "spot"], p=[0.5, 0.35, 0.15])
    return (
        _draw_spot(rng, size, factor * rng.uniform(0.3, 0.7))
        if name == "spot"
        else create_resizing_kernel(name, factor)
    )


def draw_kernels(task: Task, count: int) -> Tensor:
    """(count, 1, 1, size, size), each summing to 1. A downsampling task, with few distinct kernels, gets an eighth."""
    size = 5 * task.factor if task.factor > 1 else task.tap_count
    rng = np.random.default_rng(size)
    if task.factor > 1:
        kernels = [_draw_resizing_kernel(rng, size, task.factor) for _ in range(count // 8)]
    elif task.kind == "photon":
        kernels = [_draw_spot(rng, size, rng.uniform(0.9, 2.6)) for _ in range(count)]
    else:
        kernels = [draw_camera_blur(rng, size) for _ in range(count)]
    padded = [np.pad(kernel / kernel.sum(), (size - len(kernel)) // 2) for kernel in kernels]
    return torch.tensor(np.array(padded), dtype=torch.float32)[:, None, None]
