"""A strided correlation on a periodic grid, which the Fourier transform diagonalises, and its data step.

Everything here is differentiable torch and takes one kernel per image, so that training runs the solver's own code.
"""

from collections.abc import Callable
from functools import cached_property, wraps
from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from ..core.layout import Shape
from ..core.linalg import IterationMasks, run_conjugate_gradients
from .bound import Damping
from .margins import MAX_MARGIN, find_missing_rows

CACHED_VALUES = 1 << 19
"""A CPU transforms a grid of fewer values within its cache, with all its channels at once."""

MIN_NEIGHBOURHOOD = 64
"""The data that are missing from a margin are found from at least this many pixels on either side of it."""


def get_fast_length(length: int) -> int:
    """The least even length from `length` up whose transform is fast; 1 stays 1."""
    return 1 if length == 1 else 2 * next_fast_len(-(-length // 2), real=True)


def compute_gradient_response(shape: Shape, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """The eigenvalues of ∇ᵀ∇, at the frequencies of the real FFT of a plane of `shape`."""
    vertical = torch.fft.fftfreq(shape[0], device=device, dtype=dtype)[:, None]
    horizontal = torch.fft.rfftfreq(shape[1], device=device, dtype=dtype)
    return 4 * (torch.pi * vertical).sin().square() + 4 * (torch.pi * horizontal).sin().square()


def _get_transform_axes(grid: Shape) -> Shape:
    return (2, 3, 4) if grid[0] > 1 else (3, 4)


def _transform(x: Tensor) -> Tensor:
    return torch.fft.rfftn(x, dim=_get_transform_axes(x.shape[2:]))


def _inverse_transform(x: Tensor, grid: Shape) -> Tensor:
    """The inverse of `_transform`, times the grid's size: callers fold the division into their filters."""
    axes = _get_transform_axes(grid)
    return torch.fft.irfftn(x, grid[-len(axes) :], axes, norm="forward")


def _pad_to_grid(x: Tensor, grid: Shape) -> Tensor:
    """Append zeros along Z, Y and X."""
    padding = [n for length, size in zip(x.shape[:1:-1], grid[::-1], strict=True) for n in (0, size - length)]
    return F.pad(x, padding) if any(padding) else x


def _split_large_channels(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """On a CPU, apply `method` to one large channel at a time, which is faster and takes less memory."""

    @wraps(method)
    def apply_method(self: "FourierFilter", x: Tensor, *others: Any) -> Tensor:
        channel_count = x.shape[1]
        if not x.is_cpu or self._size < CACHED_VALUES or channel_count == 1:
            return method(self, x, *others)

        def split_argument(argument: Any) -> Any:
            has_channels = isinstance(argument, Tensor) and argument.shape[1] > 1
            return argument.split(1, 1) if has_channels else [argument] * channel_count

        filters = self._channel_filters if self._kernel.shape[1] > 1 else [self] * channel_count
        return torch.cat(list(map(method, filters, *map(split_argument, (x, *others)))), 1)

    return apply_method


class FourierFilter:
    """(A x)[i] = Σ_t kernel[t] · x[stride·i + t − origin], with x periodic on `grid`, a multiple of `stride`."""

    def __init__(self, kernel: Tensor, grid: Shape, stride: Shape, origin: Shape = (0, 0, 0)) -> None:
        """`kernel` is (B or 1, C or 1, z, y, x)."""
        self.grid, self.stride, self._kernel, self._origin = grid, stride, kernel, origin
        self.data_grid = tuple(length // step for length, step in zip(grid, stride, strict=True))
        self._sample_slices = tuple(slice(None, None, step) for step in (1, 1, *stride))
        self._strip_filters: dict[tuple[int, int], FourierFilter] = {}
        self._size = prod(grid)
        for axis, (length, shift) in enumerate(zip(grid, origin, strict=True), 2):
            indices = (torch.arange(kernel.shape[axis], device=kernel.device) - shift) % length
            wrapped = kernel.new_zeros(*kernel.shape[:axis], length, *kernel.shape[axis + 1 :])
            kernel = wrapped.index_add(axis, indices, kernel)
        self._convolution_spectrum = _transform(kernel) / self._size
        self._correlation_spectrum = self._convolution_spectrum.conj().resolve_conj()

    @cached_property
    def _channel_filters(self) -> list["FourierFilter"]:
        return [FourierFilter(kernel, self.grid, self.stride, self._origin) for kernel in self._kernel.split(1, 1)]

    @_split_large_channels
    def correlate(self, x: Tensor) -> Tensor:
        """A x before it is subsampled."""
        return _inverse_transform(_transform(x) * self._correlation_spectrum, self.grid)

    @_split_large_channels
    def convolve(self, x: Tensor) -> Tensor:
        """The adjoint of `correlate`."""
        return _inverse_transform(_transform(x) * self._convolution_spectrum, self.grid)

    def forward(self, x: Tensor) -> Tensor:
        """A x, where `x` is padded with zeros to the grid."""
        return self.correlate(_pad_to_grid(x, self.grid))[self._sample_slices]

    @cached_property
    def _power(self) -> Tensor:
        """The eigenvalues of G = A Aᵀ."""
        power = (self._convolution_spectrum * self._correlation_spectrum).real * float(self._size) ** 2
        if self.data_grid == self.grid:
            return power
        autocorrelation = _inverse_transform(power.to(torch.complex128), self.grid)[self._sample_slices] / self._size
        return _transform(autocorrelation).real.clamp(min=0).to(power.dtype)

    @cached_property
    def _laplacian(self) -> Tensor:
        return compute_gradient_response(self.grid[1:], self._kernel.device, self._kernel.dtype)

    def _compute_penalty(self, damping: Damping) -> Tensor:
        """The eigenvalues of the damping's Hessian M = μ(I + β∇ᵀ∇)."""
        mu, beta = damping
        return mu if beta is None else torch.addcmul(mu, mu * beta, self._laplacian)

    def _complete_data(self, b: Tensor, w: Tensor, damping: Damping, iterations: IterationMasks) -> Tensor:
        """The transform of b + V z: the data, with their missing part estimated. `solve_data_step` has the symbols."""
        grid, spectrum, initial = self.data_grid, _transform(b), b.clone()
        initial[..., : w.shape[2], : w.shape[3], : w.shape[4]] = 0
        w = _pad_to_grid(w, grid)
        missing = (1 - w).sqrt()
        scaled_missing = missing * (w + damping.mu).rsqrt()
        power, penalty = self._power / prod(grid), self._compute_penalty(damping)
        preconditioner = power if damping.beta is None else power * (damping.mu / penalty)
        resolution = power / (self._power + penalty)  # K

        def apply_matrix(direction: Tensor) -> tuple[Tensor, Tensor]:
            transformed = _transform(missing * direction)
            filtered = _inverse_transform(transformed * resolution, grid)
            return torch.addcmul(direction, missing, filtered, value=-1), transformed

        def precondition(residual: Tensor) -> Tensor:
            filtered = _inverse_transform(_transform(scaled_missing * residual) * preconditioner, grid)
            return torch.addcmul(residual, scaled_missing, filtered)

        right_side = missing * _inverse_transform(spectrum * resolution, grid) - initial
        return run_conjugate_gradients(spectrum, right_side, apply_matrix, precondition, iterations)

    def _get_strip_filter(self, axis: int, margin: int) -> "FourierFilter":
        """This filter with `axis` as its rows, on a grid that is cut down to the margin and its neighbourhood."""
        if (axis, margin) not in self._strip_filters:
            kernel, stride = self._kernel.transpose(3, axis), self.stride[1]
            length, width = self.grid[1:] if axis == 3 else self.grid[:0:-1]
            neighbourhood = max(MIN_NEIGHBOURHOOD, 4 * kernel.shape[3] // stride)
            length = min(length, stride * get_fast_length(margin + 2 * neighbourhood))
            self._strip_filters[axis, margin] = FourierFilter(kernel, (1, length, width), self.stride)
        return self._strip_filters[axis, margin]

    def solves_margins(self, data_size: Shape) -> bool:
        """Whether the data step finds the margins of data of that (Z, H, W) directly, without iterations."""
        return self.grid[0] == 1 and all(
            n - size <= MAX_MARGIN for n, size in zip(self.data_grid, data_size, strict=True)
        )

    def _fill_margins(self, padded: Tensor, size: Shape, damping: Damping) -> None:
        """Estimate the data beyond `size` in `padded`: the rows with the columns interpolated, and then the columns."""
        width = size[2]
        fractions = torch.linspace(0, 1, padded.shape[4] - width + 2, dtype=padded.dtype, device=padded.device)[1:-1]
        padded[..., width:] = torch.lerp(padded[..., width - 1 : width].clone(), padded[..., :1].clone(), fractions)
        for axis, known_count in ((3, size[1]), (4, width)):
            rows = padded.transpose(3, axis)
            if margin := rows.shape[3] - known_count:
                strip = self._get_strip_filter(axis, margin)
                kept_count, penalty = strip.data_grid[1] - margin, strip._compute_penalty(damping)
                ends = rows[..., : kept_count // 2, :], rows[..., known_count + kept_count // -2 : known_count, :]
                rows[..., known_count:, :] = find_missing_rows(torch.cat(ends, 3), penalty / (strip._power + penalty))

    def solve_data_step(self, r: Tensor, w: Tensor | None, damping: Damping, iterations: IterationMasks) -> Tensor:
        """δ on the whole grid that minimises ½ Σ w (r − Aδ)² + ½ δᵀMδ, for 0 ≤ w ≤ 1, and w = 0 beyond the end of r.

        With b = w r, V = √(1 − w) and K = G/(G + M), it is δ = Aᵀ(G + M)⁻¹(b + V z), where (I − V K V) z = V K b.
        So only the missing data have to be found: the margins directly, and the rest by a few conjugate gradients.
        """
        size = tuple(r.shape[2:])
        b = _pad_to_grid(r if w is None else w * r, self.data_grid)
        if size != self.data_grid and self.solves_margins(size):
            self._fill_margins(b, size, damping)
        w = torch.ones_like(r[:1, :1]) if w is None and iterations else w
        return self._solve_padded(b, w, damping, iterations)

    @_split_large_channels
    def _solve_padded(self, b: Tensor, w: Tensor | None, damping: Damping, iterations: IterationMasks) -> Tensor:
        """`b` covers the data's grid, and holds an estimate beyond the end of `w`."""
        spectrum = self._complete_data(b, w, damping, iterations) if w is not None and iterations else _transform(b)
        denominator = self._power + self._compute_penalty(damping)
        if self.data_grid == self.grid:
            return _inverse_transform(spectrum * (self._convolution_spectrum / denominator), self.grid)
        upsampled = b.new_zeros(*b.shape[:2], *self.grid)
        filtered = spectrum / (denominator * prod(self.data_grid))
        upsampled[self._sample_slices] = _inverse_transform(filtered, self.data_grid)
        return self.convolve(upsampled)
