"""Translates an encoder's tensors between Hugging Face's spelling and ours."""

import re
from collections.abc import Mapping

import numpy as np
from flax import traverse_util

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.encoder.network import EncoderConfig
from coat_jax.models.encoder.spellings import SPELLINGS
from coat_jax.models.tensors import Tensors, check_tensors, without_copies

# The fields of the config, by a part of the names of the tensors that they shape.
_SHAPING = {
    "position_embeddings": "max_position_embeddings hidden_size",
    "token_type_embeddings": "type_vocab_size hidden_size",
    ".layer": "num_hidden_layers hidden_size intermediate_size",
    "": "vocab_size hidden_size",
}
_LEAVES = {"kernel": "weight", "scale": "weight", "embedding": "weight", "bias": "bias"}


def _is_stacked(path: str) -> bool:
    return path.startswith("encoder/layers/")


def their_names(config: EncoderConfig, path: str) -> list[str]:
    """PyTorch's name for a parameter, or one for each layer of a stacked one."""
    spelling, (scope, _, leaf) = SPELLINGS[config.model_type], path.rpartition("/")
    if scope in spelling.scopes:
        return [f"{spelling.scopes[scope]}.{_LEAVES[leaf]}"]
    last = config.num_hidden_layers - 1
    part = spelling.in_layer[scope.rpartition("/")[2]]
    return [f"{part.format(i=i, next=i + 1)}.{_LEAVES[leaf]}" for i in (range(last) if _is_stacked(path) else [last])]


def _by_their_names(config: EncoderConfig, flat: Mapping[str, np.ndarray]) -> Tensors:
    """Views of the parameters, in PyTorch's orientation."""
    return {
        name: part.T if path.endswith("kernel") else part
        for path, leaf in flat.items()
        for name, part in zip(their_names(config, path), leaf if _is_stacked(path) else [leaf], strict=True)
    }


def of_the_encoder(config: EncoderConfig, tensors: Tensors) -> Tensors:
    """A BERT's or RoBERTa's without any head, under the names that its masked language model has for them."""
    body = SPELLINGS[config.model_type].scopes["encoder/words"].partition(".")[0]
    found = {name: re.fullmatch(rf"(?:{body}\.)?((?:embeddings|encoder)\..*)", name) for name in tensors}
    return {f"{body}.{match[1]}": tensors[name] for name, match in found.items() if match}


def params_from_hugging_face(config: EncoderConfig, shapes: Params, tensors: Tensors, source: str) -> Params:
    spelling = SPELLINGS[config.model_type]
    flat = {path: np.empty(leaf.shape, "f") for path, leaf in traverse_util.flatten_dict(shapes, sep="/").items()}
    places = _by_their_names(config, flat)
    # BERT's first checkpoints have TensorFlow's names for a norm's weights.
    used = {
        name.replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in tensors.items()
        if name in places or not name.startswith(spelling.unused)
    }
    tensors = without_copies(used, spelling.tied, source, spelling.title)
    if "word_head" in shapes and (head := their_names(config, "word_head/dense/kernel")[0]) not in tensors:
        raise CoatError(f"{source} lacks {head}. PET needs a masked language model, head included.")
    shaping = {part: " ".join(map(spelling.field, fields.split())) for part, fields in _SHAPING.items()}
    check_tensors({name: place.shape for name, place in places.items()}, tensors, source, spelling.title, shaping)
    for name, place in places.items():
        place[...] = tensors.pop(name)
    return traverse_util.unflatten_dict(flat, sep="/")


def params_to_hugging_face(config: EncoderConfig, params: Params) -> Tensors:
    flat = {path: np.asarray(leaf) for path, leaf in traverse_util.flatten_dict(params, sep="/").items()}
    return {name: np.ascontiguousarray(part) for name, part in _by_their_names(config, flat).items()}
