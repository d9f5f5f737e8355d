"""ModernBERT (Warner et al., 2024): rotary positions, a gated MLP, no biases, and a window in most layers' attention.

Rows are packed as in `network`, which lists the shape suffixes. R is half of a head's size, and Y the layers.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from coat_jax.models.attention import MASKED
from coat_jax.models.encoder.network import EncoderConfig, gelu, same_sequence, self_attention, stacked, word_logits
from coat_jax.models.layers import PlainDense, plain_dropout, rotated
from coat_jax.storage.identity import recorded


@recorded(
    "ModernBertConfig",
    "model_type vocab_size hidden_size intermediate_size num_attention_heads num_hidden_layers max_position_embeddings "
    "pad_token_id norm_eps global_attn_every_n_layers local_attention global_rope_theta local_rope_theta "
    "embedding_dropout attention_dropout mlp_dropout classifier_dropout classifier_pooling dtype",
)
@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernBertConfig(EncoderConfig):
    """In a local layer, a token sees half of `local_attention` tokens to either side."""

    norm_eps: float
    global_attn_every_n_layers: int
    local_attention: int
    global_rope_theta: float
    local_rope_theta: float
    embedding_dropout: float
    attention_dropout: float
    mlp_dropout: float
    classifier_dropout: float
    classifier_pooling: str


_unbiased = functools.partial(PlainDense, biased=False)


def _norm(config: ModernBertConfig, name: str) -> nn.LayerNorm:
    return nn.LayerNorm(config.norm_eps, use_bias=False, use_fast_variance=False, name=name)


def _rotation(config: ModernBertConfig, is_global: jax.Array, positions_BL: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The cosines and the sines, each `[B, L, 1, R]`."""
    size = config.hidden_size // config.heads
    exponents_R = np.arange(0, size, 2) / size
    # Rounded before the division, as Transformers does: the model magnifies a frequency's last bit.
    global_R, local_R = (
        1 / (theta**exponents_R).astype(np.float32) for theta in (config.global_rope_theta, config.local_rope_theta)
    )
    frequencies_R = jnp.where(is_global, global_R, local_R)
    angles_BL1R = positions_BL[:, :, None, None] * frequencies_R
    return jnp.cos(angles_BL1R), jnp.sin(angles_BL1R)


class ModernLayer(nn.Module):
    """It takes and gives the states, plain and normed. Each has the next layer's norm, as the first layer has none."""

    config: ModernBertConfig

    @nn.compact
    def __call__(
        self,
        states: tuple[jax.Array, jax.Array],
        is_global: jax.Array,
        positions_BL: jax.Array,
        segments_BL: jax.Array,
        slots_S: jax.Array | None,
    ) -> tuple[tuple[jax.Array, jax.Array], None]:
        """With slots, only their states go on past the attention."""
        cfg, (x_NE, normed_NE) = self.config, states
        joined_NF = _unbiased(3 * cfg.hidden_size, cfg.dtype, name="attention_in")(normed_NE)
        q_BLHK, k_BLHK, v_BLHK = jnp.unstack(joined_NF.reshape(*positions_BL.shape, 3, cfg.heads, -1), axis=2)
        rotation = _rotation(cfg, is_global, positions_BL)
        near_BLL = jnp.abs(positions_BL[:, :, None] - positions_BL[:, None, :]) <= cfg.local_attention // 2
        bias_BLL = jnp.where(same_sequence(segments_BL) & (is_global | near_BLL), 0.0, MASKED)
        q_BLHK, k_BLHK = rotated(q_BLHK, rotation), rotated(k_BLHK, rotation)
        mixed_NE = self_attention(self, q_BLHK, k_BLHK, v_BLHK, bias_BLL[:, None], cfg.attention_dropout)
        if slots_S is not None:
            x_NE, mixed_NE = x_NE[slots_S], mixed_NE[slots_S]
        attended_NE = _unbiased(cfg.hidden_size, cfg.dtype, name="attention_out")(mixed_NE)
        x_NE += plain_dropout(self, attended_NE, cfg.attention_dropout)
        widened_NF = _unbiased(2 * cfg.intermediate_size, cfg.dtype, name="mlp_in")(_norm(cfg, "mlp_norm")(x_NE))
        hidden_NF, gate_NF = jnp.split(widened_NF, 2, axis=1)
        hidden_NF = plain_dropout(self, gelu(hidden_NF) * gate_NF, cfg.mlp_dropout)
        x_NE += _unbiased(cfg.hidden_size, cfg.dtype, name="mlp_out")(hidden_NF)
        return (x_NE, _norm(cfg, "next_norm")(x_NE)), None


class ModernBertEncoder(nn.Module):
    config: ModernBertConfig

    @nn.compact
    def __call__(
        self, tokens_BL: jax.Array, positions_BL: jax.Array, segments_BL: jax.Array, slots_S: jax.Array | None
    ) -> jax.Array:
        """As `RobertaEncoder`."""
        cfg = self.config
        words = nn.Embed(cfg.vocab_size, cfg.hidden_size, name="words")
        x_NE = plain_dropout(self, _norm(cfg, "embedding_norm")(words(tokens_BL.ravel())), cfg.embedding_dropout)
        is_global_Y = jnp.arange(cfg.num_hidden_layers) % cfg.global_attn_every_n_layers == 0
        stack = stacked(ModernLayer, cfg.num_hidden_layers - 1, (0, nn.broadcast, nn.broadcast, nn.broadcast))
        states, _ = stack(cfg, name="layers")((x_NE, x_NE), is_global_Y[:-1], positions_BL, segments_BL, None)
        (_, normed_SE), _ = ModernLayer(cfg, name="last_layer")(
            states, is_global_Y[-1], positions_BL, segments_BL, slots_S
        )
        return normed_SE


def _transformed(config: ModernBertConfig, states_SE: jax.Array) -> jax.Array:
    """The start of both heads."""
    return _norm(config, "norm")(gelu(_unbiased(config.hidden_size, name="dense")(states_SE)))


class ModernWordHead(nn.Module):
    """As `WordHead`."""

    config: ModernBertConfig

    @nn.compact
    def __call__(self, states_SE: jax.Array, table_VE: jax.Array, words_W: jax.Array | None = None) -> jax.Array:
        return word_logits(self, _transformed(self.config, states_SE), table_VE, words_W)


class ModernClassHead(nn.Module):
    config: ModernBertConfig
    classes: int

    @nn.compact
    def __call__(self, states_SE: jax.Array) -> jax.Array:
        """The logits, `[S, C]`."""
        hidden_SE = plain_dropout(self, _transformed(self.config, states_SE), self.config.classifier_dropout)
        return PlainDense(self.classes, name="out_proj")(hidden_SE)
