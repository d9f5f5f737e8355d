"""Rotary positions (Su et al., 2021). Shape suffixes are listed in `network`; R is half of a head's size."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.models.decoder.config import DecoderConfig

# The cosines and the sines, each [B, Q, 1, R].
Rotation = tuple[jax.Array, jax.Array]


def _frequencies(config: DecoderConfig) -> np.ndarray:
    plain_R = config.rope_theta ** -(np.arange(0, config.d_kv, 2) / config.d_kv)
    scaling: dict[str, Any] = dict(config.rope_scaling)
    if not scaling:
        return plain_R
    slowed_R = plain_R / scaling["factor"]
    if scaling["rope_type"] == "linear":
        return slowed_R
    # Llama 3 slows the waves that turn few times within its first training's length, and blends those between.
    turns_R = scaling["original_max_position_embeddings"] * plain_R / (2 * np.pi)
    kept_R = np.interp(turns_R, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return kept_R * plain_R + (1 - kept_R) * slowed_R


def rotation_at(config: DecoderConfig, positions_BQ: jax.Array) -> Rotation:
    """In float32, whatever the model's dtype: bfloat16 can't tell positions beyond 256 apart."""
    angles_BQ1R = positions_BQ[:, :, None, None].astype(jnp.float32) * _frequencies(config).astype(np.float32)
    return jnp.cos(angles_BQ1R), jnp.sin(angles_BQ1R)
