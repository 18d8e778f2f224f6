"""pnpfast against other implementations, on a CPU."""
