"""Copy the known pixels of an image into its inpainted version."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.layout import Array, as_tensor

BLOCK_VALUE_COUNT = 1 << 22
"""Values converted to float32 at a time, which bounds the temporary memory for an image of any size."""


def copy_known_pixels(
    restored: Array, image: Any, weights: Sequence[Array] = (), saturation: float | str | None = None
) -> None:
    """Overwrite `restored`, in place, with `image` at every known pixel.

    Args:
        restored: A writable float32 array or tensor.
        image: The data, with the shape of `restored` and any real dtype. Non-finite and masked values are unknown.
        weights: Arrays with the shape of `restored`. A pixel is unknown where any of them is zero.
        saturation: If a number, values at or above it are only lower bounds, and are not copied.
    """
    target = torch.as_tensor(restored)
    image = image.detach() if isinstance(image, Tensor) else np.asanyarray(image)
    axis = int(np.argmax(target.shape))
    block_length = max(1, BLOCK_VALUE_COUNT * target.shape[axis] // prod(target.shape))
    for start in range(0, target.shape[axis], block_length):
        index = (*[slice(None)] * axis, slice(start, start + block_length))
        values = as_tensor(image[index], "the image", device=target.device)
        known = values.isfinite()
        for weight in weights:
            known &= as_tensor(weight[index], "weights", device=target.device) != 0
        if not isinstance(saturation, str | None):
            known &= values < saturation
        target[index] = torch.where(known, values, target[index])
