"""The flags that determine a result."""

from dataclasses import asdict, dataclass
from typing import Any

_TASK_FIELDS = {
    "deblur": {"psf", "refine_psf", "save_psf", "recentre", "boundary"},
    "upscale": {"factor", "kernel", "boundary"},
    "inpaint": {"mask", "invert_mask"},
}


@dataclass(frozen=True)
class RunSettings:
    """One field per flag, under the flag's name; `pnpfast TASK --help` describes them. None means not given.

    The field names are keys of the report, and are hashed into the key of each resume record.
    """

    task: str  # "deblur", "upscale" or "inpaint"

    psf: str | tuple[str, ...] | None = None  # a tuple has one per channel
    refine_psf: bool = False
    save_psf: bool = False
    recentre: bool = False
    boundary: str = "unknown"
    factor: int = 1
    kernel: str = "area"
    mask: str | None = None
    invert_mask: bool = False

    noise: float | None = None
    photons: bool = False
    gain: float | None = None
    offset: float | None = None
    read_noise: float | None = None
    model_error: float | None = None
    saturation: float | None = None
    floor: float | None = None
    keep_outliers: bool = False

    strength: float = 1.0
    steps: int | None = None
    denoiser: str | None = None

    voxel: tuple[float, float] | None = None  # the z step and the pixel size, in micrometres
    linear: bool = False
    axes: str | None = None
    crop: tuple[int, int, int, int] | None = None  # left, top, width, height
    dtype: str | None = None
    plot: bool = False

    memory: int | None = None  # bytes
    device: str | None = None
    backend: str = "auto"

    @property
    def psf_names(self) -> list[str]:
        return [self.psf] if isinstance(self.psf, str) else list(self.psf or ())

    @property
    def estimates_psf(self) -> bool:
        return self.task == "deblur" and (self.psf is None or self.refine_psf)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name, without those that only other tasks have."""
        unused_fields = set().union(*_TASK_FIELDS.values()) - _TASK_FIELDS[self.task]
        return {name: value for name, value in asdict(self).items() if name not in unused_fields}
