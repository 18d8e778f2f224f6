"""The kernels of one step in isolation: their memory traffic, launch count and bandwidth."""

from statistics import median
from unittest import mock

import torch

import pnpfast
from pnpfast.descent.safeguard import SolverState
from pnpfast.kernels import select_backend
from pnpfast.kernels.interface import DataTerm, Geometry
from pnpfast.kernels.scalars import TRIAL_STEP_COLUMNS, ScalarColumn
from pnpfast.operators.bound import ExecutionContext

from .backends import select_backend_name
from .report import Row, Rows
from .timing import Workload, repeat_workload, run_benchmark, summarize_durations

BYTES_PER_VALUE = 4

MIN_ARRAY_TRANSFERS = {
    "adjoint": 2,
    "add_regularizer_gradient": 4,
    "project_direction": 3,
    "forward": 3,
    "evaluate_trial_steps": 2,
    "apply_step": 6,
}
"""The image-sized arrays that each kernel must read, plus those that it must write."""

IN_PLACE_ARRAY_COUNTS = {"add_regularizer_gradient": 1, "project_direction": 1, "apply_step": 2}
"""The arguments that a kernel both reads and writes."""


def create_solver_state(side: int, backend: str, device: torch.device) -> SolverState:
    """Return the state of a `side`² grey deblurring problem under the paper's Gaussian, filled with random values."""
    context = ExecutionContext((1, 1, 1, side, side), select_backend(backend, device), device)
    operator = pnpfast.Blur(pnpfast.psf.gaussian(1)).bind(context)
    state = SolverState(operator, has_weights=False, geometry=Geometry())
    for array in (state.u, state.d, state.g, state.f, state.r, state.ad):
        array.uniform_()
    value = torch.full((1,), 0.01, device=device)
    state.configure_energy(weight=value / 5, epsilon=value, floor=value, gamma=value, norm=value)
    for column in (ScalarColumn.PROPOSAL_COEFFICIENT, ScalarColumn.STEP, *TRIAL_STEP_COLUMNS):
        state.scalars[column] = 1
    return state


def create_kernel_workloads(state: SolverState) -> dict[str, Workload]:
    """Return one call on `state` for each key of `MIN_ARRAY_TRANSFERS`."""
    backend, geometry, scalars = state.backend, state.geometry, state.scalars
    u, d, g = state.u, state.d, state.g
    data_term = DataTerm(state.r, None, scalars)

    def evaluate_trial_steps() -> None:
        scalars[ScalarColumn.DATA_SLOPE] = 1e30  # the first trial step is accepted, as in a default solve
        backend.evaluate_trial_steps(u, d, geometry, scalars)

    return {
        "adjoint": lambda: state.operator.adjoint(state.r, None, g),
        "add_regularizer_gradient": lambda: backend.add_regularizer_gradient(u, g, d, geometry, scalars),
        "project_direction": lambda: backend.project_direction(d, g, scalars),
        "forward": lambda: state.operator.forward(d, state.ad, data_term),
        "evaluate_trial_steps": evaluate_trial_steps,
        "apply_step": lambda: backend.apply_step(u, d, state.ad, data_term),
    }


def measure_bandwidth(side: int, device: torch.device) -> Rows:
    """Time each kernel, including the reduction of its sums, against a copy of one `side`² image."""
    state = create_solver_state(side, select_backend_name(device), device)
    call_count = 20 if device.type == "cuda" else 3
    workloads = {"copy": lambda: state.ad.copy_(state.f), **create_kernel_workloads(state)}
    repeated = {name: repeat_workload(workload, call_count, device) for name, workload in workloads.items()}
    durations = run_benchmark(repeated, device, round_count=7, warmup_count=2)
    transfers = MIN_ARRAY_TRANSFERS | {"copy": 2}
    gigabytes_per_transfer = BYTES_PER_VALUE * side**2 * call_count / 1e9
    rates = {name: transfers[name] * gigabytes_per_transfer / median(seconds) for name, seconds in durations.items()}
    for name, rate in rates.items():
        row = {"kernel": name, "side": side, **summarize_durations(durations[name], call_count)}
        yield row | {"GB/s": round(rate), "of copy": round(rate / rates["copy"], 2)}


def count_memory_traffic(side: int, device: torch.device) -> Row:
    """Count the Triton launches of one step and their image-sized arguments, without running a kernel."""
    from pnpfast.kernels.cuda import backend, launch  # Triton is optional

    with mock.patch.object(launch, "launch_kernel") as launch_kernel, mock.patch.object(backend, "supports_device"):
        state = create_solver_state(side, "triton", device)
        state.take_step(lambda: None, follows_gradient=False, is_safeguarded=True)
    image_ids = {id(array) for array in (state.u, state.d, state.g, state.r, state.ad)}
    transfer_count = 0
    for call in launch_kernel.call_args_list:
        kernel, *arguments = call.args
        transfer_count += sum(id(argument) in image_ids for argument in arguments)
        transfer_count += IN_PLACE_ARRAY_COUNTS.get(kernel.__name__, 0)
    return {
        "step": "counted",
        "launches": launch_kernel.call_count,
        "min launches": len(MIN_ARRAY_TRANSFERS),
        "bytes per pixel": BYTES_PER_VALUE * transfer_count,
        "min bytes per pixel": BYTES_PER_VALUE * sum(MIN_ARRAY_TRANSFERS.values()),
    }
