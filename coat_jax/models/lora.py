"""LoRA (Hu et al., 2021): beside each frozen matrix W, a trained pair A and B, so that the layer is W + scale * A B.

An adapted model's tree has the pair as `lora_a` `[..., I, R]` and `lora_b` `[..., R, O]` beside each `kernel`. Trees of
shapes, axes and specs have the same form, so `trained` and `with_trained` take those too.
"""

from collections.abc import Callable, Mapping
from typing import Any

import flax
import numpy as np
from flax import traverse_util

from coat_jax.devices.layout import Params
from coat_jax.models.config import Lora

Product = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _like(tree: Any, flat: Mapping[tuple[str, ...], Any]) -> Any:
    nested = traverse_util.unflatten_dict(flat)
    return flax.core.freeze(nested) if isinstance(tree, flax.core.FrozenDict) else nested


def _adapter_leaves(tree: Any) -> dict[tuple[str, ...], Any]:
    flat = traverse_util.flatten_dict(tree) if isinstance(tree, Mapping) else {}
    return {path: leaf for path, leaf in flat.items() if path[-1].startswith("lora_")}


def trained(tree: Any) -> Any:
    """The part that training changes: the adapter if there is one, and else all."""
    return _like(tree, adapter) if (adapter := _adapter_leaves(tree)) else tree


def with_trained(tree: Any, part: Any) -> Any:
    """The tree with this as its `trained` part."""
    return _like(tree, traverse_util.flatten_dict(tree) | adapter) if (adapter := _adapter_leaves(part)) else part


def new_adapter(shapes: Params, seed: int) -> Params:
    """As PEFT starts one: A is uniform within 1 / sqrt(I), and B is zero, so that the model is unchanged."""
    rng, flat = np.random.default_rng(seed), {}
    for path, leaf in sorted(_adapter_leaves(shapes).items()):
        bound = leaf.shape[-2] ** -0.5 if path[-1] == "lora_a" else 0.0
        flat[path] = rng.uniform(0 - bound, bound, leaf.shape).astype(np.float32)
    return dict(traverse_util.unflatten_dict(flat))


def exact_product(a_IR: np.ndarray, b_RO: np.ndarray) -> np.ndarray:
    """`a @ b`, with the same bits on every machine, so that a merged model keeps its identity.

    A sum's rounding follows the processor and its threads. Here each row and column keeps only so many bits that
    float64 holds every sum exactly: 24 up to rank 32, as float32 has.
    """
    bits = (53 - (a_IR.shape[-1] - 1).bit_length()) // 2

    def rounded(x: np.ndarray, axis: int) -> np.ndarray:
        unit = np.ldexp(1.0, np.frexp(np.abs(x).max(axis, keepdims=True))[1] - bits)
        return np.rint(x / unit) * unit

    return (rounded(a_IR, -1) @ rounded(b_RO, -2)).astype(np.float32)


def merged(params: Params, lora: Lora, product: Product = exact_product) -> Params:
    """The tree of a model without an adapter that computes the same."""
    flat = traverse_util.flatten_dict(params)
    for *module, _ in [path for path in flat if path[-1] == "lora_a"]:
        a, b = (np.asarray(flat.pop((*module, name))) for name in ("lora_a", "lora_b"))
        flat[(*module, "kernel")] = flat[(*module, "kernel")] + np.float32(lora.scale) * product(a, b)
    return dict(traverse_util.unflatten_dict(flat))
