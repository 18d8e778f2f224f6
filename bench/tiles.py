"""Times the Triton kernels with other tile configurations than those in pnpfast/kernels/cuda/backend.py."""

from itertools import product
from statistics import median
from unittest import mock

import torch

from pnpfast.kernels.cuda import backend

from .common.kernel_benchmarks import create_kernel_workloads, create_solver_state
from .common.timing import repeat_workload, run_benchmark

WARP_SIZE = 32
CALL_COUNT = 20

REGULARIZER_CANDIDATES = [
    {"ROWS": rows, "COLUMNS": WARP_SIZE * warps, "num_warps": warps} for rows, warps in product((8, 16), (2, 4, 8))
]
ELEMENTWISE_CANDIDATES = [{"BLOCK": block, "num_warps": warps} for block, warps in product((1024, 2048, 4096), (4, 8))]
STENCIL_CANDIDATES = [
    {"COLUMNS": WARP_SIZE * warps, "num_warps": warps, "UNROLL": unroll, "maxnreg": registers}
    for warps, (unroll, registers) in product((2, 4), ((2, 64), (4, 80), (4, 96), (4, 128)))
]
TRIALS = {
    "add_regularizer_gradient": (backend.GRADIENT_TILE, REGULARIZER_CANDIDATES),
    "evaluate_trial_steps": (backend.TRIAL_STEP_TILE, REGULARIZER_CANDIDATES),
    "project_direction": (backend.ELEMENTWISE_TILE, ELEMENTWISE_CANDIDATES),
    "apply_step": (backend.ELEMENTWISE_TILE, ELEMENTWISE_CANDIDATES),
    "forward": (backend.STENCIL_TILE, STENCIL_CANDIDATES),
    "adjoint": (backend.STENCIL_TILE, STENCIL_CANDIDATES),
}
"""For each kernel: its configuration in the backend, and the values to try in it."""


def main() -> None:
    device = torch.device("cuda:0")
    workloads = create_kernel_workloads(create_solver_state(4096, "triton", device))
    for name, (tile, candidates) in TRIALS.items():
        results = []
        for candidate in candidates:
            workload = repeat_workload(workloads[name], CALL_COUNT, device)
            with mock.patch.dict(tile, candidate):
                seconds = run_benchmark({name: workload}, device, round_count=3, warmup_count=2)[name]
            microseconds = round(median(seconds) / CALL_COUNT * 1e6, 1)
            results.append((microseconds, *candidate.values()))
        print(name, f"(µs, {', '.join(candidates[0])}):", *sorted(results), flush=True)


if __name__ == "__main__":
    main()
