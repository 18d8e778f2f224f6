"""Splits a batch of images into overlapping tiles, so that a network runs in bounded memory."""

from itertools import product
from math import ceil, isqrt
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.regions import ALIGNMENT, Region, split_axis, to_relative

TILE_SIDE = {"cpu": 1024, "cuda": 4096}
"""A network sees about this many pixels squared at a time, and a halo around them."""

HALO = 48


class Tile(NamedTuple):
    """Slices along B, and regions along H and W."""

    images: slice
    window: Region  # what the network reads
    core: Region  # what is kept, in the image's coordinates
    inner: Region  # the same, in the window's coordinates


def get_max_tile_pixels(device: torch.device) -> int:
    return (TILE_SIDE.get(device.type, TILE_SIDE["cpu"]) + 2 * HALO) ** 2


def _get_stride(length: int, tile_count: int) -> int:
    return ALIGNMENT * ceil(length / (ALIGNMENT * tile_count))


def _choose_tile_counts(height: int, width: int, max_pixels: int) -> tuple[int, ...]:
    """The numbers of rows and columns of the tiles of at most `max_pixels` that overlap least."""

    def get_window_length(length: int, count: int) -> int:
        return min(_get_stride(length, count), length) + HALO * min(count - 1, 2)

    def count_total_pixels(counts: tuple[int, ...]) -> int:
        return (height + 2 * HALO * (counts[0] - 1)) * (width + 2 * HALO * (counts[1] - 1))

    square_counts = [ceil(length / (isqrt(max_pixels) - 2 * HALO - ALIGNMENT)) for length in (height, width)]
    candidates = product(*(range(1, 2 * count + 1) for count in square_counts))
    fitting = (
        (rows, columns)
        for rows, columns in candidates
        if get_window_length(height, rows) * get_window_length(width, columns) <= max_pixels
    )
    return min(fitting, key=count_total_pixels)


def split_into_tiles(x: Tensor) -> list[Tile]:
    """The tiles of `x` (B, C, H, W). The list is empty if the network can run on all of `x` at once."""
    (image_count, _, height, width), max_pixels = x.shape, get_max_tile_pixels(x.device)
    if image_count * height * width <= max_pixels:
        return []
    rows, columns = (
        split_axis([*range(0, length, _get_stride(length, count)), length], HALO)
        for length, count in zip((height, width), _choose_tile_counts(height, width, max_pixels), strict=True)
    )
    images_per_tile, tiles = max(1, max_pixels // (height * width)), []
    for first, row, column in product(range(0, image_count, images_per_tile), rows, columns):
        window, core = (row.window, column.window), (row.core, column.core)
        tiles.append(Tile(slice(first, first + images_per_tile), window, core, to_relative(core, window)))
    return tiles
