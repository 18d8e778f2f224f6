"""Scores denoisers on degraded copies of ground-truth images.

`cases` degrades an image, `scoring` solves and scores it, and `tables` and `plot` present the scores.

Example:
    >>> from pnpfast.evaluation.cases import simulate_case
    >>> from pnpfast.evaluation.scoring import score_case
    >>> case = simulate_case(np.eye(32), pnpfast.Blur(pnpfast.psf.gaussian(1)), noise=0.01, seed=0)
    >>> score_case(case, method=pnpfast.Anneal(2)).steps
    2
"""
