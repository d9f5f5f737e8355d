"""The interface through which PET reaches a model: states at chosen positions, and logits of chosen words.

Shape suffixes: B rows, L row length, T decoder length, N sequences, S slots (the positions that are read),
C labels, K tokens of a label, W words, V vocabulary, E embedding, M models.
"""

import abc
import bisect
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from flax import linen as nn

from coat_jax.devices.buckets import length_bucket, pad_rows
from coat_jax.devices.layout import Params
from coat_jax.models.family import Architecture
from coat_jax.models.layers import INIT_SCALE, ClassHead, Key
from coat_jax.text.tokenizer import NO_TOKEN, ClozeTokenizer, Ids

_SHORTEST_PACKED_ROW = 128
_FEWEST_SEQUENCES = 16
# A classifier has these weights, which are its `class_head`'s, in place of those that predict words.
CLASS_HEAD = "class_head"
HEAD_LAYERS = ("dense", "out_proj")


@dataclasses.dataclass(frozen=True, slots=True)
class Query:
    """A sequence, the positions to read, and the token to score at each of them, if any.

    Where a network has a decoder, `decoded` is what the decoder is taken to write, and the slots are positions in it.
    """

    tokens: tuple[int, ...]
    slots: tuple[int, ...]
    targets: tuple[int, ...] = ()
    decoded: tuple[int, ...] = ()


class Arrays(NamedTuple):
    """`slots_S` index the flattened rows, query after query. `NO_TOKEN` as its target marks a slot that only pads."""

    tokens_BL: np.ndarray
    mask_BL: np.ndarray
    positions_BL: np.ndarray
    segments_BL: np.ndarray
    decoded_BT: np.ndarray
    slots_S: np.ndarray
    targets_S: np.ndarray

    def dealt(self, devices: int) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
        """The arrays of rows, with empty rows to give each device as many, and those of slots, which all need."""
        *rows, slots_S, targets_S = self
        return tuple(np.pad(x, ((0, -len(x) % devices), (0, 0))) for x in rows), (slots_S, targets_S)


@dataclasses.dataclass(frozen=True)
class SlotBatch:
    """`members` are the indices of its queries. Results for whole queries come padded to `capacity` rows."""

    members: list[int]
    capacity: int
    arrays: Arrays


def _power_of_two(count: int, least: int) -> int:
    return length_bucket(count, 1, least)


def _fill_rows(lengths: Sequence[int], width: int) -> list[list[int]]:
    """Indices, row by row: each row takes the longest sequence that still fits until none does.

    >>> _fill_rows([5, 2, 6, 3], 8)
    [[2, 1], [0, 3]]
    """
    waiting, rows = sorted(range(len(lengths)), key=lengths.__getitem__), []
    while waiting:
        row, room = [], width
        while fitting := bisect.bisect_right(waiting, room, key=lengths.__getitem__):
            row.append(waiting.pop(fitting - 1))
            room -= lengths[row[-1]]
        rows.append(row)
    return rows


def _batch(queries: Sequence[Query], rows: Sequence[Sequence[int]], shape: tuple[int, int], capacity: int) -> SlotBatch:
    members = [i for row in rows for i in row]
    tokens_BL, positions_BL, segments_BL = np.zeros((3, *shape), np.int32)
    longest = max(len(queries[i].decoded) for i in members)
    decoded = [np.array(queries[row[0]].decoded) for row in rows]
    decoded_BT = pad_rows(decoded, shape[0], longest and _power_of_two(longest, 2))
    slots: list[int] = []
    targets: list[int] = []
    for b, row in enumerate(rows):
        start = 0
        for segment, query in enumerate((queries[i] for i in row), 1):
            span = (b, slice(start, start + len(query.tokens)))
            tokens_BL[span], positions_BL[span], segments_BL[span] = query.tokens, range(len(query.tokens)), segment
            slots += [b * (decoded_BT.shape[1] or shape[1]) + start + slot for slot in query.slots]
            targets += query.targets or [NO_TOKEN] * len(query.slots)
            start += len(query.tokens)
    each = {len(queries[i].slots) for i in members}
    whole_queries = len(each) == 1 and set(targets) == {NO_TOKEN}
    padding = (0, (capacity * each.pop() if whole_queries else _power_of_two(len(slots), 32)) - len(slots))
    slots_S = np.pad(np.array(slots, np.int32), padding)
    targets_S = np.pad(np.array(targets, np.int32), padding, constant_values=NO_TOKEN)
    return SlotBatch(
        members, capacity, Arrays(tokens_BL, segments_BL > 0, positions_BL, segments_BL, decoded_BT, slots_S, targets_S)
    )


