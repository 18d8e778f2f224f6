"""The Triton backend. This file imports nothing, as Triton is optional."""
