"""WebP, through Pillow."""

from pathlib import Path

import numpy as np
from PIL import Image

from . import icc, xmp
from .exif import Exif, create_result_exif
from .image import ImageData
from .photo_encoding import quantize_photo, save_samples
from .photo_metadata import create_image


def decode_image(image: Image.Image) -> ImageData:
    """Decode the WebP `image`, which Pillow has opened. Raise ValueError for an animation."""
    if getattr(image, "is_animated", False):
        raise ValueError("it is an animation: save its frames as separate files")
    info = image.info
    return create_image(np.asarray(image), Exif(info.get("exif")), info.get("xmp"), info.get("icc_profile"))


def write_images(path: Path, image: ImageData) -> float:
    """Write `image` losslessly, because lossy WebP always subsamples chroma, and return the clipped fraction.

    Grey is stored as RGB.
    """
    image, samples, clipped_fraction = quantize_photo(image)
    save_samples(
        path,
        samples,
        "WEBP",
        lossless=True,
        exact=True,
        icc_profile=icc.convert_to_rgb_profile(image.icc),
        exif=create_result_exif(image, add_resolution=True).encode() or b"",
        xmp=xmp.remove_stale_properties(image.xmp) or b"",
    )
    return clipped_fraction
