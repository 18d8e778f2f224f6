"""Nikon ND2, read by the nd2 package."""

from pathlib import Path
from typing import Any

import numpy as np

from ..core.extras import import_extra
from .acquisition import Acquisition, decode_acquisitions
from .image import ImageData
from .metadata import Optics


def _describe_file(file: Any) -> Acquisition:
    channels = file.metadata.channels
    microscope, volume = channels[0].microscope, channels[0].volume
    optics = Optics(
        microscope.objectiveNumericalAperture,
        microscope.immersionRefractiveIndex,
        tuple(entry.channel.emissionLambdaNm for entry in channels),
        tuple(entry.channel.excitationLambdaNm for entry in channels),
    )
    calibrations = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
    pixel_size = {axis: size for axis, size, is_calibrated in calibrations if is_calibrated}
    names = [entry.channel.name for entry in channels]
    # A single frame is a view of the file's memory map, which closes with the file.
    return Acquisition(file.sizes, file.dtype, lambda: np.array(file.asarray()), pixel_size, "", names, optics)


def read_images(path: Path, max_decode_bytes: int, axes: str | None = None) -> list[ImageData]:
    """Return one image per stage position."""
    nd2 = import_extra("nd2", "reading ND2", "microscopy")
    with nd2.ND2File(path) as file:
        return decode_acquisitions([_describe_file(file)], max_decode_bytes, axes)
