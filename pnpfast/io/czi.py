"""Zeiss CZI, read by czifile."""

from pathlib import Path
from typing import Any

from ..core.extras import import_extra
from .acquisition import Acquisition, decode_acquisitions
from .image import ImageData
from .metadata import Optics


def _describe_scene(scene: Any) -> Acquisition:
    objective, channels = scene.objective or {}, scene.channels
    optics = Optics(
        objective.get("LensNA"),
        objective.get("ImmersionRefractiveIndex"),
        tuple(channel.get("EmissionWavelength") for channel in channels.values()),
        tuple(channel.get("ExcitationWavelength") for channel in channels.values()),
    )
    sizes = {axis: 1e6 * scene.coord_scales[axis] for axis in "ZYX" if scene.coord_units.get(axis) == "meter"}
    return Acquisition(scene.sizes, scene.dtype, scene.asarray, sizes, scene.name, list(channels), optics)


def read_images(path: Path, max_decode_bytes: int, axes: str | None = None) -> list[ImageData]:
    """Return each scene at full resolution, with its tiles stitched."""
    czifile = import_extra("czifile", "reading CZI", "microscopy")
    with czifile.CziFile(path) as file:
        return decode_acquisitions([_describe_scene(scene) for scene in file.scenes.values()], max_decode_bytes, axes)
