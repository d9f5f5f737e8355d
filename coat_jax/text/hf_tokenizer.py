"""Calls into Transformers, which is imported only when a model is opened, and a tokenizer's files as it reads them."""

import contextlib
import hashlib
import importlib
import json
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from coat_jax.errors import CoatError
from coat_jax.storage.formats import json_object
from coat_jax.storage.identity import json_key
from coat_jax.text.tokenizer import Ids, Tokenizer

_modules_without_pytorch: dict[str, ModuleType] = {}
FAST_FILE, SETTINGS_FILE = "tokenizer.json", "tokenizer_config.json"
SETTINGS_FILES = (SETTINGS_FILE, "special_tokens_map.json", "added_tokens.json")

# Transformers 5 has dropped this other name of a class, and reads such a folder only if it has a `tokenizer.json`.
_RENAMED = {"MT5Tokenizer": "T5Tokenizer"}
# It shows how a tokenizer treats case, accents, ligatures, digits, punctuation and white space.
_PROBE = "The Café's ﬁrst ２ rooms (No. 1,905) aren't free:\nask  Zoë-Ann or émile!"


@contextlib.contextmanager
def _without_pytorch() -> Iterator[ModuleType]:
    """Transformers imports PyTorch wherever it finds it, which takes seconds, and it looks only once.

    So the copy that found none is kept out of `sys.modules`, and a program that imports it gets a whole one.
    """
    sys.modules.update(_modules_without_pytorch, torch=None)  # type: ignore[call-overload]
    try:
        transformers = importlib.import_module("transformers")
        transformers.logging.disable_default_handler()
        yield transformers
    finally:
        del sys.modules["torch"]
        for name in [name for name in sys.modules if name.partition(".")[0] == "transformers"]:
            _modules_without_pytorch[name] = sys.modules.pop(name)


@contextlib.contextmanager
def quiet_transformers() -> Iterator[ModuleType]:
    """Transformers, without its advice on PyTorch and on sampling, which doesn't apply here."""
    earlier = logging.root.manager.disable
    logging.disable(max(earlier, logging.WARNING))
    try:
        if sys.modules.keys() & {"torch", "transformers"}:
            yield importlib.import_module("transformers")
        else:
            with _without_pytorch() as transformers:
                yield transformers
    finally:
        logging.disable(earlier)


@contextlib.contextmanager
def transformers_reading(what: str, mend: str = "") -> Iterator[ModuleType]:
    """Turns Transformers' refusal of a file into one message."""
    with quiet_transformers() as transformers:
        try:
            yield transformers
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # Its checks and those of `tokenizers` share no narrower class.
            reason = " ".join(str(error).split())[:300].rstrip(".")
            raise CoatError(f"Transformers can't read {what}: {reason}. {mend}".strip()) from error


class Frame(NamedTuple):
    """The special ids before a text, between the two of a pair, and at the end."""

    start: Ids
    between: Ids
    end: Ids


class TransformersTokenizer(Tokenizer):
    """`auto` is what `AutoTokenizer` makes of the files, and `backend` its pipeline, which neither pads nor cuts."""

    # The model type of files that come without a config, and the classes that such models usually name.
    model_type: ClassVar[str]
    usual_classes: ClassVar[tuple[str, ...]]
    vocabulary_files: ClassVar[tuple[str, ...]]

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        self.files_as_found, files = files, {**files}
        parsed = {name: json_object(files[name], f"The {name} of {source}") for name in SETTINGS_FILES if name in files}
        settings = parsed.get(SETTINGS_FILE, {})
        named = settings.get("tokenizer_class") or config.get("tokenizer_class")
        if FAST_FILE not in files:
            named = _RENAMED.get(str(named).removesuffix("Fast"), named)
        if named != settings.get("tokenizer_class"):
            # A run folder and an export keep these files, but write a config of their own.
            files[SETTINGS_FILE] = json.dumps(settings | {"tokenizer_class": named}, indent=2).encode()
        super().__init__(files)
        self.source = source
        needed = " or ".join(self.vocabulary_files)
        unsupported = f"{source} has the tokenizer_class {named}, which isn't supported. Use a model with {needed}."
        if not files.keys() & self.vocabulary_files:
            unusual = named and str(named).removesuffix("Fast") not in self.usual_classes
            raise CoatError(unsupported if unusual else f"{source} has no tokenizer: it needs {needed}.")
        if "fast_tokenizer_files" in settings:
            raise CoatError(
                f"{source} has fast_tokenizer_files in its {SETTINGS_FILE}, which isn't supported. "
                f"Remove the field, and call the file that you want {FAST_FILE}."
            )
        self.auto = _auto_tokenizer(files, config.get("model_type", self.model_type), source)
        if not hasattr(self.auto, "backend_tokenizer"):
            raise CoatError(unsupported)
        self.backend = self.auto.backend_tokenizer
        self.backend.no_padding()
        self.backend.no_truncation()
        if getattr(self.backend.model, "dropout", None):
            raise CoatError(f"{source} has dropout in its {FAST_FILE}, so its ids are random. Set that to null.")

    @property
    def added_tokens(self) -> dict[int, Any]:
        """The `AddedToken`s by their ids, the special ones included."""
        return dict(self.backend.get_added_tokens_decoder())

    def frame(self) -> Frame:
        single, pair = self.backend.encode(_PROBE), self.backend.encode(_PROBE, _PROBE)
        length = single.sequence_ids.count(0)
        first, second = single.sequence_ids.index(0), pair.sequence_ids.index(1)
        between = pair.ids[pair.sequence_ids.index(0) + length : second]
        return Frame(tuple(single.ids[:first]), tuple(between), tuple(single.ids[first + length :]))

    def agrees_with(self, encode: Callable[[str], Sequence[int]], tokens: Sequence[str] = ()) -> bool:
        """Whether `encode` gives this tokenizer's ids for a varied text, and for these tokens in and between words."""
        texts = [_PROBE, *(f"{token} a {token} b{token}c {token.lower()} {token.upper()}" for token in tokens)]
        return all(list(encode(text)) == self.encode(text) for text in texts)

    def fingerprint_of(self, deciding_file: str | None) -> str:
        """The hash of the file that alone gives these ids, if one does. Stored keys hold that, so never change it."""
        return hashlib.sha256(self.files[deciding_file]).hexdigest() if deciding_file else json_key(self.files)

    def file_as_written(self) -> Any | None:
        """The pipeline that `tokenizer.json` spells out, if it has these tokens. Transformers builds its own."""
        import tokenizers

        if FAST_FILE not in self.files:
            return None
        written = tokenizers.Tokenizer.from_buffer(self.files[FAST_FILE])
        written.no_padding()
        written.no_truncation()
        return written if written.get_vocab().items() <= self.backend.get_vocab().items() else None


def _auto_tokenizer(files: Mapping[str, bytes], model_type: str, source: str) -> Any:
    """Transformers reads only folders on this machine, and the files may come from a bucket."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        mend = f"One of {', '.join(files)} is damaged, or they don't suit its tokenizer_class."
        with transformers_reading(f"the tokenizer of {source}", mend) as transformers:
            config = transformers.AutoConfig.for_model(model_type)
            return transformers.AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
