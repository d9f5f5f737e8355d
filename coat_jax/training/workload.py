"""The settings that decide a run's memory and time, and those of its optimiser. They need no library to hold them."""

import dataclasses
from typing import TYPE_CHECKING

from coat_jax.data.limits import DEFAULT_SCORER_MEMORY_MB
from coat_jax.selection.rules import Rules
from coat_jax.settings import SettingsGroup, setting
from coat_jax.storage.identity import recorded

if TYPE_CHECKING:  # `coat train --help` reads the settings here, and must not wait for JAX.
    from coat_jax.models.config import Lora
    from coat_jax.models.family import Family
    from coat_jax.training.objective import Batching

_MOST_ROWS = 2**20
# An adapter starts at zero, and hardly moves at the rate for whole weights.
LORA_LEARNING_RATE = 3e-4


@recorded("Schedule", "learning_rate warmup_steps decay_steps weight_decay clip_norm adam_b1 adam_b2 adam_epsilon")
@dataclasses.dataclass(frozen=True, kw_only=True)
class OptimizerSettings(SettingsGroup):
    """AdamW, at a rate that rises and then falls linearly. The defaults are the paper's."""

    learning_rate: float = setting(
        5e-5, f"the peak rate, which with LoRA is {LORA_LEARNING_RATE:g} unless given", short="lr", common=True, above=0
    )
    warmup_steps: int = setting(1000, "the update at which the rate peaks", least=0)
    decay_steps: int = setting(300_000, "the update at which it reaches 0", least=1)
    weight_decay: float = setting(0.0, "AdamW's", least=0)
    clip_norm: float = setting(1.0, "the greatest norm of the gradient", above=0)
    adam_b1: float = setting(0.9, "the decay of Adam's first moment", least=0, below=1)
    adam_b2: float = setting(0.999, "that of its second", least=0, below=1)
    adam_epsilon: float = setting(1e-8, "added to the root of the second moment", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workload(SettingsGroup):
    rules: Rules = Rules()
    audit_period: int = setting(25, "in a fast mode, updates between audits by exact picking; 0 for none", least=0)
    audit_episodes: int = setting(4, "episodes an audit", least=1)
    batch_size: int = setting(30, "samples an update", common=True, least=1, most=_MOST_ROWS)
    dropout_rate: float = setting(0.1, "Llama and Qwen have none unless it is given", least=0, below=1)
    lora_rank: int | None = setting(
        None, "train only adapters of this rank", short="lora", common=True, least=1, most=4096
    )
    lora_alpha: float | None = setting(None, "an adapter's scale times its rank (default: twice the rank)", above=0)
    dtype: str = setting("auto", "float32 or bfloat16; auto is float32 on a CPU alone", metavar="TYPE")
    remat: bool | None = setting(None, "compute activations again in the backward pass (default: on accelerators)")
    microbatch_size: int | None = setting(None, "samples on a device at once", least=1, most=_MOST_ROWS)
    microbatch_tokens: int | None = setting(None, "or else the tokens there (default: by the device)", least=1)
    scorer_memory_mb: int = setting(DEFAULT_SCORER_MEMORY_MB, "the scorer's working memory on each device", least=1)
    num_partitions: int = setting(1, "devices that split each layer", least=1)
    split_weights_over_data: bool | None = setting(None, "split the weights over all devices (default: if need be)")

    @property
    def lora(self) -> "Lora | None":
        from coat_jax.models.config import Lora

        return Lora(self.lora_rank, self.lora_alpha or 2 * self.lora_rank) if self.lora_rank else None

    def for_training(self, family: "Family", platform: str) -> "Family":
        return family.with_config(lora=self.lora).for_training(platform, self.dtype, self.dropout_rate, self.remat)

    def step_tokens(self, family: "Family") -> int:
        return self.microbatch_tokens or family.config.execution.step_tokens(family.config.width)

    def batching(self, family: "Family", shards: int) -> "Batching":
        """A microbatch holds a budget of tokens, unless its rows are set. A CPU would pay for every weightless row."""
        from coat_jax.training.objective import Batching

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

    def memory_advice(self, family: "Family") -> str:
        """What to change when the gradient step doesn't fit, as a clause."""
        lower = "lower" if family.config.execution.remat else "set REMAT = True, or lower"
        if size := self.microbatch_size:
            return f"{lower} MICROBATCH_SIZE, now {size}" if size > 1 else f"{lower} MAX_PROMPT_TOKENS"
        tokens = self.step_tokens(family)
        if tokens > self.rules.max_prompt_tokens:
            return f"{lower} MICROBATCH_TOKENS, now {tokens}"
        return f"{lower} MAX_PROMPT_TOKENS, and MICROBATCH_TOKENS, now {tokens}"
