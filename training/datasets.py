"""The tiles from which training draws its patches: of photographs, and of synthetic scenes."""

from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor

from .synthetic import SIDE, draw_scene

SYNTHETIC_RATIO = 0.2
"""Synthetic tiles per tile of a photograph."""

SCALES = (1, 0.85, 0.7, 0.5)
ROTATED_SCALE, ANGLES = 0.7, (11, 23, 34, 45)
"""Rotated copies are also reduced, which hides the blur of the interpolation."""

HELD_OUT_INTERVAL = 32
"""The last of every this many images is held out for validation."""


class Scenes(NamedTuple):
    """Each is (tiles, SIDE, SIDE, 3), in half precision."""

    training: Tensor
    held_out: Tensor


def _cut_tiles(image: Image.Image, scale: float) -> list[NDArray]:
    size = [max(SIDE, round(n * scale)) for n in image.size]
    pixels = (np.asarray(image.resize(size, Image.Resampling.LANCZOS)) / 255).astype(np.float16)
    tops, lefts = (np.linspace(0, n - SIDE, round(2 * n / SIDE) - 1).astype(int) for n in pixels.shape[:2])
    return [pixels[y : y + SIDE, x : x + SIDE] for y in tops for x in lefts]


def _rotate_image(image: Image.Image, degrees: float) -> Image.Image:
    """The largest centred square of the rotated image that has no empty corner."""
    side = int(min(image.size) / (np.cos(np.radians(degrees)) + np.sin(np.radians(degrees)))) - 4
    left, top = ((n - side) // 2 for n in image.size)
    return image.rotate(degrees, Image.Resampling.BICUBIC).crop((left, top, left + side, top + side))


def _read_tiles(path: Path) -> list[NDArray]:
    """Overlapping tiles of a photograph, at several scales and angles."""
    with Image.open(path) as opened:
        image = opened.convert("RGB")
    views = [(image, scale) for scale in SCALES]
    rotated = (_rotate_image(image, degrees) for degrees in ANGLES)
    views += [(view, ROTATED_SCALE) for view in rotated if view.width >= 1.25 * SIDE]
    return [tile for view in views for tile in _cut_tiles(*view)]


def _build_scenes(directory: Path) -> Scenes:
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in (".webp", ".png", ".jpg"))
    if not paths:
        raise ValueError(f"there are no WebP, PNG or JPEG images under {directory}")
    # A worker that is not forked would import torch again.
    with get_context("fork").Pool(torch.get_num_threads()) as pool:
        images = pool.map(_read_tiles, paths)
        held_out = [tile for tiles in images[HELD_OUT_INTERVAL - 1 :: HELD_OUT_INTERVAL] for tile in tiles]
        del images[HELD_OUT_INTERVAL - 1 :: HELD_OUT_INTERVAL]
        training = [tile for tiles in images for tile in tiles]
        training += pool.map(draw_scene, range(int(SYNTHETIC_RATIO * len(training))), chunksize=8)
    return Scenes(*(torch.from_numpy(np.stack(tiles)) for tiles in (training, held_out or training[:1])))


def load_scenes(directory: Path, cache_path: Path) -> Scenes:
    """The tiles of every image under `directory`, with synthetic ones. They are read from `cache_path` if it exists."""
    if not cache_path.exists():
        scenes = _build_scenes(directory)
        save_file({"scenes": scenes.training, "held_out": scenes.held_out}, cache_path.with_suffix(".part"))
        cache_path.with_suffix(".part").replace(cache_path)
    tensors = load_file(cache_path)
    return Scenes(tensors["scenes"], tensors.get("held_out", tensors["scenes"][:1]))
