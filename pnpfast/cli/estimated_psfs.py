"""PSFs that are estimated from an input: their search, their descriptions and their files."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..blind.estimator import PsfSearch
from ..blind.parametric import Candidate
from ..blind.shake import measure_extent
from ..io import ImageData
from ..psf.kernels import stack_kernels
from .data_view import DataView, get_srgb_white_level
from .psf_grids import create_mosaic, is_grid
from .settings import RunSettings

GRID_DESCRIPTIONS = {
    "roll": "roll of {:g}°, drift {:g} down and {:g} right",
    "corners": "soft corners, σ from {:g} to {:g}",
}


def rank_psfs(image: ImageData, settings: RunSettings, device: torch.device | None, **search: Any) -> list[Candidate]:
    """Return the candidates for the PSF of `image`, best first. `search` has fields of `PsfSearch`."""
    data = DataView(image, None, get_srgb_white_level(image, settings))
    return PsfSearch(device=device, **search).rank_candidates(data.__getitem__, data.shape, image.axes)


def format_candidate(candidate: Candidate) -> str:
    """Return a short name. For a parametric model, it is the value of `--psf` that gives the same PSF."""
    if description := GRID_DESCRIPTIONS.get(candidate.model):
        return description.format(*candidate.parameters)
    if candidate.parameters:
        return f"{candidate.model}:{','.join(f'{parameter:g}' for parameter in candidate.parameters)}"
    names = {"none": "no blur", "initial": "the given PSF"}
    return names.get(candidate.model) or f"shake of {measure_extent(candidate.psf)} pixels"


def describe_candidate(candidate: Candidate) -> str:
    """Return a note for the summary."""
    notes = {"none": "no blur was found, so none is removed", "initial": "no better PSF was found than the given one"}
    return notes.get(candidate.model) or f"estimated PSF: {format_candidate(candidate)}"


def create_psf_image(psfs: Sequence[NDArray]) -> ImageData:
    """Return one PSF, one per channel, or a grid, as a float32 image that `--psf` reads back unchanged."""
    if is_grid(psfs):
        return ImageData(create_mosaic(psfs[0]), "YX")
    kernels = stack_kernels(list(psfs))
    padding = [(0, 0)] * (kernels.ndim - 2) + [(1, 1)] * 2  # a border of zeros shows that it has no background
    kernels = np.pad(kernels, padding).astype(np.float32)
    axes = "ZYX"[1 - kernels.ndim :]
    return ImageData(kernels[0], axes) if len(kernels) == 1 else ImageData(kernels, "C" + axes)
