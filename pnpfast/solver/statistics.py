"""The per-image metrics of a solve, on the host and in the user's units."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..descent.status import StopStatus
from ..estimation.poisson_noise import PoissonGaussian


@dataclass(frozen=True)
class SolveStatistics:
    """The last axis of each array, and each list, has one entry per image."""

    noise: NDArray
    model_error: NDArray
    iterations: NDArray
    statuses: list[StopStatus]
    steps: NDArray  # (steps, B)
    energy: NDArray  # (steps + 1, B)
    photons: list[PoissonGaussian | None]
    excluded: NDArray  # the number of values that are outliers

    def select_images(self, images: slice) -> Self:
        """The statistics that those images would have had alone."""
        step_count = self.iterations[images].max()
        return type(self)(
            self.noise[images],
            self.model_error[images],
            self.iterations[images],
            self.statuses[images],
            self.steps[:step_count, images],
            self.energy[: step_count + 1, images],
            self.photons[images],
            self.excluded[images],
        )

    def to_json(self, is_batched: bool) -> dict[str, Any]:
        """The fields as reports and resume records store them. Unless `is_batched`, they lack the image axis."""
        fields = {
            "noise": self.noise,
            "model_error": self.model_error,
            "iterations": self.iterations,
            "stopped": np.array([status.describe() for status in self.statuses]),
            "steps": self.steps,
            "energy": self.energy,
            "photons": np.array([model and asdict(model) for model in self.photons]),
            "excluded": self.excluded,
        }
        return {name: (values if is_batched else values[..., 0]).tolist() for name, values in fields.items()}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `to_json`."""
        noise, model_error, iterations, stopped, photons = (
            np.atleast_1d(fields[name]) for name in ("noise", "model_error", "iterations", "stopped", "photons")
        )
        steps, energy = (np.reshape(fields[name], (-1, len(noise))) for name in ("steps", "energy"))
        statuses = [StopStatus.parse(text) for text in stopped]
        models = [model and PoissonGaussian(**model) for model in photons]
        excluded = np.atleast_1d(fields.get("excluded", 0 * iterations))  # release 0.1.0 stored none
        return cls(noise, model_error, iterations, statuses, steps, energy, models, excluded)
