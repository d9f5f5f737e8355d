"""The paths that accelerators take: their numerics on a CPU, their lowering, and on a GPU the kernels themselves."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
import numpy_t5
import pytest
import support
from networks import gradient_of, requests_of

from coat_jax.devices import layout as layouts
from coat_jax.devices.buckets import fine_length
from coat_jax.devices.layout import PlannedLayout, PmapLayout
from coat_jax.inference.scoring import Scorer
from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.fused import ATTENTION_TOLERANCE
from coat_jax.models.t5 import attention, dropout, kernels
from coat_jax.models.t5.encoding import encoder_program
from coat_jax.models.t5.network import T5, _layer_program, apply
from coat_jax.models.t5.scoring import decoder_program
from coat_jax.planning import memory
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.objective import microbatches


def pairs_of(*lengths):
    rng = np.random.default_rng(0)
    return [(rng.integers(3, 208, n, np.int32), rng.integers(3, 208, 5, np.int32)) for n in lengths]


def plain_log_probs(pairs):
    return np.concatenate([numpy_t5.log_probs(support.MT5, support.random_tensors(support.MT5), *p) for p in pairs])


def posing_as(platform):
    return type("Posing", (PmapLayout,), {"platform": platform})(tuple(jax.devices()[:1]))


@pytest.fixture
def kernel(monkeypatch):
    """Puts JAX's reference for cuDNN's call in its place, optionally with its arguments changed."""
    real = attention.fused_attention

    def use(change=lambda *arguments: arguments):
        monkeypatch.setattr(attention, "fused_attention", lambda *arguments: real(*change(*arguments[:5]), "xla"))

    kernels._passes.cache_clear()
    _layer_program.clear_cache()
    yield use
    kernels._passes.cache_clear()
    _layer_program.clear_cache()


@pytest.mark.parametrize("platform", ["tpu", "gpu"])
def test_an_accelerator_s_scorer_gives_the_plain_network_s_scores(tiny, kernel, platform):
    kernel()
    pairs, dtype = pairs_of(600, 530), {"tpu": "float32", "gpu": "bfloat16"}[platform]
    scorer = Scorer(tiny.family.with_config(dtype=dtype), posing_as(platform))
    assert scorer.of_family.module.config.attention == {"tpu": "blocks", "gpu": "cudnn"}[platform]
    scores = np.concatenate(scorer.log_probs(tiny.params, requests_of(pairs)))
    np.testing.assert_allclose(scores, plain_log_probs(pairs), atol=1e-4 if platform == "tpu" else 0.15)


FAULTS = {
    "can't run here": None,
    "differs": lambda q, k, v, bias, mask: (q, k, v, 0 * bias, mask),
    "differs from": lambda q, k, v, bias, mask: (q, k, v, bias, jnp.ones_like(mask)),
}


@pytest.mark.parametrize("warning", FAULTS)
def test_a_kernel_that_is_absent_or_wrong_is_replaced_with_a_warning(tiny, kernel, caplog, warning):
    if FAULTS[warning]:
        kernel(FAULTS[warning])
    assert kernels.fastest_config(tiny.config, "gpu", "bfloat16").attention == "blocks"
    assert f"cuDNN's attention {warning}" in caplog.text


def test_the_self_test_measures_the_kernel_on_a_gpu(tiny, kernel):
    kernel()
    assert tiny.family.attention_errors("gpu")["cudnn"] < ATTENTION_TOLERANCE


@pytest.mark.parametrize(
    ("size", "hardware", "pmapped", "scoring"),
    [
        ("large", None, True, "2 rows a call, with cuDNN attention"),
        ("xl", None, True, "1 row a call, with cuDNN attention"),
        ("large", "a100", True, "2 rows a call, with cuDNN attention"),
        ("xl", "a100", True, "2 rows a call, with cuDNN attention"),
        ("xl", "a100_x8", False, "2 rows a call, with plain attention"),
        ("xxl", None, True, "1 row a call, with cuDNN attention"),
    ],
)
def test_the_gpu_recipes_pass_the_scorer_s_budget(size, hardware, pmapped, scoring):
    files = ["coat_stage1", f"models/mt5_{size}", *([f"hardware/{hardware}"] if hardware else [])]
    recipe = load_recipe([f"gin/{name}.gin" for name in files])
    family = KNOWN_MODELS[recipe.pretrained_model].with_config(dtype="bfloat16")
    layout = PlannedLayout(planned_platform="gpu") if pmapped else types.SimpleNamespace(platform="gpu", map_rows=id)
    scorer = family.scorer(layout, recipe.scorer_memory_mb)
    scorer.check_fits(3072, 64)
    assert scorer.describe(3072, 64) == scoring


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
def test_the_budget_bounds_what_the_compiler_gives_an_accelerator_s_encoder(platform):
    family = KNOWN_MODELS["google/mt5-xl"].shallow().with_config(dtype="bfloat16")
    scorer = family.scorer(PlannedLayout(planned_platform=platform), 16384)
    bias, row, _ = scorer._bytes(3072, 64)
    inputs = [jax.ShapeDtypeStruct((2, 3072), dtype) for dtype in (np.int32, bool)]
    layout = types.SimpleNamespace(mesh=jax.make_mesh((1,), ("data",)), platform=platform)
    usage = memory._usage(jax.jit(encoder_program(scorer.module)), layout, family.param_shapes, *inputs)
    assert (bias + 2 * row) / 4 < usage.temp_size_in_bytes < bias + 2 * row


def test_prompts_of_one_bucket_with_different_rows_a_call_get_their_own_scores(tiny):
    scorer, pairs = Scorer(tiny.family, posing_as("tpu"), memory_mb=5), pairs_of(250, 100, 240, 90)
    assert scorer.of_family.call_shape(250, 5).rows < scorer.of_family.call_shape(100, 5).rows
    scores = np.concatenate(scorer.log_probs(tiny.params, requests_of(pairs)))
    np.testing.assert_allclose(scores, plain_log_probs(pairs), atol=1e-4)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_every_program_lowers_for_an_accelerator(tiny, platform):
    family = tiny.family.for_inference(platform, "auto")
    module, params = T5(family.config), family.param_shapes
    inputs = [jax.ShapeDtypeStruct((2, 1024), dtype) for dtype in (np.int32, bool)]
    trained = family.with_config(remat=True, dropout_rate=0.1)
    part = jax.eval_shape(encoder_program(module), params, *inputs)
    ((objective, rows, shared),) = microbatches(trained, requests_of(pairs_of(1024)), 2, 0, 0)
    programs = [
        (encoder_program(module), *inputs),
        (decoder_program(module), [part] * 2, jax.ShapeDtypeStruct((2, 2, 8), np.int32)),
        (lambda *arguments: tuple(family.greedy(*arguments, max_tokens=8)), *inputs),
        (jax.grad(lambda p: objective(p, rows, shared)),),
    ]
    for program, *arguments in programs:
        text = jax.export.export(jax.jit(program), platforms=[platform])(params, *arguments).mlir_module()
        assert "bf16" in text
        assert "1024x1024" not in text, "a prompt's whole logits or bias are held"


def test_the_shapes_of_a_whole_run_are_few_and_an_accelerator_s_are_tiles():
    cpu, tpu = ({fine_length(length, platform) for length in range(1, 3073)} for platform in ("cpu", "tpu"))
    assert (len(cpu), len(tpu), {length % 128 for length in tpu}) == (33, 14, {0})


def test_training_in_blocks_gives_the_whole_attention_s_gradient(tiny):
    whole, blocks = (
        gradient_of(family, tiny.params, pairs_of(700), microbatch_size=1)[1]
        for family in (tiny.family, tiny.family.with_config(attention="blocks", remat=True))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), whole, blocks)


def test_dropout_keeps_each_element_alone_at_its_rate():
    seeds = [jax.random.bits(jax.random.key(number), (2,), jnp.uint32) for number in range(2)]
    kept = np.hstack([dropout.drop(jnp.ones((20_000, 8)), 0.1, seed, piece) for seed in seeds for piece in (0, 1)])
    np.testing.assert_allclose(np.unique(kept), [0, 1 / 0.9])
    np.testing.assert_allclose(kept.mean(axis=0), 1, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(np.hstack([kept[1:], kept[:-1]]).T), np.eye(64), atol=0.035)


def test_ragged_decoding_gives_the_plain_logits(tiny):
    rng = np.random.default_rng(0)
    inputs = rng.integers(3, 208, (4, 384)) * (np.arange(384) < np.array([[384], [129], [128], [3]]))
    plain, ragged = (
        jax.jit(apply, static_argnums=(0, 2))(T5(config), tiny.params, "__call__", inputs, inputs > 0, inputs[:, :3])
        for config in (tiny.config, dataclasses.replace(tiny.config, ragged_decoding=True))
    )
    np.testing.assert_allclose(ragged, plain, atol=1e-4)


def test_the_number_of_cores_changes_no_score(tiny, monkeypatch):
    scorer, pairs, scores = Scorer(tiny.family, posing_as("cpu")), pairs_of(*range(100, 128)), []
    for cores in (1, 4):
        monkeypatch.setattr(layouts.os, "sched_getaffinity", lambda _, cores=cores: range(cores), raising=False)
        assert scorer.of_family.call_shape(128, 5).at_once == cores
        scores.append(scorer.log_probs(tiny.params, requests_of(pairs)))
    np.testing.assert_array_equal(*scores)


def test_the_scorer_holds_no_more_for_many_prompts_than_for_some(tiny):
    def most_held(count):
        scorer, held = Scorer(tiny.family), []
        decode = scorer.of_family._decode
        scorer.of_family._decode = lambda *rows: held.append(sum(x.nbytes for x in jax.live_arrays())) or decode(*rows)
        scorer.log_probs(tiny.params, requests_of(pairs_of(*[100] * count)))
        return max(held)

    one_call = 32 * 256 * tiny.config.d_model * 4
    assert abs(most_held(1280) - most_held(128)) < one_call * 1.1


@pytest.mark.gpu
def test_on_a_gpu_cudnn_passes_its_own_check():
    code = """
