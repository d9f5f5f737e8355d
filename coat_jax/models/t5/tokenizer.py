"""T5's tokenizers, from a `spiece.model` or a `tokenizer.json`."""

import functools
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from coat_jax.errors import CoatError
from coat_jax.text.hf_tokenizer import FAST_FILE, SETTINGS_FILES, TransformersTokenizer
from coat_jax.text.tokenizer import ClozeTokenizer, Tokenizer

PAD, EOS, UNKNOWN = 0, 1, 2

_PIECES_FILE = "spiece.model"
_SENTINEL = re.compile(r"▁?<extra_id_\d+>")
_SENTINELS = 100
_CACHED_WORDS = 2**19


class T5Tokenizer(TransformersTokenizer):
    """Gives Transformers' ids, but for two cases.

    A literal `</s>`, `<pad>` or `<extra_id_0>` in a text is no control token. And a lone `spiece.model` that isn't a
    unigram model is left to SentencePiece: Transformers would take its ranks for probabilities.
    """

    model_type, usual_classes = "t5", ("T5Tokenizer", "MT5Tokenizer")
    vocabulary_files = (_PIECES_FILE, FAST_FILE)
    file_names = (*vocabulary_files, *SETTINGS_FILES)
    unknown, prompt_end, target_end = UNKNOWN, (EOS,), (EOS,)

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        pieces = _sentencepiece(files[_PIECES_FILE], source) if _PIECES_FILE in files else None
        super().__init__(files, source, config)
        self._check_special_ids()
        self._config = config
        self._sentinel_ids = frozenset(
            i for i, token in self.added_tokens.items() if _SENTINEL.fullmatch(token.content)
        )
        self._sentinel_ids |= {self.backend.token_to_id(f"▁<extra_id_{n}>") for n in range(_SENTINELS)} - {None}
        # Only where no token spans words does a text have the ids of its words, which a cache can then hold.
        self._by_word = type(self.auto).__name__ == "T5Tokenizer" and not self._spaced_tokens()
        self._word_ids = functools.lru_cache(_CACHED_WORDS)(self._ids)
        self.size = self._ids_in_use = self.backend.get_vocab_size()
        # SentencePiece, where the other files add only sentinels to its own.
        self._pieces: Any = None
        self._only_pieces = False
        if pieces is not None and self._has_just(pieces):
            self._only_pieces = FAST_FILE not in files and not _is_unigram(files[_PIECES_FILE])
            if self._only_pieces or self.agrees_with(lambda text: _word_by_word(pieces, text)):
                self._pieces, self.size = pieces, len(pieces)
        if self._only_pieces:
            self.export_warning = (
                f"The {_PIECES_FILE} isn't a unigram model, so Transformers' T5Tokenizer splits some words otherwise "
                "than SentencePiece does here. Encode this model's prompts with SentencePiece."
            )
        # Transformers adds a hundred sentinels unless told otherwise, even to a model that has no rows for them.
        if self._ids_in_use > config.get("vocab_size", self._ids_in_use):
            self._ids_in_use = self.size = self._size_without_last_sentinels()

    def _check_special_ids(self) -> None:
        whose = f"The tokenizer of {self.source} isn't T5's"
        if (specials := [self.backend.id_to_token(i) for i in (PAD, EOS, UNKNOWN)]) != ["<pad>", "</s>", "<unk>"]:
            raise CoatError(f"{whose}: ids 0 to 2 are {specials}, not <pad>, </s>, <unk>.")
        if self.auto.eos_token_id not in (EOS, None):
            raise CoatError(f"{whose}: its eos_token is {self.auto.eos_token!r}, not </s>.")
        if (frame := self.frame()).start or frame.end != (EOS,):
            raise CoatError(
                f"{whose}: with its tokenizer_class and post_processor, a text gets the ids {list(frame.start)} before "
                f"it and {list(frame.end)} after it, not just </s> after it."
            )

    def _spaced_tokens(self) -> list[str]:
        normalizer = self.backend.normalizer

        def matched(token: Any) -> str:
            return str(normalizer.normalize_str(token.content) if normalizer and token.normalized else token.content)

        return [token.content for token in self.added_tokens.values() if re.search(r"\s", matched(token))]

    def _own_tokens(self) -> list[str]:
        """The added tokens that not every T5 has."""
        added = self.added_tokens.items()
        return [token.content for i, token in added if i > UNKNOWN and not _SENTINEL.fullmatch(token.content)]

    def _size_without_last_sentinels(self) -> int:
        size = self._ids_in_use
        while size > (len(self._pieces) if self._pieces else 0) and _SENTINEL.fullmatch(self.spell(size - 1)):
            size -= 1
        return size

    def _has_just(self, pieces: Any) -> bool:
        later = map(self.spell, range(len(pieces), self.size))
        if self._own_tokens() or not all(map(_SENTINEL.fullmatch, later)):
            return False
        if FAST_FILE not in self.files:
            return True
        if type(self.backend.model).__name__ != "Unigram" or not _is_unigram(self.files[_PIECES_FILE]):
            return False
        ids = list(range(len(pieces)))
        vocabulary = json.loads(self.files[FAST_FILE])["model"]["vocab"][: len(pieces)]
        same_pieces = [piece for piece, _ in vocabulary] == pieces.id_to_piece(ids)
        return same_pieces and np.allclose([score for _, score in vocabulary], pieces.get_score(ids))

    @functools.cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        if self._pieces:
            return self.fingerprint_of(_PIECES_FILE)
        if _PIECES_FILE in self.files or (written := self.file_as_written()) is None:
            return self.fingerprint_of(None)

        def encode(text: str) -> list[int]:
            return [i for word in text.split() for i in written.encode(word, add_special_tokens=False).ids]

        return self.fingerprint_of(FAST_FILE if self.agrees_with(encode, self._own_tokens()) else None)

    def earlier_readings(self) -> Iterator[Tokenizer]:
        """The second is SentencePiece's own, which breaks a tie otherwise, as in a long run of one character."""
        yield self._with_sentinels(self._config)
        if self._pieces and not self._only_pieces:
            earlier = self._with_sentinels({})
            earlier._only_pieces, earlier.fingerprint = True, f"SentencePiece {self.fingerprint}"
            yield earlier

    def _with_sentinels(self, config: Mapping[str, Any]) -> "T5Tokenizer":
        earlier = T5Tokenizer(self.files_as_found, self.source, config)
        earlier._sentinel_ids = frozenset()
        earlier._word_ids.cache_clear()
        return earlier

    def spell(self, token: int) -> str:
        return str(self.backend.id_to_token(token))

    def _is_reserved(self, token: int) -> bool:
        """Whether no text may give this id."""
        return token < UNKNOWN or token >= self._ids_in_use

    def _ids(self, text: str) -> list[int]:
        ids = self.backend.encode(text, add_special_tokens=False).ids
        has_control = any(map(self._is_reserved, ids)) or not self._sentinel_ids.isdisjoint(ids)
        if self._pieces and (self._only_pieces or has_control):
            ids = _word_by_word(self._pieces, text)
        return [UNKNOWN if self._is_reserved(i) else i for token in ids for i in self._spelt_out(token)]

    def _spelt_out(self, token: int) -> list[int]:
        """A sentinel may be a piece of the vocabulary itself, but neither half of its spelling is."""
        if token not in self._sentinel_ids:
            return [token]
        return [piece.id for half in (self.spell(token)[:-1], ">") for piece in self.backend.model.tokenize(half)]

    def encode(self, text: str) -> list[int]:
        if not self._by_word:
            return self._ids(text)
        # What other white space does is up to the normalizer, which drops some of it and so joins two words.
        return [i for word in text.split(" ") for i in self._word_ids(word)]

    def check_pieces(self, query: str) -> None:
        pieces = [*self.encode(query), *self.encode_answer("b"), *self.encode(query)]
        if pieces != self.encode(f"{query} b\n{query}"):
            blank = [token for token in self._spaced_tokens() if not token.strip()]
            cause = f"the added token {blank[0]!r}" if blank else "its tokenizer_class and pre_tokenizer"
            raise CoatError(
                f"With {cause}, the tokenizer of {self.source} gives ids to the white space between the parts of a "
                "prompt. Such a model can answer, but choosing demonstrations and training aren't supported for it."
            )

    def decode(self, ids: Iterable[int]) -> str:
        """The text up to the first EOS. Sentinels and added tokens stay visible, and unknown tokens are dropped."""
        kept = []
        for i in ids:
            if i == EOS:
                break
            # Later rows only pad the embedding table.
            if UNKNOWN < i < (self.size if self._only_pieces else self._ids_in_use):
                kept.append(int(i))
        if self._only_pieces:
            return str(self._pieces.decode(kept)).strip()
        return str(self.auto.decode(kept)).strip()


