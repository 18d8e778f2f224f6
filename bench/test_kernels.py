"""The time of each kernel, on a GPU if there is one: `pytest bench --benchmark-autosave --benchmark-compare`."""

from typing import Any

import pytest
import torch

import pnpfast
from pnpfast.kernels.interface import MultiplicativeTerms
from pnpfast.solver.options import select_device

from .common.backends import select_backend_name
from .common.kernel_benchmarks import MIN_ARRAY_TRANSFERS, create_kernel_workloads, create_solver_state
from .common.timing import Workload

DEVICE = select_device(None, "auto")


def _measure_workload(benchmark: Any, workload: Workload) -> None:
    def run_to_completion() -> None:
        workload()
        torch.get_device_module(DEVICE).synchronize()

    run_to_completion()  # compiles the kernel
    benchmark(run_to_completion)


@pytest.mark.parametrize("side", [256, 4096])
@pytest.mark.parametrize("name", [*MIN_ARRAY_TRANSFERS, "update_multiplicatively"])
def test_solver_kernel(benchmark: Any, name: str, side: int) -> None:
    state = create_solver_state(side, select_backend_name(DEVICE), DEVICE)
    x, y, *constants = torch.rand(5, *state.u.shape, device=DEVICE)
    terms = MultiplicativeTerms(constants[0], constants[1], constants[2], x.new_full((1, 1, 1, 1, 1), 1e-3))
    workloads = create_kernel_workloads(state)
    workloads["update_multiplicatively"] = lambda: state.backend.update_multiplicatively(x, y, state.g, terms, 0.5)
    benchmark.group = f"{side}²"
    _measure_workload(benchmark, workloads[name])
    assert state.u.isfinite().all() and x.isfinite().all()


@pytest.mark.parametrize("channel_count", [1, 3])
def test_recurrent_network(benchmark: Any, channel_count: int) -> None:
    prior, x = pnpfast.builtin_denoiser(), torch.rand(1, channel_count, 512, 512, device=DEVICE)
    conditioning, state = x.new_full((1, 8), 0.05), prior.create_state(x)
    benchmark.group = "network"
    _measure_workload(benchmark, lambda: prior.refine(x, 0 * x, conditioning, state.zero_()))
    assert state.any()
