"""The memory that a device has and that a job may use, and the sizes past which an input is refused."""

import ctypes
import os
from math import inf
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .cgroups import read_memory_limit

HOST = torch.device("cpu")

PROGRAM_BYTES = 500_000_000
"""What Python, the libraries and the file buffers take."""

DEFAULT_BUDGET_BYTES = {"cpu": 2_000_000_000, "cuda": 32_000_000_000}
"""The command line's budget, on a device with at least twice as much."""

MAX_PLANE_PIXELS = 1 << 30
"""Of one plane of one solve."""

MAX_PHOTO_PIXELS = 1 << 28
"""Of a file, such as a PNG or JPEG, that is decoded whole."""

MAX_IMAGE_VALUES = 1 << 38
"""Of an image that is streamed."""


class MemoryBudget(NamedTuple):
    """Bytes for one solve. It exceeds `target_bytes`, up to `max_bytes`, only if tiles would be mostly overlap."""

    target_bytes: float
    max_bytes: float

    def subtract(self, reserved_bytes: float) -> "MemoryBudget":
        """What is left beside `reserved_bytes`. The target falls to a third at most, if the maximum allows."""
        max_bytes = self.max_bytes - reserved_bytes
        target_bytes = max(self.target_bytes - reserved_bytes, self.target_bytes / 3)
        return MemoryBudget(min(target_bytes, max_bytes), max_bytes)


def get_capacity(device: torch.device) -> float:
    """The device's memory in bytes; for the host, as much as this process's control groups allow."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), read_memory_limit())


def create_budget(memory: float | None, device: torch.device, default_bytes: float = inf) -> MemoryBudget:
    """The user's `memory` is never exceeded. If None, the target is half of the device, or `default_bytes` if less."""
    capacity = get_capacity(device)
    if memory is None:
        return MemoryBudget(min(default_bytes, capacity / 2), capacity)
    return MemoryBudget(min(memory, capacity), min(memory, capacity))


def get_max_decode_bytes(memory: float | None) -> int:
    """The most bytes of a file that may be decoded at once. A decoder takes a few times as many."""
    return int(create_budget(memory, HOST).max_bytes / 6)


def trim_heap() -> None:
    """Return freed memory to the system. glibc keeps it in fragments that the next solve cannot always reuse."""
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


def create_placeholder(shape: tuple[int, ...]) -> NDArray:
    """An array of `shape` that takes no memory."""
    return np.broadcast_to(np.float32(0), shape)
