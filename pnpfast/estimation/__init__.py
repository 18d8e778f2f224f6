"""What the set-up estimates from an image: its range, noise, model error and highlights, and a first guess."""
