"""What the config of every family of models has."""

import abc
import dataclasses
from typing import Any, ClassVar

from coat_jax.errors import CoatError
from coat_jax.models.execution import Execution, Heads
from coat_jax.storage.identity import record

_PLAIN = Execution()


@dataclasses.dataclass(frozen=True)
class Lora:
    """The size and the scale of an adapter. `models.lora` explains them."""

    rank: int
    alpha: float

    @property
    def scale(self) -> float:
        return self.alpha / self.rank


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(abc.ABC):
    """A network's sizes, and how to run it. Weights are float32 whatever the `dtype`. Declare a subclass `recorded`."""

    how_to_run: ClassVar[tuple[str, ...]] = ("dtype", "dropout_rate", "lora", "execution")

    model_type: str
    vocab_size: int
    dropout_rate: float = 0.0
    lora: Lora | None = None
    execution: Execution = _PLAIN

    @property
    def dtype(self) -> str:
        return self.execution.dtype

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """The size of a token's state."""

    @property
    @abc.abstractmethod
    def heads(self) -> int:
        """The number of attention heads."""

    @property
    def most_tokens(self) -> int | None:
        """Of a prompt and its target together. None where positions are relative."""
        return None

    @property
    def attention(self) -> Heads | None:
        """What a fused kernel is checked on, for a network that calls `attend`."""
        return None

    def longest_prompt(self, max_prompt_tokens: int, max_target_tokens: int) -> int:
        """The limit on a prompt, lowered to what the model's positions leave beside the longest target."""
        if self.most_tokens is None:
            return max_prompt_tokens
        if self.most_tokens <= max_target_tokens:
            raise CoatError(
                f"The model has {self.most_tokens:,} positions, which leave no room for a prompt beside a target of "
                f"{max_target_tokens:,} tokens. Lower MAX_TARGET_TOKENS."
            )
        return min(max_prompt_tokens, self.most_tokens - max_target_tokens)

    def architecture(self) -> dict[str, Any]:
        """The fields that belong to the weights, without those that only say how to run them."""
        return dict(record(self, without=self.how_to_run))
