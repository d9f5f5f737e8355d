"""Lets gin find these files as `coat_jax/recipes/hardware/...` in an installed package."""
