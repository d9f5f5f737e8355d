"""Compiles a run's programs for a device, with its own compiler where there is one, and reads their figures.

Each kernel reads its operands and writes its result once, and caches count for nothing. So the figure compares
programs, and gives a floor under a call's time. It leaves out what is sent between cards.
"""

import contextlib
import dataclasses
import math
import re
import time
from collections.abc import Iterator, Sequence

import jax
from jax.experimental.compilation_cache import compilation_cache

from coat_jax.devices.cudnn import has_cuda_plugin
from coat_jax.errors import CoatError
from coat_jax.planning.devices import Device, compile_only_devices
from coat_jax.planning.programs import PlannedProgram

_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_COMPUTATION = re.compile(r"^(?P<entry>ENTRY )?%(?P<name>\S+) \(.*?\{\n(?P<body>.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r"%(?P<name>\S+) = (?P<type>.*?) (?P<kind>[a-z][a-z-]*)\((?P<operands>[^)]*)\)(?P<more>.*)")
_KERNELS = {"fusion", "custom-call", "copy"}
_PARTIAL_READS = {"dynamic-slice", "slice", "gather"}
_KERNEL_CALLS = ('custom_call_target="__cudnn$fmha', 'custom_call_target="tpu_custom_call"')


@dataclasses.dataclass(frozen=True)
class _Operation:
    """`inner` names the computation that it fuses, calls or repeats `times` times."""

    kind: str
    size: int
    operands: list[str]
    inner: str
    times: int


def _bytes(hlo_type: str) -> int:
    """
    >>> _bytes("(bf16[2,8]{1,0}, pred[3]{0}, f32[])")
    39
    """
    arrays = _ARRAY.findall(hlo_type)
    return sum(int(bits or 8) * math.prod(map(int, re.findall(r"\d+", shape))) // 8 for bits, shape in arrays)


def _operations(body: str) -> dict[str, _Operation]:
    operations = {}
    for found in _OPERATION.finditer(body):
        inner = re.search(r"\b(?:calls|body|to_apply)=%([^\s,]+)", found["more"])
        count = re.search(r'"known_trip_count":\{"n":"(\d+)"', found["more"])
        operands = re.findall(r"%([^\s,]+)", found["operands"])
        operations[found["name"]] = _Operation(
            found["kind"], _bytes(found["type"]), operands, inner[1] if inner else "", int(count[1]) if count else 1
        )
    return operations


def bytes_moved(hlo: str) -> int:
    """From a compiled program's text. A loop that ends on a condition, as decoding does, counts once."""
    computations = {
        "" if found["entry"] else found["name"]: _operations(found["body"]) for found in _COMPUTATION.finditer(hlo)
    }

    def of_kernel(kernel: _Operation, read: list[int]) -> int:
        fused = {one.kind for one in computations[kernel.inner].values()} if kernel.inner else set()
        if fused & _PARTIAL_READS:
            read = [min(size, kernel.size) for size in read]
        if "dynamic-update-slice" not in fused:
            return kernel.size + sum(read)
        # The array is changed in place, and only as much of it as the largest of the other operands.
        pieces = [size for size in read if size < kernel.size]
        return max(pieces, default=0) + sum(pieces)

    def of_computation(name: str) -> int:
        operations, total = computations[name], 0
        for one in operations.values():
            if one.kind in _KERNELS:
                total += of_kernel(one, [operations[operand].size for operand in one.operands])
            elif one.kind in ("while", "call"):
                total += one.times * of_computation(one.inner)
        return total

    return of_computation("")


@dataclasses.dataclass(frozen=True)
class Compiler:
    """`name` is `cuda`, `tpu` or `cpu`. The CPU's compiler `stands_in` for one that isn't installed."""

    name: str
    devices: tuple[jax.Device, ...]
    stands_in: bool = False

    def describe(self) -> str:
        if self.stands_in:
            return "the CPU's compiler, which stands in for the device's, has no fused kernel and overstates memory"
        return f"XLA's own compiler for {'a CPU' if self.name == 'cpu' else self.name.upper()}"


def find_compiler(device: Device, count: int) -> Compiler:
    name = "cuda" if device.platform == "gpu" else device.platform
    if device.card and has_cuda_plugin():
        return Compiler(name, tuple(compile_only_devices(device.card, count, device.per_host)))
    here = jax.local_devices()
    if here[0].platform == device.platform and len(here) >= count:
        return Compiler(name, tuple(here[:count]))
    if len(stand_ins := jax.local_devices(backend="cpu")) < count:
        raise CoatError(f"A plan for {count} devices needs as many stand-ins. Set JAX_NUM_CPU_DEVICES={count}.")
    return Compiler("cpu", tuple(stand_ins[:count]), stands_in=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Compiled(PlannedProgram):
    """With the compiler's figures, for one call on one device. Only CUDA's programs tell their `bytes_moved`."""

    compile_seconds: float
    temporary_bytes: int
    result_bytes: int
    bytes_moved: int | None
    fused_attention: bool
    text: str = dataclasses.field(repr=False)

    def floors(self, device: Device) -> dict[str, float]:
        """The seconds that a call would take if only memory, or only arithmetic, held it back."""
        if not (self.bytes_moved and self.flops and device.card):
            return {}
        return {"memory": self.bytes_moved / device.card.bandwidth, "arithmetic": self.flops / device.flops}

    def binds(self, device: Device) -> str | None:
        floors = self.floors(device)
        return max(floors, key=floors.__getitem__, default=None)


@contextlib.contextmanager
def _without_kept_programs() -> Iterator[None]:
    """A program that is read from the cache would tell nothing of the time to compile it."""
    enabled = jax.config.values["jax_enable_compilation_cache"]
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    try:
        yield
    finally:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()


def _options(compiler: Compiler) -> dict[str, str | int]:
    if compiler.name != "cpu":
        return {}
    # Machine code isn't needed, and buffers are assigned before it is made.
    options: dict[str, str | int] = {"xla_backend_optimization_level": 0}
    if compiler.stands_in:
        # An accelerator's scheduler orders operations to save memory, where a CPU's spends it on parallelism.
        options["xla_cpu_scheduler_type"] = "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
        # It also honours the barriers by which `remat` delays recomputation. A CPU's compiler drops them first.
        options["xla_disable_hlo_passes"] = "cse_barrier_expander"
    return options


def compile_all(programs: Sequence[PlannedProgram], compiler: Compiler) -> Iterator[Compiled]:
    """One after another, so that the processor's time, tracing included, is each program's own."""
    with _without_kept_programs():
        for program in programs:
            start = time.process_time()
            compiled = program.lower().compile(_options(compiler))  # type: ignore[arg-type]
            seconds, text, memory = time.process_time() - start, compiled.as_text() or "", compiled.memory_analysis()
            assert memory
            yield Compiled(
                **vars(program),
                compile_seconds=seconds,
                temporary_bytes=memory.temp_size_in_bytes,
                result_bytes=memory.output_size_in_bytes - memory.alias_size_in_bytes,
                bytes_moved=bytes_moved(text) if compiler.name == "cuda" else None,
                fused_attention=any(call in text for call in _KERNEL_CALLS),
                text=text,
            )
