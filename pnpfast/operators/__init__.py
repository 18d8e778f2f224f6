"""Measurement operators: what users name, and their forms bound to one shape, device and backend."""

from .base import Operator
from .filters import BOUNDARIES, Blur, Downsample, Filter
from .masks import Bayer, Mask
from .varying_blur import VaryingBlur

__all__ = ["BOUNDARIES", "Bayer", "Blur", "Downsample", "Filter", "Mask", "Operator", "VaryingBlur"]
