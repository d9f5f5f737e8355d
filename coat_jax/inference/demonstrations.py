"""Each input's prompt: as many of its chosen demonstrations as fit, and the labels to rank."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

import numpy as np

from coat_jax.data.example import Example
from coat_jax.data.prompt import PromptFormat
from coat_jax.errors import CoatError
from coat_jax.inference.choice import SIMILAR, Choice
from coat_jax.inference.choosing import Chooser, Wish
from coat_jax.inference.ranking import Question
from coat_jax.models.config import Config
from coat_jax.text.fitting import FirstFit
from coat_jax.text.tokenizer import WARN_UNKNOWN, Tokenizer

logger = logging.getLogger(__name__)

# Ranking a label costs about as much as writing an answer, so more of them are probably no classes.
_MOST_LABELS_RANKED = 1000


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a model's prompts are worded, and how long they may be."""

    config: Config
    tokenizer: Tokenizer
    prompt_format: PromptFormat
    instruction: str
    max_prompt_tokens: int
    max_target_tokens: int

    @property
    def longest(self) -> int:
        return self.config.longest_prompt(self.max_prompt_tokens, self.max_target_tokens)

    @functools.cached_property
    def _budget(self) -> int:
        opening, replaced = self.tokenizer.opening(self.instruction, self.prompt_format.query("a"))
        return self.longest - len(opening) + replaced - len(self.tokenizer.prompt_end)

    def query_ids(self, example: Example) -> list[int]:
        return self.tokenizer.encode_query(self.prompt_format.query(example.input))

    def room_beside(self, sample: Example, ids: Sequence[int]) -> int:
        """The tokens that are left for demonstrations."""
        if (room := self._budget - len(ids)) >= 0:
            return room
        mend = "Raise --max-prompt-tokens, or shorten it."
        if self.longest < self.max_prompt_tokens:
            mend = f"The model has only {self.config.most_tokens} positions: shorten it, or lower --max-target-tokens."
        raise CoatError(
            f"Input {sample.id} needs {self.longest - room} tokens, more than {self.longest}, and is never cut. {mend}"
        )


def _warn_of_unknown(tokenizer: Tokenizer, all_ids: Sequence[list[int]]) -> None:
    if (share := sum(map(tokenizer.count_unknown, all_ids)) / sum(map(len, all_ids))) > WARN_UNKNOWN:
        message = "%.1f%% of the tokens are unknown to the model, which can neither read nor write them."
        logger.warning(message, 100 * share)


def _check_labels(chooser: Chooser) -> None:
    if not chooser.labels:
        raise CoatError("Ranking answers with one of the demonstrations' labels, and there are none. Give --demos.")
    if len(chooser.labels) > _MOST_LABELS_RANKED and chooser.way != SIMILAR:
        raise CoatError(
            f"The demonstrations have {len(chooser.labels):,} different targets, too many to rank for every input. "
            "Add --choose similar, or leave out --rank if they aren't labels."
        )


def _ranked(labels: Sequence[str], shown: Sequence[Example], wish: Wish) -> tuple[str, ...]:
    """The labels that the model judges: all, or those that the neighbours have left."""
    if wish.neighbours is None:
        return tuple(labels)
    in_prompt = {one.targets[0] for one in shown}
    return tuple(label for label in wish.nearest if label in in_prompt or not shown)


def questions_for(
    inputs: Sequence[Example], demonstrations: Sequence[Example], choice: Choice, framing: Framing
) -> list[tuple[list[Example], Question]]:
    """For each input, whole demonstrations that fit, but never the input itself, and the question that they make."""
    chooser, tokenizer = Chooser(demonstrations, choice), framing.tokenizer
    if choice.rank:
        _check_labels(chooser)
    shown_ids = [framing.query_ids(one) + tokenizer.encode_answer(one.targets[0]) for one in demonstrations]
    asked_ids = [framing.query_ids(one) for one in inputs]
    _warn_of_unknown(tokenizer, shown_ids + asked_ids)
    rooms = [framing.room_beside(sample, ids) for sample, ids in zip(inputs, asked_ids, strict=True)]
    lengths_D = np.array([len(ids) for ids in shown_ids], int)

    # Unless they are to be similar, all inputs share one wish.
    @functools.lru_cache(1)
    def fit_of(wish: Wish) -> FirstFit:
        return FirstFit(lengths_D[np.array(wish.rows, int)].tolist())

    @functools.lru_cache(4096)
    def shown_with(wish: Wish, text: str, room: int) -> list[Example]:
        places = fit_of(wish).taken(room, wish.most, lambda place: demonstrations[wish.rows[place]].input == text)
        return [demonstrations[row] for row in chooser.arranged([wish.rows[place] for place in places])]

    questions, cut_short, too_few = [], 0, 0
    for sample, room, wish in zip(inputs, rooms, chooser.wishes([one.input for one in inputs]), strict=True):
        shown = shown_with(wish, sample.input, room)
        if chooser.way == SIMILAR:
            shown_with.cache_clear()
        # The neighbours' rows are already without the input's copies.
        others = len(wish.rows) - (len(chooser.copies_of(sample.input)) if wish.neighbours is None else 0)
        cut_short += len(shown) not in (wish.most, others)
        too_few += choice.k is not None and others < choice.k
        lines = [(one.input, one.targets[0]) for one in shown]
        question = Question(framing.prompt_format.prompt(lines, sample.input, framing.instruction))
        if choice.rank:
            ranked = _ranked(chooser.labels, shown, wish)
            question = Question(question.prompt, chooser.labels, ranked, wish.neighbours)
        questions.append((shown, question))
    if too_few:
        message = "%d of %d prompts have fewer than %d demonstrations, as there are no more to show."
        logger.warning(message, too_few, len(inputs), choice.k)
    if cut_short:
        message = "%d of %d prompts had room for only some demonstrations within %d tokens."
        logger.warning(message, cut_short, len(inputs), framing.longest)
    return questions
