"""The memory model, against the peak resident memory of a solve in a new process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from pnpfast.solver.memory_model import estimate_peak_bytes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/status")

PSF_SIDE = 15

MAX_LIVE_FRACTION = 0.9
"""Of the estimate. The remainder is for heap fragmentation, which varies between runs and is not measured here."""

UNMODELLED_BYTES = 10_000_000
"""The allowance for overhead that does not shrink with the tiles."""

# A saturated image is the most expensive case. The first solve loads the libraries and the weights.
MEASUREMENT_SCRIPT = """
import re, sys
from pathlib import Path

import numpy as np
import pnpfast
from pnpfast.core.memory import trim_heap

def read_status_bytes(name):
    return 1024 * int(re.search(rf"{name}:\\s*(\\d+) kB", Path("/proc/self/status").read_text())[1])

side, channel_count, psf_side, memory = map(int, sys.argv[1:])
generator = np.random.default_rng(0)
image = generator.random((side, side, channel_count), np.float32)
image[20:30, 20:30] = 1
psf = generator.random((psf_side, psf_side))
options = {"method": pnpfast.Anneal(2), "saturation": 1, "device": "cpu"}
pnpfast.deblur(image[:64, :64], psf, **options)
pnpfast.release_memory()
trim_heap()
baseline_bytes = read_status_bytes("VmRSS")
pnpfast.deblur(image, psf, memory=memory or None, **options)
print(read_status_bytes("VmHWM") - baseline_bytes)
"""


def measure_peak_bytes(side, channel_count, memory=0):
    """The growth of resident memory while a square image is deblurred. `memory` = 0 is the default budget."""
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, *map(str, (side, channel_count, PSF_SIDE, memory))]
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"}  # glibc then unmaps each array when it is freed
    process = subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return int(process.stdout)


@pytest.mark.parametrize(("side", "channel_count"), [(1024, 1), (768, 3)])
def test_estimate_bounds_the_measured_peak_within_a_factor_of_three(side, channel_count):
    estimated_bytes = estimate_peak_bytes(1, channel_count, [side + PSF_SIDE - 1] * 2, torch.device("cpu"))
    assert estimated_bytes / 3 < measure_peak_bytes(side, channel_count) <= MAX_LIVE_FRACTION * estimated_bytes


def test_tiled_solve_stays_within_its_budget():
    side, memory = 1024, 120_000_000
    result_bytes = 4 * side**2
    assert measure_peak_bytes(side, 1, memory) <= memory + result_bytes + UNMODELLED_BYTES
