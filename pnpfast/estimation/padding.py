"""Padding: letterbox bars, the wedges that deskewing leaves, or the surround of a CT slice.

It is a constant region that covers a corner, and whose edge is a step, which no blurred scene contains.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

CORNER_SIDE = 3

MIN_STEP = 0.05
"""The median step at the region's edge, as a fraction of the plane's range. That of a clipped shadow is less."""

MIN_STEP_LEVELS, MAX_CLIPPED_FRACTION = 3, 0.02
"""A lower step also counts if it spans that many of the image's levels, and at most that fraction of the pixels beside
it have the region's value. Noise that is clipped has many such pixels."""

RINGING_HEIGHTS, RINGING_WIDTH = (0.06, 0.15), 16
"""JPEG disturbs padding by up to one of those fractions of the range, within that many pixels of its edge."""

MIN_STEP_RATIO = 0.75
"""The median height of the pixels next to the region over that of the pixels beyond them. A ramp has 0.5."""

MIN_EDGE_FRACTION = 0.05
"""An axis that crosses less of the edge than this, as at a dead pixel that touches a bar, is disregarded."""

MIN_CONNECTED_FRACTION, MIN_ISLAND_AREA = 0.9, 0.25
"""Padding surrounds one field of view: that fraction of the other pixels is connected, and it reaches the frame or has
that fraction of the plane's area. Streaks and bokeh on a black background have sharp edges too, but are scattered."""

_SQUARE = np.ones((3, 3), bool)


def _has_step_edge(region: NDArray, heights: NDArray, min_step: float) -> bool:
    """Whether each axis that crosses the edge of `region` has a step there. Motion blur leaves one on one axis."""
    edges = []
    for line in (_SQUARE[:1], _SQUARE[:, :1]):
        near = ndimage.binary_dilation(region, line)
        far = ndimage.binary_dilation(near, line)
        rings = [heights[ring & np.isfinite(heights)] for ring in (near & ~region, far & ~near)]
        if all(map(len, rings)):
            step, next_step = map(np.median, rings)
            edges.append((len(rings[0]), step >= max(min_step, MIN_STEP_RATIO * next_step)))
    return bool(edges) and all(is_step for length, is_step in edges if length >= MIN_EDGE_FRACTION * max(edges)[0])


def _is_field_of_view(mask: NDArray, frame: NDArray) -> bool:
    labels, _ = ndimage.label(mask, _SQUARE)
    largest = labels == np.bincount(labels[mask]).argmax()
    is_large = largest[frame].any() or largest.mean() >= MIN_ISLAND_AREA
    return bool(is_large and largest.sum() >= MIN_CONNECTED_FRACTION * mask.sum())


def _select_min_step(region: NDArray, heights: NDArray, value_range: float) -> float:
    surround = heights[ndimage.binary_dilation(region, _SQUARE, 3) & ~region]
    if np.mean(surround == 0) > MAX_CLIPPED_FRACTION:
        return MIN_STEP * value_range
    level_spacing = np.diff(np.unique(surround[np.isfinite(surround)])).min(initial=np.inf)
    return min(MIN_STEP * value_range, MIN_STEP_LEVELS * level_spacing)


def _include_ringing(region: NDArray, heights: NDArray, max_height: float) -> NDArray:
    is_near = ndimage.maximum_filter(region, 2 * RINGING_WIDTH + 1)
    is_low = ndimage.uniform_filter((heights <= max_height).astype("f4"), 3) > 0.5
    return ndimage.binary_propagation(region, mask=region | (is_near & is_low))


def _find_padded_region(plane: NDArray, value: NDArray, corners: NDArray) -> NDArray | None:
    """The region of `plane`, (C, H, W), with the `value` (C, 1, 1) around the mask `corners`, if it is padding."""
    heights, value_range = abs(plane - value).max(0), np.nanmax(plane) - np.nanmin(plane)
    labels, _ = ndimage.label(ndimage.binary_erosion(heights == 0, _SQUARE, border_value=1))
    core = ndimage.binary_dilation(np.isin(labels, labels[corners]), _SQUARE)
    frame = np.pad(np.zeros(np.subtract(core.shape, 2), bool), 1, constant_values=True)
    tips = (ndimage.binary_dilation(core, _SQUARE) | frame) & (heights == 0)  # which the erosion removed
    region = ndimage.binary_propagation(core, mask=tips)
    if region.all():
        return None
    if _has_step_edge(region, heights, _select_min_step(core, heights, value_range)):
        return region if _is_field_of_view(~region, frame) else None
    heights = abs((plane - value).mean(0))  # subsampled chroma spreads further
    for max_height in value_range * np.array(RINGING_HEIGHTS):
        widened = _include_ringing(region, heights, max_height)
        if _has_step_edge(widened, heights, 2 * max_height) and _is_field_of_view(~widened, frame):
            return widened
    return None


def _find_plane_padding(plane: NDArray, is_constant_corner: NDArray) -> NDArray:
    """The padding (H, W) of `plane`, (C, H, W). `is_constant_corner` is (2, 2)."""
    padding, corners = np.zeros(plane.shape[1:], bool), np.zeros(plane.shape[1:], bool)
    corners[np.ix_([0, -1], [0, -1])] = is_constant_corner
    for value in np.unique(plane[:, corners], axis=1).T[..., None, None]:
        if (region := _find_padded_region(plane, value, corners & (plane == value).all(0))) is not None:
            padding |= region
    return padding


def find_padding(f: Tensor) -> Tensor | None:
    """True in the padding of each plane of `f`, (B, C, Z, H, W), as (B, 1, Z, H, W). None if there is none."""
    if min(f.shape[3:]) < 4 * CORNER_SIDE:
        return None
    rows = torch.stack([f[..., :CORNER_SIDE, :], f[..., -CORNER_SIDE:, :]], 3)
    corners = torch.stack([rows[..., :CORNER_SIDE], rows[..., -CORNER_SIDE:]], 4).flatten(5)
    is_constant = (corners.amin(5) == corners.amax(5)).all(1).cpu().numpy()
    if not is_constant.any():
        return None
    padding = np.zeros((len(f), 1, *f.shape[2:]), bool)
    for image, z in zip(*is_constant.any((2, 3)).nonzero(), strict=True):
        padding[image, 0, z] = _find_plane_padding(f[image, :, z].cpu().numpy(), is_constant[image, z])
    return torch.from_numpy(padding).to(f.device) if padding.any() else None
