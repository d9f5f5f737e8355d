"""The bytes that a program compiled for a GPU moves between its kernels and the card's memory.

Each kernel reads its operands and writes its result once, and caches count for nothing. So the figure compares
programs, and gives a floor under a call's time. It leaves out what is sent between cards.
"""

import dataclasses
import math
import re

_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_COMPUTATION = re.compile(r"^(?P<entry>ENTRY )?%(?P<name>\S+) \(.*?\{\n(?P<body>.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r"%(?P<name>\S+) = (?P<type>.*?) (?P<kind>[a-z][a-z-]*)\((?P<operands>[^)]*)\)(?P<more>.*)")
_KERNELS = {"fusion", "custom-call", "copy"}
_PARTIAL_READS = {"dynamic-slice", "slice", "gather"}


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
