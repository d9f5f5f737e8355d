"""A model with its weights, and one that has been found but not yet read."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic

from typing_extensions import TypeVar

from coat_jax.data.prompt import PromptFormat, in_format
from coat_jax.devices.layout import Params
from coat_jax.errors import CoatError
from coat_jax.models.config import Config, Lora
from coat_jax.models.family import Architecture, Family
from coat_jax.models.history import History
from coat_jax.models.tensors import weights_digest
from coat_jax.storage.identity import Identity
from coat_jax.text.tokenizer import ClozeTokenizer, Tokenizer

_Family = TypeVar("_Family", bound=Architecture, default=Family)


@dataclasses.dataclass(frozen=True)
class Model(Generic[_Family]):
    """A network with its float32 weights on the host, its tokenizer and the prompts it was trained on.

    `generation` is its generation config, for an export. What of it changes an answer here is in the family's config.
    Where an adapter was merged, `first_merge` gives the weights by which earlier releases' keys know the model.
    """

    family: _Family
    params: Params = dataclasses.field(repr=False)
    tokenizer: Tokenizer
    prompt_format: PromptFormat
    generation: Mapping[str, Any] = dataclasses.field(default_factory=dict, kw_only=True)
    history: History | None = dataclasses.field(default=None, kw_only=True)
    first_merge: Callable[[], Params] | None = dataclasses.field(default=None, kw_only=True, repr=False)

    @property
    def config(self) -> Config:
        return self.family.config

    def identity(self) -> Identity:
        """Changes with the weights, so that stored results are never taken for another model's."""
        parts = {"architecture": self.config.architecture(), "tokenizer": self.tokenizer.fingerprint}
        return Identity("model", parts | {"weights": self.weights_digest()}, self)

    def weights_digest(self, salt: bytes = b"") -> str:
        return weights_digest(self.params, salt)


@dataclasses.dataclass(frozen=True)
class RunAdapter:
    """A run's adapter, kept apart from its `base`, a Hugging Face model. `read` gives the two in one tree.

    It refuses a base whose weights don't have the `base_checksum`.
    """

    base: str
    lora: Lora
    read: Callable[[], Params]
    base_checksum: int


@dataclasses.dataclass(frozen=True)
class ModelFiles(Generic[_Family]):
    """A model that has been found and checked, but whose weights needn't have been downloaded or read yet.

    `family` is as far as it is known without them, and `hf_config` is its `config.json`, if it has one.
    `plain` says that Transformers finds these very weights under the `name`.
    """

    name: str
    family: _Family
    tokenizer: Tokenizer
    prompt_format: PromptFormat
    read_weights: Callable[[], tuple[_Family, Params]]
    hf_config: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    generation: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    history: History | None = None
    adapter: RunAdapter | None = None
    plain: bool = False
    first_merge: Callable[[], Params] | None = None

    def fitting(self, target_tokens: int) -> Callable[[str], bool]:
        """Tells whether the model has the positions for a prompt and such a target."""
        most = self.family.config.most_tokens
        return lambda prompt: most is None or len(self.tokenizer.encode_prompt(prompt)) + target_tokens <= most

    def load(self) -> Model[_Family]:
        family, params = self.read_weights()
        if self.tokenizer.size > family.config.vocab_size:
            included = ", the mask included" if isinstance(self.tokenizer, ClozeTokenizer) else ""
            raise CoatError(
                f"The tokenizer has {self.tokenizer.size} pieces{included}, but {self.name} has only "
                f"{family.config.vocab_size} embedding rows (its vocab_size). They don't belong together, or added "
                "tokens need `resize_token_embeddings`."
            )
        return Model(
            family,
            params,
            self.tokenizer,
            self.prompt_format,
            generation=self.generation,
            history=self.history,
            first_merge=self.first_merge,
        )


_Model = TypeVar("_Model", Model[Any], ModelFiles[Any])


def with_format(model: _Model, prompt_format: PromptFormat | str | None = None) -> _Model:
    """The model as it is asked in this format, or else in its own."""
    words, tokenizer = in_format(prompt_format or model.prompt_format, model.tokenizer)
    return dataclasses.replace(model, prompt_format=words, tokenizer=tokenizer)
