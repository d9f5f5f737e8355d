"""The encoder of BERT (Devlin et al., 2019), which RoBERTa, XLM-R, DistilBERT and MPNet share, with its word head.

A row may hold several sequences end to end: a token attends only to those with its own segment number. Dropout is on
exactly when `apply` gets a `dropout` key.

Shape suffixes: B rows, L row length, N all tokens of a batch, S slots (the positions that are read), E embedding,
H heads, K head size, F hidden size, W words, C classes.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from coat_jax.models.attention import MASKED, attend
from coat_jax.models.config import Config
from coat_jax.models.layers import INIT_SCALE, PlainDense, einsum, plain_dropout, relative_buckets
from coat_jax.storage.identity import recorded

_BUCKETS = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig(Config):
    """An architecture, in the words of Hugging Face's `config.json`.

    `dtype` is that of the operands of the dense products. Their sums, and all else, are always float32.
    """

    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_hidden_layers: int
    max_position_embeddings: int
    pad_token_id: int = 1

    @property
    def width(self) -> int:
        return self.hidden_size

    @property
    def heads(self) -> int:
        return self.num_attention_heads

    @property
    def first_position(self) -> int:
        return 0


@recorded(
    "RobertaConfig",
    "vocab_size hidden_size intermediate_size num_attention_heads num_hidden_layers max_position_embeddings "
    "type_vocab_size pad_token_id layer_norm_eps hidden_dropout_prob attention_probs_dropout_prob model_type dtype",
)
@dataclasses.dataclass(frozen=True, kw_only=True)
class RobertaConfig(EncoderConfig):
    """A sequence's tokens have the second type after the first `separator`, which only BERT's tokenizer asks for."""

    how_to_run = (*Config.how_to_run, "separator")

    type_vocab_size: int = 1
    layer_norm_eps: float = 1e-5
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None
    model_type: str = "roberta"
    separator: int | None = None

    @property
    def first_position(self) -> int:
        """RoBERTa and MPNet number their positions from just after the padding id."""
        return self.pad_token_id + 1 if self.model_type.endswith(("roberta", "mpnet")) else 0


def same_sequence(segments_BL: jax.Array) -> jax.Array:
    """`[B, L, L]`."""
    return segments_BL[:, :, None] == segments_BL[:, None, :]


def sequence_means(states_NE: jax.Array, segments_BL: jax.Array, firsts_S: jax.Array) -> jax.Array:
    """`[S, E]`: the mean state of each sequence that starts at one of these places of the flattened batch."""
    rows, length = segments_BL.shape
    sequences_N = (segments_BL + (length + 1) * jnp.arange(rows)[:, None]).ravel()
    own_SN = sequences_N[firsts_S, None] == sequences_N
    return jnp.matmul(own_SN / own_SN.sum(axis=1, keepdims=True), states_NE, precision="highest")


def self_attention(
    layer: Any, q_BLHK: jax.Array, k_BLHK: jax.Array, v_BLHK: jax.Array, bias_BHLL: jax.Array, dropout_rate: float
) -> jax.Array:
    """`[N, E]`. All heads may share one bias."""
    scaled_BLHK = q_BLHK * q_BLHK.shape[-1] ** -0.5
    drop = functools.partial(plain_dropout, layer, rate=dropout_rate)
    mixed_BLHK = attend(layer.config.execution, scaled_BLHK, k_BLHK, v_BLHK, bias=bias_BHLL, drop=drop)
    return jax.lax.collapse(jax.lax.collapse(mixed_BLHK, 2), 0, 2)


def stacked(layer: type[nn.Module], count: int, in_axes: Any) -> Any:
    """A loop over stacked weights compiles in the time of one layer."""
    rngs: Any = {"params": True, "dropout": True}
    return nn.scan(layer, variable_axes={"params": 0}, split_rngs=rngs, in_axes=in_axes, length=count)


def word_logits(head: nn.Module, hidden_SE: jax.Array, table_VE: jax.Array, words_W: jax.Array | None) -> jax.Array:
    """`[S, W]` of these words alone, or of the whole vocabulary. The output layer is the encoder's table of words."""
    bias_V = head.param("bias", nn.initializers.zeros, (len(table_VE),))
    table_WE, bias_W = (table_VE, bias_V) if words_W is None else (table_VE[words_W], bias_V[words_W])
    return einsum("se,we->sw", hidden_SE, table_WE) + bias_W


