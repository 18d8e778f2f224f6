import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from pnpfast import kernels
from pnpfast.denoisers.loading import BUILTIN_PATH

from .support import FORMAT_1, write_random_prior

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when the Triton kernels are imported

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(
    params=["torch", "native-avx512", "native-avx2", "native-baseline", pytest.param("triton", marks=pytest.mark.gpu)]
)
def backend_options(request, monkeypatch):
    """The `backend` and `device` of each backend. Without a GPU, Triton runs in its interpreter."""
    backend, _, instruction_set = request.param.partition("-")
    if backend == "triton":
        pytest.importorskip("triton")
    if instruction_set:
        native = kernels.select_backend("native", torch.device("cpu"))
        if instruction_set not in native.instruction_sets:
            pytest.skip(f"this CPU has no {instruction_set}")
        monkeypatch.setattr(native, "instruction_sets", [instruction_set])
    on_gpu = backend == "triton" and torch.cuda.is_available()
    return {"backend": backend, "device": torch.device("cuda:0" if on_gpu else "cpu")}


@pytest.fixture(scope="session")
def data_directory():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the external datasets in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def prior_paths(tmp_path_factory):
    """The shipped weight file, and a small one of each format."""
    recurrent_path = tmp_path_factory.mktemp("weights") / "recurrent.safetensors"
    write_random_prior(recurrent_path)
    return {"builtin": BUILTIN_PATH, "plain": FORMAT_1 / "prior.safetensors", "recurrent": recurrent_path}
