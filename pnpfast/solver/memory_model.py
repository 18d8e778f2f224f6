"""How much memory a solve takes, so that a larger one is cut into tiles or refused before it starts."""

from math import prod

import torch

from ..core.memory import MAX_PLANE_PIXELS, get_capacity
from ..denoisers.tiles import get_max_tile_pixels
from ..operators.fourier import CACHED_VALUES

BYTES_PER_VALUE = 105
"""The peak memory of deblurring a saturated image, for each value of its result, with the gaps between freed arrays."""

TRANSFORM_BYTES = 55
"""What the data step adds, for each value that it transforms at a time."""

NETWORK_BYTES = 460
"""What the built-in denoiser adds, for each pixel that it sees at a time."""


def estimate_peak_bytes(image_count: int, channel_count: int, size: list[int], device: torch.device) -> int:
    """The peak memory of a solve whose unknown has `size` along its spatial axes."""
    pixel_count = image_count * prod(size)
    value_count = transformed_count = channel_count * pixel_count
    if device.type == "cpu":
        transformed_count = min(value_count, max(pixel_count, image_count * channel_count * CACHED_VALUES))
    denoised_count = min(pixel_count if channel_count in (1, 3) else value_count, get_max_tile_pixels(device))
    return BYTES_PER_VALUE * value_count + TRANSFORM_BYTES * transformed_count + NETWORK_BYTES * denoised_count


def get_max_values(device: torch.device) -> int:
    """The most values that the result of one solve may have."""
    return int(get_capacity(device) // (BYTES_PER_VALUE + TRANSFORM_BYTES // 2))


def validate_solve_size(data_shape: list[int], factor: int, device: torch.device) -> None:
    """Raise ValueError if the result, which is `factor` times as wide as the data, would not fit."""
    value_count, max_values = prod(data_shape) * factor**2, get_max_values(device)
    if value_count > max_values or prod(data_shape[-2:]) * factor**2 > MAX_PLANE_PIXELS:
        limit = min(max_values, MAX_PLANE_PIXELS) if value_count <= max_values else max_values
        raise ValueError(
            f"the result would have {value_count:,} values, but {device} has room for {limit:,}: solve it in parts"
        )
