"""NVIDIA cards as XLA's GPU compiler sees them. With the `cuda` extra it compiles for one that isn't here."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from coat_jax.errors import CoatError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Card:
    """The figures are those of XLA's own descriptions of the cards. Sizes are in bytes."""

    title: str
    compute_capability: int
    multiprocessors: int
    float_units: int
    gigahertz: float
    shared_memory: int
    cache: int
    memory: int
    bandwidth: int

    def target_config(self) -> str:
        """A `GpuTargetConfigProto` as text. The limits that are written out here hold for every card since the A100."""
        figures = {
            "cuda_compute_capability": f"{{ major: {self.compute_capability} }}",
            "core_count": self.multiprocessors,
            "fpus_per_core": self.float_units,
            "clock_rate_ghz": self.gigahertz,
            "device_memory_size": self.memory,
            "memory_bandwidth": self.bandwidth,
            "l2_cache_size": self.cache,
            "shared_memory_per_core": self.shared_memory,
            "shared_memory_per_block_optin": self.shared_memory - 1024,
            "shared_memory_per_block": 48 * 1024,
            "threads_per_warp": 32,
            "threads_per_block_limit": 1024,
            "threads_per_core_limit": 2048,
            "registers_per_block_limit": 2**16,
            "registers_per_core_limit": 2**16,
            "block_dim_limit_x": 2**31 - 1,
            "block_dim_limit_y": 2**16 - 1,
            "block_dim_limit_z": 2**16 - 1,
        }
        card = " ".join(f"{name}: {value}" for name, value in figures.items())
        libraries = 'platform_name: "CUDA" dnn_version_info { major: 9 minor: 29 }'
        return f'gpu_device_info {{ {card} }} {libraries} device_description_str: "{self.title}"'


A100 = Card(
    title="NVIDIA A100-SXM4-80GB",
    compute_capability=8,
    multiprocessors=108,
    float_units=64,
    gigahertz=1.41,
    shared_memory=164 * 1024,
    cache=40 * 2**20,
    memory=85_100_068_864,
    bandwidth=2_039_040_000_000,
)
# These two figures are NVIDIA's.
A100_40GB = dataclasses.replace(A100, title="NVIDIA A100-SXM4-40GB", memory=40 * 2**30, bandwidth=1_555_000_000_000)
H100 = Card(
    title="NVIDIA H100 80GB HBM3",
    compute_capability=9,
    multiprocessors=132,
    float_units=128,
    gigahertz=1.98,
    shared_memory=228 * 1024,
    cache=50 * 2**20,
    memory=84_978_434_048,
    bandwidth=3_352_320_000_000,
)


def compile_only_devices(card: Card, count: int, per_host: int) -> Sequence[Any]:
    """Devices that programs can be compiled for, and not run on. They need no card and no driver."""
    import jax  # `coat --help` lists the known devices.
    from jax.experimental import topologies

    hosts, each = -(-count // per_host), min(count, per_host)
    if hosts * each != count:
        raise CoatError(f"A host has {per_host} cards, so {count} don't fill whole hosts.")
    jax.devices()  # Starting JAX registers its plugins.
    shape = f"1x{hosts}x{each}"
    return topologies.get_topology_desc(card.title, "cuda", target_config=card.target_config(), topology=shape).devices
