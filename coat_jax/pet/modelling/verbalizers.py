"""Words for labels: their own names, and those that the labelled rows suggest (Schick, Schmid and Schütze, 2020)."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from coat_jax.errors import CoatError
from coat_jax.pet.modelling.cloze import Cloze
from coat_jax.pet.modelling.language_models import LanguageModel
from coat_jax.pet.modelling.scoring import pattern_scores, vocabulary_scores
from coat_jax.pet.rows import Row
from coat_jax.text.tokenizer import ClozeTokenizer
from coat_jax.text.words import spoken

Words = tuple[tuple[str, ...], ...]

_CANDIDATES, _ROWS_A_LABEL, _FOLDS = 1000, 16, 8
_MOSTLY_KNOWN = 0.75


def named_words(names: Sequence[str], tokenizer: ClozeTokenizer) -> Words | None:
    """None unless the names are words: they differ in more than digits or order, and the model knows most of them."""
    phrases = [spoken(name) for name in names]
    letters = [sorted(word for word in re.findall(r"[^\W\d]+", one.lower()) if len(word) > 1) for one in phrases]
    tokens = [sorted(tokenizer.piece(phrase)) for phrase in phrases]
    for parts in (letters, tokens):
        if not all(parts) or len(set(map(tuple, parts))) < len(names):
            return None
    known = np.mean([len(tokenizer.piece(word)) == 1 for words in letters for word in words])
    if known < _MOSTLY_KNOWN or any(tokenizer.unknown in ids for ids in tokens):
        return None
    return tuple((phrase,) for phrase in phrases)


def centred_accuracy(scores_NC: np.ndarray, labeled: Sequence[Row]) -> float:
    """Of an untrained pattern, without its liking for one of the words, which training soon undoes."""
    return float(np.mean((scores_NC - scores_NC.mean(axis=0)).argmax(axis=1) == [row.label for row in labeled]))


def _some_of_each_label(labeled: Sequence[Row], labels: int) -> list[Row]:
    return [row for label in range(labels) for row in [one for one in labeled if one.label == label][:_ROWS_A_LABEL]]


def best_patterns(model: LanguageModel, clozes: Sequence[Cloze], labeled: Sequence[Row], count: int) -> list[str]:
    """Those that do best untrained, in their own order. Of equals, the earlier is kept."""
    rows = _some_of_each_label(labeled, len(clozes[0].word_ids))
    accuracies_P = np.array([centred_accuracy(pattern_scores(model, cloze, rows), rows) for cloze in clozes])
    return [clozes[i].pair.pattern for i in sorted(np.argsort(-accuracies_P, kind="stable")[:count])]


def _word(tokenizer: ClozeTokenizer, token: int) -> str | None:
    """The token as a task file would have it, if it is a whole word."""
    word = tokenizer.spell(token).lstrip("Ġ▁") if token < tokenizer.size else ""
    return word if len(word) > 1 and word.isalpha() and tokenizer.piece(word) == (token,) else None


def _ranked_tokens(log_probs_NV: np.ndarray, own_N: np.ndarray) -> np.ndarray:
    """The tokens that are likely in a label's rows, by how much likelier they are there than in the other rows."""
    own_V = log_probs_NV[own_N].mean(axis=0) if own_N.any() else log_probs_NV.mean(axis=0)
    others_V = log_probs_NV[~own_N].mean(axis=0) if not own_N.all() else log_probs_NV.mean(axis=0)
    likely_W = np.argsort(-own_V, kind="stable")[:_CANDIDATES]
    return np.asarray(likely_W[np.argsort((others_V - own_V)[likely_W], kind="stable")])


def _word_scores(
    model: LanguageModel, clozes: Sequence[Cloze], labeled: Sequence[Row]
) -> tuple[np.ndarray, np.ndarray]:
    """For some rows of each label: every token's log-probability `[N, V]`, summed over the patterns, and the labels."""
    rows = _some_of_each_label(labeled, len(clozes[0].word_ids))
    log_probs_NV = sum(vocabulary_scores(model, dataclasses.replace(one, one_mask=True), rows) for one in clozes)
    return np.asarray(log_probs_NV), np.array([row.label for row in rows])


def _likely_words(
    tokenizer: ClozeTokenizer, log_probs_NV: np.ndarray, labels_N: np.ndarray, given: Words, count: int
) -> Words:
    """The labels take turns to choose a word that is still free."""
    labels, chosen = range(len(given)), given
    wishes = [iter(_ranked_tokens(log_probs_NV, labels_N == label).tolist()) for label in labels]
    taken = {token for words in given for word in words for token in tokenizer.piece(word)}

    def choose(label: int) -> str:
        for token in wishes[label]:
            if token not in taken and (word := _word(tokenizer, token)):
                taken.add(token)
                return word
        return ""

    for _ in range(count):
        if not all(new := [choose(label) for label in labels]):
            break
        chosen = tuple((*words, word) for words, word in zip(chosen, new, strict=True))
    if not all(chosen):
        raise CoatError("The model knows too few words to give each label one. Write a task file with `verbalizers`.")
    return chosen


def _help(tokenizer: ClozeTokenizer, log_probs_NV: np.ndarray, labels_N: np.ndarray, given: Words, count: int) -> bool:
    """Whether words that were found without a row get more rows right than the `given` ones alone."""
    lead = 0
    for fold in range(_FOLDS):
        out_N = np.arange(len(labels_N)) % _FOLDS == fold
        found = _likely_words(tokenizer, log_probs_NV[~out_N], labels_N[~out_N], given, count)
        for sign, words in ((1, found), (-1, given)):
            tokens = [[token for word in some for token in tokenizer.piece(word)] for some in words]
            scores_NC = np.stack([log_probs_NV[:, some].mean(axis=1) for some in tokens], axis=1)
            best_N = (scores_NC - scores_NC.mean(axis=0)).argmax(axis=1)
            lead += sign * int(np.sum(best_N[out_N] == labels_N[out_N]))
    return lead > 0


def found_words(
    model: LanguageModel, clozes: Sequence[Cloze], labeled: Sequence[Row], given: Words, count: int, check: bool = False
) -> Words:
    """Each label's `given` words and up to `count` more, as many for each. With `check`, only if more of them help."""
    evidence = model.tokenizer, *_word_scores(model, clozes, labeled), given, count
    return given if check and not _help(*evidence) else _likely_words(*evidence)


def with_words_from(labeled: Sequence[Row], model: LanguageModel, cloze: Cloze) -> Cloze:
    """With its task's `found_words` found anew in these rows alone, so that other rows can test it."""
    if not cloze.task.found_words:
        return cloze
    words = found_words(model, [cloze], labeled, cloze.task.given_words(cloze.pair), cloze.task.found_words)
    return dataclasses.replace(cloze, pair=dataclasses.replace(cloze.pair, words=words))
