"""A bias that depends only on the offset between a key and a query, as T5's does."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


def bias_band(by_offset_NO: jax.Array, rows: int) -> jax.Array:
    """The bias of the offsets from `1 - length` to `length`, as a band `[N, rows, 2 * length - rows]`.

    The bias of `rows` queries from position p on is the band's `length` columns from `length - rows - p` on.
    With `rows == length`, the band is the whole bias.
    """
    # Repeating the offsets, and reading them back in rows one shorter, shifts each row by one: no gather of length
    # squared, and no scatter in the gradient.
    heads, offsets = by_offset_NO.shape
    repeated = jnp.tile(by_offset_NO, (1, rows))[:, : rows * (offsets - 1)]
    return repeated.reshape(heads, rows, offsets - 1)[:, :, rows - 1 :]


class OffsetBias(NamedTuple):
    """A bias by offset, with its `bias_band`, which is made once for all the layers of a stack."""

    by_offset_NO: jax.Array
    band_NCW: jax.Array


@jax.custom_jvp
def band_of(bias: OffsetBias) -> jax.Array:
    """The band, whose gradient goes straight to the offsets.

    So each layer's part is summed in float32, and no gradient of the band's size is held or sent between devices.
    """
    return bias.band_NCW


@band_of.defjvp
def _band_with_tangent(primals: tuple[OffsetBias], tangents: tuple[OffsetBias]) -> tuple[jax.Array, jax.Array]:
    band_NCW = primals[0].band_NCW
    return band_NCW, bias_band(tangents[0].by_offset_NO, band_NCW.shape[1]).astype(band_NCW.dtype)
