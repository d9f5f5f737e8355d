"""The sizes and switches of a T5 network, and their spelling in Hugging Face's `config.json`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from coat_jax.errors import CoatError
from coat_jax.models.config import Config
from coat_jax.models.decoding_rules import DecodingRules
from coat_jax.models.execution import Heads
from coat_jax.models.hf_files import GENERATION_KEY, check_sizes, read_config, unsupported
from coat_jax.models.layers import ACTIVATIONS, SAME_ACTIVATIONS
from coat_jax.models.t5.tokenizer import EOS, PAD
from coat_jax.storage.identity import recorded

_SIZES = ("vocab_size", "d_model", "d_ff", "d_kv", "num_heads", "num_layers", "num_decoder_layers")
_PLAIN_GREEDY = DecodingRules()


@recorded(
    "T5Config",
    "vocab_size d_model d_ff num_heads num_layers num_decoder_layers d_kv activation gated tied_output scale_output "
    "relative_buckets relative_max_distance norm_epsilon model_type dtype dropout_rate",
)
@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Config(Config):
    """An architecture. The defaults are T5 1.1's, which mT5 and Flan-T5 share."""

    d_model: int
    d_ff: int
    num_heads: int
    num_layers: int
    num_decoder_layers: int
    d_kv: int = 64
    activation: str = "gelu_new"
    gated: bool = True
    tied_output: bool = False
    scale_output: bool = False
    relative_buckets: int = 32
    relative_max_distance: int = 128
    norm_epsilon: float = 1e-6
    model_type: str = "t5"
    decoding: DecodingRules = _PLAIN_GREEDY

    def __post_init__(self) -> None:
        if isinstance(self.decoding, Mapping):  # As a run folder stores it.
            object.__setattr__(self, "decoding", DecodingRules.from_settings(self.decoding, self.vocab_size, "the run"))
        if self.activation not in ACTIVATIONS:
            raise CoatError(f"The activation {self.activation!r} isn't one of {', '.join(ACTIVATIONS)}.")

    @property
    def width(self) -> int:
        return self.d_model

    @property
    def heads(self) -> int:
        return self.num_heads

    @property
    def attention(self) -> Heads:
        return Heads(self.num_heads, self.num_heads, self.d_kv, causal=False)


# The public mT5 models (Xue et al., 2021), so that a run can be planned without reaching the Hub.
PUBLIC_MT5 = {
    f"google/mt5-{size}": T5Config(
        vocab_size=250_112,
        d_model=width,
        d_ff=hidden,
        num_heads=heads,
        num_layers=depth,
        num_decoder_layers=depth,
        model_type="mt5",
    )
    for size, (width, hidden, heads, depth) in {
        "small": (512, 1024, 6, 8),
        "base": (768, 2048, 12, 12),
        "large": (1024, 2816, 16, 24),
        "xl": (2048, 5120, 32, 24),
        "xxl": (4096, 10240, 64, 24),
    }.items()
}


def from_hugging_face(raw: Mapping[str, Any], name: str) -> T5Config:
    """Reads a `config.json`. Whether the output layer is tied is a guess until the tensors are seen."""
    theirs, generation = read_config(raw, name), raw.get(GENERATION_KEY, {})
    check_sizes(theirs, _SIZES, name)
    if not theirs.is_encoder_decoder:
        raise unsupported(name, "is_encoder_decoder", False, "true")
    if theirs.relative_attention_num_buckets < 4:
        raise unsupported(name, "relative_attention_num_buckets", theirs.relative_attention_num_buckets, "at least 4")
    if (distance := theirs.relative_attention_max_distance) <= theirs.relative_attention_num_buckets // 2:
        raise unsupported(name, "relative_attention_max_distance", distance, "over half the number of buckets")
    activation = SAME_ACTIVATIONS.get(theirs.dense_act_fn, theirs.dense_act_fn)
    if activation not in ACTIVATIONS:
        field = "dense_act_fn" if "dense_act_fn" in raw else "feed_forward_proj"
        raise unsupported(name, field, raw[field], f"one of {', '.join(ACTIVATIONS)}")
    _check_special_ids(raw, generation, name)
    return T5Config(
        **{size: getattr(theirs, size) for size in _SIZES},
        activation=activation,
        gated=bool(theirs.is_gated_act),
        # Transformers 5 sets this flag whatever the file says, and keeps the scaling in a field of its own.
        tied_output=raw.get("tie_word_embeddings") is not False,
        scale_output=theirs.model_type == "t5" and bool(theirs.scale_decoder_outputs),
        relative_buckets=theirs.relative_attention_num_buckets,
        relative_max_distance=distance,
        norm_epsilon=theirs.layer_norm_epsilon,
        model_type=theirs.model_type,
        decoding=DecodingRules.from_settings(generation, theirs.vocab_size, name),
    )


def _check_special_ids(raw: Mapping[str, Any], generation: Mapping[str, Any], name: str) -> None:
    """Transformers starts a target with the config's id, and an answer with the generation config's."""
    if raw.get("decoder_start_token_id") not in (None, PAD):
        raise unsupported(name, "decoder_start_token_id", raw["decoder_start_token_id"], str(PAD))
    start = "decoder_start_token_id" if "decoder_start_token_id" in generation else "bos_token_id"
    for field, usual in ((start, PAD), ("eos_token_id", EOS), ("forced_eos_token_id", EOS)):
        if generation.get(field, usual) not in (usual, [usual]):
            raise unsupported(name, field, generation[field], str(usual), "generation config")


def to_hugging_face(config: T5Config) -> dict[str, Any]:
    """A `config.json` for the architecture."""
    activation = "gelu" if config.gated and config.activation == "gelu_new" else config.activation
    return {
        "architectures": [f"{config.model_type.upper()}ForConditionalGeneration"],
        "model_type": config.model_type,
        **{size: getattr(config, size) for size in _SIZES},
        "feed_forward_proj": f"gated-{activation}" if config.gated else activation,
        "dense_act_fn": config.activation,
        "tie_word_embeddings": config.tied_output,
        "scale_decoder_outputs": config.scale_output,
        "relative_attention_num_buckets": config.relative_buckets,
        "relative_attention_max_distance": config.relative_max_distance,
        "layer_norm_epsilon": config.norm_epsilon,
        "is_encoder_decoder": True,
        "pad_token_id": PAD,
        "eos_token_id": EOS,
        "decoder_start_token_id": PAD,
    }
