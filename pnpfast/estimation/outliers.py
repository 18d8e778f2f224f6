"""The pixels of a blurred image that are excluded from the data term, because no blurred scene can explain them."""

from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from .padding import find_padding
from .spikes import find_spikes


class Outliers(NamedTuple):
    """Masks with the shape of the data."""

    mask: Tensor
    padding: Tensor | None  # the part of `mask` that keeps its value in the result


def find_outliers(f: Tensor, kernel: NDArray) -> Outliers | None:
    """The outliers of `f`, (B, C, Z, H, W), which is blurred by `kernel` and NaN where it is unmeasured; or None."""
    padding = find_padding(f)
    if padding is None:
        spikes = find_spikes(f, kernel)
        return None if spikes is None else Outliers(spikes, None)
    padding = padding.expand_as(f)
    spikes = find_spikes(f.masked_fill(padding, torch.nan), kernel)
    return Outliers(padding if spikes is None else padding | spikes, padding)
