"""Complete commands, from a cold start to a written file."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from ..common.report import Rows
from ..common.synthetic import SHAKE_PSF, simulate_shake
from .comparison import compare_methods, create_entries
from .inputs import Inputs

DPIR_SCRIPT = """
import deepinv, numpy, torch
f = deepinv.utils.load_image("in.png")
physics = deepinv.physics.BlurFFT(f.shape[1:], torch.tensor(numpy.load("psf.npy")).float()[None, None])
u = deepinv.optim.DPIR(0.01, deepinv.models.DRUNet(pretrained=None)).eval()(f, physics)
numpy.save("out.npy", u)
"""

PYTHON_ARGUMENTS = {
    "pnpfast deblur": ["-m", "pnpfast", "deblur", "in.png", "-o", "out.png", "--psf", "psf.npy"],
    "importing torch alone": ["-c", "import torch"],
    "DPIR": ["-c", DPIR_SCRIPT],
}


def compare_commands(inputs: Inputs) -> Rows:
    """`pnpfast deblur` against a script of DPIR with DRUNet, each in a new process, on a 256² colour PNG."""
    f = simulate_shake(inputs.create_mosaic(1, 3, 256, 256))
    pixels = (255 * f[0].permute(1, 2, 0).clamp(0, 1)).round().byte().numpy()
    with TemporaryDirectory() as directory:
        Image.fromarray(pixels).save(Path(directory, "in.png"))
        np.save(Path(directory, "psf.npy"), SHAKE_PSF)
        workloads = {
            name: partial(subprocess.check_output, [sys.executable, *arguments], cwd=directory)
            for name, arguments in PYTHON_ARGUMENTS.items()
        }
        for row in compare_methods("", create_entries(workloads)):
            del row["MB"]  # it measures this process, not the child
            yield row
