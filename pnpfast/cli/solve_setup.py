"""Conversion of the settings to the solver's options, device and memory budget."""

from dataclasses import replace
from hashlib import sha256

import torch

from ..core import memory
from ..core.memory import MemoryBudget
from ..denoisers import Denoiser, builtin_denoiser, load_denoiser
from ..estimation.poisson_noise import PoissonGaussian
from ..kernels import select_backend
from ..methods import Anneal
from ..solver.options import SolveOptions, select_device
from .measurement import MeasurementLoader
from .settings import RunSettings

THREADS_PER_GPU = 2
"""One thread transfers its tile while the other computes."""


def get_default_budget_bytes(device: torch.device) -> float:
    """Return the memory that a run targets on `device` without `--memory`, if the device has twice as much."""
    return memory.DEFAULT_BUDGET_BYTES.get(device.type, memory.DEFAULT_BUDGET_BYTES["cpu"])


def _select_noise(settings: RunSettings) -> PoissonGaussian | float | None:
    camera_parameters = (settings.gain, settings.offset, settings.read_noise)
    if not settings.photons and all(value is None for value in camera_parameters):
        return settings.noise
    if settings.noise is not None:
        raise ValueError("--noise is one level for all pixels: with photon noise, pass --read-noise")
    return PoissonGaussian(*camera_parameters)


def _create_options(settings: RunSettings, device: str | None) -> SolveOptions:
    method = Anneal(settings.steps, strength=settings.strength)  # also validates --steps for --denoiser none
    options = SolveOptions(
        noise=_select_noise(settings),
        model_error=settings.model_error,
        saturation="auto" if settings.saturation is None else settings.saturation,
        floor=settings.floor,
        outliers=None if settings.keep_outliers else "auto",
        device=device,
        backend=settings.backend,
    )
    if settings.denoiser != "none":
        denoiser = load_denoiser(settings.denoiser) if settings.denoiser else None
        return replace(options, method=method, denoiser=denoiser)
    if settings.strength != 1:
        raise ValueError("--strength needs a denoiser: with none, raise --noise for a smoother result")
    return replace(options, denoiser="none", max_iterations=settings.steps or options.max_iterations)


class SolveSetup:
    """What all solves of a run share.

    Attributes:
        settings: The flags.
        is_remote: Whether a cluster runs the solves.
        device: The device for which tiles are planned.
        measurements: Creates each input's operator.
        options: The solver's options, before those that depend on the image are set.
    """

    def __init__(self, settings: RunSettings, is_remote: bool = False) -> None:
        """Raise ValueError for invalid `settings`. If `is_remote`, each worker of the cluster selects its device."""
        self.settings = settings
        self.is_remote = is_remote
        self.device = memory.HOST
        device_name = settings.device
        if not is_remote:
            self.device = select_device(settings.device, settings.backend)
            select_backend(settings.backend, self.device)  # raises if the backend cannot use the device
            device_name = settings.device or self.device.type  # without an index, each thread uses its own GPU
        self.measurements = MeasurementLoader(settings, self.device)
        self.options = _create_options(settings, device_name)

    def get_denoiser(self) -> Denoiser | None:
        """Return the denoiser that the solves use, or None for `--denoiser none`."""
        denoiser = self.options.denoiser or builtin_denoiser()
        return denoiser if isinstance(denoiser, Denoiser) else None

    def compute_weights_digest(self) -> str:
        """Return a hash of the denoiser's weights and schedules."""
        digest = sha256()
        if denoiser := self.get_denoiser():
            networks = dict.fromkeys([denoiser.network, denoiser.recurrent_network])
            for tensor in (*(x for network in networks for x in network.parameters()), *denoiser.schedules.values()):
                digest.update(tensor.numpy().tobytes())
        return digest.hexdigest()

    def create_budget(self, reserved_bytes: int = 0) -> MemoryBudget:
        """Return the budget of one solve while files take `reserved_bytes` of the host's memory.

        Raises ValueError if `--memory` leaves nothing for the solve.
        """
        limit = self.settings.memory
        host_bytes = memory.PROGRAM_BYTES + reserved_bytes
        if limit and host_bytes >= limit:
            raise ValueError(
                f"its pixels take {reserved_bytes / 1e9:.2g} GB while they are read and written: raise --memory, or "
                "use tiled TIFF or Zarr"
            )
        budget = memory.create_budget(limit, self.device, get_default_budget_bytes(self.device))
        if self.device.type == "cuda":
            return MemoryBudget(budget.target_bytes / THREADS_PER_GPU, budget.max_bytes / THREADS_PER_GPU)
        return budget.subtract(host_bytes)
