"""Attention for every family. A network says what is attended to, and its `Execution` says how.

Shape suffixes: B rows, G groups of rows that share earlier keys, Q queries, S keys, L both where they are the same
tokens, C a block of queries, N query heads, H key heads, M query heads for each key head, K head size,
O offsets between a key and a query, W the width of a band.
"""

from coat_jax.models.attention.choice import TOLERANCE, attend, checked, kernel_error, offset_bias, query_block
from coat_jax.models.attention.plain import MASKED, OffsetBias, Seen, bias_band, causal_block

__all__ = [
    "MASKED",
    "TOLERANCE",
    "OffsetBias",
    "Seen",
    "attend",
    "bias_band",
    "causal_block",
    "checked",
    "kernel_error",
    "offset_bias",
    "query_block",
]
