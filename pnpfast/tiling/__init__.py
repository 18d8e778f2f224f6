"""Solves within a memory budget: large images in overlapping tiles, eagerly or as a Dask graph."""
