"""Methods. A method only proposes a direction p, and the safeguard makes a step of it."""

from .anneal import Anneal
from .base import Method
from .paper import Conv, GradientDescent, Prox
from .variational import Variational

__all__ = ["Anneal", "Conv", "GradientDescent", "Method", "Prox", "Variational"]
