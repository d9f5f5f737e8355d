"""Files to examples to token stores. Nothing here imports JAX or TensorFlow."""
