"""A grid of PSFs, (rows, columns, y, x), in a file: one image, in which a line of NaN follows each row and column."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..operators import Blur, Filter, VaryingBlur

PREVIEW_COUNT = 5
"""PSFs along each axis."""


def is_grid(psfs: Sequence[NDArray]) -> bool:
    return psfs[0].ndim == 4


def create_blur(psfs: Sequence[NDArray], boundary: str) -> Filter:
    """`psfs` is one PSF, one per channel, or one grid."""
    return VaryingBlur(psfs[0], boundary) if is_grid(psfs) else Blur(psfs, boundary)


def create_mosaic(grid: NDArray) -> NDArray:
    cells = np.pad(grid.astype(np.float32), [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    return np.block([list(row) for row in cells])


def split_mosaic(channels: NDArray) -> NDArray | None:
    """The grid in the `channels` of a PSF file, or None if they are not what `create_mosaic` returns."""
    if channels.shape[:-2] != (1,) or not np.isnan(channels[0, -1, -1]):
        return None
    mosaic = channels[0]
    height, width = (int(np.isnan(line).argmax()) + 1 for line in (mosaic[:, 0], mosaic[0]))
    if min(height, width) == 1 or len(mosaic) % height or mosaic.shape[1] % width:
        return None
    grid = mosaic.reshape(-1, height, mosaic.shape[1] // width, width).swapaxes(1, 2)[..., :-1, :-1]
    return grid if np.array_equal(create_mosaic(grid), mosaic.astype(np.float32), equal_nan=True) else None


def create_preview(grid: NDArray) -> NDArray:
    """A mosaic of some of the PSFs, each with a peak of 1."""
    shown = grid[np.ix_(*(np.linspace(0, n - 1, min(n, PREVIEW_COUNT)).round().astype(int) for n in grid.shape[:2]))]
    return create_mosaic(shown / shown.max((2, 3), keepdims=True))
