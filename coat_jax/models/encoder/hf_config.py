"""Translates an encoder's config between Hugging Face's spelling and ours."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from coat_jax.models.cloze import is_classifier
from coat_jax.models.encoder.modern_network import ModernBertConfig
from coat_jax.models.encoder.network import EncoderConfig, RobertaConfig
from coat_jax.models.encoder.spellings import SPELLINGS
from coat_jax.models.hf_settings import check_sizes, read_config, unsupported
from coat_jax.storage.formats import Json

_SIZES = ("hidden_size", "intermediate_size", "max_position_embeddings", "num_hidden_layers", "vocab_size")
_FIXED = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}
_FIXED_IN_MODERNBERT = {
    **dict.fromkeys(["hidden_activation", "classifier_activation"], "gelu"),
    **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], False),
    "decoder_bias": True,
}
# These models have them, whatever their configs say.
_BUILT_INTO_DISTILBERT = {"type_vocab_size": 0, "layer_norm_eps": 1e-12}
_BUILT_INTO_MPNET = {"type_vocab_size": 0, "classifier_dropout": None, "pad_token_id": 1}
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def _checked(raw: Mapping[str, Any], source: str, fixed: Mapping[str, Any]) -> Any:
    theirs, field = read_config(raw, source), SPELLINGS[raw["model_type"]].field
    for name, supported in fixed.items():
        if (value := getattr(theirs, field(name), supported)) != supported:
            raise unsupported(source, field(name), value, repr(supported))
    if not theirs.tie_word_embeddings and not is_classifier(raw):
        raise unsupported(source, "tie_word_embeddings", False, "true")
    check_sizes(theirs, tuple(map(field, (*_SIZES, "num_attention_heads"))), source)
    if theirs.hidden_size % theirs.num_attention_heads:
        instead = f"a divisor of {field('hidden_size')}"
        raise unsupported(source, field("num_attention_heads"), theirs.num_attention_heads, instead)
    if theirs.pad_token_id is None:
        raise unsupported(source, "pad_token_id", None, "the id of the tokenizer's pad_token")
    return theirs


def _values(kind: type[EncoderConfig], theirs: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    names = [field.name for field in dataclasses.fields(kind) if field.name not in (*kind.how_to_run, *given)]
    return {**{name: getattr(theirs, SPELLINGS[theirs.model_type].field(name)) for name in names}, **given}


def roberta_config(raw: Mapping[str, Any], source: str) -> RobertaConfig:
    theirs = _checked(raw, source, _FIXED)
    if theirs.model_type == "distilbert":
        return RobertaConfig(**_values(RobertaConfig, theirs, _BUILT_INTO_DISTILBERT))
    if theirs.model_type == "mpnet":
        return RobertaConfig(**_values(RobertaConfig, theirs, _BUILT_INTO_MPNET))
    check_sizes(theirs, ("type_vocab_size",), source)
    if theirs.classifier_dropout == theirs.hidden_dropout_prob:
        theirs.classifier_dropout = None
    return RobertaConfig(**_values(RobertaConfig, theirs, {}))


def modernbert_config(raw: Mapping[str, Any], source: str) -> ModernBertConfig:
    theirs = _checked(raw, source, _FIXED_IN_MODERNBERT)
    ropes, kinds = theirs.rope_parameters, theirs.layer_types
    if any(rope["rope_type"] != "default" for rope in ropes.values()):
        raise unsupported(source, "rope_parameters", ropes, "of the rope_type default")
    period = [*kinds, _GLOBAL].index(_GLOBAL, 1)
    if kinds != [_LOCAL if i % period else _GLOBAL for i in range(theirs.num_hidden_layers)]:
        raise unsupported(source, "layer_types", kinds, f"{_GLOBAL} in the first layer and at even intervals")
    derived = {
        "global_attn_every_n_layers": period,
        "global_rope_theta": ropes[_GLOBAL]["rope_theta"],
        "local_rope_theta": ropes[_LOCAL]["rope_theta"],
    }
    return ModernBertConfig(**_values(ModernBertConfig, theirs, derived))


def to_hugging_face(config: EncoderConfig, head: str) -> Json:
    """`head` ends the name of Transformers' class: "MaskedLM" or "SequenceClassification"."""
    spelling = SPELLINGS[config.model_type]
    ours = config.architecture() | ({"hidden_act": "gelu"} if isinstance(config, RobertaConfig) else {})
    built_in = _BUILT_INTO_DISTILBERT if config.model_type == "distilbert" else {}
    raw = {spelling.field(name): value for name, value in ours.items() if name not in built_in}
    return {"architectures": [f"{spelling.architecture}For{head}"], **raw, "dtype": "float32"}
