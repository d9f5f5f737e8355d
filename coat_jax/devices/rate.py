"""How fast this machine multiplies matrices."""

import time


def matmul_rate() -> float:
    """The FLOP/s of a large matrix product on the first device, in the dtype that it trains in: the best of eight."""
    import jax  # `coat --help` lists the known devices.
    import jax.numpy as jnp

    size, dtype = (2048, jnp.float32) if jax.default_backend() == "cpu" else (8192, jnp.bfloat16)
    # On constant values a GPU draws less power, and so runs faster than it can on real ones.
    square, product, seconds = jax.random.normal(jax.random.key(0), (size, size), dtype), jax.jit(jnp.matmul), []
    for _ in range(8):
        start = time.perf_counter()
        product(square, square).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)
