"""What a plan assumes of a device, or knows of it from a self-test."""

import dataclasses
import math
import os
from pathlib import Path
from typing import NamedTuple

from coat_jax.devices.rate import matmul_rate
from coat_jax.errors import CoatError
from coat_jax.planning.cards import A100, A100_40GB, H100, Card
from coat_jax.runtime import GPU_MEMORY_SHARE
from coat_jax.storage.files import StrPath
from coat_jax.storage.formats import Format, json_object

_GIB = 2**30
SELFTEST_FORMAT = Format()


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
