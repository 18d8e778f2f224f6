"""The values that `pnpfast info` prints."""

from importlib.metadata import version
from importlib.util import find_spec

import torch

from ..core.memory import MAX_IMAGE_VALUES, MAX_PHOTO_PIXELS, create_budget
from ..denoisers import builtin_denoiser
from ..kernels.cpu import backend as cpu_backend
from ..solver.options import select_device
from .solve_setup import get_default_budget_bytes


def collect_info() -> dict[str, str]:
    """Return the versions, device, backends and limits, by label."""
    device = select_device(None, "auto")
    has_gpu = device.type == "cuda"
    triton = f"triton {version('triton')}" if find_spec("triton") else "not installed"
    denoiser_dtype = next(builtin_denoiser().prepare_network(device).parameters()).dtype
    budget = create_budget(None, device, get_default_budget_bytes(device))
    return {
        "pnpfast": f"{version('pnpfast')}, on torch {torch.__version__}",
        "device": torch.cuda.get_device_name(device) if has_gpu else "cpu",
        "native backend": f"{cpu_backend.instruction_sets[0]}, {torch.get_num_threads()} threads",
        "triton backend": triton if has_gpu else f"{triton}, no GPU",
        "denoiser": f"built in, {str(denoiser_dtype).removeprefix('torch.')}",
        "memory": f"{budget.target_bytes / 1e9:.3g} GB by default",
        "largest input": f"{MAX_PHOTO_PIXELS:,} pixels as PNG or JPEG, {MAX_IMAGE_VALUES:,} values streamed",
    }
