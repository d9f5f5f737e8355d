import dataclasses
import functools
import types

import jax
import jax.extend
import numpy as np
import pytest
import support

from coat_jax import runtime
from coat_jax.errors import CoatError
from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.t5.config import PUBLIC_MT5, from_hugging_face
from coat_jax.models.t5.family import T5Family
from coat_jax.models.t5.network import T5, apply
from coat_jax.models.t5.scoring import T5Scorer
from coat_jax.planning import devices, memory
from coat_jax.planning.duration import sample_flops
from coat_jax.planning.plan import make_plan
from coat_jax.selection.rules import Rules
from coat_jax.training.embedded import train
from coat_jax.training.placement import splits_over_data
from coat_jax.training.recipe import Recipe
from coat_jax.training.workload import Workload


def recipe_of(**settings):
    return Recipe.from_settings({"model_dir": "-", "mixture_or_task_name": "-"} | settings)


def all_equations(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jax.extend.core.jaxprs_in_params(eqn.params):
            yield from all_equations(inner)


def test_the_flop_formula_counts_the_network_s_products(tiny):
    traced = jax.make_jaxpr(lambda *ids: apply(T5(tiny.config), tiny.params, "__call__", *ids))
    equations = all_equations(traced(np.ones((1, 50), int), np.ones((1, 50), bool), np.ones((1, 6), int)).jaxpr)
    products = [eqn for eqn in equations if "dot" in eqn.primitive.name]
    summed = [[eqn.invars[0].aval.shape[axis] for axis in eqn.params["dimension_numbers"][0][0]] for eqn in products]
    counted = sum(2 * eqn.outvars[0].aval.size * np.prod(axes) for eqn, axes in zip(products, summed, strict=True))
    assert tiny.family.flops(50, 6) == counted


def test_selection_costs_what_its_rounds_add_up_to():
    family = KNOWN_MODELS["google/mt5-large"]
    two, three, four = (family.flops(100 * examples, 6) for examples in (2, 3, 4))
    exact, step = sample_flops(recipe_of(k_min=3, k_max=3), family, 100)
    assert (exact, step) == (20 * two + 19 * three + (18 + 1) * four, 3 * four)
    assert sample_flops(recipe_of(k_min=3, k_max=3, shortlist=2, audit_period=0), family, 100)[0] == (
        20 * two + 2 * three + (2 + 1) * four
    )
    assert (
        sample_flops(recipe_of(k_min=3, k_max=3, one_round=True, audit_period=0), family, 100)[0] == 20 * two + 2 * four
    )
    assert sample_flops(recipe_of(strategy="info"), family, 100)[0] == 0


@pytest.mark.parametrize("size", ["small", "large", "xl"])
def test_the_built_in_sizes_are_the_published_ones(size):
    assert PUBLIC_MT5[f"google/mt5-{size}"] == from_hugging_face(support.mt5_config(size), size)


def test_weights_are_split_where_one_device_is_too_small():
    large, xl = KNOWN_MODELS["google/mt5-large"], KNOWN_MODELS["google/mt5-xl"]
    cases = [(large, 8, 80e9), (xl, 8, 80e9), (large, 8, 30e9), (xl, 1, 80e9), (xl, 8, None)]
    assert [splits_over_data(recipe_of(), *case) for case in cases] == [False, True, True, False, False]
    assert not splits_over_data(recipe_of(split_weights_over_data=False), xl, 8, 80e9)


def test_a_plan_counts_each_device_s_share_and_names_what_to_lower(coat, tiny, tiny_dir, qa_file, monkeypatch):
    settings = support.small_run(tiny_dir, qa_file) | {"microbatch_size": 2}
    weights = sum(leaf.nbytes for leaf in jax.tree.leaves(tiny.params))
    small = dataclasses.replace(devices.KNOWN["tpu_v4"], memory=4.1 * weights, per_host=1)
    monkeypatch.setitem(devices.KNOWN, "tpu_v4", small)
    plan = make_plan(recipe_of(**settings), "tpu_v4", devices=4)
    split, whole = (plan.engines[name].memory for name in ("t5x", "embedded"))
    assert (whole.state, whole.gradient, split.split) == (3 * weights, weights, True)
    assert split.state == pytest.approx(whole.state / 4, rel=0.02)
    monkeypatch.setattr("coat_jax.planning.plan.estimate_memory", lambda *_: whole)
    status, text, _ = coat("plan", "--device", "tpu_v4", *support.gin_flags(settings))
    assert (status, text.startswith("An estimate"), "lower MICROBATCH_SIZE" in text) == (1, True, True)


def test_a_plan_for_a_gpu_takes_the_attention_that_the_run_will(tiny, monkeypatch):
    monkeypatch.setattr(memory, "_step_bytes", lambda *_: 0)
    family = tiny.family.with_config(dtype="bfloat16")
    one_a_host = dataclasses.replace(devices.KNOWN["a100"], per_host=1)
    workload = Workload(rules=Rules(max_prompt_tokens=128))
    one, two_hosts = (memory.estimate_memory(workload, family, one_a_host, count) for count in (1, 2))
    assert one.scoring.endswith("cuDNN attention")
    assert two_hosts.scoring.endswith("plain attention")


def test_the_stand_in_for_an_accelerator_doesn_t_undo_remat():
    @jax.checkpoint
    def layer(x_NE, weights_2EF):
        return x_NE + jax.numpy.tanh(x_NE @ weights_2EF[0]) @ weights_2EF[1].T

    gradient = jax.jit(jax.grad(lambda x, weights: functools.reduce(layer, [weights] * 12, x).sum()))
    mesh = jax.make_mesh((1,), ("data",), devices=jax.devices()[:1])
    layout = types.SimpleNamespace(mesh=mesh, platform="gpu")
    usage = memory._usage(gradient, layout, np.zeros((512, 8), np.float32), np.zeros((2, 8, 2048), np.float32))
    assert usage.temp_size_in_bytes < 6 * 512 * 2048 * 4


@pytest.mark.parametrize(("where", "setting"), [("scorer", "SCORER_MEMORY_MB"), ("step", "MICROBATCH_SIZE, now 2")])
def test_running_out_of_memory_names_the_setting(tiny_dir, qa_file, tmp_path, monkeypatch, where, setting):
    def allocate_too_much(*_):
        return jax.numpy.zeros((2**24, 2**24)).block_until_ready()

    monkeypatch.setattr(*((T5Scorer, "_calls") if where == "scorer" else (T5Family, "batch")), allocate_too_much)
    settings = support.small_run(tiny_dir, qa_file) | {"model_dir": str(tmp_path), "microbatch_size": 2}
    with pytest.raises(CoatError, match=f"Memory ran out .* {setting}"):
        train(Recipe.from_settings(settings))


def test_a_second_process_finds_its_programs_compiled(tmp_path):
    code = """
from coat_jax import runtime
runtime.configure()
import jax
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
jax.jit(lambda x: x * 2)(1.0)
print(any(hits))
"""
    settings = {"COAT_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert [support.run_python("-c", code, **settings).stdout.strip() for _ in range(2)] == ["False", "True"]
    assert any((tmp_path / "programs" / runtime._processor()).iterdir())
