"""Greedy answers to many prompts, in length-sorted batches over all devices."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from coat_jax.data import limits
from coat_jax.devices.layout import PmapLayout
from coat_jax.errors import CoatError, check_text, out_of_memory_advice
from coat_jax.inference.choice import Answering
from coat_jax.models.loading import Model
from coat_jax.models.working import placed_for_inference

logger = logging.getLogger(__name__)

# `in_order` sorts within this many batches, so that answers still come out as they are made.
_BATCHES_SORTED = 8


class CutAnswer(str):
    """An answer that hadn't ended when it reached the limit on its tokens."""


class Answerer:
    """No answer depends on the `batch_size`."""

    def __init__(self, model: Model, answering: Answering, layout: PmapLayout | None = None) -> None:
        max_target_tokens = answering.max_target_tokens
        self._layout = layout or PmapLayout()
        family = model.family.for_inference(self._layout.platform, answering.dtype)
        family = family.for_answers(model.tokenizer, answering.penalties)
        self.dtype, self._tokenizer = family.config.dtype, model.tokenizer
        self._batch_size = answering.batch_size or (16 if family.config.execution.on_cpu else 32)
        self.max_target_tokens = max_target_tokens
        self._longest = model.config.longest_prompt(limits.PROMPT_TOKENS, max_target_tokens)
        self._params = placed_for_inference(model.params, self._layout, family.config.execution)
        self._answer = family.answerer(self._layout, max_target_tokens, self._batch_size)

    def as_made(self, prompts: Sequence[str]) -> Iterator[tuple[int, str]]:
        """Each prompt's index and answer. The longest come first, so that a lack of memory shows at once."""
        for number, text in enumerate(prompts, 1):
            check_text(text, f"Prompt {number}")
        ids = [np.array(self._tokenizer.encode_prompt(text), np.int32) for text in prompts]
        if (length := max(map(len, ids), default=0)) > self._longest:
            ending = prompts[list(map(len, ids)).index(length)][-80:]
            raise CoatError(
                f"The prompt that ends in {ending!r} has {length:,} tokens, over the limit of "
                f"{self._longest:,}. Shorten its input, or remove the row."
            )
        with out_of_memory_advice("answering", f"Lower --batch-size, now {self._batch_size}, or shorten the prompts."):
            for index, tokens_T in self._answer(self._params, ids):
                yield index, self._text(tokens_T.tolist())

    def _text(self, tokens: list[int]) -> str:
        text = self._tokenizer.decode(tokens)
        # Families end an answer in different ways, but after any end more tokens add nothing to its text.
        goes_on = self._tokenizer.decode([*tokens, *self._tokenizer.encode_answer("a"), *tokens]) != text
        return CutAnswer(text) if len(tokens) >= self.max_target_tokens and goes_on else text

    def in_order(self, prompts: Sequence[str]) -> Iterator[str]:
        window = self._batch_size * self._layout.shards * _BATCHES_SORTED
        for start in range(0, len(prompts), window):
            yield from (answer for _, answer in sorted(self.as_made(prompts[start : start + window])))


def warn_of_cuts(count: int, answers: int, max_target_tokens: int) -> None:
    if count:
        message = '%d of %d answers are cut at %d tokens, and marked "cut". Raise --max-target-tokens.'
        logger.warning(message, count, answers, max_target_tokens)


def warn_of_sentinels(count: int, answers: int) -> None:
    if count:
        logger.warning(
            "%d of %d answers hold a sentinel, as those of a model that is only pretrained do.", count, answers
        )
