"""What a plan assumes of a device, or knows of it from a self-test.

With the `cuda` extra, XLA's GPU compiler compiles for an NVIDIA card that isn't here.
"""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from coat_jax.devices.rate import matmul_rate
from coat_jax.errors import CoatError
from coat_jax.runtime import GPU_MEMORY_SHARE
from coat_jax.storage.files import StrPath
from coat_jax.storage.formats import Format, json_object

_GIB = 2**30
SELFTEST_FORMAT = Format()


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


class Rates(NamedTuple):
    """The FLOP/s of one device, counted on real tokens alone."""

    scoring: float
    training: float


@dataclasses.dataclass(frozen=True)
class Device:
    """`memory` is the bytes that JAX can use. `flops` is the peak rate, of which a plan assumes `efficiency`."""

    name: str
    platform: str
    memory: float
    flops: float
    per_host: int
    efficiency: float = 0.35
    measured: Rates | None = None
    card: Card | None = None

    @property
    def rates(self) -> Rates:
        return self.measured or Rates(self.flops * self.efficiency, self.flops * self.efficiency)

    def describe_rates(self) -> str:
        if not self.measured:
            return f"an assumed {self.efficiency:.0%} of {self.flops / 1e12:.3g} TFLOP/s"
        scoring, training = (rate / 1e12 for rate in self.measured)
        return f"the self-test's measured {scoring:.3g} TFLOP/s in scoring and {training:.3g} in training"


# Peak bfloat16 rates are the makers'. An 80 GB card shows 79 GiB, and a TPU's runtime keeps some memory for itself.
KNOWN = {
    device.name: device
    for device in (
        Device("a100", "gpu", 79 * _GIB * GPU_MEMORY_SHARE, 312e12, 8, card=A100),
        Device("a100_40gb", "gpu", 39 * _GIB * GPU_MEMORY_SHARE, 312e12, 8, card=A100_40GB),
        Device("h100", "gpu", 79 * _GIB * GPU_MEMORY_SHARE, 989e12, 8, card=H100),
        Device("tpu_v4", "tpu", 30 * _GIB, 275e12, 4),
        Device("tpu_v5e", "tpu", 15 * _GIB, 197e12, 4),
    )
}
HERE = "here"


def find_device(name: str) -> Device:
    """A known device, or for `here` this machine's own, with its measured matrix-product rate."""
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


def measured_device(selftest: StrPath) -> Device:
    """The device of the machine on which `coat selftest` wrote this file."""
    report = json_object(Path(selftest).expanduser().read_bytes(), selftest)
    if "checks" not in report:
        raise CoatError(f"{selftest} isn't a self-test's file. Write one with `coat selftest --out F.json`.")
    report = SELFTEST_FORMAT.migrated(report, selftest)
    if "speed" not in report:
        raise CoatError(f"{selftest} holds no measured rates. Run `coat selftest` again, with its part `speed`.")
    try:
        own, speed = report["devices"], report["speed"]
        memory, peak = float(own["memory_bytes"]), float(own["matmul_flops"])
        rates = Rates(float(speed["scoring_flops"]), float(speed["training_flops"]))
        card = next((one for one in (A100, A100_40GB, H100) if one.title == own["kind"]), None)
        device = Device(own["kind"], own["platform"], memory, peak, int(own["count"]), measured=rates, card=card)
    except (KeyError, TypeError, ValueError) as error:
        raise CoatError(f"{selftest} is damaged ({error!r}). Run `coat selftest` again.") from error
    if not all(0 < figure < math.inf for figure in (*rates, memory, device.per_host)):
        raise CoatError(f"{selftest} is damaged: a rate or a size isn't above 0. Run `coat selftest` again.")
    return device
