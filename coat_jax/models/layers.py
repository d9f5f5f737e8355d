"""The layers that families share, with matrix products in the forms that each platform computes fastest.

Shape suffixes: N rows, I inputs, O outputs, S slots, E embedding, C classes,
H heads, K head size, R an adapter's rank.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.linen import partitioning
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from coat_jax.models.config import Lora

# The name by which a `jax.checkpoint` policy can keep the results that take products to compute again.
COSTLY = "costly"
INIT_SCALE = 0.02
ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_new": functools.partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}
# Transformers' other names for those.
SAME_ACTIVATIONS = {
    "swish": "silu",
    "gelu_python": "gelu",
    **dict.fromkeys(["gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"], "gelu_new"),
}

# Dropout is on exactly when there is a key.
Key = jax.Array | None


def einsum(spec: str, a: jax.Array, b: jax.Array, out_dtype: DTypeLike | None = None) -> jax.Array:
    """A product in `a`'s dtype. Accelerators round float32 operands unless told not to."""
    precision = jax.lax.Precision.HIGHEST if a.dtype == jnp.float32 else None
    return jnp.einsum(spec, a, b.astype(a.dtype), precision=precision, preferred_element_type=out_dtype)


@functools.partial(jax.jit, static_argnums=(0, 3))
def _rounded(spec: str, a: jax.Array, b: jax.Array, out_dtype: DTypeLike) -> jax.Array:
    """A CPU's bfloat16 instructions serve only a product whose result is float32."""
    if out_dtype == jnp.float32:
        return einsum(spec, a, b, out_dtype)
    result: jax.Array = jax.lax.platform_dependent(
        cpu=lambda: einsum(spec, a, b, jnp.float32).astype(out_dtype), default=lambda: einsum(spec, a, b, out_dtype)
    )
    return result


@jax.jit
def transposed(x_NI: jax.Array) -> jax.Array:
    """A CPU's fast product needs the summed axis last in memory, and the compiler would fold a transposition away."""
    x_IN: jax.Array = jax.lax.platform_dependent(
        cpu=lambda: jax.lax.optimization_barrier(x_NI.T), default=lambda: x_NI.T
    )
    return x_IN


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def product(dtype: DTypeLike, out_dtype: DTypeLike, x_NI: jax.Array, kernel_IO: jax.Array) -> jax.Array:
    """`[N, O]`. The operands are rounded to `dtype`, here and in the gradients' products."""
    return _rounded("ni,io->no", x_NI.astype(dtype), kernel_IO, out_dtype)


