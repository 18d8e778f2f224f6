"""The properties of the solver's loop that a GPU needs: no synchronisation, no allocation, and graphs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import pnpfast
from pnpfast import Anneal, Blur, GradientDescent, Prox
from pnpfast.denoisers import Denoiser
from pnpfast.denoisers.loading import BUILTIN_PATH
from pnpfast.descent.safeguard import SolverState
from pnpfast.kernels import reference, select_backend
from pnpfast.kernels.interface import Geometry
from pnpfast.kernels.scalars import ScalarColumn
from pnpfast.operators.bound import ExecutionContext
from pnpfast.solver import api, cuda_graph
from pnpfast.solver.loop import SolverLoop

from ..cases import NOISE_MODELS, OPERATORS
from ..support import add_noise, compute_psnr, load_photograph, make_random_psf, smooth_image

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
pytestmark = pytest.mark.gpu

PRIORS = ["builtin", "plain", "recurrent"]
PLANAR_OPERATORS = [name for name, case in OPERATORS.items() if not case.operator.volume]
HOST_TRANSFERS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__", "tensor"}


@pytest.fixture(scope="module")
def priors(prior_paths):
    """On a CPU, the networks run on torch's convolutions: a dispatch mode cannot observe the C++ kernels."""
    denoisers = {name: pnpfast.load_denoiser(path) for name, path in prior_paths.items()}
    return {name: denoiser.unfused if DEVICE == "cpu" else denoiser for name, denoiser in denoisers.items()}


class ForbidHostTransfers(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in HOST_TRANSFERS:
            raise RuntimeError(f"{function.__name__} is a synchronizing operation")
        return function(*args, **(kwargs or {}))


class ForbidDataDependentOutputs(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags):
            raise RuntimeError(f"{function} is a synchronizing operation")
        return function(*args, **(kwargs or {}))


@contextmanager
def forbid_synchronization():
    if DEVICE == "cpu":
        with ForbidHostTransfers(), ForbidDataDependentOutputs():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def stub_launches(monkeypatch):
    """Without a GPU, skips Triton's launches, since its interpreter reads every tensor on the host."""
    pytest.importorskip("triton")
    from pnpfast.kernels.cuda import launch

    if DEVICE == "cpu":
        monkeypatch.setattr(launch, "launch_kernel", lambda *arguments, **options: None)


@pytest.fixture
def solve_without_synchronization(monkeypatch, stub_launches):
    """Returns a `solve` that raises if the host synchronises between loading the problem and the last step's end.

    That function returns the number of steps taken.
    """
    guard, load_problem = ExitStack(), SolverLoop.load_problem

    def load_guarded_problem(*arguments):
        guard.enter_context(forbid_synchronization())
        load_problem(*arguments)

    monkeypatch.setattr(SolverLoop, "load_problem", load_guarded_problem)
    monkeypatch.setattr(api, "collect_statistics", lambda history, *others: len(history) - 1)
    monkeypatch.setattr(api, "create_result", lambda image, full, step_count, layout: step_count)
    monkeypatch.setattr(api, "extract_images", lambda *arguments: (None, None))

    def solve(*arguments, **options):
        with guard:
            return pnpfast.solve(*arguments, device=DEVICE, **options)

    return solve


@pytest.mark.parametrize("backend", ["triton", "torch"])
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    ("prior", "options"),
    [
        ("builtin", {"method": Anneal(8)}),
        ("plain", {"method": Anneal(8), "saturation": 0.7, "floor": 0}),
        ("recurrent", {"method": Anneal(8)}),
        ("recurrent", {"method": Anneal(8), "saturation": 0.7, "floor": 0}),
        ("builtin", {"method": Prox(), "stop": None, "max_iterations": 8}),
    ],
)
def test_solve_never_synchronizes(solve_without_synchronization, priors, backend, name, prior, options):
    case = OPERATORS[name]
    options = options | {"backend": backend, "denoiser": priors[prior]}
    assert solve_without_synchronization(case.create_data(), case.operator, **options) == 8


@pytest.mark.parametrize("prior", [*PRIORS, None])
@pytest.mark.parametrize("noise_model", NOISE_MODELS)
def test_noise_model_never_synchronizes(solve_without_synchronization, priors, noise_model, prior):
    case = OPERATORS["blur fft"]
    options = {"denoiser": priors[prior], "method": Anneal(8)} if prior else {"denoiser": "none", "stop": None}
    options |= {"backend": "torch", "noise": NOISE_MODELS[noise_model].noise, "max_iterations": 8}
    assert solve_without_synchronization(case.create_data(), case.operator, **options) == 8


def test_planted_synchronization_is_detected(solve_without_synchronization, monkeypatch):
    project_direction, case = reference.project_direction, OPERATORS["blur fft"]

    def project_and_synchronize(d, g, scalars):
        scalars[ScalarColumn.GG].item()
        project_direction(d, g, scalars)

    monkeypatch.setattr(reference, "project_direction", project_and_synchronize)
    with pytest.raises(RuntimeError, match="synchronizing"):
        solve_without_synchronization(case.create_data(), case.operator, backend="torch", denoiser=smooth_image)


class AllocationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(result.alias_info is None for result in function._schema.returns):
            self.operations.append(function)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("backend", "allocates"), [("triton", False), ("torch", True)])
def test_triton_kernels_do_not_allocate(stub_launches, backend, allocates):
    device = torch.device(DEVICE)
    context = ExecutionContext((2, 3, 1, 9, 7), select_backend(backend, device), device)
    state = SolverState(OPERATORS["downsample bicubic"].operator.bind(context), True, Geometry())
    with AllocationRecorder() as allocations:
        state.take_step(lambda: None, follows_gradient=False, is_safeguarded=True)
    assert bool(allocations.operations) == allocates


