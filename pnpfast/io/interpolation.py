"""Bicubic enlargement of a channel that is not restored, such as alpha."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..core.regions import Region
from .chunks import Pixels, load_pixels

_KERNEL_RADIUS = 2


class BicubicView:
    """`source` enlarged by `factor` along the axes Y and X, and computed as it is sliced.

    Values keep the type of `source`, and stay within its minimum and maximum.
    """

    def __init__(self, source: Pixels, axes: str, factor: int) -> None:
        self._source, self._factor = source, factor
        self._plane_axes = (axes.index("Y"), axes.index("X"))
        self._value_range = (float(source.min()), float(source.max()))
        self.shape = tuple(
            size * factor if axis in "YX" else size for axis, size in zip(axes, source.shape, strict=True)
        )
        self.dtype, self.ndim = source.dtype, source.ndim

    def __getitem__(self, index: Region) -> NDArray:
        source_index, crop = list(index), [slice(None)] * self.ndim
        for axis in self._plane_axes:
            start, stop, step = index[axis].indices(self.shape[axis])
            first = max(start // self._factor - _KERNEL_RADIUS, 0)
            source_index[axis] = slice(first, stop // self._factor + _KERNEL_RADIUS + 1)
            crop[axis] = slice(start - first * self._factor, stop - first * self._factor, step)
        planes = np.moveaxis(load_pixels(self._source[tuple(source_index)]), self._plane_axes, (-2, -1))
        height, width = (self._factor * size for size in planes.shape[-2:])
        enlarged = np.empty((*planes.shape[:-2], height, width), self.dtype)
        for plane_index in np.ndindex(planes.shape[:-2]):
            image = Image.fromarray(planes[plane_index].astype(np.float32))
            values = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).clip(*self._value_range)
            enlarged[plane_index] = values if self.dtype.kind == "f" else values.round()
        return np.moveaxis(enlarged, (-2, -1), self._plane_axes)[tuple(crop)]
