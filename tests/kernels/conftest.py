from importlib.util import find_spec

# A GPU host may run a source checkout with no C++ build.
collect_ignore_glob = [] if find_spec("pnpfast.kernels._native") else ["test_cpu_*.py"]
