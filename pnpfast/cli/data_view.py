"""The pixels of an input as the solver takes them: in linear light if requested, and NaN where unmeasured."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.regions import Region
from ..io import ImageData
from ..io.chunks import Pixels, load_pixels
from .settings import RunSettings


def get_srgb_white_level(image: ImageData, settings: RunSettings) -> float | None:
    """Return the white level of `image` if `--linear` converts it, else None."""
    if not settings.linear or image.is_linear:
        return None
    if white_level := image.get_white_level():
        return white_level
    raise ValueError(f"--linear is for sRGB images of 8 to 16 bits, not {image.sample_dtype}")


def decode_srgb(values: Any, white_level: float) -> Any:
    signal = np.asarray(values, np.float32) / white_level
    return white_level * np.where(signal <= 0.04045, signal / 12.92, ((signal.clip(0) + 0.055) / 1.055) ** 2.4)


def encode_srgb(values: Pixels, white_level: float) -> Pixels:
    light = values / white_level
    return white_level * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light.clip(0) ** (1 / 2.4) - 0.055)


@dataclass(frozen=True)
class DataView:
    """The pixels of `image` as the solver takes them, computed as they are sliced. Unmeasured pixels are NaN."""

    image: ImageData
    known: Pixels | None  # the inpainting mask, with the image's axes; those that it lacks have length 1
    srgb_white_level: float | None  # if not None, the pixels are converted from sRGB to linear light

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the image."""
        return tuple(self.image.pixels.shape)

    def __getitem__(self, region: Region) -> NDArray:
        values = load_pixels(self.image.pixels[region])
        if self.srgb_white_level:
            values = decode_srgb(values, self.srgb_white_level)
        for mask in (self.image.alpha, self.known):  # the colour of a transparent pixel is arbitrary
            if mask is not None:
                index = tuple(
                    span if length > 1 else slice(None) for span, length in zip(region, mask.shape, strict=True)
                )
                values = np.where(load_pixels(mask[index]) > 0, values.astype(np.float32), np.float32(np.nan))
        return values
