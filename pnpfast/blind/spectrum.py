"""How well a PSF explains the power spectrum of an image.

The spectrum of the gradients is modelled as scene × |H|² + noise. The scene's log power is smooth in frequency and
orientation, so only the PSF can explain zeros. The scene and the noise are fitted anew for each PSF.
"""

from collections.abc import Sequence
from itertools import product
from math import pi

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ..operators.fourier import compute_gradient_response
from .alternation import compute_power
from .regions import reduce_image, select_window

WINDOW_SIDE, PATCH_SIDE, PATCH_STRIDE = 512, 96, 0.4
"""Periodograms of overlapping patches of the best window are averaged. The stride is a fraction of the side."""

MAX_FREQUENCY, DENSE_FREQUENCY = 0.45, 0.15
"""In cycles per pixel. Above the second, every other frequency is used."""

MAX_ECHO_FREQUENCY = 0.35

RING_COUNT, RESPONSE_FLOOR = 12, 0.03
"""No zero of |H|² is deeper than this fraction of its ring's mean, since no PSF is exact."""

HARMONIC_COUNT = 6
"""Of the scene's dependence on orientation."""

SCENE_PRIOR = ((0, 1e-3), (0.2, 20), (2, 0.3), *[(0, 3)] * (2 * HARMONIC_COUNT))
NOISE_PRIOR = ((0, 1e-3), (0, 0.3))
"""The mean and precision of each coefficient at frequency ρ: of 1, −log ρ, −ρ² and the harmonics; and of 1 and ρ."""

TOTAL_WEIGHT = 1000
"""Of the frequencies, against that prior. Each octave has about the same weight."""

ROBUST_SCALE = 0.7
"""A log residual above this, as on the ridge of a straight edge, counts linearly."""

FIT_ITERATIONS, DAMPING = 5, 0.3


