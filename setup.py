"""Builds the C++ kernels. Everything else about the package is in pyproject.toml."""

import sys
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension, build_ext
from setuptools import setup
from setuptools.errors import CCompilerError, ExecError, PlatformError

OPENMP_FLAGS = ["-fopenmp"] if sys.platform == "linux" else []


class BuildKernels(build_ext):
    def run(self) -> None:
        try:
            super().run()
        except (CCompilerError, ExecError, PlatformError) as error:
            raise SystemExit(
                "pnpfast needs a C++17 compiler (GCC or Clang) to build its kernels: install one, for example with "
                f"`apt install g++` or `xcode-select --install`, and try again. Build error: {error}"
            ) from error


setup(
    cmdclass={"build_ext": BuildKernels},
    ext_modules=[
        Pybind11Extension(
            "pnpfast.kernels._native",
            sorted(map(str, Path("csrc").glob("*.cpp"))),
            depends=sorted(map(str, Path("csrc").glob("*.h"))),
            cxx_std=17,
            extra_compile_args=["-O3", "-fno-math-errno", "-ffp-contract=fast", "-Wall", "-Wno-psabi", *OPENMP_FLAGS],
            extra_link_args=OPENMP_FLAGS,
        )
    ],
)
