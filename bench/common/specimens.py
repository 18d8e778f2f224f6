"""Photon-limited test scenes, which share no code with the prior's training scenes, and Richardson-Lucy."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.fft import next_fast_len
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve
from torch import Tensor

from pnpfast.evaluation.metrics import compute_psnr

OFFSET, READ_NOISE = 100, 2
"""Of the simulated camera, in photons."""


class Specimen(NamedTuple):
    truth: NDArray
    f: NDArray
    psf: NDArray
    background: float

    def compute_psnr(self, image: NDArray) -> float:
        """The peak is the range of `truth`."""
        return compute_psnr(image, self.truth, float(np.ptp(self.truth)))


def _render_points(points: NDArray, weights: NDArray, shape: tuple[int, ...], sigma: float) -> NDArray:
    counts, _ = np.histogramdd(points, shape, [(0, length) for length in shape], weights=weights)
    return gaussian_filter(counts, sigma)


def draw_filaments(rng: Generator, shape: tuple[int, ...]) -> NDArray:
    filament_count, point_count, axis_count = 14, 600, len(shape)
    bends = gaussian_filter(rng.normal(size=(filament_count, point_count, axis_count)), (0, 70, 0))
    tangents = bends / bends.std() + rng.normal(size=(filament_count, 1, axis_count))
    unit_tangents = tangents / np.linalg.norm(tangents, axis=2, keepdims=True)
    paths = np.cumsum(unit_tangents, 1) * max(shape) / point_count
    midpoints = rng.uniform(0.2, 0.8, (filament_count, 1, axis_count)) * shape
    paths += midpoints - paths[:, point_count // 2, None]
    weights = rng.uniform(0.3, 1, filament_count).repeat(point_count)
    return _render_points(paths.reshape(-1, axis_count), weights, shape, 0.7)


def draw_nuclei(rng: Generator, shape: tuple[int, ...]) -> NDArray:
    coordinates = np.moveaxis(np.indices(shape), 0, -1)
    scene = np.zeros(shape)
    for _ in range(12):
        radii = rng.uniform(0.06, 0.12, len(shape)) * max(shape)
        centre = rng.uniform(0.15, 0.85, len(shape)) * shape
        distance = np.linalg.norm((coordinates - centre) / radii, axis=-1)
        coverage = ((1 - distance) * radii.mean()).clip(0, 1)
        scene = np.maximum(scene, rng.uniform(0.4, 1) * coverage)
    texture = gaussian_filter(rng.normal(size=shape), 2)
    return scene * np.exp(0.15 * texture / texture.std())


def draw_stars(rng: Generator, shape: tuple[int, ...], sigma: float = 0) -> NDArray:
    """Each star is a Gaussian of `sigma` pixels."""
    star_count = 120
    positions = rng.uniform(0.05, 0.95, (star_count, len(shape))) * shape
    fluxes = 10 ** rng.uniform(-2, 0, star_count)
    return _render_points(positions, fluxes, shape, sigma)


def simulate_specimen(rng: Generator, scene: NDArray, psf: NDArray, photons: float, sky: float) -> Specimen:
    """Image `scene` with `photons` at its blurred peak, over `sky` background photons per pixel.

    The scene is tapered to zero at the frame, because Richardson-Lucy assumes that the outside is empty.
    """
    for axis, length in enumerate(scene.shape):
        border_distance = np.minimum(np.arange(length), np.arange(length)[::-1])
        taper = (border_distance / (0.12 * length)).clip(0, 1) ** 2
        scene = scene * taper.reshape(-1, *[1] * (scene.ndim - 1 - axis))
    blurred = fftconvolve(scene, psf / psf.sum(), "same").clip(0)
    gain = photons / blurred.max()
    f = rng.poisson(gain * blurred + sky) + rng.normal(OFFSET, READ_NOISE, scene.shape)
    return Specimen(gain * scene + sky + OFFSET, f, psf, sky + OFFSET)


def iterate_richardson_lucy(specimen: Specimen) -> Iterator[NDArray]:
    """Yield each iterate: border-normalised, on the smallest FFT grid that does not wrap, with the true background."""
    f = torch.tensor(specimen.f, dtype=torch.float32)
    psf = specimen.psf / specimen.psf.sum()
    grid = [next_fast_len(max(n + k // 2, k), real=True) for n, k in zip(f.shape, psf.shape, strict=True)]
    padded_psf = np.pad(psf, [(0, n - k) for n, k in zip(grid, psf.shape, strict=True)])
    centred_psf = np.roll(padded_psf, [-(k // 2) for k in psf.shape], range(psf.ndim))
    otf = torch.fft.rfftn(torch.tensor(centred_psf).float())
    adjoint_otf = otf.conj().resolve_conj()

    def convolve(x: Tensor, spectrum: Tensor) -> Tensor:
        return torch.fft.irfftn(torch.fft.rfftn(x, grid) * spectrum, grid)[tuple(map(slice, f.shape))]

    # The read noise's variance is added as photons, as in Snyder et al. 1993.
    background_counts = specimen.background - OFFSET + READ_NOISE**2
    counts = (f - OFFSET + READ_NOISE**2).clamp(min=0)
    sensitivity = convolve(torch.ones_like(f), adjoint_otf)
    x = torch.full_like(f, float(counts.mean()))
    while True:
        ratio = counts / (convolve(x, otf) + background_counts)
        x = (x * convolve(ratio, adjoint_otf) / sensitivity).clamp(min=1e-12)
        yield x.numpy() + specimen.background
