"""Few-shot answers to new inputs."""

import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from coat_jax.data.example import Example
from coat_jax.data.store_builder import WARN_UNKNOWN
from coat_jax.errors import CoatError
from coat_jax.layout import PmapLayout, RowFunction
from coat_jax.models.decoding import greedy_decode
from coat_jax.models.loading import Model
from coat_jax.models.t5 import T5, Params
from coat_jax.selection.rules import Rules
from coat_jax.shapes import length_bucket, pad_rows
from coat_jax.tokenizer import EOS, UNKNOWN

logger = logging.getLogger(__name__)

# Prompts are sorted by length within this many batches, so that answers still come out in order as they are made.
_BATCHES_SORTED = 16


@functools.cache
def _decoder(module: T5, max_tokens: int) -> RowFunction:
    def decode(params: Params, inputs_BL: jax.Array) -> jax.Array:
        return greedy_decode(module, params, inputs_BL, max_tokens)

    return decode


def answer(
    model: Model,
    prompts: Sequence[str],
    *,
    max_target_tokens: int = Rules.max_target_tokens,
    batch_size: int | None = None,
    dtype: str = "auto",
) -> Iterator[str]:
    """The greedy answer to each prompt, in order. `batch_size` counts rows on each device."""
    layout = PmapLayout()
    on_cpu = layout.platform == "cpu"
    module = T5(model.config.for_inference(layout.platform, dtype))
    decode, params = layout.map_rows(_decoder(module, max_target_tokens)), layout.put_params(model.params)
    rows = layout.shards * min(batch_size or (4 if on_cpu else 16), max(1, len(prompts)))
    for start in range(0, len(prompts), rows * _BATCHES_SORTED):
        ids = [
            np.array([*model.tokenizer.encode(text), EOS]) for text in prompts[start : start + rows * _BATCHES_SORTED]
        ]
        order = sorted(range(len(ids)), key=lambda i: -len(ids[i]))
        answers: dict[int, str] = {}
        for first in range(0, len(order), rows):
            batch = order[first : first + rows]
            inputs_BL = pad_rows([ids[i] for i in batch], rows, length_bucket(len(ids[batch[0]]), per_doubling=2))
            tokens_BT = layout.fetch_rows(decode(params, layout.put_rows(inputs_BL)))
            answers |= {i: model.tokenizer.decode(row) for i, row in zip(batch, tokens_BT, strict=False)}
        yield from (answers[i] for i in range(len(ids)))


def _fit_demonstrations(
    model: Model,
    demonstrations: Sequence[Example],
    inputs: Sequence[Example],
    k: int | None,
    budget: int,
    max_tokens: int,
) -> list[list[Example]]:
    """For each input, the first k whole demonstrations that fit, but never the input itself."""
    encode, query = model.tokenizer.encode, model.prompt_format.query
    shown_ids = [encode(f"{query(one.input)} {one.targets[0]}") for one in demonstrations]
    asked_ids = [encode(query(one.input)) for one in inputs]
    unknown = sum(ids.count(UNKNOWN) for ids in shown_ids + asked_ids) / sum(map(len, shown_ids + asked_ids))
    if unknown > WARN_UNKNOWN:
        logger.warning(
            "%.1f%% of the tokens are unknown to the model, which can neither read nor write them.", 100 * unknown
        )
    chosen, cut_short = [], 0
    for sample, ids in zip(inputs, asked_ids, strict=True):
        room = budget - len(ids)
        if room < 0:
            raise CoatError(
                f"Input {sample.id} needs {max_tokens - room} tokens, more than {max_tokens}, and is never cut. "
                "Raise --max-prompt-tokens, or shorten it."
            )
        shown: list[Example] = []
        skipped = False
        for one, one_ids in zip(demonstrations, shown_ids, strict=True):
            if len(shown) == k:
                break
            if len(one_ids) > room:
                skipped = True
            elif one.input != sample.input:
                shown.append(one)
                room -= len(one_ids)
        cut_short += skipped and len(shown) != k
        chosen.append(shown)
    if cut_short:
        logger.warning(
            "%d of %d prompts had room for only some demonstrations within %d tokens.",
            cut_short,
            len(inputs),
            max_tokens,
        )
    return chosen


def predict(
    model: Model,
    demonstrations: Sequence[Example],
    inputs: Sequence[Example | str],
    *,
    k: int | None = None,
    instruction: str = "",
    max_prompt_tokens: int = Rules.max_prompt_tokens,
    **decoding: Any,
) -> Iterator[dict[str, Any]]:
    """Each input's `id`, `input`, `prediction` and the ids of its `demonstrations`. `decoding` goes to `answer`."""
    samples = [Example(str(i), one) if isinstance(one, str) else one for i, one in enumerate(inputs, 1)]
    if not samples:
        return iter(())
    budget = max_prompt_tokens - len(model.tokenizer.encode(instruction)) - 1
    chosen = _fit_demonstrations(model, demonstrations, samples, k, budget, max_prompt_tokens)
    prompts = [
        model.prompt_format.prompt([(one.input, one.targets[0]) for one in shown], sample.input, instruction)
        for sample, shown in zip(samples, chosen, strict=True)
    ]
    return _records(samples, chosen, answer(model, prompts, **decoding))


def _records(
    samples: Sequence[Example], chosen: Sequence[Sequence[Example]], answers: Iterator[str]
) -> Iterator[dict[str, Any]]:
    sentinels = 0
    for sample, shown, text in zip(samples, chosen, answers, strict=True):
        sentinels += "<extra_id_" in text
        yield {"id": sample.id, "input": sample.input, "prediction": text, "demonstrations": [one.id for one in shown]}
    if sentinels:
        logger.warning(
            "%d of %d answers hold a sentinel, as those of a model that is only pretrained do.", sentinels, len(samples)
        )