def _norm(config: RobertaConfig, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(config.layer_norm_eps, use_fast_variance=False, name=name)


class Layer(nn.Module):
    config: RobertaConfig

    @nn.compact
    def __call__(self, x_NE: jax.Array, bias_BHLL: jax.Array, slots_S: jax.Array | None) -> tuple[jax.Array, None]:
        """With slots, only their states go on past the attention: the last layer needs no others."""
        cfg = self.config
        dense = functools.partial(PlainDense, cfg.hidden_size, cfg.dtype)
        q_BLHK, k_BLHK, v_BLHK = (
            dense(name=name)(x_NE).reshape(*bias_BHLL.shape[::2], cfg.heads, -1) for name in ("query", "key", "value")
        )
        mixed_NE = self_attention(self, q_BLHK, k_BLHK, v_BLHK, bias_BHLL, cfg.attention_probs_dropout_prob)
        if slots_S is not None:
            x_NE, mixed_NE = x_NE[slots_S], mixed_NE[slots_S]
        x_NE += plain_dropout(self, dense(name="attention_out")(mixed_NE), cfg.hidden_dropout_prob)
        x_NE = _norm(cfg, "attention_norm")(x_NE)
        hidden_NF = gelu(PlainDense(cfg.intermediate_size, cfg.dtype, name="mlp_in")(x_NE))
        x_NE += plain_dropout(self, dense(name="mlp_out")(hidden_NF), cfg.hidden_dropout_prob)
        return _norm(cfg, "mlp_norm")(x_NE), None


def gelu(x: jax.Array) -> jax.Array:
    """The exact one. `jax.nn.gelu` goes through erfc, which takes a CPU several times as long."""
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def _types(tokens_BL: jax.Array, segments_BL: jax.Array, separator: int | None) -> jax.Array:
    """`[N]`, or `[1]` where all tokens have the first type."""
    if separator is None:
        return jnp.zeros(1, jnp.int32)
    earlier_BLL = jnp.tril(same_sequence(segments_BL), -1)
    return (earlier_BLL & (tokens_BL == separator)[:, None, :]).any(axis=2).ravel().astype(jnp.int32)


def _buckets(length: int) -> np.ndarray:
    """`[L, L]`. MPNet (Song et al., 2020) adds a bias by offset, as T5 does."""
    offsets_LL = np.arange(length) - np.arange(length)[:, None]
    return relative_buckets(offsets_LL, bidirectional=True, buckets=_BUCKETS, max_distance=128)


class RobertaEncoder(nn.Module):
    config: RobertaConfig

    @nn.compact
    def __call__(
        self, tokens_BL: jax.Array, positions_BL: jax.Array, segments_BL: jax.Array, slots_S: jax.Array | None
    ) -> jax.Array:
        """The states `[S, E]` at `slots_S`, which index the flattened batch, or else at all of it.

        Each sequence's positions start at 0.
        """
        cfg = self.config
        embed = functools.partial(nn.Embed, features=cfg.hidden_size, embedding_init=nn.initializers.normal(INIT_SCALE))
        x_NE = embed(cfg.vocab_size, name="words")(tokens_BL.ravel())
        x_NE += embed(cfg.max_position_embeddings, name="positions")(positions_BL.ravel() + cfg.first_position)
        if cfg.type_vocab_size:
            x_NE += embed(cfg.type_vocab_size, name="types")(_types(tokens_BL, segments_BL, cfg.separator))
        x_NE = plain_dropout(self, _norm(cfg, "embedding_norm")(x_NE), cfg.hidden_dropout_prob)
        bias_BHLL = jnp.where(same_sequence(segments_BL), 0.0, MASKED)[:, None]
        if cfg.model_type == "mpnet":
            bias_BHLL += embed(_BUCKETS, features=cfg.heads, name="offsets")(_buckets(tokens_BL.shape[1])).transpose(
                2, 0, 1
            )
        x_NE, _ = stacked(Layer, cfg.num_hidden_layers - 1, nn.broadcast)(cfg, name="layers")(x_NE, bias_BHLL, None)
        return Layer(cfg, name="last_layer")(x_NE, bias_BHLL, slots_S)[0]


class WordHead(nn.Module):
    """The masked-word head, which gives `word_logits`."""

    config: RobertaConfig

    @nn.compact
    def __call__(self, states_SE: jax.Array, table_VE: jax.Array, words_W: jax.Array | None = None) -> jax.Array:
        cfg = self.config
        hidden_SE = _norm(cfg, "norm")(gelu(PlainDense(cfg.hidden_size, name="dense")(states_SE)))
        return word_logits(self, hidden_SE, table_VE, words_W)
