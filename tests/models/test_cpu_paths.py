"""What only a CPU does for speed gives the plain network's results, and stays out of an accelerator's programs."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from networks import gradient_of, requests_of, scored

from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.products import product
from coat_jax.models.t5.dropout import kept
from coat_jax.models.t5.tiles import Operands, tiled_attention
from coat_jax.training.workload import Workload

HEADS, ROWS, LENGTH, BLOCK = 3, 2, 24, 8


def pairs_of(*lengths):
    rng = np.random.default_rng(0)
    return [(rng.integers(3, 208, n, np.int32), rng.integers(3, 208, 5, np.int32)) for n in lengths]


def plain_attention(rate, operands, seed):
    q, k, v, band, padding = operands
    starts = range(0, LENGTH, BLOCK)
    bias = jnp.concatenate([band[:, :, LENGTH - BLOCK - start :][:, :, :LENGTH] for start in starts], axis=1)
    weights = jax.nn.softmax(q @ k.mT + bias[:, None] + padding)
    if seed is not None:
        masks = [kept((ROWS, BLOCK, LENGTH), rate, seed, tile) for tile in range(HEADS * len(starts))]
        by_head = [np.concatenate(masks[head * len(starts) :][: len(starts)], axis=1) for head in range(HEADS)]
        weights *= np.stack(by_head) / (1 - rate)
    return weights @ v


@pytest.mark.parametrize("seed", [None, np.array([5, 7], np.uint32)])
def test_the_tiles_backward_pass_equals_differentiation(seed):
    rng = np.random.default_rng(0)
    q, k, v, pull = rng.normal(size=(4, HEADS, ROWS, LENGTH, 4)).astype(np.float32)
    band = rng.normal(size=(HEADS, BLOCK, 2 * LENGTH - BLOCK)).astype(np.float32)
    padding = np.where(np.arange(LENGTH) < np.array([[[LENGTH]], [[11]]]), 0, -1e10).astype(np.float32)

    def result_and_gradients(attention, *inputs):
        result, backward = jax.vjp(lambda *x: attention(0.3, Operands(*x, padding), seed), *inputs)
        return result, *backward(pull)

    tiled = jax.jit(functools.partial(result_and_gradients, tiled_attention))(q, k, v, band)
    for found, expected in zip(tiled, result_and_gradients(plain_attention, q, k, v, band), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5)


def test_a_cpu_s_step_gives_the_plain_network_s_gradient(tiny):
    tuned = Workload(dropout_rate=0.0).for_training(tiny.family, "cpu").with_config(fine_padding=True)
    assert tuned.config.query_block(640) < 640
    plain, tiled = (gradient_of(one, tiny.params, pairs_of(600, 70), microbatch_size=2) for one in (tiny.family, tuned))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), plain, tiled)


def test_fine_padding_changes_no_score(tiny, monkeypatch):
    coarse = scored(tiny.family, tiny.params, pairs_of(9, 70))
    monkeypatch.setattr(type(tiny.config), "gains_by_fine_padding", lambda config, platform: True)
    np.testing.assert_allclose(scored(tiny.family, tiny.params, pairs_of(9, 70)), coarse, atol=1e-5)


@pytest.mark.parametrize(("platform", "shapes"), [("cpu", [(1, 640), (1, 8)]), ("gpu", [(1, 768), (1, 16)])])
def test_a_cpu_s_step_pads_a_real_model_s_prompts_less(platform, shapes):
    family = Workload().for_training(KNOWN_MODELS["google/mt5-small"], platform)
    batch = family.batch(requests_of(pairs_of(600)), 1)
    assert [batch.tokens_BL.shape, batch.targets_BT.shape] == shapes


@pytest.mark.parametrize(("platform", "rounded"), [("cpu", 0), ("cuda", 2), ("tpu", 2)])
def test_only_a_cpu_s_products_all_give_float32_and_keep_their_transposition(platform, rounded):
    def loss(x, kernel):
        return jnp.square(product(jnp.bfloat16, jnp.bfloat16, x, kernel)).sum()

    shapes = jax.ShapeDtypeStruct((8, 16), jnp.bfloat16), jax.ShapeDtypeStruct((16, 4), jnp.float32)
    text = jax.export.export(jax.jit(jax.grad(loss, (0, 1))), platforms=[platform])(*shapes).mlir_module()
    products = re.findall(r"dot_general.*\(tensor<\S+xbf16>, tensor<\S+xbf16>\) -> tensor<\S+x(\w+)>", text)
    assert sorted(products) == ["bf16"] * rounded + ["f32"] * (3 - rounded)
    assert ("optimization_barrier" in text) == (platform == "cpu")


def test_rounding_the_matrices_before_scoring_changes_no_score(tiny, monkeypatch):
    family, pairs = tiny.family.for_inference("cpu", "bfloat16"), pairs_of(40, 90)
    once = scored(family, tiny.params, pairs)
    monkeypatch.setattr("coat_jax.models.t5.scoring._with_bfloat16_matrices", lambda params: params)
    np.testing.assert_array_equal(once, scored(family, tiny.params, pairs))


def test_a_real_model_s_finer_shapes_change_no_score(tiny, monkeypatch):
    pairs = [(prompt, target[:length]) for (prompt, target), length in zip(pairs_of(40, 200), (3, 2), strict=True)]
    plain = scored(tiny.family, tiny.params, pairs)
    monkeypatch.setattr(type(tiny.config), "gains_by_fine_padding", lambda *_: True)
    for fine, expected in zip(scored(tiny.family, tiny.params, pairs), plain, strict=True):
        np.testing.assert_allclose(fine, expected, atol=1e-5)


def test_shapes_that_are_compiled_together_are_compiled_once(tiny, compilations):
    family = tiny.family.with_config(norm_epsilon=3e-6)
    for _ in ("new", "known"):
        gradient_of(family, tiny.params, pairs_of(20, 300), microbatch_size=1)
        assert compilations.count("jit(add)") == 2
