"""Every way of attending equals a softmax written out here, in values and gradients, and a wrong kernel is caught."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from jax.experimental.pallas import tpu as pallas_tpu

from coat_jax.models import attention
from coat_jax.models.attention import Seen, attend, kernels, offset_bias
from coat_jax.models.execution import Execution, Heads

BIASED, CAUSAL = Heads(2, 2, 64, causal=False), Heads(4, 2, 64, causal=True)


@pytest.fixture
def on_a_cpu(cudnn_s_reference, monkeypatch):
    """Pallas's kernels in its interpreter, and JAX's reference for cuDNN's."""
    monkeypatch.setitem(kernels.CAUSAL, "pallas", functools.partial(kernels.pallas_causal, interpret=True))
    attention.checked.cache_clear()
    with pallas_tpu.force_tpu_interpret_mode(True):
        yield
    attention.checked.cache_clear()


def random(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def softmax_attention(q, k, v, added):
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    return jnp.einsum("bnqs,bsnk->bqnk", jax.nn.softmax(jnp.einsum("bqnk,bsnk->bnqs", q, k) + added), v)


def assert_same_with_gradients(ours, expected, inputs, counted=1.0):
    def result_and_gradients(function):
        result, backward = jax.vjp(lambda *some: function(*some) * counted, *inputs)
        return result, *backward(jnp.cos(jnp.arange(result.size)).reshape(result.shape))

    for got, wanted in zip(
        *(jax.jit(functools.partial(result_and_gradients, f))() for f in (ours, expected)), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=2e-4 * max(1, np.abs(wanted).max()))


@pytest.mark.parametrize(
    ("kernel", "length", "raised"),
    [
        ("plain", 640, 0),
        ("tiles", 640, 0),
        ("tiles", 160, 0),
        ("tiles", 640, 200),
        ("tiles", 640, -200),
        ("cudnn", 256, 0),
        ("pallas", 384, 0),
    ],
)
def test_attention_with_a_bias_by_offset_and_padding(on_a_cpu, kernel, length, raised):
    """A bias that is `raised` everywhere changes no softmax, but takes its sum out of float32's range."""
    execution, mask = Execution(kernel=kernel, training=True), np.arange(length) < np.array([[length], [131], [0]])
    offsets = np.arange(length) - np.arange(length)[:, None] + length - 1

    def ours(q, k, v, by_offset):
        return attend(
            execution, q / 4, k, v, mask_BS=jnp.asarray(mask), bias=offset_bias(execution, by_offset + raised)
        )

    def expected(q, k, v, by_offset):
        return softmax_attention(q / 4, k, v, by_offset[:, offsets] + np.where(mask, 0, -1e9)[:, None, None])

    inputs = random(*[(3, length, 2, 64)] * 3, (2, 2 * length))
    assert_same_with_gradients(ours, expected, inputs, counted=mask[:, :, None, None])


def test_a_cpu_s_exponential_is_numpy_s_and_hides_no_nan():
    x = np.linspace(-80, 80, 100_001, dtype=np.float32)
    errors = np.abs(jax.jit(kernels.quick_exp)(x) / np.exp(x.astype(np.float64)) - 1)
    assert (errors < 4e-7 + 1.2e-7 * np.abs(x)).all()
    masked, huge, nan = kernels.quick_exp(jnp.array([attention.MASKED, 1e30, np.nan]))
    assert masked == 0
    assert 1e38 < huge < np.inf
    assert np.isnan(nan)


@pytest.mark.parametrize("kernel", ["plain", "tiles", "cudnn", "pallas"])
@pytest.mark.parametrize("shared", [None, [256, 131, 0]])
def test_causal_attention_after_a_padded_prefix_or_none(on_a_cpu, kernel, shared):
    length, mask = 256, np.arange(256) < np.array(shared or [0, 0, 0])[:, None]

    def ours(q, k, v, keys, values):
        earlier = [Seen(keys.swapaxes(1, 2), values.swapaxes(1, 2), jnp.asarray(mask))] if shared else []
        return attend(Execution(kernel=kernel), q / 4, k, v, causal=True, earlier=earlier)

    def expected(q, k, v, keys, values):
        k, v = (jnp.concatenate([jnp.repeat(old, 3, axis=0), own], axis=1) for old, own in ((keys, k), (values, v)))
        seen = np.hstack([mask, np.ones_like(mask)])[:, None, None] & np.tri(length, 2 * length, length, bool)
        return softmax_attention(q / 4, k, v, np.where(seen, 0, -1e9))

    assert_same_with_gradients(
        ours, expected, random((3, length, 4, 64), *[(3, length, 2, 64)] * 2, *[(1, 256, 2, 64)] * 2)
    )


@pytest.mark.parametrize("kernel", ["plain", "tiles"])
def test_a_few_queries_attention_to_one_head_of_padded_rows(kernel):
    (q, k, v), mask = (
        random((4, 3, 2, 16), *[(4, 384, 1, 16)] * 2),
        np.arange(384) < np.array([[384], [129], [128], [3]]),
    )
    found = attend(Execution(kernel=kernel), *map(jnp.asarray, (q, k, v)), mask_BS=jnp.asarray(mask))
    np.testing.assert_allclose(found, softmax_attention(q, k, v, np.where(mask, 0, -1e9)[:, None, None]), atol=1e-4)


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
@pytest.mark.parametrize("heads", [BIASED, CAUSAL])
def test_a_right_kernel_passes_the_check_in_bfloat16(on_a_cpu, platform, heads):
    execution = Execution.fastest(platform, "auto", 64, training=True)
    assert execution.fused
    assert attention.checked(execution, heads) == execution


BIASED_REFERENCE = functools.partial(kernels.cudnn_biased, implementation="xla")
CAUSAL_REFERENCE = functools.partial(kernels.cudnn_causal, implementation="xla")
FAULTS = {
    "is absent": (BIASED, kernels.cudnn_biased),
    "loses the bias": (BIASED, lambda q, k, v, mask, bias: BIASED_REFERENCE(q, k, v, mask, 0 * bias)),
    "reads padding": (BIASED, lambda q, k, v, mask, bias: BIASED_REFERENCE(q, k, v, mask | True, bias)),
    "is causal from the first key": (CAUSAL, lambda q, k, v, mask: CAUSAL_REFERENCE(q, k, v, None)),
    "reads a prefix's padding": (
        CAUSAL,
        lambda q, k, v, mask: CAUSAL_REFERENCE(q, k, v, mask if mask is None else mask | True),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_kernel_that_is_absent_or_wrong_is_replaced_with_a_warning(on_a_cpu, monkeypatch, caplog, fault):
    heads, wrong = FAULTS[fault]
    monkeypatch.setitem(kernels.CAUSAL if heads.causal else kernels.BIASED, "cudnn", wrong)
    assert attention.checked(Execution.fastest("gpu", "auto", 64), heads).kernel == "plain"
    assert "so the slower plain one is used for scoring" in caplog.text


def test_a_kernel_whose_bias_gradient_has_one_row_alone_still_scores(on_a_cpu, monkeypatch, tiny):
    def wrong(q, k, v, mask, bias):
        first = BIASED_REFERENCE(q[:1], k[:1], v[:1], mask[:1], bias)
        return jnp.concatenate([first, BIASED_REFERENCE(q[1:], k[1:], v[1:], mask[1:], jax.lax.stop_gradient(bias))])

    monkeypatch.setitem(kernels.BIASED, "cudnn", wrong)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    training = tiny.family.for_training("gpu", "auto", 0.1)
    assert training.config.execution.kernel == "plain"
    assert training.for_inference("gpu").config.execution.kernel == "cudnn"


def test_no_kernel_is_used_in_float32_or_against_the_user_s_wish(monkeypatch):
    assert Execution.fastest("gpu", "float32", 64).kernel == "plain"
    monkeypatch.setenv("COAT_FUSED_ATTENTION", "0")
    assert Execution.fastest("tpu", "auto", 64).kernel == "plain"


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["google/mt5-large", "Qwen/Qwen2.5-1.5B"])
def test_on_a_gpu_cudnn_passes_its_own_check(model):
    code = f"""
from coat_jax.models.families import KNOWN_MODELS
family = KNOWN_MODELS[{model!r}].for_training("gpu", "auto", 0.1)
print(family.config.execution.kernel, family.for_inference("gpu").config.execution.kernel)
"""
    assert support.on_gpu(code) == ["cudnn", "cudnn"]
