"""Translates a decoder-only model's config and tensors between Hugging Face's spelling and ours."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from coat_jax.devices.layout import Params
from coat_jax.models.decoder.config import DecoderConfig
from coat_jax.models.decoding_rules import DecodingRules
from coat_jax.models.hf_files import GENERATION_KEY, check_sizes, read_config, unsupported
from coat_jax.models.layers import ACTIVATIONS, SAME_ACTIVATIONS
from coat_jax.models.tensors import Place, Places, Tensors
from coat_jax.storage.formats import Json

_CLASSES = {
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
    "gpt2": "GPT2LMHeadModel",
}
# Our fields by their names in each type's config.
_COMMON = {"vocab_size": "vocab_size", "tied_output": "tie_word_embeddings"}
_ROTARY_FIELDS = _COMMON | {
    "d_model": "hidden_size",
    "d_ff": "intermediate_size",
    "num_heads": "num_attention_heads",
    "num_kv_heads": "num_key_value_heads",
    "d_kv": "head_dim",
    "num_layers": "num_hidden_layers",
    "positions": "max_position_embeddings",
    "activation": "hidden_act",
    "norm_epsilon": "rms_norm_eps",
}
_NAMES = {
    "llama": _ROTARY_FIELDS | {"attention_bias": "attention_bias", "mlp_bias": "mlp_bias"},
    "qwen2": _ROTARY_FIELDS,
    "qwen3": _ROTARY_FIELDS | {"attention_bias": "attention_bias"},
    "gpt2": _COMMON
    | {
        "d_model": "n_embd",
        "d_ff": "n_inner",
        "num_heads": "n_head",
        "num_layers": "n_layer",
        "positions": "n_positions",
        "activation": "activation_function",
        "norm_epsilon": "layer_norm_epsilon",
    },
}
_SIZES = ("vocab_size", "d_model", "d_ff", "num_heads", "num_kv_heads", "d_kv", "num_layers", "positions")
# The only value that each may have.
_FIXED = {"is_causal": True, "is_encoder_decoder": False, "attention_chunk_size": None}
_FIXED_IN_GPT2 = {"add_cross_attention": False, "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
_ROPE_FIELDS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}
# These hold back or force the end of a whole text, where an answer here ends with its line.
_ABOUT_THE_END = (
    "min_length",
    "min_new_tokens",
    "exponential_decay_length_penalty",
    "forced_bos_token_id",
    "forced_eos_token_id",
)
_HEAD = "lm_head.weight"
# Our modules by their names in Llama and Qwen, and in GPT-2.
_ROTARY = {
    "token_embedder": "model.embed_tokens",
    "final_norm": "model.norm",
    "logits_dense": "lm_head",
    "layers/pre_attention_norm": "model.layers.{}.input_layernorm",
    "layers/attention/query": "model.layers.{}.self_attn.q_proj",
    "layers/attention/key": "model.layers.{}.self_attn.k_proj",
    "layers/attention/value": "model.layers.{}.self_attn.v_proj",
    "layers/attention/out": "model.layers.{}.self_attn.o_proj",
    "layers/attention/query_norm": "model.layers.{}.self_attn.q_norm",
    "layers/attention/key_norm": "model.layers.{}.self_attn.k_norm",
    "layers/pre_mlp_norm": "model.layers.{}.post_attention_layernorm",
    "layers/mlp/gate": "model.layers.{}.mlp.gate_proj",
    "layers/mlp/up": "model.layers.{}.mlp.up_proj",
    "layers/mlp/down": "model.layers.{}.mlp.down_proj",
}
_GPT2 = {
    "token_embedder": "transformer.wte",
    "position_embedder": "transformer.wpe",
    "final_norm": "transformer.ln_f",
    "logits_dense": "lm_head",
    "layers/pre_attention_norm": "transformer.h.{}.ln_1",
    "layers/attention/qkv": "transformer.h.{}.attn.c_attn",
    "layers/attention/out": "transformer.h.{}.attn.c_proj",
    "layers/pre_mlp_norm": "transformer.h.{}.ln_2",
    "layers/mlp/up": "transformer.h.{}.mlp.c_fc",
    "layers/mlp/down": "transformer.h.{}.mlp.c_proj",
}
# Buffers that older versions of Transformers saved, and that follow from the config.
_UNUSED = re.compile(r".*\.(rotary_emb\.inv_freq|attn\.bias|attn\.masked_bias)")
# The fields of the config, by a part of the names of the tensors that they shape.
SHAPING = {
    "lm_head": "vocab_size tie_word_embeddings",
    "embed_tokens": "vocab_size hidden_size",
    "wte": "vocab_size n_embd",
    "wpe": "n_positions n_embd",
    "transformer.": "n_embd n_inner n_layer",
    "self_attn": "attention_bias head_dim hidden_size num_attention_heads num_hidden_layers num_key_value_heads",
    "mlp": "hidden_size intermediate_size mlp_bias num_hidden_layers",
    "model.": "hidden_size num_hidden_layers",
}


def from_hugging_face(raw: Mapping[str, Any], source: str) -> DecoderConfig:
    theirs, generation = read_config(raw, source), raw.get(GENERATION_KEY, {})
    names = _NAMES[theirs.model_type]
    fields = {ours: value for ours, name in names.items() if (value := getattr(theirs, name, None)) is not None}
    check_sizes(theirs, tuple(names[size] for size in _SIZES if size in fields), source)
    _check_attention(theirs, raw, source)
    fields.setdefault("d_ff", 4 * fields["d_model"])
    fields["activation"] = SAME_ACTIVATIONS.get(fields["activation"], fields["activation"])
    if fields["activation"] not in ACTIVATIONS:
        raise unsupported(source, names["activation"], fields["activation"], f"one of {', '.join(ACTIVATIONS)}")
    if theirs.model_type != "gpt2":
        fields |= _rope(
            theirs.rope_parameters, "rope_scaling" if raw.get("rope_scaling") else "rope_parameters", source
        )
    ends = generation.get("eos_token_id", theirs.eos_token_id)
    end_ids = tuple(ends) if isinstance(ends, list) else () if ends is None else (ends,)
    return DecoderConfig(
        model_type=theirs.model_type,
        start_id=theirs.bos_token_id,
        end_ids=end_ids,
        pad_id=theirs.pad_token_id,
        decoding=_decoding(generation, end_ids, theirs.vocab_size, source),
        **fields,
    )


def _check_attention(theirs: Any, raw: Mapping[str, Any], source: str) -> None:
    is_gpt2 = theirs.model_type == "gpt2"
    for field, usual in (_FIXED | (_FIXED_IN_GPT2 if is_gpt2 else {})).items():
        if (value := getattr(theirs, field, usual)) not in (usual, None):
            raise unsupported(source, field, value)
    kinds, window = getattr(theirs, "layer_types", None), getattr(theirs, "sliding_window", None)
    if set(kinds or ["sliding" if window else "full_attention"]) != {"full_attention"}:
        field = next(name for name in ("use_sliding_window", "layer_types", "sliding_window") if raw.get(name))
        raise unsupported(source, field, raw[field])
    if is_gpt2 and theirs.n_embd % theirs.n_head:
        raise unsupported(source, "n_head", theirs.n_head, "a divisor of n_embd")
    if not is_gpt2 and theirs.num_attention_heads % theirs.num_key_value_heads:
        raise unsupported(source, "num_key_value_heads", theirs.num_key_value_heads, "a divisor of the heads")


def _rope(given: Mapping[str, Any], field: str, source: str) -> Json:
    if (kind := given["rope_type"]) not in _ROPE_FIELDS:
        raise unsupported(source, f"{field} of rope_type", kind, f"one of {', '.join(_ROPE_FIELDS)}")
    if given.get("partial_rotary_factor", 1) != 1:
        raise unsupported(source, "partial_rotary_factor", given["partial_rotary_factor"])
    for name in ("rope_theta", *_ROPE_FIELDS[kind]):
        if not (isinstance(given.get(name), int | float) and given[name] > 0):
            raise unsupported(source, f"{field} with {name}", given.get(name), "above 0")
    scaling = [(name, given[name]) for name in ("rope_type", *_ROPE_FIELDS[kind])] if kind != "default" else []
    return {"rope_theta": float(given["rope_theta"]), "rope_scaling": tuple(scaling)}


def _decoding(generation: Mapping[str, Any], end_ids: tuple[int, ...], vocab_size: int, source: str) -> DecodingRules:
    for field in _ABOUT_THE_END:
        value = generation.get(field)
        if value is not None and (value or field.startswith("forced")):
            raise unsupported(source, field, value, file="generation config")
    rules = DecodingRules.from_settings(generation, vocab_size, source)
    # Transformers never bans an end by itself.
    ends = {(end,) for end in end_ids}
    return dataclasses.replace(rules, bad_words_ids=tuple(word for word in rules.bad_words_ids if word not in ends))


def to_hugging_face(config: DecoderConfig) -> Json:
    written = {
        "architectures": [_CLASSES[config.model_type]],
        "model_type": config.model_type,
        **{name: getattr(config, ours) for ours, name in _NAMES[config.model_type].items()},
        "bos_token_id": config.start_id,
        "eos_token_id": config.end_ids[0] if len(config.end_ids) == 1 else list(config.end_ids) or None,
        "pad_token_id": config.pad_id,
    }
    if config.is_gpt2:
        return written
    # The spelling that Transformers 4, Transformers 5 and the servers built on them all read.
    return written | {"rope_theta": config.rope_theta, "rope_scaling": dict(config.rope_scaling) or None}


def places(config: DecoderConfig, shapes: Params) -> Places:
    found = {}
    for path in traverse_util.flatten_dict(shapes, sep="/"):
        module, _, kind = path.rpartition("/")
        name = f"{(_GPT2 if config.is_gpt2 else _ROTARY)[module]}.{'bias' if kind == 'bias' else 'weight'}"
        stacked = "{}" in name
        # PyTorch's linear layers have the outputs first, but GPT-2's own have the inputs first, as ours do.
        transposed = kind == "kernel" and not (config.is_gpt2 and stacked)
        for layer in range(config.num_layers) if stacked else [None]:
            found[name.format(layer)] = Place(path, layer, transposed)
    return found


def settled(config: DecoderConfig, tensors: Tensors) -> tuple[DecoderConfig, Tensors]:
    """The config with `tied_output` as the tensors have it, and the tensors without copies and unused ones."""
    body, embedding = ("transformer.", _GPT2) if config.is_gpt2 else ("model.", _ROTARY)
    table = f"{embedding['token_embedder']}.weight"
    # A model that was saved without its output layer, as GPT-2 itself was, lacks the first part of each name.
    tensors = {
        name if name == _HEAD else body + name.removeprefix(body): tensor
        for name, tensor in tensors.items()
        if not _UNUSED.fullmatch(name)
    }
    if config.tied_output and _HEAD in tensors:
        if np.array_equal(tensors.setdefault(table, tensors[_HEAD]), tensors[_HEAD]):
            del tensors[_HEAD]
        else:  # Transformers too keeps a head that differs from the embeddings.
            config = dataclasses.replace(config, tied_output=False)
    return config, tensors
