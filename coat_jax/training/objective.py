"""CoAT's loss: the mean over samples of the mean negative log-probability of their targets' tokens.

A decoder-only model may also learn from answers within a prompt. A sample's loss is then the mean over its answers.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from coat_jax.data.prompt import Span
from coat_jax.devices.buckets import length_bucket, pad_rows, round_up
from coat_jax.devices.layout import Params
from coat_jax.models.family import Batch, Family, Request
from coat_jax.training.step import Microbatch


class Batching(NamedTuple):
    """The `shards` that a microbatch's rows are dealt to, and the rows that each holds.

    `rows_at` takes the lengths of the longest prompt and target. With `fills`, a microbatch that is short of prompts
    gets weightless rows, so that each length is one program. Without it, a shard's rows are a power of two, as every
    other count would be a program too.
    """

    shards: int
    rows_at: Callable[[int, int], int]
    fills: bool = True

    @classmethod
    def fixed(cls, shards: int, rows: int) -> "Batching":
        return cls(shards, lambda *lengths: rows)

    def rows(self, prompt_length: int, target_length: int) -> int:
        """Over all shards."""
        return self.shards * self.rows_at(prompt_length, target_length)


def _dropout_key(seeds_3: jax.Array) -> jax.Array:
    """It follows the run's seed, the update's number and the microbatch's."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seeds_3[0]), seeds_3[1]), seeds_3[2])


@dataclasses.dataclass(frozen=True)
class TargetLoss:
    """An `Objective`."""

    family: Family

    def __call__(self, params: Params, rows: tuple[Batch, jax.Array], seeds_3: jax.Array) -> jax.Array:
        batch, weights_BT = rows
        return -(self.family.log_probs(params, batch, _dropout_key(seeds_3)) * weights_BT).sum(axis=1).sum()


@dataclasses.dataclass(frozen=True)
class AnswersLoss:
    """An `Objective` over tokens anywhere in a text, for a `causal` family."""

    family: Family

    def __call__(self, params: Params, rows: tuple[jax.Array, jax.Array, jax.Array], seeds_3: jax.Array) -> jax.Array:
        tokens_BL, places_BT, weights_BT = rows
        return -(self.family.log_probs_at(params, tokens_BL, places_BT, _dropout_key(seeds_3)) * weights_BT).sum()


def _longest(requests: Sequence[Request]) -> tuple[int, int]:
    return max(one.length for one in requests), max(len(one.targets[0]) for one in requests)


def _target_rows(family: Family, requests: Sequence[Request], rows: int, samples: int) -> tuple[Batch, np.ndarray]:
    batch = family.batch(requests, rows)
    real_BT = batch.target_mask_BT
    return batch, (real_BT / (np.maximum(real_BT.sum(axis=1, keepdims=True), 1) * samples)).astype(np.float32)


def _answer_rows(
    family: Family, requests: Sequence[Request], answers: Sequence[Sequence[Span]], rows: int, samples: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    texts, places, weights = [], [], []
    for request, within in zip(requests, answers, strict=True):
        texts.append(np.concatenate([request.prompt, request.targets[0]]))
        spans = [np.arange(*span) for span in (*within, (request.length, len(texts[-1])))]
        places.append(np.concatenate(spans))
        weights.append(np.concatenate([np.full(len(span), 1 / (len(span) * len(spans) * samples)) for span in spans]))
    long = sum(family.step_lengths(*_longest(requests)))
    short = length_bucket(max(map(len, places)), per_doubling=1, shortest=32)
    weights_BT = np.zeros((rows, short), np.float32)
    for row, row_T in enumerate(weights):
        weights_BT[row, : len(row_T)] = row_T
    return pad_rows(texts, rows, long), pad_rows(places, rows, short), weights_BT


def _groups(requests: Sequence[Request], batching: Batching) -> Iterator[list[int]]:
    """Indices, from the longest prompts down. A group grows for as long as its lengths leave room for another row."""
    left = sorted(range(len(requests)), key=lambda i: -requests[i].length)
    while left:
        count = 1
        while count < len(left) and count < batching.rows(*_longest([requests[i] for i in left[: count + 1]])):
            count += 1
        if not batching.fills and count >= batching.shards:
            count = batching.shards * 2 ** int(math.log2(count // batching.shards))
        yield left[:count]
        left = left[count:]


def microbatches(
    family: Family,
    requests: Sequence[Request],
    batching: Batching,
    seed: int,
    step: int,
    answers: Sequence[Sequence[Span]] = (),
) -> Iterator[Microbatch]:
    """Prompts of like lengths go together, so that each microbatch is padded to its own length bucket.

    `answers` has, for each request, the parts of its prompt that are learnt too where the family can.
    """
    for number, chosen in enumerate(_groups(requests, batching)):
        some, seeds_3 = [requests[i] for i in chosen], np.array([seed, step, number], np.uint32)
        rows = batching.rows(*_longest(some)) if batching.fills else round_up(len(some), batching.shards)
        if family.causal and any(answers):
            arrays = _answer_rows(family, some, [answers[i] for i in chosen], rows, len(requests))
            yield Microbatch(AnswersLoss(family), arrays, seeds_3)
        else:
            yield Microbatch(TargetLoss(family), _target_rows(family, some, rows, len(requests)), seeds_3)
