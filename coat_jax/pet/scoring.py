"""Scores rows with a pattern model or a classifier."""

import collections
import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np

from coat_jax.errors import TrainingDiverged
from coat_jax.pet import heads
from coat_jax.pet.batches import Batch, Query
from coat_jax.pet.cloze import Cloze, encode_plain
from coat_jax.pet.language_models import LanguageModel
from coat_jax.pet.networks import T5Network
from coat_jax.pet.rows import Row

# Takes the number of rows just done.
Tick = Callable[[float], None]

# Decoding holds a query for each row and label, so it takes the rows in parts.
_DECODED_AT_ONCE = 512


def no_tick(_rows: float) -> None:
    pass


@functools.cache
def _compiled(head: heads.Head) -> Callable[..., jax.Array]:
    return jax.jit(head, static_argnums=0)


def _read(
    model: LanguageModel, head: heads.Head, queries: Sequence[Query], tokens_CK: np.ndarray | None
) -> Iterator[tuple[Batch, np.ndarray]]:
    params, program = jax.device_put(model.params), _compiled(head)
    running: collections.deque[tuple[Batch, jax.Array]] = collections.deque()

    def finished() -> tuple[Batch, np.ndarray]:
        batch, result = running.popleft()
        if not np.isfinite(result).all():
            raise TrainingDiverged("A model's scores aren't finite. If it was trained, lower the learning rate.")
        return batch, np.asarray(result)

    # A batch is arranged while the device works on the one before.
    for batch in model.network.batches(queries, model.batch_tokens):
        running.append((batch, program(model.network, params, batch.arrays, tokens_CK, None)))
        if len(running) > 1:
            yield finished()
    if running:
        yield finished()


def _scores(
    model: LanguageModel, head: heads.Head, queries: list[Query], tokens_CK: np.ndarray | None, labels: int, tick: Tick
) -> np.ndarray:
    scores_NC = np.zeros((len(queries), labels), np.float32)
    for batch, result_NC in _read(model, head, queries, tokens_CK):
        scores_NC[batch.members] = result_NC[: len(batch.members)]
        tick(len(batch.members))
    return scores_NC


def _log_probs(model: LanguageModel, queries: Sequence[Query]) -> list[np.ndarray]:
    """Those of each query's targets. Queries with the same tokens, as labels of one length start out, share a pass."""
    wanted: dict[tuple[int, ...], dict[tuple[int, int], float]] = collections.defaultdict(dict)
    for query in queries:
        wanted[query.tokens].update(dict.fromkeys(zip(query.slots, query.targets, strict=True), 0.0))
    merged = [Query(tokens, *zip(*asked, strict=True)) for tokens, asked in wanted.items()]
    for batch, result_S in _read(model, heads.target_log_probs, merged, None):
        places = [(merged[i].tokens, place) for i in batch.members for place in wanted[merged[i].tokens]]
        for (tokens, place), value in zip(places, result_S, strict=False):
            wanted[tokens][place] = value
    return [np.array([wanted[q.tokens][place] for place in zip(q.slots, q.targets, strict=True)]) for q in queries]


def _decode(model: LanguageModel, cloze: Cloze, rows: Sequence[Row], decoding: str) -> np.ndarray:
    """Each label gets as many masks as it has tokens, and they are filled in one by one."""
    scores_NC = np.zeros((len(rows), len(cloze.word_ids)), np.float32)
    unfinished = {}
    for n, query in enumerate(map(cloze.encode, rows)):
        for c, (word,) in enumerate(cloze.word_ids):
            tokens = query.tokens[: query.slots[0] + len(word)] + query.tokens[query.slots[-1] + 1 :]
            unfinished[n, c] = Query(tokens, query.slots[: len(word)], word)
    while unfinished:
        asked, unfinished = unfinished, {}
        for (place, query), log_probs_K in zip(asked.items(), _log_probs(model, list(asked.values())), strict=True):
            if decoding == "parallel" or len(query.slots) == 1:
                scores_NC[place] += log_probs_K.sum()
                continue
            k = int(log_probs_K.argmax()) if decoding == "most-confident" else 0
            scores_NC[place] += log_probs_K[k]
            unfinished[place] = Query(
                (*query.tokens[: query.slots[k]], query.targets[k], *query.tokens[query.slots[k] + 1 :]),
                query.slots[:k] + query.slots[k + 1 :],
                query.targets[:k] + query.targets[k + 1 :],
            )
    return scores_NC


def pattern_head(cloze: Cloze) -> heads.Head:
    return heads.several_token_scores if cloze.several_tokens else heads.one_token_scores


def pattern_scores(
    model: LanguageModel, cloze: Cloze, rows: Sequence[Row], decoding: str = "most-confident", tick: Tick = no_tick
) -> np.ndarray:
    """The labels' scores `[N, C]`, which a softmax turns into probabilities. T5 always decodes left to right."""
    if not (rows and cloze.several_tokens) or isinstance(model.network, T5Network):
        queries = [model.network.at_mask(cloze.encode(row)) for row in rows]
        return _scores(model, pattern_head(cloze), queries, cloze.label_tokens_CK, len(cloze.word_ids), tick)
    model, parts = model.on_device(), []
    for start in range(0, len(rows), _DECODED_AT_ONCE):
        parts.append(_decode(model, cloze, rows[start : start + _DECODED_AT_ONCE], decoding))
        tick(len(parts[-1]))
    return np.concatenate(parts)


def classifier_queries(model: LanguageModel, rows: Sequence[Row], max_length: int) -> list[Query]:
    return [model.network.at_summary(encode_plain(row, model.vocabulary, max_length)) for row in rows]


def classifier_scores(model: LanguageModel, rows: Sequence[Row], max_length: int, tick: Tick = no_tick) -> np.ndarray:
    """The labels' logits, `[N, C]`."""
    labels = len(model.params["class_head"]["out_proj"]["bias"])
    return _scores(model, heads.class_logits, classifier_queries(model, rows, max_length), None, labels, tick)
