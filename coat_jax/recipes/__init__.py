"""In a wheel, the files of `gin/` are here, so that gin finds them as `coat_jax/recipes/...`."""
