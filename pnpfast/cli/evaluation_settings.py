"""The flags of `pnpfast evaluate`, as typed values."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

BUILTIN_DENOISER = "builtin"


class NoiseLevel(NamedTuple):
    """A standard deviation: in a file's units, or in percent of its range."""

    value: float
    is_percentage: bool

    def __str__(self) -> str:
        return f"{self.value:.15g}%" if self.is_percentage else f"{self.value:.15g}"

    def to_fraction(self, range_width: float) -> float:
        """Return it on the 0 to 1 scale, for a file whose white exceeds its black by `range_width`."""
        return self.value / (100 if self.is_percentage else range_width)


@dataclass(frozen=True)
class EvaluationSettings:
    """One field per flag; `pnpfast evaluate --help` describes them. None or an empty tuple means not given."""

    truths: tuple[Path, ...]
    task: str

    psfs: tuple[str, ...]
    factors: tuple[int, ...]
    kernel: str
    masks: tuple[str, ...]
    invert_mask: bool
    missing_fractions: tuple[float, ...]
    boundary: str
    noise_levels: tuple[NoiseLevel, ...]
    seed: int

    estimate_noise: bool
    denoisers: tuple[str, ...]
    step_counts: tuple[int, ...]
    device: str | None

    clip: bool
    data_range: tuple[float, float] | None
    csv_path: Path | None
    plot_path: Path | None