class SimulatedGraph(TorchDispatchMode):
    """Simulates a CUDA graph on a CPU: `replay` repeats the recorded operations on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls, self.skips_next_replay = [], True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view and torch.Tag.inplace_view not in function.tags:
            self.calls.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        for function, args, kwargs, result in [] if self.skips_next_replay else self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                old.copy_(new)
        self.skips_next_replay = False


@pytest.fixture
def captures(monkeypatch):
    """A list with one entry per graph capture. Without a GPU, `SimulatedGraph` replaces the CUDA graph."""

    def record_graph(self, step):
        with SimulatedGraph() as graph:
            step()
        return graph

    if DEVICE == "cpu":
        monkeypatch.setattr(torch.cuda, "device", nullcontext)
        monkeypatch.setattr(cuda_graph, "should_capture", lambda *arguments: True)
    capture_calls, capture = [], record_graph if DEVICE == "cpu" else cuda_graph.GraphReplay._capture_graph
    monkeypatch.setattr(
        cuda_graph.GraphReplay, "_capture_graph", lambda *args: capture_calls.append(1) or capture(*args)
    )
    pnpfast.release_memory()
    yield capture_calls
    pnpfast.release_memory()


class UncapturedDenoiser(Denoiser):
    """The solver does not capture a subclass of `Denoiser`, which might synchronise."""


def check_graph_replay(case, prior, noise, captures):
    """Assert that three images of one shape share one graph, and that its results equal those without a graph."""
    images = [add_noise(case.create_data(colour=True) * gain, 0.03 * gain**2, gain) for gain in (1, 2, 1)]
    backend = "auto" if DEVICE == "cuda" else "torch"
    solve = partial(pnpfast.solve, operator=case.operator, method=Anneal(4), noise=noise, backend=backend)
    results = [solve(f, denoiser=prior) for f in images]
    np.testing.assert_array_equal(results[0].full, results[2].full)
    uncaptured = UncapturedDenoiser(prior.network, prior.schedules, recurrent_network=prior.recurrent_network)
    for f, result in zip(images, results, strict=True):
        np.testing.assert_array_equal(result.full, solve(f, denoiser=uncaptured).full)
    assert len(captures) == 1


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("name", PLANAR_OPERATORS)
def test_one_graph_serves_every_image_of_a_shape(captures, priors, name, prior):
    check_graph_replay(OPERATORS[name], priors[prior], None, captures)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("noise_model", NOISE_MODELS)
def test_graph_replays_every_noise_model(captures, priors, noise_model, prior):
    check_graph_replay(OPERATORS["blur separable"], priors[prior], NOISE_MODELS[noise_model].noise, captures)


@needs_gpu
def test_half_precision_loses_under_two_hundredths_of_a_decibel():
    truth, blur = load_photograph(256, 256, colour=True), Blur(make_random_psf(), "wrap")
    f = add_noise(blur.forward(truth), 0.01)
    exact = pnpfast.load_denoiser(BUILTIN_PATH, precision=torch.float64)
    expected = pnpfast.solve(f, blur, denoiser=exact, device="cpu", backend="torch").image
    assert compute_psnr(pnpfast.solve(f, blur).image, truth) > compute_psnr(expected, truth) - 0.02


@needs_gpu
def test_delayed_stop_polling_gives_the_same_result():
    options = {"method": GradientDescent(), "noise": 0.02, "stop": pnpfast.Discrepancy(1)}
    f = add_noise(load_photograph(), 0.02)
    on_gpu, on_cpu = (
        pnpfast.deblur(f, make_random_psf(3), **options, **backend_options)
        for backend_options in ({}, {"device": "cpu", "backend": "torch"})
    )
    assert on_gpu.iterations == on_cpu.iterations == len(on_gpu.steps) < 100
    np.testing.assert_allclose(on_gpu.image, on_cpu.image, atol=1e-4)


@needs_gpu
def test_batch_with_over_two_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 68 << 30:
        pytest.skip("needs 68 GiB of free GPU memory")
    device, final_states = torch.device("cuda:0"), []
    image = torch.rand(1, 1, 1, 4096, 4096, device=device)
    for image_count in (1, 130):
        context = ExecutionContext((image_count, *image.shape[1:]), select_backend("triton", device), device)
        state = SolverState(Blur(pnpfast.psf.gaussian(0.5), "wrap").bind(context), False, Geometry())
        level = torch.full((image_count,), 0.01, device=device)
        state.f.copy_(image)
        state.u.zero_()
        state.d.zero_()
        state.configure_energy(level, level, level, level, level)
        state.compute_initial_energy()
        for _ in range(2):
            state.take_step(lambda: None, follows_gradient=True, is_safeguarded=True)
        final_states.append((state.u[-1].clone(), state.scalars.values[-1, ScalarColumn.REGULARIZER_VALUE :].clone()))
    assert final_states[0][0].mean() > 0.1
    torch.testing.assert_close(*final_states, rtol=0, atol=0)
    del state
    torch.cuda.empty_cache()


def test_concurrent_solves_match_sequential_solves():
    backend = "auto" if DEVICE == "cuda" or find_spec("pnpfast.kernels._native") else "torch"
    images = [add_noise(load_photograph(32, 32), 0.02, seed) for seed in range(4)]
    expected = [pnpfast.deblur(f, make_random_psf(), backend=backend).image for f in images]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda f: pnpfast.deblur(f, make_random_psf(), backend=backend).image, images))
    np.testing.assert_allclose(results, expected, atol=1e-3)
