"""The paths that accelerators take: their numerics on a CPU, their lowering, and on a GPU the kernels themselves."""

import jax
import jax.numpy as jnp
import numpy as np
import numpy_t5
import pytest
import support
from networks import gradient_of, greedy_answers, pairs_of, requests_of

from coat_jax.devices.buckets import buckets_up_to
from coat_jax.devices.layout import MeshLayout, PmapLayout
from coat_jax.inference.scoring import Scorer
from coat_jax.models.execution import Execution
from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.t5 import network
from coat_jax.models.working import WorkingCopy, working_layout, working_params
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.objective import Batching, microbatches
from coat_jax.training.placement import training_layout
from coat_jax.training.step import adding_program, loss_and_gradient

ONE_DEVICE = PmapLayout(tuple(jax.devices()[:1]))
QWEN = KNOWN_MODELS["Qwen/Qwen2.5-1.5B"]
SMALL_QWEN = QWEN.with_config(num_heads=4, d_kv=64, d_model=64, d_ff=64, num_layers=2, vocab_size=256)


def plain_log_probs(pairs):
    return np.concatenate([numpy_t5.log_probs(support.MT5, support.random_tensors(support.MT5), *p) for p in pairs])


def scores_of(scorer, params, pairs):
    found = dict(scorer.log_probs(params, requests_of(pairs)))
    return np.concatenate([found[index][0] for index in range(len(pairs))])


@pytest.mark.parametrize(("dtype", "kernel", "tolerance"), [("float32", "plain", 1e-4), ("bfloat16", "cudnn", 0.15)])
def test_a_gpu_s_scorer_gives_the_plain_network_s_scores(tiny, cudnn_s_reference, dtype, kernel, tolerance):
    family, pairs = tiny.family.for_inference("gpu", dtype), pairs_of(1000, 530)
    assert family.config.execution.kernel == kernel
    scores = scores_of(family.scorer(ONE_DEVICE, 4096), working_params(tiny.params, dtype), pairs)
    np.testing.assert_allclose(scores, plain_log_probs(pairs), atol=tolerance)


def test_a_kernel_on_split_weights_gives_one_device_s_scores_and_gradient(tiny, cudnn_s_reference):
    """Rows are split two ways and heads two ways, so a sum over either that is lost or repeated would show."""
    family, pairs = tiny.family.for_training("gpu", "float32", 0.0).with_execution(kernel="cudnn"), pairs_of(300, 90, 9)
    layout = training_layout(family, tuple(jax.devices()), 2, True)
    params, copy = jax.device_put(tiny.params, layout.shardings(layout.param_specs, tiny.params)), WorkingCopy(layout)
    scorer = family.with_execution(training=False, remat=False).scorer(working_layout(layout).for_scoring(), 4096)
    np.testing.assert_allclose(scores_of(scorer, copy.of(params), pairs), plain_log_probs(pairs), atol=1e-4)

    split = loss_and_gradient(
        layout, params, microbatches(family, requests_of(pairs), Batching.fixed(2, 2), 0, 0), copy
    )
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), split, gradient_of(tiny.family, tiny.params, pairs)
    )
    # Each call has its own device's two rows and half of the heads.
    assert (2, 512, tiny.config.num_heads // 2, tiny.config.d_kv) in cudnn_s_reference


@pytest.mark.parametrize("size", ["large", "xl", "xxl"])
@pytest.mark.parametrize("hardware", [[], ["hardware/a100"], ["hardware/a100_x8"]])
def test_the_gpu_recipes_pass_the_scorer_s_budget(size, hardware):
    recipe = load_recipe([f"gin/{name}.gin" for name in ("coat_stage1", f"models/mt5_{size}", *hardware)])
    family = KNOWN_MODELS[recipe.pretrained_model].for_inference("gpu", "auto")
    scorer = family.scorer(ONE_DEVICE, recipe.scorer_memory_mb)
    scorer.check_fits(3072, 64)
    assert scorer.describe(3072, 64).endswith("with cuDNN attention")


def test_prompts_of_one_bucket_with_different_rows_a_call_get_their_own_scores(tiny):
    scorer, pairs = tiny.family.for_inference("tpu").scorer(ONE_DEVICE, 6), pairs_of(250, 100, 240, 90)
    assert scorer.call_shape(250, 5).rows < scorer.call_shape(100, 5).rows
    np.testing.assert_allclose(scores_of(scorer, tiny.params, pairs), plain_log_probs(pairs), atol=1e-4)


@pytest.mark.parametrize("devices", [1, 4])
@pytest.mark.parametrize("model", ["t5", "qwen"])
def test_the_scorer_and_the_step_lower_for_a_tpu_with_its_kernel(tiny, model, devices):
    family = {"t5": tiny.family, "qwen": SMALL_QWEN}[model].for_training("tpu", "auto", 0.1)
    layout = working_layout(training_layout(family, tuple(jax.devices()[:devices]), min(devices, 2), True))
    weights = jax.eval_shape(lambda params: working_params(params, "bfloat16"), family.param_shapes)
    total = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, np.float32), weights)
    ((objective, *arrays),) = microbatches(family, requests_of(pairs_of(990)), Batching.fixed(layout.shards, 2), 0, 0)
    *_, score = (
        one for one in family.for_inference("tpu").scorer(layout, 4096).programs(990, 8) if one.kind == "score"
    )
    scoring = layout.partition(
        score.function, (layout.param_specs, *[layout.row_spec] * len(score.rows)), layout.row_spec
    )
    # Forward, and in the step forward again and then the gradients of the keys and of the queries.
    calls = [(scoring, (weights, *score.rows), 1), (adding_program(objective, layout), (weights, total, *arrays), 3)]
    for program, arguments, kernels in calls:
        text = jax.export.export(program, platforms=["tpu"])(*arguments).mlir_module()
        assert text.count("tpu_custom_call") >= kernels
        assert f"1024x{family.config.vocab_size}xf32" not in text, "logits are computed beyond the targets"


