"""The settings of a recipe that decide its memory and time. Unlike a recipe, they need no library to hold them."""

import dataclasses

from coat_jax.data.limits import DEFAULT_SCORER_MEMORY_MB
from coat_jax.models.config import Lora
from coat_jax.models.family import Family
from coat_jax.selection.rules import Rules
from coat_jax.training.objective import Batching


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload:
    rules: Rules = dataclasses.field(default_factory=Rules)
    audit_period: int = 25
    audit_episodes: int = 4
    batch_size: int = 30
    dropout_rate: float = 0.1
    lora_rank: int | None = None
    lora_alpha: float | None = None
    dtype: str = "auto"
    remat: bool | None = None
    microbatch_size: int | None = None
    microbatch_tokens: int | None = None
    scorer_memory_mb: int = DEFAULT_SCORER_MEMORY_MB
    num_partitions: int = 1
    split_weights_over_data: bool | None = None

    @property
    def lora(self) -> Lora | None:
        return Lora(self.lora_rank, self.lora_alpha or 2 * self.lora_rank) if self.lora_rank else None

    def for_training(self, family: Family, platform: str) -> Family:
        return family.with_config(lora=self.lora).for_training(platform, self.dtype, self.dropout_rate, self.remat)

    def step_tokens(self, family: Family) -> int:
        return self.microbatch_tokens or family.config.execution.step_tokens(family.config.width)

    def batching(self, family: Family, shards: int) -> Batching:
        """A microbatch holds a budget of tokens, unless its rows are set. A CPU would pay for every weightless row."""
        if self.microbatch_size:
            return Batching.fixed(shards, self.microbatch_size)
        execution, tokens, whole_batch = (
            family.config.execution,
            self.step_tokens(family),
            -(-self.batch_size // shards),
        )

        def rows_at(prompt_length: int, target_length: int) -> int:
            return min(execution.step_rows(tokens, *family.step_lengths(prompt_length, target_length)), whole_batch)

        return Batching(shards, rows_at, fills=not execution.fine_padding)

    def memory_setting(self, family: Family) -> str:
        """The setting to lower when the gradient step doesn't fit."""
        if self.microbatch_size:
            return f"MICROBATCH_SIZE, now {self.microbatch_size}" if self.microbatch_size > 1 else "MAX_PROMPT_TOKENS"
        tokens = self.step_tokens(family)
        if tokens > self.rules.max_prompt_tokens:
            return f"MICROBATCH_TOKENS, now {tokens}"
        return f"MAX_PROMPT_TOKENS, and MICROBATCH_TOKENS, now {tokens}"
