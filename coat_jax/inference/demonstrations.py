"""Each input's prompt: as many of its chosen demonstrations as fit, and the labels to rank."""

import functools
import itertools
import logging
from collections.abc import Sequence

import numpy as np

from coat_jax.data import limits
from coat_jax.data.example import Example
from coat_jax.data.prompt import FirstFit, Template
from coat_jax.data.unknown_tokens import UnknownTally, check_texts
from coat_jax.errors import CoatError
from coat_jax.inference.choice import SIMILAR, Answering, Choice
from coat_jax.inference.choosing import Chooser, Preference
from coat_jax.inference.ranking import Question, length_groups
from coat_jax.models.config import Config

logger = logging.getLogger(__name__)


def _room_beside(sample: Example, template: Template, longest: int, answering: Answering) -> int:
    """The tokens that are left for demonstrations."""
    if (room := template.room(sample.input, longest)) >= 0:
        return room
    mend = "Raise --max-prompt-tokens, or shorten it."
    if longest < answering.max_prompt_tokens:
        positions = longest + answering.max_target_tokens
        mend = f"The model has only {positions} positions: shorten it, or lower --max-target-tokens."
    raise CoatError(f"Input {sample.id} needs {longest - room} tokens, more than {longest}, and is never cut. {mend}")


def _shown_lengths(demonstrations: Sequence[Example], template: Template, allow_unknown: bool) -> np.ndarray:
    """Each demonstration's tokens, `[D]`. They are refused if the model can't spell too many of them."""
    tally, lengths = UnknownTally(template.encoder, template.query_ids("")), []
    for one in demonstrations:
        query_ids, answer_ids = template.query_ids(one.input), template.answer_ids(one.targets[0])
        tally.add(f"{one.input} {one.targets[0]}", query_ids, answer_ids)
        lengths.append(len(query_ids) + len(answer_ids))
    tally.shares().check("The demonstrations", allow_unknown)
    return np.array(lengths, int)


def _check_labels(chooser: Chooser) -> None:
    if not chooser.labels:
        raise CoatError("Ranking answers with one of the demonstrations' labels, and there are none. Give --demos.")
    if len(chooser.labels) > limits.LABELS and chooser.way != SIMILAR:
        raise CoatError(
            f"The demonstrations have {len(chooser.labels):,} different targets, too many to rank for every input. "
            "Add --choose similar, or --no-rank if they aren't labels."
        )


def _ranked(labels: Sequence[str], shown: Sequence[Example], preference: Preference) -> tuple[str, ...]:
    """The labels that the model judges: all, or those that the neighbours have left."""
    if preference.neighbours is None:
        return tuple(labels)
    in_prompt = {one.targets[0] for one in shown}
    return tuple(label for label in preference.nearest if label in in_prompt or not shown)


def questions_for(
    inputs: Sequence[Example],
    demonstrations: Sequence[Example],
    choice: Choice,
    answering: Answering,
    template: Template,
    config: Config,
    *,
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
    lengths_D = _shown_lengths(demonstrations, template, answering.allow_unknown)
    check_texts(template.encoder, [one.input for one in inputs], "The inputs", answering.allow_unknown)
    longest = config.longest_prompt(answering.max_prompt_tokens, answering.max_target_tokens)
    rooms = [_room_beside(sample, template, longest, answering) for sample in inputs]

    # Unless they are to be similar, all inputs share one preference.
    @functools.lru_cache(1)
    def fit_of(preference: Preference) -> FirstFit:
        return FirstFit(lengths_D[np.array(preference.rows, int)].tolist())

    @functools.lru_cache(4096)
    def shown_with(preference: Preference, hidden: frozenset[int], room: int) -> list[Example]:
        places = fit_of(preference).taken(room, preference.most, lambda place: preference.rows[place] in hidden)
        return [demonstrations[row] for row in chooser.arranged([preference.rows[place] for place in places])]

    @functools.cache
    def groups_of(labels: tuple[str, ...]) -> tuple[int, ...]:
        return length_groups([len(template.target_ids(label)) for label in labels]) if by_length else ()

    texts = [one.input for one in inputs]
    needs_neighbours = (
        choice.rank and chooser.way != SIMILAR and choice.k != 0 and len({*groups_of(chooser.labels)}) > 1
    )
    all_neighbours = chooser.neighbours(texts) if needs_neighbours else itertools.repeat(None, len(texts))
    questions, cut_short, too_few = [], 0, 0
    for sample, room, preference, neighbours in zip(
        inputs, rooms, chooser.preferences(texts), all_neighbours, strict=True
    ):
        hidden = frozenset(chooser.copies_of(sample.input))
        shown = shown_with(preference, hidden, room)
        if chooser.way == SIMILAR:
            shown_with.cache_clear()
        # The neighbours' rows are already without the input's copies.
        others = len(preference.rows) - (len(hidden) if preference.neighbours is None else 0)
        cut_short += len(shown) not in (preference.most, others)
        too_few += choice.k is not None and others < choice.k
        lines = [(one.input, one.targets[0]) for one in shown]
        question = Question(template.text(lines, sample.input))
        if choice.rank:
            ranked = _ranked(chooser.labels, shown, preference)
            neighbours = neighbours if needs_neighbours else preference.neighbours
            question = Question(question.prompt, chooser.labels, ranked, neighbours, groups_of(ranked))
        questions.append((shown, question))
    if too_few:
        message = "%d of %d prompts have fewer than %d demonstrations, as there are no more to show."
        logger.warning(message, too_few, len(inputs), choice.k)
    if cut_short:
        message = "%d of %d prompts had room for only some demonstrations within %d tokens."
        logger.warning(message, cut_short, len(inputs), longest)
    return questions
