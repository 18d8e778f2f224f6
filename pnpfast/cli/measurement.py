"""The measurement operator of each input."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..blind.parametric import Candidate
from ..core.memory import get_max_decode_bytes
from ..io import ImageData
from ..io.chunks import Pixels
from ..operators import Blur, Downsample, Mask, Operator
from .estimated_psfs import describe_candidate, rank_psfs
from .inputs import STEM_PLACEHOLDER, resolve_pattern
from .masks import MaskFile
from .psf_grids import create_blur
from .psfs import depends_on_image, names_source, read_psf
from .settings import RunSettings


class Measurement(NamedTuple):
    """How an input was degraded."""

    operator: Operator
    notes: list[str]  # about the PSF, for the user
    known: Pixels | None = None  # for inpainting: (Y, X) or (Z, Y, X), True at the known pixels
    psfs: Sequence[NDArray] = ()  # for deblurring: one, one per channel, or one grid


class MeasurementLoader:
    """Creates the `Measurement` of each input. The most recently used PSF or mask file is cached."""

    def __init__(self, settings: RunSettings, device: torch.device | None = None) -> None:
        """Open a PSF or mask that all inputs share, so that an invalid one raises a usage error before any work."""
        if settings.refine_psf and not settings.psf:
            raise ValueError("--refine-psf needs the rough PSF: pass --psf, or neither to estimate it")
        self._settings = settings
        self._device = device
        self._max_decode_bytes = get_max_decode_bytes(settings.memory)
        self._patterns = settings.psf_names or [settings.mask or ""]
        self._open_companion = lru_cache(len(self._patterns))(self._read_companion)
        for pattern in self._patterns:
            if pattern and STEM_PLACEHOLDER not in pattern:
                self._open_companion(pattern)

    def _create_blur(self, name: str, image: ImageData | None) -> Measurement:
        settings = self._settings
        kernels, notes = read_psf(name, settings.recentre, image, settings.voxel, self._max_decode_bytes)
        return Measurement(create_blur(kernels, settings.boundary), notes, psfs=kernels)

    def _read_companion(self, name: str) -> Callable[[ImageData], Measurement]:
        """Do the work that is common to all images with the PSF or mask `name`, and return a function for the rest."""
        settings = self._settings
        if settings.task == "inpaint":
            mask = MaskFile(Path(name), settings.invert_mask, self._max_decode_bytes)
            operator = Mask(True)  # unknown pixels reach the solver as NaN
            return lambda image: Measurement(operator, [], mask.select_known_pixels(image))
        if settings.task == "upscale":
            shared = Measurement(Downsample(settings.factor, settings.kernel, settings.boundary), [])
        elif depends_on_image(name, self._max_decode_bytes):
            return partial(self._create_blur, name)
        else:
            shared = self._create_blur(name, None)
        return lambda _: shared

    def load(self, source: Path, image: ImageData) -> Measurement:
        """Return the measurement of `image`, read from `source`. Raise ValueError if its PSF or mask is invalid."""
        if self._settings.estimates_psf:
            return self.create_estimated_blur(self.rank_psfs(source, image)[0])
        return self._load_given(source, image)

    def load_all(self, source: Path, images: Sequence[ImageData]) -> list[Measurement]:
        """Return the measurement of each image of `source`. A mask, or a source in the first image, serves them all."""
        if self._settings.task == "inpaint" or any(map(names_source, self._settings.psf_names)):
            return [self.load(source, images[0])] * len(images)
        return [self.load(source, image) for image in images]

    def rank_psfs(self, source: Path, image: ImageData) -> list[Candidate]:
        """Return the candidates for the PSF of `image`, best first. Any `--psf` is the initial one."""
        initial = np.squeeze(self._load_given(source, image).psfs) if self._settings.psf else None
        return rank_psfs(image, self._settings, self._device, initial=initial)

    def create_estimated_blur(self, candidate: Candidate) -> Measurement:
        """Without a blur, every pixel is a known one, which the result keeps."""
        notes, psfs = [describe_candidate(candidate)], [candidate.psf]
        if candidate.model == "none":
            return Measurement(Mask(True), notes, np.ones((1, 1), bool), psfs)
        return Measurement(create_blur(psfs, self._settings.boundary), notes, psfs=psfs)

    def _load_given(self, source: Path, image: ImageData) -> Measurement:
        names = [str(resolve_pattern(name, source)) if STEM_PLACEHOLDER in name else name for name in self._patterns]
        parts = [self._open_companion(name)(image) for name in names]
        if len(parts) == 1:
            return parts[0]
        if len(parts) != (channel_count := image.get_length("C")):
            raise ValueError(f"--psf is given {len(parts)} times, but the image has {channel_count} channel(s)")
        if any(len(part.psfs) not in (1, channel_count) for part in parts):
            raise ValueError(f"each --psf must have one channel, or the image's {channel_count}")
        psfs = [part.psfs[channel % len(part.psfs)] for channel, part in enumerate(parts)]
        notes = [f"channel {channel}: {note}" for channel, part in enumerate(parts) for note in part.notes]
        return Measurement(Blur(psfs, self._settings.boundary), notes, psfs=psfs)