def packed_batches(queries: Sequence[Query], batch_tokens: int) -> Iterator[SlotBatch]:
    """Several sequences to a row, so that hardly a token is padding, whatever their lengths."""
    width = _power_of_two(max((len(query.tokens) for query in queries), default=0), _SHORTEST_PACKED_ROW)
    rows, height = _fill_rows([len(query.tokens) for query in queries], width), max(batch_tokens // width, 1)
    groups = [rows[start : start + height] for start in range(0, len(rows), height)]
    capacity = _power_of_two(max((sum(map(len, group)) for group in groups), default=0), _FEWEST_SEQUENCES)
    for group in groups:
        count = len(group) if len(group) <= 4 else min(length_bucket(len(group), 4, 4), height)
        yield _batch(queries, group, (count, width), capacity)


def padded_batches(queries: Sequence[Query], batch_tokens: int) -> Iterator[SlotBatch]:
    """A sequence to a row, those of like length together."""
    waiting = sorted(range(len(queries)), key=lambda i: len(queries[i].tokens))
    while waiting:
        width = length_bucket(len(queries[waiting[-1]].tokens), 2, 64)
        count = min(max(batch_tokens // width, 1), _power_of_two(len(queries), 4))
        yield _batch(queries, [[waiting.pop()] for _ in range(min(count, len(waiting)))], (count, width), count)


class ClozeFamily(Architecture):
    """A kind of model that fills a gap in a text, and that can become a classifier."""

    @property
    def max_length(self) -> int | None:
        return None

    @abc.abstractmethod
    def for_cloze(self, platform: str, dtype: str) -> Self:
        """How to run. `dtype` may be "auto", or "fastest" for bfloat16 on a CPU too where that gains."""

    def reading(self, tokenizer: ClozeTokenizer) -> Self:
        """With whatever the network must know of its tokenizer."""
        return self

    @abc.abstractmethod
    def batches(self, queries: Sequence[Query], batch_tokens: int) -> Iterator[SlotBatch]: ...

    def at_mask(self, cloze: Query) -> Query:
        """Reads the word in a cloze question's gap."""
        return cloze

    @abc.abstractmethod
    def at_summary(self, tokens: Ids) -> Query:
        """Reads the state that a classifier's head takes."""

    @abc.abstractmethod
    def states(self, params: Params, arrays: Arrays, key: Key) -> jax.Array:
        """`[S, E]`."""

    @abc.abstractmethod
    def word_logits(self, params: Params, states_SE: jax.Array, words_W: jax.Array | None = None) -> jax.Array:
        """`[S, W]` of these words alone, or of the whole vocabulary."""

    @abc.abstractmethod
    def label_log_probs(self, params: Params, arrays: Arrays, tokens_CK: jax.Array, key: Key) -> jax.Array:
        """`[N, C, K]`: the log-probability of each token of each label, from one reading of the text."""

    @abc.abstractmethod
    def without_word_head(self, params: Params) -> tuple[Self, Params]: ...

    def as_classifier(self, params: Params, classes: int, rng: np.random.Generator) -> tuple[Self, Params]:
        """With a new, random head in place of the one that predicts words."""
        (family, body), width = self.without_word_head(params), self.config.width
        head = {
            name: {"kernel": rng.normal(0, INIT_SCALE, (width, size)).astype("f"), "bias": np.zeros(size, "f")}
            for name, size in zip(HEAD_LAYERS, (width, classes), strict=True)
        }
        return family, {**body, CLASS_HEAD: head}

    def class_head(self, classes: int) -> nn.Module:
        return ClassHead(classes)

    def summaries(self, params: Params, arrays: Arrays, key: Key) -> jax.Array:
        """`[N, E]`: what the `class_head` takes, for queries made by `at_summary`."""
        return self.states(params, arrays, key)


def is_classifier(raw: Mapping[str, Any]) -> bool:
    return any(kind.endswith("ForSequenceClassification") for kind in raw.get("architectures") or ())
