"""Examples to `tf.data` and back. Importing this package quietens TensorFlow, and hides accelerators from it."""

import contextlib

from coat_jax import runtime

runtime.quieten_tensorflow()

import tensorflow as tf  # noqa: E402

# TensorFlow only reads data here, and would otherwise take the accelerator's memory from JAX. It refuses once it has
# been initialised, and by then the choice was the caller's.
with contextlib.suppress(RuntimeError):
    for _kind in ("GPU", "TPU"):
        tf.config.set_visible_devices([], _kind)
