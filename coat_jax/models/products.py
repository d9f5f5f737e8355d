"""Matrix products, in the forms that each platform computes fastest. Shape suffixes: N rows, I inputs, O outputs."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

# The name by which a `jax.checkpoint` policy can keep the results that take products to compute again.
COSTLY = "costly"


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