def compute_periodograms(f: Tensor, side: int) -> tuple[Tensor, NDArray]:
    """The power spectra of the gradients of overlapping `side`² patches of `f`, and the patches' centres (N, 2)."""
    patches, centres = torch.stack([f.diff(dim=0)[:, 1:], f.diff(dim=1)[1:]]), []
    for axis in (1, 2):
        slack = patches.shape[axis] - side
        stride = max(1, slack // max(1, round(slack / (PATCH_STRIDE * side))))
        patches = patches.unfold(axis, side, stride)
        centres.append(stride * np.arange(patches.shape[axis]) + side / 2 + 1)
    window = torch.hann_window(side, device=f.device)
    power = compute_power(torch.fft.rfft2(patches * torch.outer(window, window))).sum(0)
    return power.flatten(0, 1), np.array(list(product(*centres)))


def compute_cepstra(log_power: Tensor) -> Tensor:
    """The inverse transforms of the spectra `log_power`, less their isotropic parts, with zero lag at the centre."""
    side, device = log_power.shape[1], log_power.device
    radius = torch.hypot(torch.fft.fftfreq(side, device=device)[:, None], torch.fft.rfftfreq(side, device=device))
    rings = F.one_hot((radius * side).round().long().flatten()).float()
    isotropic = (log_power.flatten(1) @ rings / rings.sum(0).clamp(min=1)) @ rings.T
    detail = (log_power - isotropic.view_as(log_power)) * ((radius > 2 / side) & (radius < MAX_ECHO_FREQUENCY))
    return torch.fft.fftshift(torch.fft.irfft2(detail, (side, side)), (1, 2))


class SpectrumModel:
    """Scores PSFs, which are in the pixels of `f`, against the spectrum of `f` reduced by `ratio`.

    Attributes:
        ratio: The width of the spectrum's pixels, in those of `f`.
        frequencies: The vertical and the horizontal one of each value of the spectrum, in cycles per pixel of `f`.
    """

    def __init__(self, f: Tensor, ratio: float = 1) -> None:
        """`f` is (H, W), from 0 to 1."""
        self.ratio = ratio
        window = select_window(reduce_image(f, ratio), WINDOW_SIDE)
        self._side = side = min(PATCH_SIDE, min(window.shape) // 3 * 2)
        self._log_power = compute_periodograms(window, side)[0].sum(0).clamp(min=1e-12).log()
        self._frequencies = torch.fft.fftfreq(side, device=f.device), torch.fft.rfftfreq(side, device=f.device)
        vertical, horizontal = torch.meshgrid(*self._frequencies, indexing="ij")
        self.frequencies = vertical / ratio, horizontal / ratio
        self._radius = radius = torch.hypot(vertical, horizontal)
        is_even = (side * (vertical + horizontal)).round() % 2 == 0
        is_used = (radius > 2 / side) & (radius < MAX_FREQUENCY) & (horizontal > 0)
        self._is_used = is_used = is_used & (is_even | (radius < DENSE_FREQUENCY))

        radius = radius[is_used]
        weights = (1 + (radius >= DENSE_FREQUENCY)) / radius
        self._weights = weights * (TOTAL_WEIGHT / weights.sum())
        self._rings = F.one_hot((radius * (RING_COUNT / MAX_FREQUENCY)).long(), RING_COUNT).float()
        self._log_noise_response = compute_gradient_response((side, side), f.device)[is_used].log()
        orders = torch.arange(2, 2 * HARMONIC_COUNT + 1, 2, device=f.device)
        phases = torch.outer(orders, torch.atan2(vertical, horizontal)[is_used])
        ones = torch.ones_like(radius)
        self._scene_basis = torch.cat([torch.stack([ones, -radius.log(), -(radius**2)]), phases.cos(), phases.sin()])
        self._noise_basis = torch.stack([ones, radius])

    def _transform_psf(self, psf: NDArray) -> Tensor:
        """The transfer function of `psf`, up to a shift, at the frequencies of the periodogram."""
        device = self._radius.device
        rows, columns = (
            torch.exp(-2j * pi / self.ratio * torch.outer(frequencies, torch.arange(length, device=device)))
            for frequencies, length in zip(self._frequencies, psf.shape, strict=True)
        )
        return rows @ torch.tensor(psf, dtype=torch.complex64, device=device) @ columns.T

    def _compute_log_responses(self, power: Tensor) -> Tensor:
        """The log of each |H|² of `power` at the frequencies that are used, as the patches' window smears it."""
        power = F.pad((4 * power + power.roll(1, 1) + power.roll(-1, 1)) / 6, (1, 1), "replicate")
        power = ((4 * power[..., 1:-1] + power[..., 2:] + power[..., :-2]) / 6)[:, self._is_used]
        ring_means = power @ self._rings / self._rings.sum(0).clamp(min=1)
        return (power + RESPONSE_FLOOR * ring_means @ self._rings.T + 1e-9).log()

    def compute_misfits(self, psfs: Sequence[NDArray]) -> NDArray:
        """The penalised misfit of each PSF, after Gauss-Newton iterations on the scene and the noise."""
        return self.compute_power_misfits(compute_power(torch.stack([self._transform_psf(psf) for psf in psfs])))

    def compute_power_misfits(self, power: Tensor) -> NDArray:
        """The same for each |H|² of `power`, which is given at `frequencies`."""
        log_response, observed = self._compute_log_responses(power), self._log_power[self._is_used]
        prior_mean, precision = observed.new_tensor([*SCENE_PRIOR, *NOISE_PRIOR]).T
        scene_count, radius = len(SCENE_PRIOR), self._noise_basis[1]
        coefficients = prior_mean.repeat(len(power), 1)
        scene_levels = observed - log_response - prior_mean[:scene_count] @ self._scene_basis
        coefficients[:, 0] = scene_levels[:, radius < 6 / self._side].mean(1)
        coefficients[:, scene_count] = (observed - self._log_noise_response)[radius > 0.3].quantile(0.3)
        for iteration in range(FIT_ITERATIONS + 1):
            signal = coefficients[:, :scene_count] @ self._scene_basis + log_response
            noise = coefficients[:, scene_count:] @ self._noise_basis + self._log_noise_response
            residual = observed - torch.logaddexp(signal, noise)
            robust_norm = (1 + (residual / ROBUST_SCALE) ** 2).sqrt()
            if iteration < FIT_ITERATIONS:
                share = (signal - noise).sigmoid()[:, None]
                jacobian = torch.cat([share * self._scene_basis, (1 - share) * self._noise_basis], 1)
                weighted = jacobian * (self._weights / robust_norm)[:, None]
                hessian = weighted @ jacobian.mT + torch.diag(precision + DAMPING)
                descent = (weighted @ residual[..., None])[..., 0] - precision * (coefficients - prior_mean)
                coefficients = coefficients + torch.linalg.solve(hessian, descent)
        penalty = (coefficients - prior_mean) ** 2 @ precision
        return (2 * ROBUST_SCALE**2 * (robust_norm - 1) @ self._weights + penalty).cpu().numpy()

    def find_echoes(self, count: int) -> list[tuple[float, float]]:
        """The length and the angle in degrees of the deepest minima of the cepstrum, which straight motion causes."""
        side, cepstrum = self._side, compute_cepstra(self._log_power[None])[0]
        is_minimum = cepstrum == -F.max_pool2d(-cepstrum[None], 3, 1, 1)[0]
        rows, columns = (is_minimum.nonzero() - side // 2).T.cpu().numpy()
        order = cepstrum[is_minimum].argsort().cpu().numpy()
        lengths, angles = np.hypot(rows, columns), np.arctan2(-rows, columns) * 180 / pi
        order = order[((lengths >= 4) & (columns >= 0))[order]][:count]
        return list(zip((self.ratio * lengths[order]).tolist(), angles[order].tolist(), strict=True))
