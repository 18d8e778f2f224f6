"""What the writers of PNG, JPEG and WebP share."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from . import icc
from .image import ImageData
from .quantization import quantize_samples


def quantize_photo(image: ImageData) -> tuple[ImageData, NDArray, float]:
    """Return the image in its output colour space, its (H, W, C) integer samples and the fraction that was clipped."""
    image = icc.convert_8_bit_linear_to_srgb(image)
    samples, clipped_fraction = quantize_samples(image)
    return image, np.atleast_3d(samples), clipped_fraction


def save_samples(path: Path, samples: NDArray, format_name: str, **options: Any) -> None:
    """Write (H, W, C) `samples` with Pillow, in memory first: with a file, its encoders ignore a short write."""
    buffer = BytesIO()
    Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples).save(buffer, format_name, **options)
    path.write_bytes(buffer.getvalue())
