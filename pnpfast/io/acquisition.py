"""Conversion of the labelled arrays in a CZI, LIF or ND2 file to images, which are written as OME-TIFF."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.layout import permute_axes
from .axes import override_axes, to_solver_axes
from .chunks import check_decode_size
from .image import ImageData
from .length_units import unify_units
from .metadata import Optics, TiffMetadata

_IMAGE_AXES = "TZCYXS"


@dataclass(frozen=True)
class Acquisition:
    """One array of a file, not yet decoded."""

    sizes: Mapping[str, int]  # by the library's letter for each axis, in storage order
    dtype: np.dtype
    decode: Callable[[], NDArray]
    pixel_size: dict[str, float]  # in micrometres
    name: str = ""
    channel_names: Sequence[str] = ()
    optics: Optics = field(default_factory=Optics)


def _build_ome_metadata(acquisition: Acquisition) -> dict[str, Any]:
    optics = acquisition.optics
    columns: dict[str, Sequence[Any]] = {
        "Name": acquisition.channel_names,
        "EmissionWavelength": optics.emission_wavelengths,
        "ExcitationWavelength": optics.excitation_wavelengths,
    }
    count = acquisition.sizes.get("C", 1)
    channels = [
        {key: values[index] for key, values in columns.items() if len(values) == count and values[index]}
        for index in range(count)
    ]
    return {"Channel": channels} | ({"Name": acquisition.name} if acquisition.name else {})


def _split_acquisition(acquisition: Acquisition, axes: str | None) -> Iterator[ImageData]:
    """Yield one image for each index along the axes besides T, Z, C, Y, X and S, such as positions or tiles."""
    labels = "".join(acquisition.sizes)
    if not {"Y", "X"} <= set(labels):
        raise ValueError(f"it has an image with the axes {labels}, but Y and X are required")
    outer_axes = "".join(axis for axis in labels if axis not in _IMAGE_AXES)
    stored_axes = "".join(axis for axis in _IMAGE_AXES if axis in labels)
    array = permute_axes(acquisition.decode(), labels, outer_axes + stored_axes)
    shape = array.shape[len(outer_axes) :]
    file_axes = override_axes(stored_axes, shape, axes).replace("B", "T") if axes else stored_axes
    pixel_size, unit = unify_units({axis: (size, "µm") for axis, size in acquisition.pixel_size.items()})
    for index in np.ndindex(array.shape[: len(outer_axes)]):
        yield ImageData(
            array[index],
            to_solver_axes(file_axes),
            file_axes=file_axes,
            pixel_size=pixel_size,
            unit=unit,
            optics=acquisition.optics,
            tiff=TiffMetadata(ome=_build_ome_metadata(acquisition) if file_axes == stored_axes else {}),
        )


def decode_acquisitions(acquisitions: list[Acquisition], max_decode_bytes: int, axes: str | None) -> list[ImageData]:
    """Return the images of `acquisitions`, loaded whole. Raise ValueError if there are none, or they are too large."""
    if not acquisitions:
        raise ValueError("it contains no image")
    total_bytes = 0
    for acquisition in acquisitions:
        shape = tuple(acquisition.sizes.values())
        total_bytes += prod(shape) * acquisition.dtype.itemsize
        check_decode_size(shape, total_bytes, max_decode_bytes)
    return [image for acquisition in acquisitions for image in _split_acquisition(acquisition, axes)]
