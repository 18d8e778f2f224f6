"""A thread-local pool of buffers for a network's activations.

Without it, the page faults of fresh allocations would take a fifth of the network's time.
"""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_RETAINED_BYTES = 1 << 27
"""The most memory that a thread's pool retains between calls of a network."""

_MAX_OVERSIZE_FACTOR = 8
"""A buffer is reused only for a request of at least its size divided by this."""


class _Pool(threading.local):
    def __init__(self) -> None:
        self.free_buffers: list[NDArray] = []


_pool = _Pool()


def release_buffers() -> None:
    """Free this thread's unused buffers."""
    _pool.free_buffers.clear()


@contextmanager
def limit_retained_buffers() -> Iterator[None]:
    """After the `with` block, free this thread's unused buffers if they exceed `MAX_RETAINED_BYTES` in total."""
    yield
    if sum(buffer.nbytes for buffer in _pool.free_buffers) > MAX_RETAINED_BYTES:
        release_buffers()


def allocate_buffer(*shape: int) -> Tensor:
    """Return an uninitialized, contiguous float32 tensor, whose memory returns to the pool when its last view is freed.

    If no unused buffer has a suitable size, all are freed first, so that the pool does not raise the peak memory.

    Example:
        >>> allocate_buffer(2, 3).shape
        torch.Size([2, 3])
    """
    size = prod(shape)
    free_buffers = _pool.free_buffers
    suitable = [
        index for index, buffer in enumerate(free_buffers) if size <= len(buffer) <= _MAX_OVERSIZE_FACTOR * size
    ]
    if suitable:
        smallest = min(suitable, key=lambda index: len(free_buffers[index]))
        buffer = free_buffers.pop(smallest)
    else:
        free_buffers.clear()
        # NumPy requests huge pages, unlike torch. The extra quarter lets a larger tile reuse the buffer.
        buffer = np.empty(size + size // 4, np.float32)
    array = buffer[:size].reshape(shape)
    weakref.finalize(array, free_buffers.append, buffer)
    return torch.from_numpy(array)
