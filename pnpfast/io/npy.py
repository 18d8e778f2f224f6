"""NumPy's NPY format."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from .chunks import open_stored_array, read_sequential_blocks
from .image import ImageData
from .quantization import Quantizer


class _MappedArray:
    """Maps the file for each read, because the resident pages of one map would grow to the whole file."""

    def __init__(self, path: Path) -> None:
        array = npy_format.open_memmap(path, "r")
        self.path = path
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, index: Any) -> NDArray:
        return np.array(npy_format.open_memmap(self.path, "r")[index])


def read_images(path: Path, max_decode_bytes: int) -> list[ImageData]:
    """Return the array as one image without axes."""
    return [ImageData(open_stored_array(_MappedArray(path), max_decode_bytes), "")]


def write_images(path: Path, image: ImageData) -> float:
    """Write `image` block by block, and return the clipped fraction."""
    samples, _ = image.get_stored_samples()
    quantizer = Quantizer(image)
    with path.open("wb") as file:
        header = {"descr": quantizer.dtype.str, "fortran_order": False, "shape": samples.shape}
        npy_format.write_array_header_1_0(file, header)
        for _, values in read_sequential_blocks(samples):
            file.write(quantizer.convert_block(values).tobytes())
    return quantizer.clipped_fraction
