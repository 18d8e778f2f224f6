"""What importing the package loads: little on Python 3.15, and only installed packages on a GPU host."""

import subprocess
import sys
from pathlib import Path

# Python 3.12 ignores __lazy_modules__, and a GPU host has neither these packages nor the C++ extension.
GPU_HOST_SETUP = """
import sys

PROJECT_PACKAGES = ("pnpfast", "bench", "training", "tests")
sys.set_lazy_imports_filter(lambda importer, *_: importer.split(".")[0] not in PROJECT_PACKAGES)
for name in "astropy dask deepinv distributed imagecodecs pillow_heif rawpy zarr pnpfast.kernels._native".split():
    sys.modules[name] = None
"""


def run_python(code, *arguments):
    process = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_import_does_not_load_torch():
    code = "import sys, pnpfast; print('torch' in sys.modules); pnpfast.deblur; print('torch' in sys.modules)"
    assert run_python(code).split() == ["False", "True"]


def test_solving_an_array_does_not_load_optional_libraries():
    code = """
import sys, numpy, pnpfast
pnpfast.deblur(numpy.eye(32), pnpfast.psf.gaussian(1))
print([name for name in ("astropy", "dask", "scipy.signal", "sympy", "zarr") if name in sys.modules])
"""
    assert run_python(code).strip() == "[]"


def test_tasks_training_and_gpu_benchmark_work_on_a_gpu_host():
    code = """
import pnpfast
print("torch" in sys.modules)
import numpy, bench.gpu, training.__main__, training.trainer

image = numpy.random.default_rng(0).random((16, 16))
options = {"backend": "torch", "method": pnpfast.Anneal(2), "denoiser": lambda x, sigma: x}
for result in (
    pnpfast.deblur(image, pnpfast.psf.gaussian(1), **options),
    pnpfast.upscale(image, 2, **options),
    pnpfast.inpaint(image, image > 0.2, **options),
):
    print(numpy.isfinite(result.image).sum())
"""
    assert run_python(GPU_HOST_SETUP + code).split() == ["True", "256", "1024", "256"]


def test_pytest_collects_the_gpu_tests_on_a_gpu_host():
    code = """
import pytest
sys.exit(pytest.main("--collect-only -q -m gpu --disable-plugin-autoload -p no:cacheprovider".split() + sys.argv[1:]))
"""
    directories = [f"tests/{name}/" for name in ("kernels", "operators", "descent", "solver")]
    output = run_python(GPU_HOST_SETUP + code, *directories)
    assert [directory for directory in directories if f"\n{directory}" not in "\n" + output] == []
