"""Each input's prompt: the demonstrations that suit it best, as many of them as fit, and the labels to rank."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.special import log_softmax

from coat_jax.data import limits
from coat_jax.data.copies import copy_key, text_hash
from coat_jax.data.example import Example
from coat_jax.data.prompt import FirstFit, Template
from coat_jax.data.unknown_tokens import UnknownShares, UnknownTally, check_texts
from coat_jax.errors import CoatError
from coat_jax.inference.choice import FIRST, RANDOM, ROWS_A_LABEL, SIMILAR, SIMILAR_ROWS, Answering, Choice, Weighing
from coat_jax.inference.ranking import Question, length_groups
from coat_jax.inference.similarity import Neighbours, nearest_first
from coat_jax.models.config import Config

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Preference:
    """The numbers of demonstrations, the most wanted first, and how many to show at most.

    With `neighbours`, the log-probability that similar rows give each label, only the `nearest` labels are ranked.
    """

    rows: Sequence[int] | np.ndarray
    most: int | None
    neighbours: np.ndarray | None = None
    nearest: tuple[str, ...] = ()
    nearness: float = np.inf


def _in_turns(groups: Sequence[Iterable[int]]) -> list[int]:
    """The first of each group, then the second of each, and so on.

    >>> _in_turns([[1, 2, 3], [4]])
    [1, 4, 2, 3]
    """
    return [int(row) for turn in itertools.zip_longest(*groups) for row in turn if row is not None]


class Chooser:
    """An input's demonstrations never depend on the other inputs. `labels` are in the order of their first rows.

    With `hides_copies`, as in an evaluation, the rows that are copies of an input say nothing about it.
    """

    def __init__(
        self,
        demonstrations: Sequence[Example],
        choice: Choice,
        hides_copies: bool = False,
        neighbours: Neighbours | None = None,
    ) -> None:
        self._neighbours = neighbours or Neighbours(demonstrations, Weighing.named(choice))
        self._demonstrations, self._choice = demonstrations, choice
        self._of_label: dict[str, list[int]] = {}
        self._of_input: dict[int, list[int]] = {}
        for row, one in enumerate(demonstrations):
            self._of_label.setdefault(one.targets[0], []).append(row)
            if hides_copies:
                self._of_input.setdefault(copy_key(one.input), []).append(row)
        self.labels = tuple(self._of_label)
        self.way = choice.way_for(len(demonstrations), len(self.labels))

    def copies_of(self, text: str) -> list[int]:
        """The rows that are hidden from this input."""
        return self._of_input.get(copy_key(text), []) if self._of_input else []

    def preferences(self, texts: Sequence[str]) -> Iterator[Preference]:
        choice, count = self._choice, len(self._demonstrations)
        if self.way == SIMILAR and count:
            return self._similar(texts)
        rng = np.random.default_rng(choice.seed)
        if self.way == FIRST:
            preference = Preference(range(count), choice.k)
        elif self.way == RANDOM:
            preference = Preference(rng.permutation(count).tolist(), choice.k)
        else:
            groups = [rng.permutation(rows).tolist() for rows in self._of_label.values()]
            usual = ROWS_A_LABEL * max(len(groups), choice.max_labels)
            preference = Preference(_in_turns([groups[c] for c in rng.permutation(len(groups))]), self._k_or(usual))
        return itertools.repeat(preference, len(texts))

    def neighbours(self, texts: Sequence[str]) -> Iterator[np.ndarray | None]:
        """The log-probability that similar rows give each label, whichever rows are shown."""
        return (preference.neighbours for preference in self._similar(texts))

    def _k_or(self, usual: int) -> int:
        return usual if self._choice.k is None else self._choice.k

    def _similar(self, texts: Sequence[str]) -> Iterator[Preference]:
        choice, inputs = self._choice, [one.input for one in self._demonstrations]
        all_by_label = [np.array(rows) for rows in self._of_label.values()]
        for text, similarity_D in zip(texts, self._neighbours.measure.compare(texts), strict=True):
            copies = self.copies_of(text)
            if not choice.rank or len(copies) == len(inputs):
                yield Preference(nearest_first(np.arange(len(inputs)), similarity_D), self._k_or(SIMILAR_ROWS))
                continue
            by_label = [np.setdiff1d(rows, copies) for rows in all_by_label] if copies else all_by_label
            neighbours_C = self._neighbours.log_probs(similarity_D, by_label)
            nearest = np.argsort(-neighbours_C, kind="stable")[: choice.max_labels]
            most = self._k_or(ROWS_A_LABEL * choice.max_labels)
            groups = [nearest_first(by_label[c], similarity_D)[: max(most, 1)] for c in nearest]
            nearness = float(similarity_D[np.concatenate(by_label)].max())
            yield Preference(_in_turns(groups), most, neighbours_C, tuple(self.labels[c] for c in nearest), nearness)

    def arranged(self, rows: Sequence[int]) -> list[int]:
        """The order in the prompt. A model follows its last demonstrations most, so the most similar come last.

        Ranking shuffles them: the neighbours' evidence is counted once, apart from the model's.
        """
        if self.way in (FIRST, RANDOM):
            return list(rows)
        if self.way == SIMILAR and not self._choice.rank:
            return list(reversed(rows))
        return sorted(rows, key=lambda row: text_hash(f"{self._choice.seed} {self._demonstrations[row].input}"))


def _room_beside(sample: Example, template: Template, longest: int, answering: Answering) -> int:
    """The tokens that are left for demonstrations."""
    if (room := template.room(sample.input, longest)) >= 0:
        return room
    mend = "Raise --max-prompt-tokens, or shorten it."
    if longest < answering.max_prompt_tokens:
        positions = longest + answering.max_target_tokens
        mend = f"The model has only {positions} positions: shorten it, or lower --max-target-tokens."
    raise CoatError(f"Input {sample.id} needs {longest - room} tokens, more than {longest}, and is never cut. {mend}")


def _shown_lengths(demonstrations: Sequence[Example], template: Template) -> tuple[np.ndarray, UnknownShares]:
    """Each demonstration's tokens, `[D]`, and how much of them the model can't spell."""
    tally, lengths = UnknownTally(template.encoder, template.query_ids("")), []
    for one in demonstrations:
        query_ids, answer_ids = template.query_ids(one.input), template.answer_ids(one.targets[0])
        tally.add(f"{one.input} {one.targets[0]}", query_ids, answer_ids)
        lengths.append(len(query_ids) + len(answer_ids))
    return np.array(lengths, int), tally.shares()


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
    labelled: Neighbours,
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
    demonstrations, weight, texts = labelled.rows, labelled.weighing.model_weight, [one.input for one in inputs]
    chooser = Chooser(demonstrations, choice, hides_copies, labelled)
    by_length = by_length and labelled.weighing.by_length
    if choice.rank:
        _check_labels(chooser)
    lengths_D, unknown = _shown_lengths(demonstrations, template)
    longest = config.longest_prompt(answering.max_prompt_tokens, answering.max_target_tokens)
    if weight == 0:  # The model never reads these prompts, so only the embedder has to spell the inputs.
        for part in labelled.embeddings()[:1]:
            check_texts(part.embedder.model.tokenizer, texts, "The inputs", answering.allow_unknown)
        rooms = [max(template.room(text, longest), 0) for text in texts]
    else:
        unknown.check("The demonstrations", answering.allow_unknown)
        check_texts(template.encoder, texts, "The inputs", answering.allow_unknown)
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
        return length_groups([len(template.target_ids(label)) for label in labels]) if by_length and labels else ()

    needs_neighbours = (
        choice.rank and chooser.way != SIMILAR and choice.k != 0 and len({*groups_of(chooser.labels)}) > 1
    )
    all_neighbours = chooser.neighbours(texts) if needs_neighbours else itertools.repeat(None, len(texts))
    of_names = labelled.name_logits(inputs) if labelled.weighing.names_weight else [None] * len(inputs)
    questions, cut_short, too_few = [], 0, 0
    for sample, room, preference, neighbours, names_C in zip(
        inputs, rooms, chooser.preferences(texts), all_neighbours, of_names, strict=True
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
            if neighbours is not None and names_C is not None:
                neighbours = log_softmax(neighbours + names_C)
            weighed = groups_of(ranked), weight, preference.nearness, labelled.weighing.likings
            question = Question(question.prompt, chooser.labels, ranked, neighbours, *weighed)
        questions.append((shown, question))
    if too_few:
        message = "%d of %d prompts have fewer than %d demonstrations, as there are no more to show."
        logger.warning(message, too_few, len(inputs), choice.k)
    if cut_short and weight != 0:
        message = "%d of %d prompts had room for only some demonstrations within %d tokens."
        logger.warning(message, cut_short, len(inputs), longest)
    return questions
