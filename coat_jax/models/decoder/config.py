"""A decoder-only model's architecture."""

import dataclasses
from collections.abc import Mapping

from coat_jax.errors import CoatError
from coat_jax.models.config import Config
from coat_jax.models.decoding_rules import DecodingRules
from coat_jax.models.execution import Heads
from coat_jax.storage.identity import recorded
from coat_jax.text.tokenizer import Ids

_PLAIN_GREEDY = DecodingRules()


@recorded(
    "DecoderConfig",
    "model_type vocab_size d_model d_ff num_heads num_kv_heads d_kv num_layers positions activation tied_output "
    "attention_bias mlp_bias norm_epsilon rope_theta rope_scaling start_id end_ids pad_id",
)
@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoderConfig(Config):
    """The defaults are Llama's. What a `model_type` fixes is a property, and what its config may vary is a field.

    `num_kv_heads` and `d_kv` follow from the heads and the width unless given. `rope_scaling` has Transformers' names
    and values.
    """

    how_to_run = (*Config.how_to_run, "line_ends")

    model_type: str = "llama"
    d_model: int
    d_ff: int
    num_heads: int
    num_layers: int
    num_kv_heads: int = 0
    d_kv: int = 0
    positions: int = 8192
    activation: str = "silu"
    tied_output: bool = True
    attention_bias: bool = False
    mlp_bias: bool = False
    norm_epsilon: float = 1e-6
    rope_theta: float = 10_000.0
    rope_scaling: tuple[tuple[str, str | float], ...] = ()
    start_id: int | None = None
    end_ids: Ids = ()
    pad_id: int | None = None
    decoding: DecodingRules = _PLAIN_GREEDY
    # The tokens that end an answer beside `end_ids`. Only the tokenizer knows them.
    line_ends: Ids = dataclasses.field(default=(), repr=False)

    def __post_init__(self) -> None:
        # A run folder stores lists and mappings, which can't key a program.
        settled = {
            "num_kv_heads": self.num_kv_heads or self.num_heads,
            "d_kv": self.d_kv or self.d_model // self.num_heads,
            "end_ids": tuple(self.end_ids),
            "rope_scaling": tuple(map(tuple, self.rope_scaling)),
        }
        for name, value in settled.items():
            object.__setattr__(self, name, value)
        if isinstance(self.decoding, Mapping):
            object.__setattr__(self, "decoding", DecodingRules.from_settings(self.decoding, self.vocab_size, "the run"))
        if self.num_heads % self.num_kv_heads:
            raise CoatError(f"num_kv_heads ({self.num_kv_heads}) must divide num_heads ({self.num_heads}).")
        if self.is_gpt2 and (self.num_kv_heads != self.num_heads or self.num_heads * self.d_kv != self.d_model):
            raise CoatError("GPT-2's heads share its width evenly: leave out num_kv_heads and d_kv.")
        if self.d_kv % 2 and not self.is_gpt2:
            raise CoatError(f"Rotary positions need an even d_kv (head_dim), not {self.d_kv}.")

    @property
    def width(self) -> int:
        return self.d_model

    @property
    def heads(self) -> int:
        return self.num_heads

    @property
    def most_tokens(self) -> int:
        return self.positions

    def check_positions(self, prompt_tokens: int, target_tokens: int) -> None:
        """Beyond its positions a model has no embedding, or was never trained."""
        if not prompt_tokens:
            raise CoatError("A prompt is empty, so the model has nothing to go on from.")
        if prompt_tokens + target_tokens > self.positions:
            raise CoatError(
                f"A prompt of {prompt_tokens:,} tokens and a target of up to {target_tokens:,} don't fit the model's "
                f"{self.positions:,} positions. Shorten the prompt, or lower MAX_TARGET_TOKENS."
            )

    @property
    def is_gpt2(self) -> bool:
        """Learnt positions, LayerNorm, biases everywhere, one matrix for queries, keys and values, and no gate."""
        return self.model_type == "gpt2"

    @property
    def norms_heads(self) -> bool:
        return self.model_type == "qwen3"

    @property
    def biased_qkv(self) -> bool:
        return self.attention_bias or self.model_type in ("gpt2", "qwen2")

    @property
    def biased_out(self) -> bool:
        return self.attention_bias or self.is_gpt2

    @property
    def biased_mlp(self) -> bool:
        return self.mlp_bias or self.is_gpt2

    @property
    def attention(self) -> Heads:
        return Heads(self.num_heads, self.num_kv_heads, self.d_kv, causal=True)


# The models of the shipped recipes, so that a run can be planned and a card tested without reaching the Hub.
PUBLIC_DECODERS = {
    "HuggingFaceTB/SmolLM2-135M": DecoderConfig(
        vocab_size=49_152,
        d_model=576,
        d_ff=1536,
        num_heads=9,
        num_kv_heads=3,
        num_layers=30,
        norm_epsilon=1e-5,
        rope_theta=100_000.0,
    ),
    "Qwen/Qwen2.5-1.5B": DecoderConfig(
        model_type="qwen2",
        vocab_size=151_936,
        d_model=1536,
        d_ff=8960,
        num_heads=12,
        num_kv_heads=2,
        num_layers=28,
        positions=131_072,
        rope_theta=1_000_000.0,
    ),
}
