"""A blur that varies across the frame, as under camera roll or a lens with soft corners."""

from collections.abc import Hashable
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.layout import Shape
from ..core.regions import Region
from ..psf.kernels import stack_kernels
from .bound import BoundOperator, ExecutionContext
from .filters import Filter
from .patch_convolution import PatchConvolution, compute_node_weights

MAX_NODE_COUNT = 32
"""Along each axis."""


def _locate_nodes(node_count: int, length: int) -> NDArray:
    return (np.arange(node_count) + 0.5) * length / node_count - 0.5


class VaryingBlur(Filter):
    """A blur whose PSF is interpolated bilinearly between those of a grid. `deblur` takes it as its `psf`.

    Args:
        psfs: (rows, columns, y, x). The frame is divided into that many equal cells, up to 32 along each axis, and each
            2-D PSF is that at the centre of its cell. All channels and images share them.
        boundary: As for `Blur`.

    Attributes:
        psfs: The PSFs, each scaled to sum to 1.

    Raises:
        ValueError: If `psfs` has another shape, or a PSF or `boundary` is invalid.

    Example:
        >>> psfs = np.array([[pnpfast.psf.motion(5, degrees) for degrees in (0, 90)]])
        >>> pnpfast.deblur(np.eye(32), pnpfast.VaryingBlur(psfs)).image.shape
        (32, 32)
    """

    is_varying, memory_factor = True, 3

    def __init__(self, psfs: Any, boundary: str = "unknown") -> None:
        shape = np.shape(psfs)
        if not (len(shape) == 4 and 0 < min(shape[:2]) <= max(shape[:2]) <= MAX_NODE_COUNT):
            raise ValueError(
                f"psfs must have shape (rows, columns, y, x), with 1 to {MAX_NODE_COUNT} rows and columns, not {shape}"
            )
        self.psfs = stack_kernels([psf for row in psfs for psf in row]).reshape(shape)
        samples = self.psfs[np.ix_(*(np.linspace(0, count - 1, 3).round().astype(int) for count in shape[:2]))]
        super().__init__(samples.reshape(1, -1, *shape[2:]), 1, boundary)  # what the estimators see, as channels
        self._nodes: tuple[NDArray, ...] | None = None  # in the data, once they are a part of the frame

    @property
    def cache_key(self) -> Hashable:
        nodes = tuple(positions.tobytes() for positions in self._nodes or ())
        return self.psfs.shape, self.psfs.tobytes(), self.boundary, nodes

    def _get_nodes(self, size: Shape) -> tuple[NDArray, ...]:
        return self._nodes or tuple(map(_locate_nodes, self.psfs.shape[:2], size))

    def bind(self, context: ExecutionContext, share_margins: bool = False) -> BoundOperator:
        size = context.data_shape[3:]
        whole = self.select_region(tuple(slice(0, length) for length in size), size, "YX")
        return PatchConvolution(context, whole.psfs[..., ::-1, ::-1].copy(), whole._get_nodes(size), self.boundary)

    def select_region(self, region: Region, shape: Shape, axes: str) -> Self:
        region = tuple(region[axes.index(axis)] for axis in "YX")
        selected, nodes = copy(self), self._get_nodes(tuple(shape[axes.index(axis)] for axis in "YX"))
        rows, columns = (
            compute_node_weights(positions, np.arange(span.start, span.stop)).any(1)
            for positions, span in zip(nodes, region, strict=True)
        )
        selected.psfs = self.psfs[np.ix_(rows, columns)]
        selected._nodes = nodes[0][rows] - region[0].start, nodes[1][columns] - region[1].start
        return selected

    def compose_with(self, inner: Any) -> None:
        return None
