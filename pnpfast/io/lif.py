"""Leica LIF, read by liffile."""

from pathlib import Path
from typing import Any

from ..core.extras import import_extra
from .acquisition import Acquisition, decode_acquisitions
from .image import ImageData

_SPECTRAL_AXES = ("λ", "Λ")


def _describe_image(image: Any) -> Acquisition:
    sizes, coordinates = dict(image.sizes), image.coords
    if "C" not in sizes and (spectral_axis := next((axis for axis in sizes if axis in _SPECTRAL_AXES), None)):
        sizes = {"C" if axis == spectral_axis else axis: length for axis, length in sizes.items()}
    positions = {axis: coordinates[axis] for axis in "ZYX" if len(coordinates.get(axis, ())) > 1}
    pixel_size = {axis: 1e6 * abs(float(metres[1] - metres[0])) for axis, metres in positions.items()}
    channel_names = [str(name) for name in coordinates.get("C", ())]
    return Acquisition(sizes, image.dtype, image.asarray, pixel_size, image.name, channel_names)


def read_images(path: Path, max_decode_bytes: int, axes: str | None = None) -> list[ImageData]:
    """Return each image of the project. The wavelengths of a spectral scan are its channels."""
    liffile = import_extra("liffile", "reading LIF", "microscopy")
    with liffile.LifFile(path) as file:
        return decode_acquisitions([_describe_image(image) for image in file.images], max_decode_bytes, axes)
