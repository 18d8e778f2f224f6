"""The one function that launches Triton kernels. Call it as `launch.launch_kernel`, so that tests can replace it."""

from typing import Any

import torch
from torch import Tensor


def launch_kernel(kernel: Any, program_count: int, *arguments: Any, **options: Any) -> None:
    """Launch `kernel` on a one-dimensional grid, without waiting for it.

    Args:
        kernel: A `triton.jit` function.
        program_count: The size of the grid.
        arguments: The kernel's run-time arguments. The first, a tensor or a tensor descriptor, selects the device.
        options: The kernel's constexpr arguments, and compiler options such as `num_warps`.

    Raises:
        RuntimeError: If compilation or the launch fails. The message names the ways to avoid Triton.
    """
    first = arguments[0]
    tensor = first if isinstance(first, Tensor) else first.base
    try:
        with torch.cuda.device_of(tensor):
            kernel[(program_count,)](*arguments, enable_fp_fusion=True, **options)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton, its host compiler and the driver each raise their own types
        raise RuntimeError(
            f"the Triton kernel {kernel.__name__} failed to compile or launch on {tensor.device}: "
            f'pass backend="torch" or device="cpu". The cause: {error}'
        ) from error
