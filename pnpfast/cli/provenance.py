"""How a result was made, for its FITS header or its OME annotation."""

from collections.abc import Sequence
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .settings import RunSettings

OMITTED_FIELDS = {"task", "save_psf", "plot", "memory", "device", "backend"}
FILE_FIELDS = {"psf", "mask", "denoiser"}


def _format_setting(name: str, value: object) -> str:
    """A file is named without its directory, which is the user's own matter."""
    parts = map(str, value if isinstance(value, tuple) else [value])
    text = ", ".join(Path(part).name if name in FILE_FIELDS else part for part in parts)
    return "".join(character if character.isprintable() else "?" for character in text)


def describe_solve(settings: RunSettings, psfs: Sequence[NDArray], notes: Sequence[str]) -> dict[str, str]:
    """Return the version, the task, each flag that is not at its default, and the size and hash of the `psfs`."""
    defaults = RunSettings(settings.task).to_dict()
    entries = {"version": version("pnpfast"), "task": settings.task}
    for name, value in settings.to_dict().items():
        if name not in OMITTED_FIELDS and value != defaults[name]:
            entries[f"--{name.replace('_', '-')}"] = _format_setting(name, value)
    if psfs:
        entries["PSF shape"] = ", ".join("x".join(map(str, psf.shape)) for psf in psfs)
        entries["PSF SHA-256"] = sha256(b"".join(np.asarray(psf, "<f4").tobytes() for psf in psfs)).hexdigest()[:16]
    if notes:
        entries["notes"] = _format_setting("notes", "; ".join(notes))
    return entries
