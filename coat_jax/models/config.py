"""The sizes and switches of a T5 network, and their spelling in Hugging Face's `config.json`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from coat_jax.errors import CoatError

PAPER_MODEL = "google/mt5-large"
DTYPES = ("float32", "bfloat16")
ACTIVATIONS = ("relu", "gelu", "gelu_new", "silu")


def device_dtype(dtype: str, platform: str) -> str:
    """Resolves "auto": bfloat16 on an accelerator, float32 on a CPU."""
    return dtype if dtype != "auto" else "float32" if platform == "cpu" else "bfloat16"


def check_dtype(dtype: str) -> None:
    if dtype == "float16":
        raise CoatError("T5 and mT5 overflow in float16. Use bfloat16.")
    if dtype not in DTYPES:
        raise CoatError(f"The dtype must be float32 or bfloat16, not {dtype!r}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class T5Config:
    """An architecture. The defaults are T5 1.1's, which mT5 and Flan-T5 share.

    `dtype` is that of the activations; weights, norms, softmax and logits are always float32.
    `query_block` makes the encoder attend with that many queries at a time when dropout is off, so that it never
    holds all of a long prompt's attention logits; 0 attends with all at once.
    """

    vocab_size: int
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
    dtype: str = "float32"
    dropout_rate: float = 0.0
    remat: bool = False
    query_block: int = 0

    def __post_init__(self) -> None:
        check_dtype(self.dtype)
        if self.activation not in ACTIVATIONS:
            raise CoatError(f"The activation {self.activation!r} isn't one of {', '.join(ACTIVATIONS)}.")

    def for_inference(self, platform: str, dtype: str | None = None) -> "T5Config":
        """How to run without gradients. A CPU is fastest when a block of attention logits stays in its cache."""
        return dataclasses.replace(
            self,
            dtype=device_dtype(dtype or self.dtype, platform),
            dropout_rate=0.0,
            remat=False,
            query_block=128 if platform == "cpu" else 512,
        )

    def architecture(self) -> dict[str, Any]:
        """The fields that belong to the weights, without those that only say how to run them."""
        how_to_run = ("dtype", "dropout_rate", "remat", "query_block")
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in how_to_run}


def from_hugging_face(raw: Mapping[str, Any], name: str) -> T5Config:
    """Reads a `config.json`. Whether the output layer is tied is a guess until the tensors are seen."""
    model_type = raw.get("model_type")
    if model_type not in ("t5", "mt5"):
        raise CoatError(
            f"{name} isn't a T5 or mT5 model: its config.json has model_type {model_type!r}. "
            "Use one such as google/mt5-large or google/flan-t5-small."
        )
    missing = [key for key in ("vocab_size", "d_model", "d_ff", "d_kv", "num_heads", "num_layers") if key not in raw]
    if missing:
        raise CoatError(f"The config.json of {name} lacks {', '.join(missing)}.")
    projection = raw.get("feed_forward_proj", "gated-gelu" if model_type == "mt5" else "relu")
    claims_tied = raw.get("tie_word_embeddings", model_type == "t5")
    return T5Config(
        vocab_size=raw["vocab_size"],
        d_model=raw["d_model"],
        d_ff=raw["d_ff"],
        d_kv=raw["d_kv"],
        num_heads=raw["num_heads"],
        num_layers=raw["num_layers"],
        num_decoder_layers=raw.get("num_decoder_layers") or raw["num_layers"],
        # Transformers reads "gated-gelu" as the tanh approximation and a bare "gelu" as the exact one.
        activation=raw.get("dense_act_fn") or ("gelu_new" if projection == "gated-gelu" else projection.split("-")[-1]),
        gated=projection.startswith("gated-"),
        tied_output=claims_tied,
        # Transformers 5 always writes the tie flag as true, and keeps the scaling in a key of its own.
        scale_output=model_type == "t5" and raw.get("scale_decoder_outputs", claims_tied),
        relative_buckets=raw.get("relative_attention_num_buckets", 32),
        relative_max_distance=raw.get("relative_attention_max_distance", 128),
        norm_epsilon=raw.get("layer_norm_epsilon", 1e-6),
        model_type=model_type,
    )


def to_hugging_face(config: T5Config) -> dict[str, Any]:
    """A `config.json` for the architecture."""
    activation = "gelu" if config.gated and config.activation == "gelu_new" else config.activation
    return {
        "architectures": [f"{config.model_type.upper()}ForConditionalGeneration"],
        "model_type": config.model_type,
        "vocab_size": config.vocab_size,
        "d_model": config.d_model,
        "d_ff": config.d_ff,
        "d_kv": config.d_kv,
        "num_heads": config.num_heads,
        "num_layers": config.num_layers,
        "num_decoder_layers": config.num_decoder_layers,
        "feed_forward_proj": f"gated-{activation}" if config.gated else activation,
        "dense_act_fn": config.activation,
        "tie_word_embeddings": config.tied_output,
        "scale_decoder_outputs": config.scale_output,
        "relative_attention_num_buckets": config.relative_buckets,
        "relative_attention_max_distance": config.relative_max_distance,
        "layer_norm_epsilon": config.norm_epsilon,
        "is_encoder_decoder": True,
        "pad_token_id": 0,
        "eos_token_id": 1,
        "decoder_start_token_id": 0,
    }
