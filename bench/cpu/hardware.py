"""Comparisons with the hardware's limits."""

from copy import copy
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

import pnpfast
from pnpfast.denoisers import Denoiser
from pnpfast.kernels.cpu import backend

from ..common import kernel_benchmarks
from ..common.backends import CPU
from ..common.report import Rows
from ..common.synthetic import SHAKE_PSF, simulate_shake
from ..common.timing import Workload
from .comparison import compare_methods, create_entries
from .inputs import Inputs


def measure_bandwidth(inputs: Inputs) -> Rows:
    """Each kernel against a copy, under a 9² Gaussian. The first trial step is accepted, as in a default solve."""
    return kernel_benchmarks.measure_bandwidth(4096, CPU)


def measure_network_throughput(inputs: Inputs) -> Rows:
    """The built-in network on 512², against a product of two 2048² matrices, in float32.

    Its operations are counted as those of direct convolutions. Winograd's method executes about 30% as many.
    """
    x = inputs.create_mosaic(1, 3, 512, 512)
    matrix = torch.rand(2048, 2048)
    prior = pnpfast.builtin_denoiser()
    with FlopCounterMode(display=False) as counter:
        prior.network(x, torch.full((1, 1, 1, 1), 0.1))
    workloads: dict[str, Workload] = {
        "network": partial(prior, x, 0.1),
        "torch's product": partial(torch.mm, matrix, matrix),
        "NumPy's product": partial(matrix.numpy().dot, matrix.numpy()),
    }
    for row in compare_methods("", create_entries(workloads)):
        flop_count = counter.get_total_flops() if row["method"] == "network" else 2 * len(matrix) ** 3
        yield row | {"GFLOP/s": round(flop_count / row["ms"] / 1e6)}


def _deblur_with_threads(f: Tensor, thread_count: int) -> Any:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        return pnpfast.deblur(f, SHAKE_PSF).image
    finally:
        torch.set_num_threads(previous_count)


def compare_thread_counts(inputs: Inputs) -> Rows:
    """The default deblur, on two threads and on one."""
    for side in (256, 1024):
        truth = inputs.create_mosaic(1, 3, side, side)
        deblur = partial(_deblur_with_threads, simulate_shake(truth))
        workloads = {"2 threads": partial(deblur, 2), "1 thread": partial(deblur, 1)}
        yield from compare_methods(f"{side}² colour", create_entries(workloads, truth))


def _deblur_with_instruction_set(f: Tensor, instruction_set: str, denoiser: Denoiser) -> Any:
    with mock.patch.object(backend, "instruction_sets", [instruction_set]):
        return pnpfast.deblur(f, SHAKE_PSF, denoiser=denoiser).image


def compare_instruction_sets(inputs: Inputs) -> Rows:
    """The default deblur, on each instruction set that this CPU has."""
    truth = inputs.create_mosaic(1, 3, 256, 256)
    f = simulate_shake(truth)
    prior = pnpfast.builtin_denoiser()
    workloads = {
        # A `Denoiser` caches weights that are packed for one instruction set.
        name: partial(_deblur_with_instruction_set, f, name, copy(prior))
        for name in backend.instruction_sets
    }
    return compare_methods("256² colour", create_entries(workloads, truth), round_count=3)
