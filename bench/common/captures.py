"""What storing an image as an 8-bit file does to it."""

from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def store_as_8_bit(image: NDArray, jpeg_quality: int | None = None) -> NDArray:
    """Return `image`, on the 0 to 1 scale, after it has been clipped, rounded and, with a quality, compressed."""
    pixels = (255 * image).round().clip(0, 255).astype(np.uint8)
    if jpeg_quality:
        Image.fromarray(pixels).save(buffer := BytesIO(), "JPEG", quality=jpeg_quality)
        pixels = np.asarray(Image.open(buffer))
    return pixels / 255
