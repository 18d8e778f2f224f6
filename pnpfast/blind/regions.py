"""Selection of the parts of an image that tell most about its blur. Images are grey, (H, W)."""

from collections.abc import Callable
from itertools import product
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..core.layout import as_tensor, permute_axes
from ..core.regions import Region
from ..estimation.initialization import fill_holes
from ..estimation.intensity import SATURATION_TOLERANCE
from ..estimation.outliers import find_outliers
from ..psf import gaussian

REGION_SIDE, MAX_REGIONS_PER_AXIS = 1024, 4
"""One region is used. At most this many per axis are read, which bounds time and memory for any image."""

SATURATION_LEVEL = 1 - SATURATION_TOLERANCE
"""Values from this fraction of the range upwards may be clipped."""

CELL_SIDE = 16
"""Edges are summarised in cells of this many pixels, at whose corners windows start."""

LUMA_WEIGHTS = (0.299, 0.587, 0.114)
"""JPEG stores this mixture at full resolution."""

OUTLIER_PSF = gaussian(1.5)[None, None, None]
"""Hot pixels and the edges of padding are sharp whatever the blur, so they are found as under a mild one."""


def reduce_image(f: Tensor, ratio: float) -> Tensor:
    """`f` with pixels that are `ratio` times as wide."""
    return f if ratio == 1 else F.interpolate(f[None, None], None, 1 / ratio, "bilinear", antialias=True)[0, 0]


def _score_windows(f: Tensor, shape: tuple[int, ...]) -> Tensor:
    """For each window of `shape`, the strength of its unsaturated edges in their weakest direction."""
    f = F.avg_pool2d(f[None], 2).masked_fill(F.max_pool2d(f[None], 2) >= SATURATION_LEVEL, torch.nan)[0]
    vertical, horizontal = f.diff(dim=0)[:, 1:].nan_to_num(), f.diff(dim=1)[1:].nan_to_num()
    moments = F.pad(torch.stack([vertical**2, horizontal**2, vertical * horizontal]), (0, 1, 0, 1))
    cells = F.avg_pool2d(moments, CELL_SIDE // 2)
    strength = (cells[0] + cells[1]).clamp(min=1e-30)
    yy, xx, xy = F.avg_pool2d(cells * strength.rsqrt(), [side // CELL_SIDE for side in shape], 1)
    return yy + xx - torch.hypot(yy - xx, 2 * xy)


def select_window(f: Tensor, side: int) -> Tensor:
    """The most informative crop of `f`, from 0 to 1, whose sides are at most `side`."""
    if max(f.shape) <= side:
        return f
    height, width = (min(side, length) for length in f.shape)
    scores = _score_windows(f, (height, width))
    row, column = divmod(int(scores.argmax()), scores.shape[1])
    top, left = min(row * CELL_SIDE, len(f) - height), min(column * CELL_SIDE, f.shape[1] - width)
    return f[top : top + height, left : left + width]


def _list_spans(length: int) -> list[slice]:
    side = min(length, REGION_SIDE)
    starts = np.linspace(0, length - side, min(ceil(length / side), MAX_REGIONS_PER_AXIS)).astype(int)
    return [slice(start, start + side) for start in starts.tolist()]


class GreyImage(NamedTuple):
    """An image with those `axes` and `sizes`, of which `read` returns any region."""

    read: Callable[[Region], Any]
    sizes: dict[str, int]
    axes: str
    device: torch.device

    def read_luma(self, rows: slice, columns: slice) -> Tensor:
        """A region, with NaN where it is not finite."""
        spans = {"Y": rows, "X": columns, "C": slice(0, min(self.sizes["C"], 3))}
        block = self.read(tuple(spans.get(axis, slice(0, 1)) for axis in self.axes))
        planes = permute_axes(as_tensor(block, "the image", device=self.device).detach(), self.axes, "CYX")
        grey = planes.mean(0) if len(planes) < 3 else torch.tensordot(planes.new_tensor(LUMA_WEIGHTS), planes[:3], 1)
        return grey.nan_to_num(torch.nan, torch.nan, torch.nan)


def _find_half_extremes(f: Tensor) -> tuple[Tensor, Tensor]:
    """The difference of halves cannot overflow."""
    return f.nan_to_num(torch.inf).min() / 2, f.nan_to_num(-torch.inf).max() / 2


def _normalize_range(f: Tensor) -> Tensor:
    low, high = _find_half_extremes(f)
    return (f / 2 - low) / (high - low)


def prepare_region(f: Tensor) -> Tensor | None:
    """`f` from 0 to 1, with its holes and outliers filled. None if the rest is constant."""
    planes = _normalize_range(f)[None, None, None]
    if planes.isfinite().any() and (outliers := find_outliers(planes, OUTLIER_PSF)):
        planes = _normalize_range(planes.masked_fill(outliers.mask, torch.nan))
    is_known = planes.isfinite()
    if not is_known.any():
        return None
    return (planes if is_known.all() else fill_holes(planes.nan_to_num(), is_known.float()))[0, 0, 0]


def read_best_region(image: GreyImage) -> Tensor | None:
    """The most informative region of `image`, as `prepare_region` returns it."""
    best, best_score = None, -1.0
    for rows, columns in product(_list_spans(image.sizes["Y"]), _list_spans(image.sizes["X"])):
        f = image.read_luma(rows, columns)
        low, high = _find_half_extremes(f)
        if not high > low:
            continue
        score = float(_score_windows(_normalize_range(f), f.shape).max()) * float(high - low)
        if score > best_score:
            best, best_score = f, score
    return None if best is None else prepare_region(best)
