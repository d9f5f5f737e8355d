"""Weights as a file's named tensors and as a tree: translating them, and checking that they are the expected ones."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError

Tensors = dict[str, np.ndarray]


class Place(NamedTuple):
    """Where a file's tensor is in our tree, with its index there if the layers are stacked."""

    path: str
    layer: int | None = None
    transposed: bool = False


# By the tensors' names in the file.
Places = dict[str, Place]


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


def _views(places: Places, flat: Mapping[str, np.ndarray]) -> Tensors:
    views = {}
    for name, place in places.items():
        tensor = flat[place.path] if place.layer is None else flat[place.path][place.layer]
        views[name] = tensor.T if place.transposed else tensor
    return views


def tensors_of(places: Places, params: Params) -> Tensors:
    """The tree's weights as the file names and orients them."""
    flat = traverse_util.flatten_dict(jax.device_get(params), sep="/")
    return {name: np.ascontiguousarray(view) for name, view in _views(places, flat).items()}


def params_of(
    places: Places, shapes: Params, tensors: Tensors, source: str, kind: str, shaping: Mapping[str, str] = {}
) -> Params:
    """A float32 tree of these `shapes` from a file's tensors, which must pass `check_tensors`."""
    flat = {path: np.broadcast_to(0, leaf.shape) for path, leaf in traverse_util.flatten_dict(shapes, sep="/").items()}
    check_tensors({name: view.shape for name, view in _views(places, flat).items()}, tensors, source, kind, shaping)
    flat = {path: np.empty(leaf.shape, np.float32) for path, leaf in flat.items()}
    for name, place in places.items():
        tensor = tensors[name].T if place.transposed else tensors[name]
        if place.layer is None:  # A table of embeddings, the largest tensor, then needs no copy.
            flat[place.path] = np.ascontiguousarray(tensor, np.float32)
        else:
            flat[place.path][place.layer] = tensor
    return dict(traverse_util.unflatten_dict(flat, sep="/"))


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
