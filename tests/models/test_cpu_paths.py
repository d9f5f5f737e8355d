"""What only a CPU does for speed gives the plain network's results, and stays out of an accelerator's programs."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from networks import gradient_of, pairs_of, requests_of

from coat_jax.devices import layout as layouts
from coat_jax.devices.buckets import buckets_up_to
from coat_jax.devices.layout import MeshLayout, PmapLayout
from coat_jax.inference.scoring import Scorer
from coat_jax.models.attention import query_block
from coat_jax.models.execution import Execution
from coat_jax.models.layers import product
from coat_jax.training.job import prepare
from coat_jax.training.optimizer import OptaxLearner
from coat_jax.training.recipe import Recipe
from coat_jax.training.workload import OptimizerSettings, Workload

ONE_DEVICE = PmapLayout(tuple(jax.devices()[:1]))


@pytest.mark.parametrize("devices", [1, 2])
def test_a_cpu_s_step_gives_the_plain_network_s_gradient(tiny, devices):
    tuned = Workload(dropout_rate=0.0).for_training(tiny.family, "cpu").with_execution(fine_padding=True)
    assert query_block(tuned.config.execution, 640) < 640
    plain = gradient_of(tiny.family, tiny.params, pairs_of(600, 70), microbatch_size=2)
    tiled = gradient_of(tuned, tiny.params, pairs_of(600, 70), devices=devices, microbatch_size=2)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), plain, tiled)


def test_every_length_that_a_cpu_pads_to_has_tiles_that_fit_its_cache():
    cpu = Execution.fastest("cpu", "auto", 512)
    lengths = buckets_up_to(3072, cpu.scored_length) + buckets_up_to(3072, lambda n: cpu.step_lengths(n, 1)[0])
    assert max(query_block(cpu, length) * length for length in lengths) <= 128 * 3072


@pytest.mark.parametrize("scores_little", [False, True])
def test_a_real_model_s_finer_shapes_change_no_score(tiny, scores_little):
    pairs = [(prompt, target[:length]) for (prompt, target), length in zip(pairs_of(40, 200), (3, 2), strict=True)]
    fine = tiny.family.for_inference("cpu").with_execution(fine_padding=True, scores_little=scores_little)
    plain, found = (
        dict(one.scorer(ONE_DEVICE, 4096).log_probs(tiny.params, requests_of(pairs))) for one in (tiny.family, fine)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, plain)


def test_the_number_of_cores_changes_no_score(tiny, monkeypatch):
    scorer, pairs, scores = Scorer(tiny.family, ONE_DEVICE), pairs_of(*range(100, 128)), []
    for cores in (1, 4):
        monkeypatch.setattr(layouts.os, "sched_getaffinity", lambda _, cores=cores: range(cores), raising=False)
        assert scorer.of_family.call_shape(128, 5).at_once == cores
        scores.append(scorer.log_probs(tiny.params, requests_of(pairs)))
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize(("platform", "rounded"), [("cpu", 0), ("cuda", 2), ("tpu", 2)])
def test_only_a_cpu_s_products_all_give_float32_and_keep_their_transposition(platform, rounded):
    def loss(x, kernel):
        return jnp.square(product(jnp.bfloat16, jnp.bfloat16, x, kernel)).sum()

    shapes = jax.ShapeDtypeStruct((8, 16), jnp.bfloat16), jax.ShapeDtypeStruct((16, 4), jnp.float32)
    text = jax.export.export(jax.jit(jax.grad(loss, (0, 1))), platforms=[platform])(*shapes).mlir_module()
    products = re.findall(r"dot_general.*\(tensor<\S+xbf16>, tensor<\S+xbf16>\) -> tensor<\S+x(\w+)>", text)
    assert sorted(products) == ["bf16"] * rounded + ["f32"] * (3 - rounded)
    assert ("optimization_barrier" in text) == (platform == "cpu")


def test_shapes_that_are_compiled_together_are_compiled_once(tiny, compilations):
    family = tiny.family.with_config(norm_epsilon=3e-6)
    for _ in ("new", "known"):
        gradient_of(family, tiny.params, pairs_of(20, 300), microbatch_size=1)
        assert compilations.count("jit(add)") == 2


def test_compiling_the_encoder_s_shapes_beforehand_adds_no_program(tiny, compilations, monkeypatch):
    counts = []
    for epsilon, cores in ((7e-6, 1), (8e-6, 1), (9e-6, 4)):  # The first also compiles what all models share.
        monkeypatch.setattr(layouts.os, "sched_getaffinity", lambda _, cores=cores: range(cores), raising=False)
        scorer = Scorer(tiny.family.with_config(norm_epsilon=epsilon), ONE_DEVICE)
        scorer.log_probs(tiny.params, requests_of(pairs_of(20, 150, 270, 300)))
        counts.append(len(compilations))
        compilations.clear()
    assert counts[2] == counts[1] > 3


def test_an_update_that_is_compiled_before_the_weights_are_placed_is_compiled_once(tiny, compilations):
    shapes = tiny.family.param_shapes
    learner = OptaxLearner(MeshLayout.data_parallel(ONE_DEVICE.devices), OptimizerSettings(clip_norm=0.37), shapes)
    learner.lowered_update(shapes).compile()
    learner.start(tiny.params)
    learner.apply_gradient(learner.layout.replicate(tiny.params))
    assert compilations.count("jit(update)") == 1


@pytest.mark.parametrize(
    ("strategy", "steps", "padded"), [("coat", 5, 640), ("coat", 500, 544), ("info", 500, 640), ("info", 50_000, 544)]
)
def test_only_a_run_that_scores_many_prompts_compiles_the_finer_lengths(tmp_path, qa_file, strategy, steps, padded):
    support.write_model(tmp_path / "model", support.MT5 | {"d_model": 256})
    settings = support.small_run(tmp_path / "model", qa_file)
    settings |= {"strategy": strategy, "train_steps": steps, "decay_steps": 10**6, "eval_period": 50}
    job = prepare(Recipe.from_settings(settings | {"model_dir": str(tmp_path / "run")}))
    assert Scorer(job.family, ONE_DEVICE).of_family.module.config.execution.scored_length(520) == padded
