"""The three listings of a solve's keywords agree: `SolveKeywords`, `SolveOptions` and the docstring of `solve`."""

import inspect
import re
from dataclasses import fields
from typing import get_type_hints

from pnpfast import solve
from pnpfast.solver.options import SolveKeywords, SolveOptions


def test_keywords_and_options_have_the_same_fields_and_types():
    assert get_type_hints(SolveKeywords) == get_type_hints(SolveOptions)


def test_solve_docstring_lists_exactly_its_parameters():
    arguments_section = inspect.getdoc(solve).partition("Args:")[2].partition("Returns:")[0]
    documented_names = re.findall(r"^    (\w+): ", arguments_section, re.MULTILINE)
    assert sorted(documented_names) == sorted(["f", "operator", *(field.name for field in fields(SolveOptions))])
