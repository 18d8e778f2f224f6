"""Random values, fields and patches, drawn on the device in fixed shapes. Images are (B, 1 or 3, 1, H, W)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from pnpfast.core.layout import view_per_image

GREY_FRACTION = 0.06
"""The fraction of each colour batch whose three channels are equal."""


def draw_uniform(like: Tensor, low: float = 0, high: float = 1) -> Tensor:
    """One number for each image of `like`."""
    return view_per_image(torch.empty(len(like), device=like.device).uniform_(low, high))


def draw_field(like: Tensor, cell_count: int) -> Tensor:
    """A smooth Gaussian field of about unit variance, with `cell_count` independent values along each side."""
    coarse = torch.randn(len(like), 1, cell_count, cell_count, device=like.device)
    return F.interpolate(coarse, like.shape[3:], mode="bicubic").unsqueeze(2)


def _make_first_images_grey(x: Tensor, gain: float = 1) -> Tensor:
    count = round(GREY_FRACTION * len(x))
    return torch.cat([(gain * x[:count].mean(1, keepdim=True)).expand_as(x[:count]), x[count:]])


def draw_white_noise(like: Tensor) -> Tensor:
    """Of unit variance. A grey image of a colour batch gets the same noise in each channel."""
    return _make_first_images_grey(torch.randn_like(like), like.shape[1] ** 0.5)


def apply_box_filter(x: Tensor) -> Tensor:
    """The mean of each 3×3 neighbourhood."""
    return F.avg_pool2d(x[:, :, 0], 3, 1, 1, count_include_pad=False).unsqueeze(2)


def _subsample_chroma(u: Tensor) -> Tensor:
    """With colour at half the resolution, as JPEG and video store it. The reduced training images have more."""
    luma = 0.299 * u[:, :1] + 0.587 * u[:, 1:2] + 0.114 * u[:, 2:]
    chroma = F.interpolate(F.avg_pool2d((u - luma)[:, :, 0], 2, ceil_mode=True), scale_factor=2, mode="bilinear")
    return luma + chroma[:, :, None, : u.shape[3], : u.shape[4]]


def _crop_tiles(tiles: Tensor, count: int, side: int) -> Tensor:
    """Random square crops of `tiles` (N, H, H, 3), flipped and transposed at random."""
    device, offsets = tiles.device, torch.arange(side, device=tiles.device)
    tile_indices = torch.randint(len(tiles), (count, 1, 1), device=device)
    corners = torch.randint(tiles.shape[1] - side + 1, (2, count, 1), device=device)
    rows, columns = corners + torch.where(torch.rand(2, count, 1, device=device) < 0.5, offsets, side - 1 - offsets)
    u = tiles[tile_indices, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2).unsqueeze(2).float().contiguous()
    return torch.where(draw_uniform(u) < 0.5, u, u.transpose(3, 4))


def draw_patches(tiles: Tensor, count: int, side: int, channel_count: int) -> Tensor:
    """Random crops, changed in contrast, and some in sharpness or in colour."""
    u = _crop_tiles(tiles, count, side)
    if channel_count == 1:
        mixture = torch.rand(count, 3, 1, 1, 1, device=u.device).square() + 0.02
        u = (u * mixture).sum(1, keepdim=True) / mixture.sum(1, keepdim=True)
    else:
        u = torch.where(draw_uniform(u) < 0.5, u, _subsample_chroma(u))
        u = torch.where(draw_uniform(u) < 0.8, u, torch.where(draw_uniform(u) < 0.6, u.flip(1), u.roll(1, 1)))
        u = _make_first_images_grey(torch.lerp(u.mean(1, keepdim=True), u, draw_uniform(u, 0.6, 1.2)))
    softness = draw_uniform(u, -3.5, 0.8).clamp(min=0)  # captures are softer than reduced images
    u = torch.lerp(u, apply_box_filter(u), softness)
    return (u - 0.5) * draw_uniform(u, 0.8, 1.4) + draw_uniform(u, 0.42, 0.58)
