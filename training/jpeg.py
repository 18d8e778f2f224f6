"""Baseline JPEG compression, simulated on the device in fixed shapes."""

from functools import cache
from io import BytesIO

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from scipy.fft import dct
from torch import Tensor

BLOCK = 8


@cache
def _get_tables(device: torch.device) -> tuple[Tensor, Tensor]:
    """The DCT matrix (8, 8), and libjpeg's luma and chroma quantisation tables at quality 50, (2, 8, 8)."""
    Image.new("RGB", (BLOCK, BLOCK)).save(buffer := BytesIO(), "JPEG", quality=50)
    steps = np.array(list(JpegImageFile(BytesIO(buffer.getvalue())).quantization.values())).reshape(2, BLOCK, BLOCK)
    basis = dct(np.eye(BLOCK), axis=0, norm="ortho")
    return torch.tensor(basis, device=device).float(), torch.tensor(steps, device=device).float()


def _quantize_planes(planes: Tensor, table_index: int, quality: Tensor) -> Tensor:
    """Rounds the block DCT of `planes` (B, C, H, W), whose values are in grey levels."""
    basis, tables = _get_tables(planes.device)
    scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50).view(-1, 1, 1, 1, 1, 1)
    steps = (tables[table_index] * scale).round().clamp(1, 255)
    blocks = planes.unflatten(3, (-1, BLOCK)).unflatten(2, (-1, BLOCK)).transpose(3, 4)
    coefficients = (basis @ blocks @ basis.T / steps).round() * steps
    return (basis.T @ coefficients @ basis).transpose(3, 4).reshape(planes.shape)


def compress_images(x: Tensor, quality: Tensor, subsample: Tensor) -> Tensor:
    """`x` (B, 1 or 3, H, W) on the 0 to 1 scale, saved at `quality` (B,) and read again, without clipping.

    Where `subsample` (B,) is true, chroma is stored at half resolution (4:2:0).
    """
    height, width = x.shape[2:]
    levels = 255 * F.pad(x, (0, -width % (2 * BLOCK), 0, -height % (2 * BLOCK)), "replicate") - 128
    if x.shape[1] == 1:
        decoded = _quantize_planes(levels, 0, quality)
    else:
        red, green, blue = levels.split(1, 1)
        luma = 0.299 * red + 0.587 * green + 0.114 * blue
        chroma = torch.cat([(blue - luma) / 1.772, (red - luma) / 1.402], 1)
        halved = F.interpolate(_quantize_planes(F.avg_pool2d(chroma, 2), 1, quality), scale_factor=2, mode="bilinear")
        chroma = torch.where(subsample.view(-1, 1, 1, 1), halved, _quantize_planes(chroma, 1, quality))
        luma = _quantize_planes(luma, 0, quality)
        blue, red = luma + 1.772 * chroma[:, :1], luma + 1.402 * chroma[:, 1:]
        decoded = torch.cat([red, (luma - 0.299 * red - 0.114 * blue) / 0.587, blue], 1)
    return (decoded[..., :height, :width] + 128).round() / 255
