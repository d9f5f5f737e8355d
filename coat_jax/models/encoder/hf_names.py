"""Translates RoBERTa's config and tensors between Hugging Face's spelling and ours."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.cloze import is_classifier
from coat_jax.models.encoder.network import RobertaConfig
from coat_jax.models.hf_settings import check_sizes, read_config, unsupported
from coat_jax.models.tensors import Tensors, check_tensors, without_copies

ARCHITECTURES = {"roberta": "Roberta", "xlm-roberta": "XLMRoberta"}

_FIXED = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}
# The fields of the config, by a part of the names of the tensors that they shape.
_SHAPING = {
    "word_embeddings": "vocab_size hidden_size",
    "position_embeddings": "max_position_embeddings hidden_size",
    "token_type_embeddings": "type_vocab_size hidden_size",
    ".layer.": "num_hidden_layers hidden_size intermediate_size",
    "": "vocab_size hidden_size",
}
_SIZES = (*sorted({field for fields in _SHAPING.values() for field in fields.split()}), "num_attention_heads")
_LEAVES = {"kernel": "weight", "scale": "weight", "embedding": "weight", "bias": "bias"}
_SCOPES = {
    "encoder/words": "roberta.embeddings.word_embeddings",
    "encoder/positions": "roberta.embeddings.position_embeddings",
    "encoder/types": "roberta.embeddings.token_type_embeddings",
    "encoder/embedding_norm": "roberta.embeddings.LayerNorm",
    "word_head": "lm_head",
    "word_head/dense": "lm_head.dense",
    "word_head/norm": "lm_head.layer_norm",
}
_IN_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp_in": "intermediate.dense",
    "mlp_out": "output.dense",
    "mlp_norm": "output.LayerNorm",
}
_TIED = {"lm_head.decoder.weight": f"{_SCOPES['encoder/words']}.weight", "lm_head.decoder.bias": "lm_head.bias"}
# Published checkpoints hold these, and no head of ours reads them.
_UNUSED = ("roberta.pooler.", "roberta.embeddings.position_ids", "roberta.embeddings.token_type_ids")


def config_from_hugging_face(raw: Mapping[str, Any], source: str) -> RobertaConfig:
    theirs = read_config(raw, source)
    for field, supported in _FIXED.items():
        if getattr(theirs, field, supported) != supported:
            raise unsupported(source, field, getattr(theirs, field), repr(supported))
    if not theirs.tie_word_embeddings and not is_classifier(raw):
        raise unsupported(source, "tie_word_embeddings", False, "true")
    check_sizes(theirs, _SIZES, source)
    if theirs.hidden_size % theirs.num_attention_heads:
        raise unsupported(source, "num_attention_heads", theirs.num_attention_heads, "a divisor of hidden_size")
    if theirs.pad_token_id is None:
        raise unsupported(source, "pad_token_id", None, "the id of the tokenizer's pad_token")
    if theirs.classifier_dropout == theirs.hidden_dropout_prob:
        theirs.classifier_dropout = None
    fields = [field.name for field in dataclasses.fields(RobertaConfig) if field.name not in RobertaConfig.how_to_run]
    return RobertaConfig(**{field: getattr(theirs, field) for field in fields})


def config_to_hugging_face(config: RobertaConfig, head: str) -> dict[str, Any]:
    """`head` ends the name of Transformers' class: "MaskedLM" or "SequenceClassification"."""
    raw = config.architecture() | {"dtype": "float32", "hidden_act": "gelu"}
    return {"architectures": [f"{ARCHITECTURES[config.model_type]}For{head}"], **raw}


def _is_stacked(path: str) -> bool:
    return path.startswith("encoder/layers/")


def _their_names(config: RobertaConfig, path: str) -> list[str]:
    """PyTorch's name for a parameter, or one for each layer of a stacked one."""
    scope, _, leaf = path.rpartition("/")
    if scope in _SCOPES:
        return [f"{_SCOPES[scope]}.{_LEAVES[leaf]}"]
    last = config.num_hidden_layers - 1
    part = _IN_LAYER[scope.rpartition("/")[2]]
    return [f"roberta.encoder.layer.{i}.{part}.{_LEAVES[leaf]}" for i in (range(last) if _is_stacked(path) else [last])]


def _by_their_names(config: RobertaConfig, flat: Mapping[str, np.ndarray]) -> Tensors:
    """Views of the parameters, in PyTorch's orientation."""
    return {
        name: part.T if path.endswith("kernel") else part
        for path, leaf in flat.items()
        for name, part in zip(_their_names(config, path), leaf if _is_stacked(path) else [leaf], strict=True)
    }


def of_the_encoder(tensors: Tensors) -> Tensors:
    """Without any head, under the names that RoBERTa's masked language model has for them."""
    found = {name: re.fullmatch(r"(?:bert\.|roberta\.)?((?:embeddings|encoder)\..*)", name) for name in tensors}
    # BERT's first checkpoints have TensorFlow's names for a norm's weights.
    return {
        f"roberta.{match[1]}".replace(".gamma", ".weight").replace(".beta", ".bias"): tensors[name]
        for name, match in found.items()
        if match
    }


def params_from_hugging_face(config: RobertaConfig, shapes: Params, tensors: Tensors, source: str) -> Params:
    used = {name: tensor for name, tensor in tensors.items() if not name.startswith(_UNUSED)}
    tensors = without_copies(used, _TIED, source, "RoBERTa")
    if "word_head" in shapes and "lm_head.dense.weight" not in tensors:
        raise CoatError(f"{source} lacks lm_head.dense.weight. PET needs a masked language model, head included.")
    flat = {path: np.empty(leaf.shape, "f") for path, leaf in traverse_util.flatten_dict(shapes, sep="/").items()}
    places = _by_their_names(config, flat)
    check_tensors({name: place.shape for name, place in places.items()}, tensors, source, "RoBERTa", _SHAPING)
    for name, place in places.items():
        place[...] = tensors.pop(name)
    return traverse_util.unflatten_dict(flat, sep="/")


def params_to_hugging_face(config: RobertaConfig, params: Params) -> dict[str, np.ndarray]:
    flat = {path: np.asarray(leaf) for path, leaf in traverse_util.flatten_dict(params, sep="/").items()}
    return {name: np.ascontiguousarray(part) for name, part in _by_their_names(config, flat).items()}
