"""Neural denoisers: the built-in one, and those that users have weights for."""

from .inference import Denoiser
from .loading import builtin_denoiser, load_denoiser

__all__ = ["Denoiser", "builtin_denoiser", "load_denoiser"]
