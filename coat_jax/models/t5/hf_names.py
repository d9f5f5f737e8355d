"""Translates between Hugging Face's tensor names and T5X's parameter tree."""

import dataclasses

import numpy as np

from coat_jax.devices.layout import Params
from coat_jax.models.cloze import CLASS_HEAD, HEAD_LAYERS
from coat_jax.models.t5.config import T5Config
from coat_jax.models.tensors import Place, Places, Tensors, tensors_of, without_copies

_EMBEDDING = "shared.weight"
_EMBEDDING_COPIES = {"encoder.embed_tokens.weight": _EMBEDDING, "decoder.embed_tokens.weight": _EMBEDDING}
_HEAD = "lm_head.weight"
# Early conversions of T5 hold this tensor, which no version of the network reads.
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
# The fields of the config, by a part of the names of the tensors that they shape.
SHAPING = {
    _EMBEDDING: "vocab_size d_model",
    _HEAD: "vocab_size d_model tie_word_embeddings",
    "relative_attention_bias": "relative_attention_num_buckets num_heads",
    "DenseReluDense": "d_ff d_model feed_forward_proj is_gated_act",
    "Attention": "d_kv d_model num_heads",
    ".block.": "d_model num_layers num_decoder_layers",
}
_SUBLAYERS = {
    "encoder": [("attention", "pre_attention_layer_norm", "SelfAttention")],
    "decoder": [
        ("self_attention", "pre_self_attention_layer_norm", "SelfAttention"),
        ("encoder_decoder_attention", "pre_cross_attention_layer_norm", "EncDecAttention"),
    ],
}
# A sequence classifier has these beside the network's own tensors, whose names then start with `BODY_SCOPE`.
CLASS_HEAD_PLACES = {
    f"classification_head.{layer}.{theirs}": Place(f"{CLASS_HEAD}/{layer}/{ours}", transposed=ours == "kernel")
    for layer in HEAD_LAYERS
    for ours, theirs in (("kernel", "weight"), ("bias", "bias"))
}
BODY_SCOPE = "transformer."


def places(config: T5Config) -> Places:
    """PyTorch holds every tensor but the embeddings transposed."""
    names = {"token_embedder/embedding": _EMBEDDING}
    if not config.tied_output:
        names["decoder/logits_dense/kernel"] = _HEAD
    attention = {"query": "q", "key": "k", "value": "v", "out": "o"}
    mlp = {name: name for name in (("wi_0", "wi_1", "wo") if config.gated else ("wi", "wo"))}
    for stack, depth in (("encoder", config.num_layers), ("decoder", config.num_decoder_layers)):
        names[f"{stack}/{stack}_norm/scale"] = f"{stack}.final_layer_norm.weight"
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        names[f"{stack}/relpos_bias/rel_embedding"] = bias
        sublayers = [*_SUBLAYERS[stack], ("mlp", "pre_mlp_layer_norm", "DenseReluDense")]
        for i in range(depth):
            for j, (block, norm, their_block) in enumerate(sublayers):
                ours, theirs = f"{stack}/layers_{i}", f"{stack}.block.{i}.layer.{j}"
                names[f"{ours}/{norm}/scale"] = f"{theirs}.layer_norm.weight"
                for matrix, their_matrix in (mlp if block == "mlp" else attention).items():
                    names[f"{ours}/{block}/{matrix}/kernel"] = f"{theirs}.{their_block}.{their_matrix}.weight"
    return {name: Place(path, transposed=name != _EMBEDDING) for path, name in names.items()}


def settled(config: T5Config, tensors: Tensors, source: str) -> tuple[T5Config, Tensors]:
    """The config with `tied_output` as the tensors have it, and the tensors without copies and unused ones."""
    tensors = without_copies(tensors, _EMBEDDING_COPIES, source, "T5")
    tensors.pop(_UNUSED, None)
    if _HEAD in tensors:
        tied = _EMBEDDING in tensors and np.array_equal(tensors[_HEAD], tensors[_EMBEDDING])
        config = dataclasses.replace(config, tied_output=tied)
        if tied:
            del tensors[_HEAD]
    # With no head in the file, a config that says "untied" means that the head is missing, and the check says so.
    return config, tensors


def params_to_hugging_face(config: T5Config, params: Params) -> Tensors:
    return tensors_of(places(config), params)
