"""The adapter to T5X, and the only code that imports it. `train.gin` and `eval.gin` are its entry points."""

from coat_jax import runtime

# Gin imports this package before T5X touches a device.
runtime.configure()
