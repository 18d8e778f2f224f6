"""The examples in the docstrings of the public API run as doctests."""

import doctest
from operator import attrgetter

import numpy as np
import pytest
import torch

import pnpfast

PUBLIC_NAMES = [name for name in pnpfast.__all__ if name != "psf"] + [f"psf.{name}" for name in pnpfast.psf.__all__]


def find_doctests(name):
    """The doctests of the public object `name` and of its members."""
    namespace = {"np": np, "torch": torch, "pnpfast": pnpfast}
    doctests = doctest.DocTestFinder().find(attrgetter(name)(pnpfast), name, globs=namespace)
    return [test for test in doctests if test.examples]


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_docstring_has_an_example_that_passes(name):
    doctests, runner, messages = find_doctests(name), doctest.DocTestRunner(verbose=False), []
    assert doctests, f"pnpfast.{name} has no example"
    for test in doctests:
        runner.run(test, out=messages.append)
    assert runner.failures == 0, "".join(messages)
