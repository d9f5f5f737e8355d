"""Scores rows with a pattern model or a classifier."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import PartitionSpec

from coat_jax.devices.layout import MeshLayout, Params, one_ahead
from coat_jax.errors import TrainingDiverged
from coat_jax.models.cloze import CLASS_HEAD, Arrays, ClozeFamily, Query, SlotBatch
from coat_jax.pet.modelling import heads
from coat_jax.pet.modelling.cloze import Cloze, encode_plain
from coat_jax.pet.modelling.language_models import LanguageModel
from coat_jax.pet.rows import Row
from coat_jax.text.tokenizer import Ids

# Takes the number of rows just done.
Tick = Callable[[float], None]

# Decoding holds a query for each row and label, so it takes the rows in parts.
_DECODED_AT_ONCE = 512


def no_tick(_rows: float) -> None:
    pass


@functools.cache
def reading_program(family: ClozeFamily, head: heads.Head, layout: MeshLayout) -> Callable[..., jax.Array]:
    def read(params: Params, rows: Any, slots: Any, tokens_CK: jax.Array | None) -> jax.Array:
        return head(family, params, Arrays(*rows, *slots), tokens_CK, None)

    whole = PartitionSpec()
    return layout.partition(read, (whole, layout.row_spec, whole, whole), whole)


def _read(
    model: LanguageModel, head: heads.Head, queries: Sequence[Query], tokens_CK: np.ndarray | None
) -> Iterator[tuple[SlotBatch, np.ndarray]]:
    params, program = model.on_device().params, reading_program(model.family, head, model.layout)
    started = (
        (one, program(params, *one.arrays.dealt(model.layout.shards), tokens_CK)) for one in model.batches(queries)
    )
    for batch, result in one_ahead(started):
        if not np.isfinite(result).all():
            raise TrainingDiverged("A model's scores aren't finite. If it was trained, lower the learning rate.")
        yield batch, np.asarray(result)


def _scores(
    model: LanguageModel, head: heads.Head, queries: list[Query], tokens_CK: np.ndarray | None, labels: int, tick: Tick
) -> np.ndarray:
    scores_NC = np.zeros((len(queries), labels), np.float32)
    for batch, result_NC in _read(model, head, queries, tokens_CK):
        scores_NC[batch.members] = result_NC[: len(batch.members)]
        tick(len(batch.members))
    return scores_NC


def _mask_log_probs(model: LanguageModel, cloze: Cloze, sequences: Iterable[Ids]) -> dict[Ids, np.ndarray]:
    """For each distinct sequence, the log-probabilities `[masks, C, K]` of all the labels' tokens at its masks."""
    mask = model.tokenizer.mask
    found: dict[Ids, np.ndarray] = {}
    queries = [Query(ids, tuple(at for at, i in enumerate(ids) if i == mask)) for ids in dict.fromkeys(sequences)]
    for batch, result_SCK in _read(model, heads.verbalizer_log_probs, queries, cloze.label_tokens_CK):
        ends = np.cumsum([len(queries[i].slots) for i in batch.members])
        found |= dict(zip((queries[i].tokens for i in batch.members), np.split(result_SCK, ends), strict=False))
    return found


def _decode(model: LanguageModel, cloze: Cloze, rows: Sequence[Row], decoding: str) -> np.ndarray:
    """Each label gets as many masks as it has tokens, and they are filled in one by one.

    Labels of one length start from the same sequence, and share its pass.
    """
    scores_NC, queries = np.zeros((len(rows), len(cloze.word_ids)), np.float32), [cloze.encode(row) for row in rows]
    # For a row and a label: the sequence so far, and which of the label's tokens are still masked.
    unfinished: dict[tuple[int, int], tuple[Ids, Sequence[int]]] = {
        (n, c): (query.tokens[: query.slots[0] + len(word)] + query.tokens[query.slots[-1] + 1 :], range(len(word)))
        for n, query in enumerate(queries)
        for c, (word,) in enumerate(cloze.word_ids)
    }
    while unfinished:
        asked, unfinished = unfinished, {}
        found = _mask_log_probs(model, cloze, (tokens for tokens, _ in asked.values()))
        for (n, c), (tokens, masked) in asked.items():
            log_probs = found[tokens][range(len(masked)), c, masked]
            if decoding == "parallel" or len(masked) == 1:
                scores_NC[n, c] += log_probs.sum()
                continue
            chosen = int(log_probs.argmax()) if decoding == "most-confident" else 0
            scores_NC[n, c] += log_probs[chosen]
            at = queries[n].slots[masked[chosen]]
            filled = (*tokens[:at], cloze.word_ids[c][0][masked[chosen]], *tokens[at + 1 :])
            unfinished[n, c] = (filled, [*masked[:chosen], *masked[chosen + 1 :]])
    return scores_NC


def pattern_head(cloze: Cloze) -> heads.Head:
    return heads.several_token_scores if cloze.several_tokens else heads.one_token_scores


def pattern_scores(
    model: LanguageModel, cloze: Cloze, rows: Sequence[Row], decoding: str = "most-confident", tick: Tick = no_tick
) -> np.ndarray:
    """The labels' scores `[N, C]`, which a softmax turns into probabilities. A decoder always goes left to right."""
    if not (rows and cloze.several_tokens) or model.tokenizer.sentinels:
        queries = [model.family.at_mask(cloze.encode(row)) for row in rows]
        return _scores(model, pattern_head(cloze), queries, cloze.label_tokens_CK, len(cloze.word_ids), tick)
    model, parts = model.on_device(), []
    for start in range(0, len(rows), _DECODED_AT_ONCE):
        parts.append(_decode(model, cloze, rows[start : start + _DECODED_AT_ONCE], decoding))
        tick(len(parts[-1]))
    return np.concatenate(parts)


def vocabulary_scores(model: LanguageModel, cloze: Cloze, rows: Sequence[Row]) -> np.ndarray:
    """The log-probabilities `[N, V]` at a pattern's one mask."""
    queries = [model.family.at_mask(cloze.encode(row)) for row in rows]
    return _scores(model, heads.vocabulary_log_probs, queries, None, model.config.vocab_size, no_tick)


def classifier_queries(model: LanguageModel, rows: Sequence[Row], max_length: int) -> list[Query]:
    return [model.family.at_summary(encode_plain(row, model.tokenizer, max_length)) for row in rows]


def classifier_scores(model: LanguageModel, rows: Sequence[Row], max_length: int, tick: Tick = no_tick) -> np.ndarray:
    """The labels' logits, `[N, C]`."""
    labels = len(model.params[CLASS_HEAD]["out_proj"]["bias"])
    return _scores(model, heads.class_logits, classifier_queries(model, rows, max_length), None, labels, tick)
