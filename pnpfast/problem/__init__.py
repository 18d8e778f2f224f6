"""A solve as the solver sees it: on the 0 to 1 scale, with every parameter fixed."""
