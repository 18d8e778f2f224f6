"""Rectangular regions of an array, and the partition of an axis into overlapping tiles."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

Region = tuple[slice, ...]
"""One slice per axis, each with an explicit start and stop."""

ALIGNMENT = 16
"""Tiles start at multiples of this many pixels, so that a network's strides fall as they do in the whole image."""


class Span(NamedTuple):
    """One tile along one axis."""

    window: slice  # what is read: the core and its halo
    core: slice  # cores partition the axis
    blended: slice  # what the tile contributes to: the core, and its half of each blending band


def split_axis(edges: Sequence[int], halo: int, blend_width: int = 0) -> list[Span]:
    """The spans whose cores lie between consecutive `edges`, which run from 0 to the axis's length."""

    def widen(start: int, stop: int, margin: int) -> slice:
        return slice(max(start - margin, 0), min(stop + margin, edges[-1]))

    return [
        Span(widen(start, stop, halo), slice(start, stop), widen(start, stop, blend_width // 2))
        for start, stop in pairwise(edges)
    ]


def to_relative(region: Region, parent: Region) -> Region:
    """`region` in the coordinates of `parent`."""
    pairs = zip(region, parent, strict=True)
    return tuple(slice(inner.start - outer.start, inner.stop - outer.start) for inner, outer in pairs)


def to_absolute(region: Region, parent: Region) -> Region:
    """The inverse of `to_relative`."""
    pairs = zip(region, parent, strict=True)
    return tuple(slice(inner.start + outer.start, inner.stop + outer.start) for inner, outer in pairs)


def intersect_regions(first: Region, second: Region) -> Region:
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def get_region_shape(region: Region) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in region)


def iterate_blocks(shape: tuple[int, ...], block_shape: tuple[int, ...]) -> Iterator[Region]:
    """The regions of at most `block_shape` that partition `shape`, in C order."""
    slices_per_axis = (
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, block_shape, strict=True)
    )
    return product(*slices_per_axis)
