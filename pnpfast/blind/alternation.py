"""The two halves of blind deconvolution: predict the sharp scene's edges, then fit the PSF to them.

Images are (H, W). PSFs have odd sides, and are centred.
"""

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor
from torch.fft import irfft2, rfft2

from ..operators.fourier import compute_gradient_response
from .regions import SATURATION_LEVEL

MIN_EXTENSION = 8

PENALTY_RATIO, MAX_PENALTY = 3, 100
"""The penalty of half-quadratic splitting grows by that ratio up to that value."""

MIN_UNSATURATED_FRACTION = 0.4
"""Edges near saturated pixels are not used, unless that leaves less of the image, as on white paper."""

RIDGE, SMOOTHNESS, FIT_ITERATIONS = 1, 4, 25
"""The weights of the PSF's squared norm and of its gradient's, for an image whose range is 1."""


def compute_power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


def _transform_centred(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    height, width = x.shape
    return rfft2(F.pad(x, (0, shape[1] - width, 0, shape[0] - height)).roll((-(height // 2), -(width // 2)), (0, 1)))


def _crop_lags(correlation: Tensor, shape: tuple[int, ...]) -> Tensor:
    return correlation.roll((shape[0] // 2, shape[1] // 2), (0, 1))[: shape[0], : shape[1]]


def _compute_gradients(u: Tensor) -> Tensor:
    return torch.stack([u.roll(-1, 0), u.roll(-1, 1)]).sub_(u)


def _compute_squared_norm(gradients: Tensor) -> Tensor:
    return gradients[0].square().addcmul_(gradients[1], gradients[1])


def _extend_periodically(f: Tensor, psf_shape: tuple[int, ...]) -> Tensor:
    """`f` with a linear transition from each side to the opposite one."""
    for axis, (length, psf_length) in enumerate(zip(f.shape, psf_shape, strict=True)):
        count = next_fast_len(length + max(MIN_EXTENSION, psf_length), real=True) - length
        weights = torch.linspace(0, 1, count + 2, device=f.device)[1:-1].unsqueeze(1 - axis)
        f = torch.cat([f, torch.lerp(f.narrow(axis, length - 1, 1), f.narrow(axis, 0, 1), weights)], axis)
    return f


def _find_reliable_pixels(f: Tensor, psf_shape: tuple[int, ...]) -> Tensor:
    """True where a PSF of `psf_shape` reaches no saturated pixel."""
    (height, width), is_saturated = psf_shape, (f >= SATURATION_LEVEL).int()
    sums = F.pad(is_saturated, (width // 2 + 1, width // 2, height // 2 + 1, height // 2)).cumsum(0).cumsum(1)
    sums = sums[height:] - sums[:-height]
    is_reliable = sums[:, width:] == sums[:, :-width]
    return is_reliable | (is_reliable.float().mean() < MIN_UNSATURATED_FRACTION)


class Alternation:
    """The steps on one image `f`, from 0 to 1, for PSFs of about `psf_shape`. `contrast` is its typical range."""

    def __init__(self, f: Tensor, psf_shape: tuple[int, ...], contrast: float) -> None:
        self._is_reliable = _find_reliable_pixels(f, psf_shape)
        self._f = _extend_periodically(f / contrast, psf_shape)
        self._spectrum = rfft2(self._f)
        self._gradient_spectra = rfft2(_compute_gradients(self._f))
        self._laplacian = compute_gradient_response(self._f.shape, f.device)

    def predict_edges(self, psf: Tensor, sparsity: float, edge_count: int) -> Tensor:
        """The `edge_count` strongest gradients, (2, H, W), of the u that minimises ‖psf ∗ u − f‖² + sparsity ‖∇u‖₀."""
        transfer = _transform_centred(psf, self._f.shape)
        backprojection, power = transfer.conj() * self._spectrum, compute_power(transfer)
        gradients, penalty = _compute_gradients(self._f), 2 * sparsity
        while penalty < MAX_PENALTY:
            vertical, horizontal = gradients.mul_(_compute_squared_norm(gradients).gt_(sparsity / penalty))
            divergence = (vertical.roll(1, 0) - vertical).add_(horizontal.roll(1, 1)).sub_(horizontal)
            spectrum = torch.add(backprojection, rfft2(divergence), alpha=penalty)
            spectrum *= torch.add(power, self._laplacian, alpha=penalty).reciprocal_()
            gradients, penalty = _compute_gradients(irfft2(spectrum, self._f.shape)), PENALTY_RATIO * penalty

        sides = zip(self._is_reliable.shape, psf.shape, strict=True)
        interior = tuple(slice(size // 2, length - 1 - size // 2) for length, size in sides)
        magnitude = torch.zeros_like(self._f)
        magnitude[interior] = _compute_squared_norm(gradients)[interior] * self._is_reliable[interior]
        rank = magnitude.numel() - min(edge_count, magnitude.numel() // 2)
        return gradients * (magnitude > magnitude.flatten().kthvalue(rank).values)

    def fit_psf(self, edges: Tensor, start: Tensor) -> Tensor:
        """The non-negative PSF on the support of `start` that best maps `edges` to the image's gradients."""
        spectra, (height, width) = rfft2(edges), start.shape
        target = _crop_lags(irfft2((spectra.conj() * self._gradient_spectra).sum(0), self._f.shape), start.shape)
        lags = _crop_lags(irfft2(compute_power(spectra).sum(0), self._f.shape), (2 * height - 1, 2 * width - 1))
        grid = tuple(next_fast_len(length, real=True) for length in lags.shape)
        normal = _transform_centred(lags, grid).real + RIDGE + SMOOTHNESS * compute_gradient_response(grid, lags.device)
        iteration_filter, target = 1 - normal / normal.max(), target / normal.max()
        psf = extrapolated = start
        for iteration in range(FIT_ITERATIONS):  # accelerated projected gradient descent
            previous = psf
            psf = (irfft2(rfft2(extrapolated, grid) * iteration_filter, grid)[:height, :width] + target).relu_()
            extrapolated = torch.lerp(previous, psf, 1 + iteration / (iteration + 3))
        return psf