def test_without_a_kernel_an_accelerator_never_holds_a_prompt_s_whole_logits(tiny):
    family = tiny.family.for_training("gpu", "auto", 0.1).with_execution(kernel="plain")
    weights = jax.eval_shape(lambda params: working_params(params, "bfloat16"), family.param_shapes)
    ((objective, *arrays),) = microbatches(family, requests_of(pairs_of(990)), Batching.fixed(1, 2), 0, 0)
    scorer = family.with_execution(training=False, remat=False).scorer(ONE_DEVICE, 4096)
    *_, score = (one for one in scorer.programs(990, 8) if one.kind == "score")
    for function, rows in ((score.function, score.rows), (jax.grad(objective), arrays)):
        text = jax.export.export(jax.jit(function), platforms=["cuda"])(weights, *rows).mlir_module()
        assert "x1024x" in text
        assert "1024x1024x" not in text


def test_stacked_weights_give_the_same_answers(tiny):
    prompts = [prompt for prompt, _ in pairs_of(40, 17)]
    stacked = type(tiny)(tiny.family, working_params(tiny.params, "float32"), tiny.tokenizer, tiny.prompt_format)
    assert greedy_answers(stacked, prompts, 6) == greedy_answers(tiny, prompts, 6)


def test_the_working_copy_is_made_once_and_casts_only_the_matrices(tiny):
    layout = MeshLayout.data_parallel(tuple(jax.devices()[:1]))
    params, copy = layout.replicate(tiny.params), WorkingCopy(layout, Execution.fastest("gpu", "bfloat16", 64))
    weights = copy.of(params)
    assert copy.of(params) is weights
    assert copy.of(dict(params)) is not weights
    assert weights["token_embedder"]["embedding"] is params["token_embedder"]["embedding"]
    layers = weights["encoder"]["layers"]
    assert layers["pre_mlp_layer_norm"]["scale"].dtype == np.float32
    expected = params["encoder"]["layers_1"]["mlp"]["wo"]["kernel"].astype(jnp.bfloat16)
    np.testing.assert_array_equal(layers["mlp"]["wo"]["kernel"][1], expected, strict=True)


def test_layers_are_stacked_in_the_order_of_their_numbers():
    params = {"encoder": {f"layers_{number}": {"scale": np.full(1, number)} for number in range(12)}}
    stacked = jax.jit(working_params, static_argnums=1)(params, "float32")
    assert stacked["encoder"]["layers"]["scale"][:, 0].tolist() == list(range(12))


def test_the_shapes_of_a_whole_run_are_few_and_an_accelerator_s_are_tiles():
    gpu = Execution.fastest("gpu", "auto", 1024)
    scored = buckets_up_to(3072, gpu.scored_length)
    steps = {gpu.step_lengths(prompt, target) for prompt in range(1, 3073) for target in (1, 32, 33, 64)}
    assert (len(scored), len(steps)) == (14, 9)
    assert {length % 128 for length in (*scored, *dict(steps))} == {0}


def test_training_in_blocks_gives_the_whole_attention_s_gradient(tiny):
    blocks = tiny.family.for_training("tpu", "float32", 0.0)
    assert blocks.step_lengths(1000, 5)[0] > 512
    found, expected = (
        gradient_of(family, tiny.params, pairs_of(1000), microbatch_size=1)[1]
        for family in (blocks, tiny.family.for_training("cpu", "float32", 0.0))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), found, expected)


def test_dropout_keeps_each_element_alone_at_its_rate():
    seeds = [seed for number in range(2) for seed in network.more_seeds(network.seed_of(jax.random.key(number)), 2)]
    kept = np.hstack([network.drop(jnp.ones((20_000, 8)), 0.1, seed) for seed in seeds])
    np.testing.assert_allclose(np.unique(kept), [0, 1 / 0.9])
    np.testing.assert_allclose(kept.mean(axis=0), 1, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(np.hstack([kept[1:], kept[:-1]]).T), np.eye(64), atol=0.035)


def test_a_key_s_value_is_dropped_whole():
    kept_BLHK = np.asarray(network.drop(jnp.ones((2, 500, 3, 8)), 0.1, jnp.array([5, 7], jnp.uint32), shared_axis=3))
    assert (kept_BLHK == kept_BLHK[..., :1]).all()
    assert (kept_BLHK == 0).mean() == pytest.approx(0.1, abs=0.02)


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
def test_on_a_gpu_the_position_bias_gets_its_gradient_on_a_padded_batch():
    code = """
from networks import gradient_of
from coat_jax.models.families import KNOWN_MODELS
plain = KNOWN_MODELS["google/mt5-small"].with_config(vocab_size=208, num_layers=2, num_decoder_layers=2)
params = plain.init(jax.random.key(0))["params"]
pairs = [*support.reference_pairs(), (np.full(700, 5), np.full(3, 5))]
a, b = (
    gradient_of(family, params, pairs, microbatch_size=5)[1]["encoder"]["relpos_bias"]
    for family in (plain, plain.for_training("gpu", "bfloat16", 0.0))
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
