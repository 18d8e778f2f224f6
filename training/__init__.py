"""The recipe of the built-in prior: `python -m training --help`."""
