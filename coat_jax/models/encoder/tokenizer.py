"""The encoders' tokenizers."""

import functools
import json
from collections.abc import Mapping
from typing import Any, ClassVar

from coat_jax.errors import CoatError
from coat_jax.text.hf_tokenizer import FAST_FILE, SETTINGS_FILES, Frame, TransformersTokenizer
from coat_jax.text.tokenizer import ClozeTokenizer, Ids

_CACHED_TEXTS = 2**18


class EncoderTokenizer(TransformersTokenizer, ClozeTokenizer):
    """Gives Transformers' ids, except that the mask and the tokens that frame a text are plain text within one."""

    title: ClassVar[str]
    # The mask, the unknown token and padding.
    usual_tokens: ClassVar[tuple[str, str, str]]
    unknown: int

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        super().__init__(files, source, config)
        if files.keys() & {*self.vocabulary_files, "merges.txt"} == {"vocab.json"}:
            raise CoatError(f"{source} has a vocab.json but no merges.txt, so its tokenizer isn't whole.")
        fields = ("mask_token", "unk_token", "pad_token")
        self.mask, self.unknown, self._padding = map(self._special_id, fields, self.usual_tokens)
        self.start, self.between, self.prompt_end = self.frame()
        self.pair_between, self.size = self.between, self.backend.get_vocab_size()
        self.special = frozenset({self.mask, self.unknown, self._padding, *self.start, *self.between, *self.prompt_end})
        # First, because a call of `auto` resets how the pipeline treats special tokens.
        self._marks_second_text = any(self.auto("a", "b").get("token_type_ids", ()))
        self._for_text = self._without_own_specials()
        self._byte_level = "ByteLevel" in str(self.backend.pre_tokenizer)
        self._ids = functools.lru_cache(_CACHED_TEXTS)(self._plain_ids)

    def _special_id(self, field: str, usual: str) -> int:
        token = getattr(self.auto, field) or usual
        if (found := self.backend.token_to_id(token)) is None:
            raise CoatError(f"The tokenizer of {self.source} isn't {self.title}'s: it has no {field}, such as {token}.")
        return int(found)

    def _without_own_specials(self) -> Any:
        """A pipeline that spells out special tokens, among which a fine-tune's own, such as `[E1]`, don't count."""
        pipeline, added = self.backend, self.added_tokens.items()
        if not self.auto.split_special_tokens and any(one.special and i not in self.special for i, one in added):
            state = json.loads(pipeline.to_str())
            for token in state["added_tokens"]:
                token["special"] = token["special"] and token["id"] in self.special
            pipeline = type(pipeline).from_str(json.dumps(state))
        pipeline.encode_special_tokens = True
        return pipeline

    def _plain_ids(self, text: str) -> Ids:
        ids = self._for_text.encode(text, add_special_tokens=False).ids
        return tuple(self.unknown if i in self.special else i for i in ids)

    def encode(self, text: str) -> list[int]:
        return list(self._ids(text))

    def piece(self, text: str) -> Ids:
        """To a byte-level vocabulary, a word without a space before it is the middle of another word.

        An added token has no other form than its own, and a space before it would be a second token.
        """
        spaced = self._ids(f" {text}" if self._byte_level and text and not text[0].isspace() else text)
        bare = self._ids(text)
        return bare if len(bare) == 1 and spaced[1:] == bare and bare[0] in self.added_tokens else spaced

    def spell(self, token: int) -> str:
        return str(self.backend.id_to_token(token))


class RobertaTokenizer(EncoderTokenizer):
    title, usual_tokens = "RoBERTa", ("<mask>", "<unk>", "<pad>")
    model_type, usual_classes = "roberta", ("RobertaTokenizer", "XLMRobertaTokenizer")
    vocabulary_files = (FAST_FILE, "vocab.json", "sentencepiece.bpe.model")
    file_names = (*vocabulary_files, "merges.txt", *SETTINGS_FILES)

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        super().__init__(files, source, config)
        if self._padding != config.get("pad_token_id", self._padding):
            raise CoatError(
                f"{source} has pad_token_id {config['pad_token_id']} in its config.json, but its tokenizer's pad_token "
                f"is id {self._padding}. RoBERTa numbers its positions by that id, so they must be the same."
            )
        if self._marks_second_text:
            raise CoatError(
                f"The tokenizer of {source} has token_type_ids among its model_input_names, and its post_processor "
                "gives a second text a type of its own. That isn't supported."
            )

    @functools.cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        if (written := self.file_as_written()) is None:
            return self.fingerprint_of(None)
        written.encode_special_tokens = True
        start, end, mask = map(written.token_to_id, ("<s>", "</s>", "<mask>"))
        usual = self.mask == mask and self.frame() == Frame((start,), (end, end), (end,))
        own = [token.content for i, token in self.added_tokens.items() if i not in self.special]

        def encode(text: str) -> list[int]:
            return list(written.encode(text, add_special_tokens=False).ids)

        return self.fingerprint_of(FAST_FILE if usual and self.agrees_with(encode, own) else None)


class BertTokenizer(EncoderTokenizer):
    """DistilBERT's and ModernBERT's too."""

    title, usual_tokens = "BERT", ("[MASK]", "[UNK]", "[PAD]")
    model_type, usual_classes = "bert", ("BertTokenizer", "DistilBertTokenizer", "PreTrainedTokenizer")
    vocabulary_files = (FAST_FILE, "vocab.txt")
    file_names = (*vocabulary_files, *SETTINGS_FILES)

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        super().__init__(files, source, config)
        self.fingerprint = self.fingerprint_of(None)
        if self._marks_second_text:
            self.second_type_after = self.between[-1]