class T5ClozeTokenizer(T5Tokenizer, ClozeTokenizer):
    """It counts the sentinels among its pieces."""

    between, pair_between = (), (EOS,)

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        super().__init__(files, source, config)
        # mT5's own sentinels start with a space.
        space = "" if self.backend.token_to_id("▁<extra_id_0>") is None else "▁"
        found = [self.backend.token_to_id(f"{space}<extra_id_{n}>") for n in range(_SENTINELS)]
        self.sentinels = tuple(i for i in found if i is not None)
        if not self.sentinels:
            raise CoatError(f"The tokenizer of {source} has no sentinel, such as <extra_id_0>, to serve as the mask.")
        self.mask, self.special = self.sentinels[0], frozenset({PAD, EOS, UNKNOWN, *self.sentinels})
        self._ids_in_use = self.size = max(self.size, max(self.sentinels) + 1)
        self._word_ids.cache_clear()


def _sentencepiece(content: bytes, source: str) -> Any:
    import sentencepiece

    pieces = sentencepiece.SentencePieceProcessor()
    try:
        pieces.load_from_serialized_proto(content)
    except (RuntimeError, OSError) as error:
        raise CoatError(f"The {_PIECES_FILE} of {source} is damaged: {error}") from error
    return pieces


def _is_unigram(content: bytes) -> bool:
    from sentencepiece import sentencepiece_model_pb2

    training = sentencepiece_model_pb2.ModelProto.FromString(content).trainer_spec  # type: ignore[attr-defined]
    return bool(training.model_type == training.UNIGRAM)


def _word_by_word(pieces: Any, text: str) -> list[int]:
    return [i for word in text.split() for i in pieces.encode(word)]


def word_tokenizer(texts: Iterator[str], most_words: int) -> Tokenizer:
    """A new vocabulary of the texts' whole words."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts,
        model_writer=model,
        model_type="word",
        vocab_size=most_words,
        hard_vocab_limit=False,
        character_coverage=1.0,
        pad_id=PAD,
        eos_id=EOS,
        unk_id=UNKNOWN,
        bos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return T5Tokenizer({_PIECES_FILE: model.getvalue()})
