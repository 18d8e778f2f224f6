"""Wall-clock time of work that may run asynchronously on a device."""

import time
from collections.abc import Callable

import torch


def _synchronize_device(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def time_call[T](function: Callable[[], T], device: torch.device) -> tuple[T, float]:
    """Return the result of `function()` and its duration in seconds. `device` is synchronised before and after."""
    _synchronize_device(device)
    start = time.perf_counter()
    result = function()
    _synchronize_device(device)
    return result, time.perf_counter() - start
