"""Lets gin find these files as `coat_jax/recipes/ablations/...` in an installed package."""
