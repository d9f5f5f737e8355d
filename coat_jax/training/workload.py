"""The settings of a recipe that decide its memory and time. Unlike a recipe, they need no library to hold them."""

import dataclasses

from coat_jax.data.limits import DEFAULT_SCORER_MEMORY_MB
from coat_jax.models.config import Lora, device_dtype
from coat_jax.models.family import Family
from coat_jax.selection.rules import Rules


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
    microbatch_size: int = 1
    scorer_memory_mb: int = DEFAULT_SCORER_MEMORY_MB
    num_partitions: int = 1
    split_weights_over_data: bool | None = None

    @property
    def lora(self) -> Lora | None:
        return Lora(self.lora_rank, self.lora_alpha or 2 * self.lora_rank) if self.lora_rank else None

    def for_training(self, family: Family, platform: str) -> Family:
        remat = platform != "cpu" if self.remat is None else self.remat
        dtype = device_dtype(self.dtype, platform)
        return family.for_training(dtype, self.dropout_rate, remat).tuned_for(platform).with_config(lora=self.lora)
