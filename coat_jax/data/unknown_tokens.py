"""What a model's vocabulary can't spell of a user's texts, and which targets it could never write."""

import collections
import logging
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from coat_jax.errors import CoatError
from coat_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

WARN_UNKNOWN, REFUSE_UNKNOWN = 0.005, 0.10
_TEXTS_SEARCHED_FOR_WORDS = 200
# Each completes "3 references" or "3 targets".
FAULTS = {
    "unknown_tokens": "have tokens that the model doesn't know, so it can't write them",
    "too_long": "are longer than --max-target-tokens",
    "changed_by_tokenizer": "are changed by the model's tokenizer, so it can't write them",
}


class UnknownShares(NamedTuple):
    """Of all tokens and of the targets' alone, with some of the words that have them."""

    overall: float
    of_targets: float
    words: Sequence[str]

    def check(self, description: str, allow_unknown: bool) -> None:
        # Targets are judged apart too: beside long inputs, labels that are all unknown would go unnoticed.
        share, part = max((self.overall, "tokens"), (self.of_targets, "targets' tokens"))
        if share <= WARN_UNKNOWN:
            return
        problem = (
            f"{description}: {share:.2%} of the {part} are unknown to the model, as in {', '.join(self.words)}. It can "
            "neither read nor write those. Use a model whose vocabulary covers the language, such as google/mt5-large"
        )
        if share > REFUSE_UNKNOWN and not allow_unknown:
            raise CoatError(f"{problem}, or pass --allow-unknown, which is `ALLOW_UNKNOWN` in gin.")
        logger.warning("%s.", problem)


class UnknownTally:
    """Counts within the rows' own text. `frame_ids` are those of the words around an input."""

    def __init__(self, tokenizer: Tokenizer, frame_ids: Sequence[int] = ()) -> None:
        self._tokenizer, self._frame_ids = tokenizer, frame_ids
        self._texts = self._count = self._total = self._in_targets = self._target_total = 0
        self._words: collections.Counter[str] = collections.Counter()

    def add(self, text: str, query_ids: Sequence[int], target_ids: Sequence[int] = ()) -> None:
        unknown_in = self._tokenizer.count_unknown
        found = unknown_in(query_ids) - unknown_in(self._frame_ids) + unknown_in(target_ids)
        self._count += found
        self._total += len(query_ids) - len(self._frame_ids) + len(target_ids)
        self._in_targets += unknown_in(target_ids)
        self._target_total += len(target_ids)
        if found and self._texts < _TEXTS_SEARCHED_FOR_WORDS:
            self._texts += 1
            self._words.update(_unspelt_words(self._tokenizer, text))

    def shares(self) -> UnknownShares:
        words = [word[:20] for word, _ in self._words.most_common(3)]
        return UnknownShares(self._count / max(self._total, 1), self._in_targets / max(self._target_total, 1), words)


def _unspelt_words(tokenizer: Tokenizer, text: str) -> list[str]:
    return [word for word in text.split() if tokenizer.count_unknown(tokenizer.encode(word))]


def is_unreadable(tokenizer: Tokenizer, text: str) -> bool:
    """Whether most of a text is in words that have an unknown token. One emoji, or the ë of a name, is too little."""
    unspelt = "".join(_unspelt_words(tokenizer, text))
    unknown_characters = sum(bool(tokenizer.count_unknown(tokenizer.encode(one))) for one in unspelt[:200])
    return unknown_characters > 1 and 2 * len(unspelt) > sum(map(len, text.split()))


def check_texts(tokenizer: Tokenizer, texts: Sequence[str], description: str, allow_unknown: bool) -> None:
    """For texts to answer. They may be few and short, so they are refused only if many are unreadable."""
    tally, unreadable = UnknownTally(tokenizer), 0
    for text in texts:
        tally.add(text, ids := tokenizer.encode(text))
        unreadable += bool(tokenizer.count_unknown(ids)) and is_unreadable(tokenizer, text)
    tally.shares().check(description, allow_unknown or unreadable <= REFUSE_UNKNOWN * len(texts))


def _same_words(written: str, target: str) -> bool:
    return unicodedata.normalize("NFC", written).split() == unicodedata.normalize("NFC", target).split()


def fault_of(
    target: str, tokenizer: Tokenizer, max_target_tokens: int, counts_as: Callable[[str, str], bool] = _same_words
) -> str | None:
    """The first of the `FAULTS` that the target has. `counts_as` says whether what is written passes for it."""
    ids = tokenizer.encode_target(target)
    if tokenizer.count_unknown(ids):
        return "unknown_tokens"
    if len(ids) - len(tokenizer.target_end) > max_target_tokens:
        return "too_long"
    written = tokenizer.decode(ids)
    return None if written == target or counts_as(written, target) else "changed_by_tokenizer"