from coat_jax.models.t5 import PUBLIC_MT5, kernels
print(kernels.fastest_config(PUBLIC_MT5["google/mt5-large"], "gpu", "auto").attention)
"""
    assert support.on_gpu(code) == ["cudnn"]


@pytest.mark.gpu
def test_on_a_gpu_the_position_bias_gets_its_gradient_on_a_padded_batch():
    code = """
from networks import gradient_of
from coat_jax.models.families import KNOWN_MODELS
plain = KNOWN_MODELS["google/mt5-small"].with_config(vocab_size=208, num_layers=2, num_decoder_layers=2)
params = plain.init(jax.random.key(0))["params"]
pairs = [*support.reference_pairs(), (np.full(700, 5), np.full(3, 5))]
a, b = (
    gradient_of(family, params, pairs, microbatch_size=5)[1]["encoder"]["relpos_bias"]
    for family in (plain, plain.for_training("bfloat16", 0.0, remat=True))
)
print(np.linalg.norm(a["rel_embedding"] - b["rel_embedding"]) / np.linalg.norm(a["rel_embedding"]))
"""
    assert float(*support.on_gpu(code)) < 0.1


@pytest.mark.gpu
def test_on_a_gpu_tensorflow_leaves_the_card_to_jax():
    code = """
import coat_jax.tasks, tensorflow as tf
next(iter(tf.data.Dataset.range(2)))
print(len(tf.config.get_visible_devices("GPU")), jax.devices()[0].platform)
"""
    assert support.on_gpu(code) == ["0", "gpu"]
