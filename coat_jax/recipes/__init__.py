"""The files of `gin/`, which gin finds from any folder as `coat_jax/recipes/...`. A checkout has links to them."""
