"""The interface through which selection, training, answering, planning, export and both engines reach a model.

Shape suffixes: B rows, L prompt length, T target length, E embedding.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax
import numpy as np

from coat_jax.devices.buckets import pad_rows, real_mask
from coat_jax.devices.layout import Params, RowFunction, RowLayout
from coat_jax.models.attention import checked
from coat_jax.models.config import Config
from coat_jax.models.execution import Execution
from coat_jax.models.layers import Key
from coat_jax.models.lora import trained
from coat_jax.models.tensors import Places, Tensors
from coat_jax.storage.formats import Json
from coat_jax.text.tokenizer import Tokenizer


class Request(NamedTuple):
    """A framed prompt and its targets. The `prefix` is the part that other requests of a call may share."""

    prefix: np.ndarray
    rest: np.ndarray
    targets: tuple[np.ndarray, ...]

    @classmethod
    def whole(cls, prompt: np.ndarray, *targets: np.ndarray) -> Self:
        return cls(prompt[:0], prompt, targets)

    @property
    def prompt(self) -> np.ndarray:
        return np.concatenate([self.prefix, self.rest])

    @property
    def length(self) -> int:
        return len(self.prefix) + len(self.rest)


class Batch(NamedTuple):
    """Padded rows. Only the masks tell which tokens are real."""

    tokens_BL: Any
    mask_BL: Any
    targets_BT: Any
    target_mask_BT: Any


class RowProgram(NamedTuple):
    """A function that a scorer compiles, with the shapes of its `rows` over all devices.

    `kind` is `score` for a pass over prompts. `length` is the longest prompt that it serves, and `tokens` are the
    prompt tokens that a call holds on one device.
    """

    kind: str
    length: int
    tokens: int
    function: RowFunction
    rows: tuple[Any, ...]


class FamilyScorer(Protocol):
    """Scores without dropout, in shapes that follow from the model, its execution and the memory budget alone."""

    def log_probs(self, params: Params, requests: Sequence[Request]) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Each request's index, and for each of its targets the log-probability of every token.

        The longest come first, and the devices go on with the next ones meanwhile.
        """

    def check_fits(self, prompt_length: int, target_length: int) -> None:
        """Refuses lengths that its memory budget can't hold."""

    def describe(self, prompt_length: int, target_length: int) -> str:
        """How it scores prompts of these lengths on each device, in a few words."""

    def programs(self, prompt_length: int, target_length: int) -> Iterator[RowProgram]:
        """All that it compiles for prompts and targets up to these lengths."""

    def held_bytes(self, prompt_length: int, target_length: int) -> int:
        """The most that a device holds between those programs, beside the weights."""


# From weights and framed prompts to each prompt's index and greedy answer, in any order.
FamilyAnswerer = Callable[[Params, Sequence[np.ndarray]], Iterator[tuple[int, np.ndarray]]]


@dataclasses.dataclass(frozen=True)
class Architecture(abc.ABC):
    """What it takes to load and to export a model. It holds no weights and is hashable, so it can key a program."""

    # How a message names the family, and a model of it.
    title: ClassVar[str]
    example: ClassVar[str]
    config_class: ClassVar[type[Config]]
    tokenizer_class: ClassVar[type[Tokenizer]]

    config: Config

    @classmethod
    @abc.abstractmethod
    def from_config(cls, raw: Mapping[str, Any], source: str) -> Self:
        """As far as Hugging Face's `config.json` tells. Refuses what would be misread."""

    @classmethod
    @abc.abstractmethod
    def from_hugging_face(cls, raw: Mapping[str, Any], tensors: Tensors, source: str) -> tuple[Self, Params]:
        """With the tensors, which may settle what the config leaves open."""

    @abc.abstractmethod
    def to_hugging_face(self, params: Params) -> tuple[Tensors, Json]: ...

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Mapping[str, Any]:
        """Random `params`. Their logical axes, as `params_axes`, let training split them over devices."""

    @property
    def inputs_first(self) -> bool:
        """Whether Hugging Face holds its layers' matrices as `[I, O]`, unlike PyTorch's linear layer."""
        return False

    @property
    def param_shapes(self) -> Params:
        return variable_shapes(self)["params"]

    @property
    def parameter_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.param_shapes))

    @property
    def trained_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(trained(self.param_shapes)))

    def with_config(self, **changes: Any) -> Self:
        return dataclasses.replace(self, config=dataclasses.replace(self.config, **changes))

    def with_execution(self, **changes: Any) -> Self:
        return self.with_config(execution=dataclasses.replace(self.config.execution, **changes))


