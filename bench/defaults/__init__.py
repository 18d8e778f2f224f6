"""The default deblur on random imperfect input, beside the best explicit setting and two classic methods."""
