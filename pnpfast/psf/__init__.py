"""Point spread functions (PSFs): models, and PSFs taken from an image. Each is a float64 array that sums to 1."""

from .microscopes import confocal, light_sheet, spinning_disc, widefield
from .models import disk, gaussian, moffat, motion
from .resampling import resample_kernel
from .sources import average_sources, picked

__all__ = [
    "average_sources",
    "confocal",
    "disk",
    "gaussian",
    "light_sheet",
    "moffat",
    "motion",
    "picked",
    "resample_kernel",
    "spinning_disc",
    "widefield",
]
