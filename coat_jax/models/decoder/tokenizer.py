"""A decoder-only model's tokenizer. A prompt has no end token, and an answer is a space, one line and a line break."""

import copy
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from coat_jax.errors import CoatError
from coat_jax.text.hf_tokenizer import FAST_FILE, SETTINGS_FILES, TransformersTokenizer, quiet_transformers
from coat_jax.text.tokenizer import Ids, Tokenizer, on_one_line
from coat_jax.text.turns import BREAK, Message, Turns, as_text

# What stands in for the text around a piece while it is encoded.
_LINE_BEFORE, _QUERY_BEFORE, _LINE_AFTER = "a\n", "a:", "I"
_ANSWERS = ("b", "It is.", "1,905", "(é)", "黑豹", "two\nlines", "a space ")


def _without_shared_end(first: list[int], later: list[int]) -> tuple[list[int], int]:
    """From a query's ids as the first of a prompt and as a later one, to what `Tokenizer.opening` gives."""
    while first and later and first[-1] == later[-1]:
        del first[-1], later[-1]
    return first, len(later)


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
        return self.encode_answer(on_one_line(text))

    def target_text(self, text: str) -> str:
        return f" {on_one_line(text)}\n"

    @property
    def special_tokens(self) -> list[str]:
        return [token.content for token in self.added_tokens.values() if token.special]

    @property
    def has_turns(self) -> bool:
        return bool(self.auto.chat_template)

    def chat_turns(self) -> Turns:
        if not self.has_turns:
            raise CoatError(f"{self.source} has no chat template. Use --prompt-format paper.")

        def render(messages: list[Message]) -> str:
            # A model that can think first is told not to, as a demonstration shows no thoughts.
            options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
            with quiet_transformers():
                return str(self.auto.apply_chat_template(messages, **options))

        return Turns.of(render, self.special_tokens, self.source)

    def in_turns(self, turns: Turns | None) -> Tokenizer:
        return ChatTokenizer(self, turns) if turns else self

    def opening(self, instruction: str, query: str) -> tuple[list[int], int]:
        return _without_shared_end(
            self.encode_prompt(f"{instruction}\n{query}" if instruction else query), self.encode_query(query)
        )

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

    def text_before(self, ends: Ids, ids: Iterable[int]) -> str:
        kept = itertools.takewhile(lambda i: i not in ends, map(int, ids))
        # Later rows only pad the embedding table.
        return str(self.auto.decode([i for i in kept if i < self.size]))

    def decode(self, ids: Iterable[int]) -> str:
        """The text up to the first line break or end token."""
        return self.text_before(self.end_ids, ids).partition("\n")[0].strip()


class ChatTokenizer(Tokenizer):
    """For prompts in a chat template's turns, whose texts spell their own control tokens.

    An answer may have several lines, and ends with its turn. Every piece is encoded after the end of a turn.
    """

    def __init__(self, plain: DecoderTokenizer, turns: Turns) -> None:
        self._plain, self._turns, self._with_controls = plain, turns, copy.deepcopy(plain.backend)
        self._with_controls.encode_special_tokens = False
        self._other_specials = [token for token in plain.special_tokens if token not in turns.controls]
        self.files, self.fingerprint = plain.files, plain.fingerprint
        self.size, self.unknown = plain.size, plain.unknown
        self._asked = turns.query("a")
        self.prompt_end = tuple(self._after(self._asked, turns.asking))
        self.answer_ends = (self.encode_answer("a")[-1], *plain.end_ids)

    has_turns = True

    def chat_turns(self) -> Turns:
        return self._turns

    def without_start(self, prompt: str) -> str:
        return prompt.removeprefix("".join(map(self._with_controls.id_to_token, self._plain.start)))

    def in_turns(self, turns: Turns | None) -> Tokenizer:
        return self if turns == self._turns else self._plain.in_turns(turns)

    def encode(self, text: str) -> list[int]:
        return self._plain.encode(text)

    def encode_prompt(self, text: str) -> list[int]:
        parts = as_text(text, self._other_specials).split(BREAK)
        return [i for part in parts for i in self._with_controls.encode(part, add_special_tokens=False).ids]

    def _after(self, before: str, text: str) -> list[int]:
        return self.encode_prompt(before + text)[len(self.encode_prompt(before)) :]

    def encode_query(self, text: str) -> list[int]:
        return self._after(self._turns.end, text)

    def encode_answer(self, text: str) -> list[int]:
        return self._after(self._asked, self._turns.answer(text))

    def target_text(self, text: str) -> str:
        return self._turns.answer(text)

    def _refusal(self) -> CoatError:
        return CoatError(
            f"The chat template of {self._plain.source} can't be split into turns, as its tokenizer joins them into "
            "one token. The model can answer in it, but picking and training need --prompt-format paper."
        )

    def opening(self, instruction: str, query: str) -> tuple[list[int], int]:
        turns = self._turns

        def before(text: str) -> tuple[list[int], int]:
            first = turns.prompt([], text, instruction).removesuffix(turns.asking)
            return _without_shared_end(self.encode_prompt(first), self.encode_query(turns.query(text)))

        if before("a") != before("Who"):
            raise self._refusal()
        return before("a")

    def check_pieces(self, query: str) -> None:
        opening, replaced = self.opening("", query)
        for text in _ANSWERS:
            asked = self.encode_query(self._turns.query(text))
            pieces = [*asked, *self.encode_answer(text), *asked, *self.prompt_end]
            if [*opening, *pieces[replaced:]] != self.encode_prompt(self._turns.prompt([(text, text)], text)):
                raise self._refusal()

    def decode(self, ids: Iterable[int]) -> str:
        return self._plain.text_before(self.answer_ends, ids).strip()
