"""A decoder-only model's tokenizer. A prompt has no end token, and an answer is a space, one line and a line break."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from coat_jax.errors import CoatError
from coat_jax.text.hf_tokenizer import FAST_FILE, SETTINGS_FILES, TransformersTokenizer
from coat_jax.text.tokenizer import Ids, Tokenizer

_LINE_BREAK = re.compile(r"\s*[\r\n]\s*")
# What stands in for the text around a piece while it is encoded.
_LINE_BEFORE, _QUERY_BEFORE, _LINE_AFTER = "a\n", "a:", "I"
_ANSWERS = ("b", "It is.", "1,905", "(é)", "黑豹", "two\nlines", "a space ")


class DecoderTokenizer(TransformersTokenizer):
    """Gives Transformers' ids, except that a special token's spelling in a text, such as `<|endoftext|>`, is text.

    A piece of a prompt is encoded between stand-ins for its neighbours, because its ids may depend on them: Llama 2
    adds a space at a text's start, Qwen joins a full stop to a line break, and GPT-2 joins white space at a text's end.
    """

    model_type, usual_classes = "llama", ("LlamaTokenizer", "Qwen2Tokenizer", "GPT2Tokenizer", "TokenizersBackend")
    vocabulary_files = (FAST_FILE, "vocab.json", "tokenizer.model")
    file_names = (*vocabulary_files, "merges.txt", *SETTINGS_FILES, "chat_template.jinja")

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        super().__init__(files, source, config)
        self.backend.encode_special_tokens = True
        self._config, self.of_model_type = config, config.get("model_type", self.model_type)
        self.fingerprint = f"{self.of_model_type} {self.fingerprint_of(None)}"
        self.size, self.start = self.backend.get_vocab_size(), self.frame().start
        self.end_ids = tuple(config.get("end_ids") or [self.auto.eos_token_id] * (self.auto.eos_token_id is not None))
        # GPT-2 and SmolLM2 call their end token unknown, though they have a token for every byte.
        unknown = getattr(self.backend.model, "unk_token", None)
        self.unknown = self.backend.token_to_id(unknown) if unknown else None
        self._line_before, self._query_before = len(self.encode(_LINE_BEFORE)), len(self.encode(_QUERY_BEFORE))
        self._line_after = len(self.encode_query(_LINE_AFTER))

    def encode(self, text: str) -> list[int]:
        return list(self.backend.encode(text, add_special_tokens=False).ids)

    def earlier_readings(self) -> Iterator[Tokenizer]:
        earlier = DecoderTokenizer(self.files_as_found, self.source, self._config)
        earlier.backend.encode_special_tokens = False
        yield earlier

    def encode_query(self, text: str) -> list[int]:
        return self.encode(_LINE_BEFORE + text)[self._line_before :]

    def encode_answer(self, text: str) -> list[int]:
        return self.encode(f"{_QUERY_BEFORE} {text}\n{_LINE_AFTER}")[self._query_before : -self._line_after]

    def encode_target(self, text: str) -> list[int]:
        return self.encode_answer(_LINE_BREAK.sub(" ", text).strip())

    def opening(self, instruction: str, query: str) -> tuple[list[int], int]:
        first, later = self.encode_prompt(f"{instruction}\n{query}" if instruction else query), self.encode_query(query)
        while first and later and first[-1] == later[-1]:
            del first[-1], later[-1]
        return first, len(later)

    def check_pieces(self, query: str) -> None:
        opening, replaced = self.opening("", query)
        for answer in _ANSWERS:
            pieces = [*self.encode_query(query), *self.encode_answer(answer), *self.encode_query(query)]
            if [*opening, *pieces[replaced:]] != self.encode_prompt(f"{query} {answer}\n{query}"):
                raise CoatError(
                    f"With its tokenizer_class and pre_tokenizer, the tokenizer of {self.source} joins the parts of a "
                    "prompt into one token. Such a model can answer, but choosing demonstrations and training aren't "
                    "supported for it."
                )
        if self.encode_target("b")[-1] not in self.answer_ends:
            raise CoatError(f"The tokenizer of {self.source} has no token for a line break, which ends an answer.")

    @functools.cached_property
    def answer_ends(self) -> Ids:  # type: ignore[override]
        texts = self.backend.decode_batch([[i] for i in range(self.size)], skip_special_tokens=False)
        return (*self.end_ids, *(i for i, text in enumerate(texts) if "\n" in text))

    def decode(self, ids: Iterable[int]) -> str:
        """The text up to the first line break or end token."""
        kept = []
        for i in map(int, ids):
            if i in self.end_ids:
                break
            # Later rows only pad the embedding table.
            if i < self.size:
                kept.append(i)
        return str(self.auto.decode(kept)).partition("\n")[0].strip()
