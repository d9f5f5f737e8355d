"""Checks of weights: that a file's tensors are a network's, and that they haven't changed."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from coat_jax.errors import CoatError

Tensors = dict[str, np.ndarray]


def _listed(names: Iterable[str]) -> str:
    first, *rest = sorted(names)
    return ", ".join([first, *rest[:2]]) + (f" and {len(rest) - 2} more" if len(rest) > 2 else "")


def check_tensors(
    expected: Mapping[str, tuple[int, ...]],
    tensors: Mapping[str, np.ndarray],
    source: str,
    kind: str,
    shaping: Mapping[str, str] = {},
) -> None:
    """Refuses missing, surplus and misshapen tensors.

    `shaping` gives the config's fields that decide a tensor, by a part of its name. The first part that fits counts.
    """
    faults = []
    if missing := expected.keys() - tensors.keys():
        faults.append(f"it lacks {_listed(missing)}")
    if surplus := tensors.keys() - expected.keys():
        faults.append(f"it has no place for {_listed(surplus)}")
    if misshapen := {name for name in expected.keys() & tensors.keys() if tensors[name].shape != expected[name]}:
        name = min(misshapen)
        faults.append(f"{name} has shape {tensors[name].shape}, not {expected[name]}")
    if not faults:
        return
    fields = set()
    for name in missing | surplus | misshapen:
        fields.update(next((some for part, some in shaping.items() if part in name), "").split())
    advice = f" Check {', '.join(sorted(fields))} in its config.json." if fields else ""
    raise CoatError(f"{source} doesn't hold the weights of a {kind} of its size: {'; '.join(faults)}.{advice}")


def without_copies(tensors: Mapping[str, np.ndarray], originals: Mapping[str, str], source: str, kind: str) -> Tensors:
    """`originals` names the tensor that each tied one must equal. A copy stands in for an original that is absent."""
    kept = {name: tensor for name, tensor in tensors.items() if name not in originals}
    for copy in originals.keys() & tensors.keys():
        if not np.array_equal(kept.setdefault(originals[copy], tensors[copy]), tensors[copy]):
            raise CoatError(f"{source}: {copy} differs from {originals[copy]}, but {kind} ties them.")
    return kept


def weights_digest(params: Any, description: bytes = b"") -> str:
    digest = hashlib.sha256(description)
    for leaf in jax.tree.leaves(params):
        digest.update(np.ascontiguousarray(leaf).data)
    return digest.hexdigest()


def _bit_sums(leaves: list[Any]) -> list[Any]:
    return [leaf.view(np.uint32).sum(dtype=np.uint32) for leaf in leaves]


bit_sums_on_devices = jax.jit(_bit_sums)


def checksum(tree: Any) -> int:
    """The sum of the float32 values' bits, which shows damage that a checkpoint's format doesn't notice.

    It is the same however the arrays are arranged or split over devices, and none of them is copied to the host.
    """
    leaves = [leaf for leaf in jax.tree.leaves(tree) if leaf.dtype == np.float32]
    on_host = all(isinstance(leaf, np.ndarray) for leaf in leaves)
    return sum(map(int, (_bit_sums if on_host else bit_sums_on_devices)(leaves))) % 2**32
