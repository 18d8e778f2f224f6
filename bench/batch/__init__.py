"""Large jobs through the command line: `python -m bench.batch --help`."""
