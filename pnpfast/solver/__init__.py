"""One solve, from the keywords of the user to the result."""
