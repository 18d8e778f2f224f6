"""The reader of PNG, JPEG and WebP. The signature selects the decoder, whichever of their suffixes the file has."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from threading import Lock

from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from . import jpeg, png, webp
from .image import ImageData
from .photo_metadata import check_size

_pixel_limit_lock = Lock()


@contextmanager
def _disable_pillow_pixel_limit() -> Iterator[None]:
    """Pillow's global limit is below the size of current camera images; `check_size` applies instead."""
    with _pixel_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def read_images(path: Path, max_decode_bytes: int) -> list[ImageData]:
    """Return the file's one image, decoded whole. Raise ValueError if it is truncated or too large."""
    if (file_size := path.stat().st_size) > 2 * max_decode_bytes:
        raise ValueError(
            f"it has {file_size:,} bytes, but the memory limit is {2 * max_decode_bytes:,}: raise --memory"
        )
    encoded = path.read_bytes()
    if encoded.startswith(png.SIGNATURE):
        return [png.decode_image(encoded, max_decode_bytes)]
    if encoded.startswith(b"RIFF") and len(encoded) < (expected_size := 8 + int.from_bytes(encoded[4:8], "little")):
        raise ValueError(f"it is truncated: it has {len(encoded):,} bytes, but its header declares {expected_size:,}")
    buffer = BytesIO(encoded)
    try:
        with _disable_pillow_pixel_limit():
            image = Image.open(buffer, formats=["JPEG", "WEBP"])
    except UnidentifiedImageError:
        raise ValueError("it has no complete PNG, JPEG or WebP header") from None
    with image:
        check_size(*image.size, Image.getmodebands(image.mode), max_decode_bytes)
        if isinstance(image, JpegImageFile):
            return [jpeg.decode_image(image, buffer)]
        return [webp.decode_image(image)]
