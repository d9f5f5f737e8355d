"""Lets gin find these files as `coat_jax/recipes/data/...` in an installed package."""