def _forward(
    dtype: DTypeLike, out_dtype: DTypeLike, x_NI: jax.Array, kernel_IO: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    # Kept as they came: a CPU would convert a loop's whole stack of bfloat16 operands for each layer that it adds.
    return product(dtype, out_dtype, x_NI, kernel_IO), (x_NI, kernel_IO)


def _backward(
    dtype: DTypeLike, out_dtype: DTypeLike, operands: tuple[jax.Array, jax.Array], grad_NO: jax.Array
) -> tuple[jax.Array, jax.Array]:
    (x_NI, kernel_IO), grad_NO = operands, grad_NO.astype(dtype)
    return (
        _rounded("no,io->ni", grad_NO, kernel_IO, x_NI.dtype),
        _rounded("in,no->io", transposed(x_NI.astype(dtype)), grad_NO, kernel_IO.dtype),
    )


product.defvjp(_forward, _backward)


def dropout_rngs(key: Key) -> dict[str, jax.Array] | None:
    return None if key is None else {"dropout": key}


def log_prob_of(logits: jax.Array, tokens: jax.Array) -> jax.Array:
    """The log-probability `[...]` of each token under logits `[..., V]`."""
    return jnp.take_along_axis(logits, tokens[..., None], axis=-1)[..., 0] - jax.nn.logsumexp(logits, axis=-1)


def in_pieces(piece_from: Callable[[jax.Array | int], jax.Array], total: int, size: int, axis: int) -> jax.Array:
    """Makes the pieces one after another, and joins them along an axis."""
    if size == total:
        return piece_from(0)
    return jax.lax.collapse(jnp.moveaxis(jax.lax.map(piece_from, jnp.arange(0, total, size)), 0, axis), axis, axis + 2)


def rotated(x_BQHK: jax.Array, rotation: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Rotary positions (Su et al., 2021), from the cosines and the sines of their angles."""
    (first, second), (cos, sin) = jnp.split(x_BQHK, 2, axis=-1), rotation
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x_BQHK.dtype)


def relative_buckets(offsets: np.ndarray, *, bidirectional: bool, buckets: int, max_distance: int) -> np.ndarray:
    """The bucket of each offset (key position minus query position): exact when near, logarithmic when far."""
    if bidirectional:
        buckets //= 2
        side, distance = np.where(offsets > 0, buckets, 0), np.abs(offsets)
    else:
        side, distance = np.zeros_like(offsets), np.maximum(-offsets, 0)
    exact = buckets // 2
    # The nudge keeps distances that lie exactly on a boundary, such as 16, from being rounded into the lower bucket.
    far = np.log(np.maximum(distance, 1) / exact) / np.log(max_distance / exact) * (buckets - exact) + 1e-9
    return side + np.where(distance < exact, distance, np.minimum(exact + far.astype(int), buckets - 1))


def _in_heads(matrix_IO: jax.Array, heads: int) -> jax.Array:
    return matrix_IO.reshape(len(matrix_IO), heads, -1)


class Dense(nn.Module):
    """A product with a matrix that has logical axes, and an adapter if `lora` is given."""

    shape: tuple[int, int]
    axes: tuple[str, str]
    init_scale: float = 1.0
    biased: bool = False
    lora: Lora | None = None

    def setup(self) -> None:
        def tensor(name: str, shape: tuple[int, ...], axes: tuple[str, ...], scale: float = 0.0) -> jax.Array:
            init = nn.initializers.normal(scale) if scale else nn.initializers.zeros
            return partitioning.param_with_axes(name, init, shape, jnp.float32, axes=axes, module=self)

        (inputs, outputs), (in_axis, out_axis) = self.shape, self.axes
        self.kernel = tensor("kernel", self.shape, self.axes, self.init_scale * inputs**-0.5)
        if self.biased:
            self.bias = tensor("bias", (outputs,), (out_axis,))
        if self.lora:  # A run starts these with `lora.new_adapter`.
            self.lora_a = tensor("lora_a", (inputs, self.lora.rank), (in_axis, "rank"))
            self.lora_b = tensor("lora_b", (self.lora.rank, outputs), ("rank", out_axis))

    def by_head(self, x_NHI: jax.Array) -> jax.Array:
        """Each head's inputs through that head's columns alone: `[N, H, K]`."""
        heads = x_NHI.shape[1]
        y_NHK = einsum("nhi,ihk->nhk", x_NHI, _in_heads(self.kernel, heads))
        if self.lora:
            x_NHR = einsum("nhi,ir->nhr", x_NHI, self.lora_a) * self.lora.scale
            y_NHK += einsum("nhr,rhk->nhk", x_NHR, _in_heads(self.lora_b, heads))
        return y_NHK

    def back_by_head(self, y_NHK: jax.Array) -> jax.Array:
        """The transpose of `by_head`: `[N, H, I]`."""
        heads = y_NHK.shape[1]
        x_NHI = einsum("nhk,ihk->nhi", y_NHK, _in_heads(self.kernel, heads))
        if self.lora:
            y_NHR = einsum("nhk,rhk->nhr", y_NHK, _in_heads(self.lora_b, heads)) * self.lora.scale
            x_NHI += einsum("nhr,ir->nhi", y_NHR, self.lora_a)
        return x_NHI

    def __call__(self, x: jax.Array, out_dtype: type | None = None) -> jax.Array:
        x_NI, times = x.reshape(-1, self.shape[0]), functools.partial(product, x.dtype, out_dtype or x.dtype)
        y_NO = times(x_NI, self.kernel)
        if self.lora:
            # Never added to the matrix here, so that no gradient of the matrix's size is computed.
            y_NO += times(times(x_NI, self.lora_a) * self.lora.scale, self.lora_b)
        if self.biased:
            y_NO += self.bias.astype(y_NO.dtype)
        return checkpoint_name(y_NO, COSTLY).reshape(*x.shape[:-1], self.shape[1])


class PlainDense(nn.Module):
    """Unlike `Dense`, it has no logical axes and no adapter, and its result is always float32."""

    features: int
    dtype: str = "float32"
    biased: bool = True

    @nn.compact
    def __call__(self, x_NI: jax.Array) -> jax.Array:
        kernel_IO = self.param("kernel", nn.initializers.normal(INIT_SCALE), (x_NI.shape[1], self.features))
        y_NO = product(self.dtype, jnp.float32, x_NI, kernel_IO)
        return y_NO + self.param("bias", nn.initializers.zeros, (self.features,)) if self.biased else y_NO


def plain_dropout(module: nn.Module, x: jax.Array, rate: float) -> jax.Array:
    """Apart from T5's, whose way of drawing is tuned for long prompts: a change there mustn't alter a seeded run."""
    if rate == 0 or not module.has_rng("dropout"):
        return x
    return jnp.where(jax.random.bernoulli(module.make_rng("dropout"), 1 - rate, x.shape), x / (1 - rate), 0)


class ClassHead(nn.Module):
    """The head of Transformers' sequence classifiers, BERT's and T5's alike."""

    classes: int
    dropout_rate: float = 0.0
    activation: Callable[[jax.Array], jax.Array] = jnp.tanh

    @nn.compact
    def __call__(self, states_SE: jax.Array) -> jax.Array:
        """The logits, `[S, C]`."""
        states_SE = plain_dropout(self, states_SE.astype(jnp.float32), self.dropout_rate)
        hidden_SE = self.activation(PlainDense(states_SE.shape[1], name="dense")(states_SE))
        return PlainDense(self.classes, name="out_proj")(plain_dropout(self, hidden_SE, self.dropout_rate))
