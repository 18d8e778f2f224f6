"""Compiles every configuration of the Triton kernels for one architecture, without a GPU, and prints their resources.

Usage: python compile_all.py COMPUTE_CAPABILITY
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from pnpfast import builtin_denoiser
from pnpfast.denoisers import cuda_layers
from pnpfast.denoisers.networks import Conv3x3
from pnpfast.kernels import line_search
from pnpfast.kernels.bands import Band, Bands
from pnpfast.kernels.cuda import backend, band_tables, launch, network
from pnpfast.kernels.interface import DataTerm, Geometry, MultiplicativeTerms
from pnpfast.kernels.scalars import ScalarTable

IMAGE_SIDE = 40


def make_band(width):
    index = np.zeros((width, IMAGE_SIDE), np.int32) + np.arange(width)[:, None]
    return Band(index, np.ones((1, width, IMAGE_SIDE)), IMAGE_SIDE)


def launch_all_configurations():
    x = torch.empty(1, 1, 1, IMAGE_SIDE, IMAGE_SIDE)
    scalars = ScalarTable(x)
    for rule in vars(line_search).values():
        if isinstance(rule, line_search.Rule):
            backend.apply_rule(rule, scalars)
    for depth, has_floor in itertools.product((1, 2), (False, True)):
        u = torch.empty(1, 1, depth, 4, 4)
        backend.add_regularizer_gradient(u, u, u, Geometry(has_floor=has_floor), scalars)
        backend.evaluate_trial_steps(u, u, Geometry(has_floor=has_floor), scalars)
    backend.project_direction(x, x, scalars)
    identity = Band.from_selection(np.arange(1), 1)
    band_widths = [(1, 1), *((2, tap_count) for tap_count in band_tables.TAP_COUNTS)]
    for w in (None, x):
        backend.apply_step(x, x, x, DataTerm(x, w, scalars))
        backend.update_multiplicatively(x, x, x, MultiplicativeTerms(x, x, w, x), 0.5)
        for y_width, x_width in band_widths:
            tables = backend.prepare_tables(Bands(identity, make_band(y_width), make_band(x_width)), x.device)
            backend.forward(tables, x, x, DataTerm(x, w, scalars))
            backend.adjoint(tables, x, w, x)


def launch_network_configurations():
    for channel_count in (1, 3):
        x = torch.empty(1, channel_count, 8, 8)
        state = torch.empty(1, 4, 4, 8 * channel_count + 8, dtype=torch.bfloat16)
        cuda_layers.pack_features(x, x, torch.empty(1, 8), state)
        network.add_change(x, state)


def launch_convolution_configurations():
    modules = *builtin_denoiser().network.modules(), *builtin_denoiser().recurrent_network.modules()
    layers = [module for module in modules if isinstance(module, Conv3x3)]
    for outputs, inputs in {layer.weight.shape[:2] for layer in layers}:
        convolve = network.Convolution(torch.empty(outputs, inputs, 3, 3, dtype=torch.bfloat16), None)
        x, addend = (torch.empty(1, channels, 4, 4, dtype=torch.bfloat16) for channels in (inputs, outputs))
        convolve(x, relu=True)
        convolve(x, addend, addend)


def read_resource_usage(compiled):
    with tempfile.NamedTemporaryFile() as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    usage = {resource: int(amount) for resource, amount in re.findall(r"(REG|STACK|LOCAL):(\d+)", report)}
    return usage | {"SCRATCH": compiled.metadata.global_scratch_size, "SHARED": compiled.metadata.shared}


def main(compute_capability):
    target = GPUTarget("cuda", compute_capability, 32)
    driver = SimpleNamespace(get_current_target=lambda: target, get_current_device=int, get_current_stream=int)
    triton.runtime.driver.set_active(driver)
    usage_by_configuration = {}

    def compile_kernel(kernel, program_count, *arguments, **options):
        omitted_indices = [index for index, argument in enumerate(arguments) if argument is None]
        compiled = kernel.run(*arguments, grid=(program_count,), warmup=True, enable_fp_fusion=True, **options)
        usage_by_configuration[f"{kernel.__name__} {options} {omitted_indices}"] = read_resource_usage(compiled)

    launch.launch_kernel = compile_kernel
    launch_all_configurations()
    launch_network_configurations()
    if compute_capability == 90:
        launch_convolution_configurations()
    print(json.dumps(usage_by_configuration, indent=0))


if __name__ == "__main__":
    main(int(sys.argv[1]))
