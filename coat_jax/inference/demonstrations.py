"""Each input's prompt: as many of its chosen demonstrations as fit, and the labels to rank."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from coat_jax.data import limits
from coat_jax.data.example import Example
from coat_jax.data.prompt import PromptFormat
from coat_jax.data.unknown_tokens import UnknownTally, check_texts
from coat_jax.errors import CoatError, check_text
from coat_jax.inference.choice import SIMILAR, Choice
from coat_jax.inference.choosing import Chooser, Wish
from coat_jax.inference.ranking import Question, length_groups
from coat_jax.models.config import Config
from coat_jax.text.fitting import FirstFit
from coat_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Framing:
    """How a model's prompts are worded, and how long they may be."""

    config: Config
    tokenizer: Tokenizer
    prompt_format: PromptFormat
    instruction: str
    max_prompt_tokens: int
    max_target_tokens: int
    allow_unknown: bool = False

    def __post_init__(self) -> None:
        check_text(self.instruction, "The instruction")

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


def _shown_lengths(demonstrations: Sequence[Example], framing: Framing) -> np.ndarray:
    """Each demonstration's tokens, `[D]`. They are refused if the model can't spell too many of them."""
    tokenizer, lengths = framing.tokenizer, []
    tally = UnknownTally(tokenizer, framing.query_ids(Example("", "")))
    for one in demonstrations:
        query_ids, answer_ids = framing.query_ids(one), tokenizer.encode_answer(one.targets[0])
        tally.add(f"{one.input} {one.targets[0]}", query_ids, answer_ids)
        lengths.append(len(query_ids) + len(answer_ids))
    tally.shares().check("The demonstrations", framing.allow_unknown)
    return np.array(lengths, int)


def _check_labels(chooser: Chooser) -> None:
    if not chooser.labels:
        raise CoatError("Ranking answers with one of the demonstrations' labels, and there are none. Give --demos.")
    if len(chooser.labels) > limits.LABELS and chooser.way != SIMILAR:
        raise CoatError(
            f"The demonstrations have {len(chooser.labels):,} different targets, too many to rank for every input. "
            "Add --choose similar, or --no-rank if they aren't labels."
        )


def _ranked(labels: Sequence[str], shown: Sequence[Example], wish: Wish) -> tuple[str, ...]:
    """The labels that the model judges: all, or those that the neighbours have left."""
    if wish.neighbours is None:
        return tuple(labels)
    in_prompt = {one.targets[0] for one in shown}
    return tuple(label for label in wish.nearest if label in in_prompt or not shown)


def questions_for(
    inputs: Sequence[Example],
    demonstrations: Sequence[Example],
    choice: Choice,
    framing: Framing,
    hides_copies: bool = False,
    by_length: bool = True,
) -> list[tuple[list[Example], Question]]:
    """For each input, whole demonstrations that fit, and the question that they make.

    A score needs `hides_copies`, with which an input is never shown itself. With `by_length`, the model compares only
    labels of about one length, and the neighbours decide between those that aren't.
    """
    chooser = Chooser(demonstrations, choice, hides_copies)
    if choice.rank:
        _check_labels(chooser)
    lengths_D = _shown_lengths(demonstrations, framing)
    check_texts(framing.tokenizer, [one.input for one in inputs], "The inputs", framing.allow_unknown)
    rooms = [framing.room_beside(sample, framing.query_ids(sample)) for sample in inputs]

    # Unless they are to be similar, all inputs share one wish.
    @functools.lru_cache(1)
    def fit_of(wish: Wish) -> FirstFit:
        return FirstFit(lengths_D[np.array(wish.rows, int)].tolist())

    @functools.lru_cache(4096)
    def shown_with(wish: Wish, hidden: frozenset[int], room: int) -> list[Example]:
        places = fit_of(wish).taken(room, wish.most, lambda place: wish.rows[place] in hidden)
        return [demonstrations[row] for row in chooser.arranged([wish.rows[place] for place in places])]

    @functools.cache
    def groups_of(labels: tuple[str, ...]) -> tuple[int, ...]:
        return length_groups([len(framing.tokenizer.encode_target(label)) for label in labels]) if by_length else ()

    texts = [one.input for one in inputs]
    needs_neighbours = (
        choice.rank and chooser.way != SIMILAR and choice.k != 0 and len({*groups_of(chooser.labels)}) > 1
    )
    all_neighbours = chooser.neighbours(texts) if needs_neighbours else itertools.repeat(None, len(texts))
    questions, cut_short, too_few = [], 0, 0
    for sample, room, wish, neighbours in zip(inputs, rooms, chooser.wishes(texts), all_neighbours, strict=True):
        hidden = frozenset(chooser.copies_of(sample.input))
        shown = shown_with(wish, hidden, room)
        if chooser.way == SIMILAR:
            shown_with.cache_clear()
        # The neighbours' rows are already without the input's copies.
        others = len(wish.rows) - (len(hidden) if wish.neighbours is None else 0)
        cut_short += len(shown) not in (wish.most, others)
        too_few += choice.k is not None and others < choice.k
        lines = [(one.input, one.targets[0]) for one in shown]
        question = Question(framing.prompt_format.prompt(lines, sample.input, framing.instruction))
        if choice.rank:
            ranked = _ranked(chooser.labels, shown, wish)
            neighbours = neighbours if needs_neighbours else wish.neighbours
            question = Question(question.prompt, chooser.labels, ranked, neighbours, groups_of(ranked))
        questions.append((shown, question))
    if too_few:
        message = "%d of %d prompts have fewer than %d demonstrations, as there are no more to show."
        logger.warning(message, too_few, len(inputs), choice.k)
    if cut_short:
        message = "%d of %d prompts had room for only some demonstrations within %d tokens."
        logger.warning(message, cut_short, len(inputs), framing.longest)
    return questions
