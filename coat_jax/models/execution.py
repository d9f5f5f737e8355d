"""How a network runs on a kind of device: its type, its attention kernel, and the few shapes that get compiled.

No choice here changes what is computed, beyond rounding. None follows free memory, so a resumed run repeats them.
"""

import dataclasses
import os
from typing import Literal, NamedTuple, Self

from coat_jax.devices.buckets import coarse_length, length_bucket, round_up, target_bucket
from coat_jax.errors import CoatError

DTYPES = ("float32", "bfloat16")
# The accelerators' kernels work in tiles of this many tokens.
TILE = 128

Kernel = Literal["plain", "tiles", "cudnn", "pallas"]
_FUSED: dict[str, Kernel] = {"gpu": "cudnn", "tpu": "pallas"}
# A target's token takes about as much of a step's memory as this many of a prompt's, because of its logits.
_TARGET_WEIGHT = 16


def device_dtype(dtype: str, platform: str) -> str:
    """Resolves "auto": bfloat16 on an accelerator, float32 on a CPU."""
    return dtype if dtype != "auto" else "float32" if platform == "cpu" else "bfloat16"


def check_dtype(dtype: str) -> None:
    if dtype == "float16":
        raise CoatError("T5 and mT5 overflow in float16. Use bfloat16.")
    if dtype not in DTYPES:
        raise CoatError(f"The dtype must be float32 or bfloat16, not {dtype!r}.")


class Heads(NamedTuple):
    """The attention that a network spends its time on. Unless it is `causal`, it has a bias by offset."""

    queries: int
    keys: int
    size: int
    causal: bool


def _long(length: int, multiple: int) -> int:
    """A multiple, and for very long prompts only four of them to a doubling."""
    return round_up(length_bucket(length, 4), multiple)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    """The defaults are the reference that tests compare with: float32 and plain attention.

    Args:
        platform: `cpu`, `gpu` or `tpu`. A plan names one that isn't here.
        dtype: The type of the activations. Norms, softmax and logits are always float32.
        kernel: How `attend` works: in `plain` XLA, in `tiles` that stay in a CPU's cache, or fused by `cudnn` on a GPU
            or by `pallas` on a TPU.
        training: Whether a gradient is taken.
        remat: Whether the backward pass computes each layer's activations again, to save memory.
        fine_padding: Whether prompts are padded less, to more lengths, each of which has to be compiled.
        scores_little: Whether so few prompts will be scored that finer lengths wouldn't repay their compiling.
    """

    platform: str = "cpu"
    dtype: str = "float32"
    kernel: Kernel = "plain"
    training: bool = False
    remat: bool = False
    fine_padding: bool = False
    scores_little: bool = False

    def __post_init__(self) -> None:
        check_dtype(self.dtype)

    @classmethod
    def fastest(cls, platform: str, dtype: str, width: int, training: bool = False, remat: bool | None = None) -> Self:
        """For a model whose states have this width. `COAT_FUSED_ATTENTION=0` keeps an accelerator's kernel out."""
        dtype, on_cpu = device_dtype(dtype, platform), platform == "cpu"
        fuses = platform in _FUSED and dtype == "bfloat16" and os.environ.get("COAT_FUSED_ATTENTION") != "0"
        return cls(
            platform=platform,
            dtype=dtype,
            kernel="tiles" if on_cpu else _FUSED[platform] if fuses else "plain",
            training=training,
            remat=training and (not on_cpu if remat is None else remat),
            # An accelerator compiles slowly, and a toy model's padding costs less than compiling.
            fine_padding=on_cpu and width >= 256,
        )

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"

    @property
    def fused(self) -> bool:
        return self.kernel in _FUSED.values()

    @property
    def kernel_name(self) -> str:
        return {"tiles": "tiled", "cudnn": "cuDNN", "pallas": "Pallas"}.get(self.kernel, self.kernel)

    @property
    def matrix_dtype(self) -> str:
        """The type that matrices are cast to once an update. XLA's loops on a CPU convert bfloat16 arrays whole."""
        return "float32" if self.on_cpu else self.dtype

    @property
    def infers_stacked(self) -> bool:
        """Whether scoring and answering loop over stacked layers. A CPU would copy each layer out at every call."""
        return not self.on_cpu

    def scored_length(self, length: int) -> int:
        """The length that the scorer pads a prompt to. A CPU pays for every padded token."""
        if self.fine_padding and not self.scores_little:
            return round_up(length_bucket(length, 32, shortest=64), 64 if length <= 512 else 32)
        if self.on_cpu and not self.fine_padding:
            return round_up(length_bucket(length, 8), 32)
        return round_up(length_bucket(length, 4), TILE)

    def decoded_length(self, length: int) -> int:
        """The length that a prompt's states are padded to for a decoder. A CPU's never reads that padding."""
        return max(coarse_length(length), 1024 if self.fine_padding else 0)

    def scored_target_length(self, length: int) -> int:
        if self.fine_padding and not self.scores_little and length <= 4:
            return 4
        return target_bucket(length, 8 if self.on_cpu else 16)

    def scored_rows(self, length: int) -> int:
        """The prompts of this length that keep a device busy in one call. More would only add padding."""
        return max(1, (512 if self.on_cpu else 8192) // coarse_length(length))

    def step_lengths(self, prompt_length: int, target_length: int) -> tuple[int, int]:
        """The lengths that a gradient step pads a prompt and its target to.

        A step takes far longer to compile than the scorer and far less of a run, so it has fewer shapes. Long targets
        are rare, and on an accelerator they get fewer still.
        """
        if self.fine_padding:
            return round_up(length_bucket(prompt_length, 4, shortest=96), 32), target_bucket(target_length, 8)
        if self.on_cpu:
            return length_bucket(prompt_length, 2), target_bucket(target_length, 16)
        if target_length > 32:
            return _long(prompt_length, 1536), target_bucket(target_length, 64)
        return max(round_up(prompt_length, 256), 512) if prompt_length <= 1536 else _long(prompt_length, 1024), 32

    def step_tokens(self, width: int) -> int:
        """The prompt tokens that keep a device busy in a microbatch. A wider model needs more memory for each."""
        return 2048 if self.on_cpu else 8192 if width <= 1024 else 4096

    @staticmethod
    def step_rows(tokens: int, prompt_length: int, target_length: int) -> int:
        """The rows of these padded lengths that a budget of tokens holds; at least one."""
        return max(1, tokens // max(prompt_length, _TARGET_WEIGHT * target_length))
