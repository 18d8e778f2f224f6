"""The public test sets and weights in the data directory, which is not shipped."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from pathlib import Path

import click
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

import pnpfast
from pnpfast.denoisers import Denoiser

EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def read_image(path: Path) -> NDArray:
    """Return an 8-bit image as (H, W) or (H, W, C), on the 0 to 1 scale."""
    return np.asarray(Image.open(path)) / 255


def to_batch(image: NDArray) -> Tensor:
    """Convert (H, W) or (H, W, C) to a float32 tensor (1, C, H, W)."""
    return torch.tensor(np.atleast_3d(image)).float().permute(2, 0, 1)[None]


@dataclass(frozen=True)
class Datasets:
    """The contents of `directory`: test/NAME/, psf/, denoisers/ and real/."""

    directory: Path

    def read_test_set(self, name: str) -> list[NDArray]:
        return [read_image(path) for path in sorted((self.directory / "test" / name).iterdir())]

    def read_psfs(self) -> list[NDArray]:
        return [np.load(path) for path in sorted((self.directory / "psf").glob("*.npy"))]

    def load_denoiser(self, name: str) -> Denoiser:
        return pnpfast.load_denoiser(self.directory / "denoisers" / f"{name}.safetensors")

    @cached_property
    def _crops(self) -> Tensor:
        return torch.cat([to_batch(crop) for crop in self.read_test_set("cbsd68_crops")])

    def create_mosaic(self, image_count: int, channel_count: int, height: int, width: int) -> Tensor:
        """Return (B, C, H, W) images that are tiled from the CBSD68 crops. Grey is the mean of the three channels."""
        crop_count, _, side, _ = self._crops.shape
        row_count, column_count = ceil(height / side), ceil(width / side)
        indices = torch.arange(image_count * row_count * column_count) % crop_count
        tiles = self._crops[indices].view(image_count, row_count, column_count, 3, side, side)
        mosaic = tiles.permute(0, 3, 1, 4, 2, 5).reshape(image_count, 3, row_count * side, column_count * side)
        if channel_count != 3:
            mosaic = mosaic.mean(1, keepdim=True)
        return mosaic[..., :height, :width].contiguous()
