"""What a plan assumes of a device."""

import dataclasses
import os
import time

from coat_jax.errors import CoatError
from coat_jax.runtime import GPU_MEMORY_SHARE

_GIB = 2**30


@dataclasses.dataclass(frozen=True)
class Device:
    """`memory` is the bytes that JAX can use. `flops` is the peak rate, of which a plan assumes `efficiency`."""

    name: str
    platform: str
    memory: float
    flops: float
    per_host: int
    efficiency: float = 0.35


# Peak bfloat16 rates are the makers'. An 80 GB card shows 79 GiB, and a TPU's runtime keeps some memory for itself.
KNOWN = {
    device.name: device
    for device in (
        Device("a100", "gpu", 79 * _GIB * GPU_MEMORY_SHARE, 312e12, 8),
        Device("a100_40gb", "gpu", 39 * _GIB * GPU_MEMORY_SHARE, 312e12, 8),
        Device("h100", "gpu", 79 * _GIB * GPU_MEMORY_SHARE, 989e12, 8),
        Device("tpu_v4", "tpu", 30 * _GIB, 275e12, 4),
        Device("tpu_v5e", "tpu", 15 * _GIB, 197e12, 4),
    )
}
HERE = "here"


def matmul_rate() -> float:
    """The FLOP/s of a large matrix product on the first device, in the dtype that it trains in: the best of eight."""
    import jax  # `coat --help` lists the known devices.
    import jax.numpy as jnp

    size, dtype = (2048, jnp.float32) if jax.default_backend() == "cpu" else (8192, jnp.bfloat16)
    square, product, seconds = jnp.ones((size, size), dtype), jax.jit(jnp.matmul), []
    for _ in range(8):
        start = time.perf_counter()
        product(square, square).block_until_ready()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def find_device(name: str) -> Device:
    """A known device, or for `here` this machine's own, with its measured rate."""
    if name in KNOWN:
        return KNOWN[name]
    if name != HERE:
        raise CoatError(f"The device must be {HERE} or one of {', '.join(KNOWN)}, not {name!r}.")
    import jax

    from coat_jax.training.placement import device_memory

    own = jax.local_devices()
    memory = device_memory() or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / len(own)
    rate = matmul_rate() / (len(own) if own[0].platform == "cpu" else 1)
    return Device(own[0].device_kind, own[0].platform, memory, rate, len(own), efficiency=0.6)
