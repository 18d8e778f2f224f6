"""Blurring and downsampling."""

__lazy_modules__ = ["scipy.signal"]

from collections.abc import Hashable
from copy import copy
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.signal import fftconvolve

from ..core.layout import Shape
from ..psf.kernels import create_resizing_kernel, evaluate_cubic, stack_kernels
from .base import Operator
from .bound import BoundOperator, ExecutionContext
from .convolution import PADDING_MODES, Convolution

BOUNDARIES = ("unknown", *PADDING_MODES)
MAX_FACTOR = 64


class Filter(Operator):
    """Convolution with `kernel`, (B or 1, C or 1, y, x) or with a z before y, sampled at a stride of `factor`."""

    def __init__(self, kernel: NDArray, factor: int, boundary: str) -> None:
        if boundary not in BOUNDARIES:
            raise ValueError(f"boundary must be one of {', '.join(BOUNDARIES)}, not {boundary!r}")
        self.factor, self.boundary, self.volume = factor, boundary, kernel.ndim == 5
        # Stored flipped, as the taps of a correlation.
        self.kernel = (kernel if self.volume else kernel[:, :, None])[..., ::-1, ::-1, ::-1].copy()

    @property
    def cache_key(self) -> Hashable:
        return self.kernel.shape, self.kernel.tobytes(), self.factor, self.boundary

    def bind(self, context: ExecutionContext, share_margins: bool = False) -> BoundOperator:
        return Convolution(context, self.kernel, self.factor, self.boundary, share_margins and self.volume)

    @property
    def kernel_shape(self) -> Shape:
        return self.kernel.shape[2:]

    def get_kernel_width(self, axis: str) -> int:
        cumulative = abs(self.kernel).sum((0, 1, 2, 4 if axis == "Y" else 3)).cumsum()
        return int(np.ptp(np.searchsorted(cumulative / cumulative[-1], [0.05, 0.95])))

    @property
    def blur_kernel(self) -> NDArray | None:
        return self.kernel if self.factor == 1 else None

    def with_boundary(self, boundary: str) -> Self:
        changed = copy(self)
        changed.boundary = boundary
        return changed

    def select_images(self, indices: NDArray, image_count: int) -> Self:
        if len(self.kernel) == 1:
            return self
        if len(self.kernel) != image_count:
            raise ValueError(f"there are {len(self.kernel)} PSFs for a batch of {image_count} image(s)")
        selected = copy(self)
        selected.kernel = self.kernel[indices]
        return selected

    @property
    def _excess(self) -> NDArray:
        """By how many pixels the kernel exceeds the stride, along z, y and x."""
        return np.subtract(self.kernel_shape, (1, self.factor, self.factor))

    def get_data_size(self, size: Shape) -> Shape:
        margin = self._excess * (self.boundary == "unknown")
        data_size, remainder = np.divmod(np.subtract(size, margin), (1, self.factor, self.factor))
        if data_size.min() < 1 or remainder.any():
            raise ValueError(
                f"with boundary={self.boundary!r} the image's height and width must exceed {margin[1:].tolist()} by a "
                f"multiple of {self.factor}, but its size is {list(size[1:])}"
            )
        return tuple(data_size.tolist())

    def compose_with(self, inner: Any) -> "Filter | None":
        if not (isinstance(inner, Filter) and inner.factor == 1) or inner.is_varying:
            return None
        # Two kernels whose centres both fall between samples would shift the image if merged.
        shifts_image = (self._excess % 2 & inner._excess % 2).any()
        if shifts_image or not self.boundary == inner.boundary in ("unknown", "wrap"):
            return None
        kernel = fftconvolve(self.kernel, inner.kernel, axes=(2, 3, 4))[..., ::-1, ::-1, ::-1]
        return Filter(kernel if self.volume or inner.volume else kernel[:, :, 0], self.factor, self.boundary)


class Blur(Filter):
    """Convolution with a point spread function (PSF).

    Args:
        psf: A 2-D or 3-D array centred at `shape // 2`, or a list with one per channel. An array of shape
            (B, C or 1, y, x) or (B, C or 1, z, y, x) gives each image of a batch its own. Each is scaled to sum to 1.
        boundary: With "unknown" the scene continues past the frame: u has n + k − 1 samples along each axis, and
            `forward` is the valid convolution. "reflect", "wrap", "mirror", "nearest" and "constant" are as in
            `scipy.ndimage.convolve`.

    Raises:
        ValueError: If a PSF is not finite or has no positive sum, or `boundary` is none of these.

    Example:
        >>> pnpfast.Blur(np.ones((3, 3))).forward(np.ones((8, 8))).shape
        (6, 6)
    """

    def __init__(self, psf: Any, boundary: str = "unknown") -> None:
        is_batch = getattr(psf, "ndim", 0) in (4, 5)
        kernels = [stack_kernels(list(channels)) for channels in psf] if is_batch else [stack_kernels(psf)]
        super().__init__(np.stack(kernels), 1, boundary)


class Downsample(Filter):
    """Shrinking by a whole factor, with pixel centres aligned as image resizers align them.

    Args:
        factor: From 1 to 64.
        kernel: "area", "bicubic", or a 2-D array whose geometric centre is laid on the centre of each coarse pixel.
        boundary: As for `Blur`.

    Raises:
        ValueError: If a parameter is none of these.

    Example:
        >>> pnpfast.Downsample(2).forward(np.ones((8, 8))).shape
        (4, 4)
    """

    def __init__(self, factor: int, kernel: Any = "area", boundary: str = "unknown") -> None:
        if not (isinstance(factor, Integral) and 1 <= factor <= MAX_FACTOR):
            raise ValueError(f"factor must be a whole number from 1 to {MAX_FACTOR}, not {factor!r}")
        taps = stack_kernels(create_resizing_kernel(kernel, factor) if isinstance(kernel, str) else kernel)
        if taps.ndim != 3:
            raise ValueError("the kernel of Downsample must be 2-D")
        for axis in (1, 2):
            if (taps.shape[axis] - factor) % 2:  # its centre falls between the samples: interpolate
                taps = np.apply_along_axis(np.convolve, axis, taps, evaluate_cubic(np.arange(4) - 1.5))
        padding = [(max(factor - length, 0) // 2,) * 2 for length in taps.shape[1:]]
        super().__init__(np.pad(taps, [(0, 0), *padding])[None], int(factor), boundary)
