"""The inputs that the parts of the benchmark share."""

from dataclasses import dataclass

from numpy.random import Generator

from ..common.datasets import Datasets


@dataclass(frozen=True)
class Inputs(Datasets):
    """The data sets, and the generator of the randomly drawn cases."""

    rng: Generator


def describe_channels(channel_count: int) -> str:
    return "grey" if channel_count == 1 else "colour"
