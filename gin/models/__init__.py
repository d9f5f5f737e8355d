"""Lets gin find these files as `coat_jax/recipes/models/...` in an installed package."""