def variable_shapes(architecture: Architecture) -> Mapping[str, Any]:
    """What `init` gives, as `ShapeDtypeStruct`s; allocates nothing."""
    return _variable_shapes(architecture.with_config(execution=Execution(), dropout_rate=0.0))


@functools.cache
def _variable_shapes(architecture: Architecture) -> Mapping[str, Any]:
    return jax.eval_shape(architecture.init, jax.random.key(0))


class Family(Architecture):
    """A kind of model that writes a target after a prompt."""

    # Whether it reads a prompt from left to right, so that requests can share what it computes for a prefix.
    causal: ClassVar[bool] = False

    @classmethod
    def defaults_for(cls, tokenizer: Tokenizer) -> Json:
        """The fields that an untrained model's config takes from its tokenizer."""
        return {"vocab_size": tokenizer.size}

    @property
    def usual_dropout(self) -> float | None:
        """The rate to train with unless one is given, where that isn't the paper's."""
        return None

    def places(self) -> Places:
        """Where Transformers' tensors are in the tree. They give an adapter's matrices their names in PEFT."""
        return {}

    def ending_at(self, tokenizer: Tokenizer) -> Self:
        """Set to stop writing where this tokenizer's answers end."""
        return self

    def for_answers(self, tokenizer: Tokenizer, penalties: bool = False) -> Self:
        """Set to write few-shot answers, with the `penalties` of its generation config only on request."""
        family, rules = self.ending_at(tokenizer), getattr(self.config, "decoding", None)
        return family if penalties or not rules else family.with_config(decoding=rules.without_penalties())

    def _running(self, execution: Execution, dropout_rate: float) -> Self:
        """A fused kernel must first agree with plain attention on this machine, unless it is only being planned."""
        if self.config.attention and execution.platform == jax.default_backend():
            execution = checked(execution, self.config.attention)
        return self.with_config(execution=execution, dropout_rate=dropout_rate)

    def for_training(self, platform: str, dtype: str, dropout_rate: float, remat: bool | None = None) -> Self:
        """Set to train as fast as it can on this platform. `dtype` may be "auto"."""
        return self._running(Execution.fastest(platform, dtype, self.config.width, True, remat), dropout_rate)

    def for_inference(self, platform: str, dtype: str | None = None) -> Self:
        """Set to run as fast as it can without gradients. `dtype` may be "auto", and None keeps the config's."""
        execution = Execution.fastest(platform, dtype or self.config.dtype, self.config.width)
        return self._running(dataclasses.replace(execution, scores_little=self.config.execution.scores_little), 0.0)

    def shallow(self) -> Self:
        """With the same sizes and only two layers, so that it compiles fast."""
        return self

    def step_lengths(self, prompt_length: int, target_length: int) -> tuple[int, int]:
        """The lengths that `batch` pads a prompt and its target to."""
        return self.config.execution.step_lengths(prompt_length, target_length)

    def batch(self, requests: Sequence[Request], rows: int) -> Batch:
        """The prompts with their first targets, in one of a few shapes."""
        prompts, targets = [one.prompt for one in requests], [one.targets[0] for one in requests]
        long, short = self.step_lengths(max(map(len, prompts)), max(map(len, targets)))
        prompts_BL, targets_BT = pad_rows(prompts, rows, long), pad_rows(targets, rows, short)
        return Batch(prompts_BL, real_mask(prompts, rows, long), targets_BT, real_mask(targets, rows, short))

    @abc.abstractmethod
    def log_probs(self, params: Params, batch: Batch, key: Key = None) -> jax.Array:
        """Of each token of the targets, `[B, T]`."""

    def log_probs_at(self, params: Params, tokens_BL: jax.Array, places_BT: jax.Array, key: Key = None) -> jax.Array:
        """Of the tokens at these places, each after all before it, `[B, T]`. Only a `causal` family needs it."""
        raise NotImplementedError

    @abc.abstractmethod
    def states(self, params: Params, tokens_BL: jax.Array, mask_BL: jax.Array) -> jax.Array:
        """The prompts' last states `[B, L, E]`, to embed them by."""

    @abc.abstractmethod
    def greedy(self, params: Params, tokens_BL: jax.Array, mask_BL: jax.Array, max_tokens: int) -> Batch:
        """The prompts with their answers as targets, in one program."""

    @abc.abstractmethod
    def scorer(self, layout: RowLayout, memory_mb: int) -> FamilyScorer: ...

    @abc.abstractmethod
    def answerer(self, layout: RowLayout, max_tokens: int, batch_size: int) -> FamilyAnswerer: ...

    @abc.abstractmethod
    def flops(self, prompt_tokens: float, target_tokens: float) -> float:
        """Of a forward pass: two for each multiply-add of the matrix products on real tokens."""
