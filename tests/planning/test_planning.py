import dataclasses
import functools
import json

import jax
import jax.extend
import numpy as np
import pytest
import support

from coat_jax import runtime
from coat_jax.devices.layout import PmapLayout
from coat_jax.errors import CoatError
from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.family import Request
from coat_jax.models.loading import load_model
from coat_jax.models.t5.config import PUBLIC_MT5, from_hugging_face
from coat_jax.models.t5.family import T5Family
from coat_jax.models.t5.inference import T5Scorer, encoder_program
from coat_jax.models.t5.network import T5, apply
from coat_jax.planning import devices, programs
from coat_jax.planning.compiling import Compiler, bytes_moved, compile_all
from coat_jax.planning.duration import sample_flops
from coat_jax.selection.rules import Rules
from coat_jax.training.embedded import train
from coat_jax.training.objective import microbatches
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


def test_a_plan_counts_a_shared_prefix_once():
    qwen = KNOWN_MODELS["Qwen/Qwen2.5-1.5B"]
    joined = type("Joined", (type(qwen),), {"causal": False})(qwen.config)
    shared, whole = (sample_flops(Workload(), family, 200)[0] for family in (qwen, joined))
    # 368 example lengths without it. With it, 175 for the candidates, 12 for the prefixes and 6 for the control.
    assert whole / shared == pytest.approx((368 + 6) / (175 + 12 + 6), rel=0.03)


def test_a_plan_counts_each_device_s_share_and_names_what_to_lower(
    coat, tiny, tiny_dir, qa_file, monkeypatch, tmp_path
):
    settings = support.small_run(tiny_dir, qa_file) | {"microbatch_size": 2}
    weights = sum(leaf.nbytes for leaf in jax.tree.leaves(tiny.params))
    monkeypatch.setitem(devices.KNOWN, "tpu_v4", dataclasses.replace(devices.KNOWN["tpu_v4"], memory=4.1 * weights))
    (tmp_path / "999_step.hlo").write_text("of an earlier plan")
    (tmp_path / "notes.hlo").write_text("the user's")
    (tmp_path / "plan.json").write_text(json.dumps({"programs": [{"hlo": "999_step.hlo"}]}))
    status, text, _ = coat("plan", "--device=tpu_v4", "--devices=4", "--out", tmp_path, *support.gin_flags(settings))
    assert status == 1
    assert "lower MICROBATCH_SIZE, now 2" in text
    assert "the CPU's compiler, which stands in" in text
    plan = json.loads((tmp_path / "plan.json").read_text())
    assert (plan["compiler"], plan["complete"], plan["fits"]) == ("cpu", False, False)
    assert plan["memory"]["state"] == pytest.approx(3 * weights / 4, rel=0.02)
    assert plan["memory"]["gradient"] == pytest.approx(weights / 4, rel=0.02)
    assert {one.name for one in tmp_path.glob("*.hlo")} == {"notes.hlo", *(one["hlo"] for one in plan["programs"])}
    (step,) = (one for one in plan["programs"] if one["kind"] == "step")
    assert (step["length"], step["tokens"]) == (512, 1024)


def test_a_plan_doesn_t_replace_another_file(coat, tmp_path):
    (tmp_path / "plan.json").write_text('{"holiday": "Oslo"}')
    status, _, message = coat("plan", "--device=a100", "--out", tmp_path)
    assert status == 2
    assert "isn't a plan" in message


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("model", ["tiny_dir", "llama_dir"])
def test_a_plan_lists_every_shape_that_a_run_meets(request, monkeypatch, model, shards):
    """The scorer and the batching run on prompts of random lengths, with programs that only note their shapes."""
    family = load_model(request.getfixturevalue(model)).family
    family = family.with_config(positions=4096) if family.causal else family
    workload, met = Workload(rules=Rules(max_prompt_tokens=1500)), set()
    family = workload.for_training(family, "gpu").with_execution(kernel="plain")
    layout, rng = PmapLayout(tuple(jax.devices()[:shards])), np.random.default_rng(0)

    def shapes(function, rows):
        return function, *(x.shape for x in jax.tree.leaves(rows))

    def map_rows(_, function):
        def noting(params, *rows):
            met.add(shapes(function, rows))
            return jax.tree.map(
                lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), jax.eval_shape(function, params, *rows)
            )

        return noting

    monkeypatch.setattr(PmapLayout, "map_rows", map_rows)
    monkeypatch.setattr(PmapLayout, "put_rows", lambda _, rows: rows)
    monkeypatch.setattr(PmapLayout, "fetch_rows", lambda _, rows: rows)
    scorer = family.for_inference("gpu").with_execution(kernel="plain").scorer(layout, 4096)
    weights = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), family.param_shapes)
    text, requests = rng.integers(3, 99, 1500, np.int32), []
    for shared in (0, 200, 700, 1400):
        lengths = zip(rng.integers(shared + 1, 1501, 6), rng.integers(1, 65, 6), strict=True)
        some = [Request(text[:shared], text[shared:prompt], (text[:target],)) for prompt, target in lengths]
        assert len(list(scorer.log_probs(weights, some))) == 6
        requests += some
    assert len(met) > 6
    assert met <= {shapes(one.function, one.rows) for one in scorer.programs(1500, 64)}

    engine = programs.embedded_engine(workload, recipe_of().optimizer, family, layout.devices, False)
    planned = {(one.length, one.tokens) for one in programs.step_programs(workload, family, engine)}
    batches = [
        part.rows[0].tokens_BL for part in microbatches(family, requests, workload.batching(family, shards), 0, 0)
    ]
    assert {(tokens_BL.shape[1], tokens_BL.size // shards) for tokens_BL in batches} <= planned


def stand_in_s_temporaries(function, *arguments):
    program = programs.PlannedProgram("step", lambda: jax.jit(function).lower(*arguments))
    (compiled,) = compile_all([program], Compiler("cpu", tuple(jax.devices()[:1]), stands_in=True))
    return compiled.temporary_bytes


def test_the_stand_in_for_an_accelerator_doesn_t_undo_remat():
    @jax.checkpoint
    def layer(x_NE, weights_2EF):
        return x_NE + jax.numpy.tanh(x_NE @ weights_2EF[0]) @ weights_2EF[1].T

    gradient = jax.grad(lambda x, weights: functools.reduce(layer, [weights] * 12, x).sum())
    arguments = np.zeros((512, 8), np.float32), np.zeros((2, 8, 2048), np.float32)
    assert stand_in_s_temporaries(gradient, *arguments) < 6 * 512 * 2048 * 4


def test_the_scorer_s_budget_bounds_an_accelerator_s_encoder():
    family = KNOWN_MODELS["google/mt5-xl"].with_config(num_layers=1, num_decoder_layers=1, vocab_size=256)
    scorer = family.for_inference("gpu", "float32").scorer(PmapLayout(tuple(jax.devices()[:1])), 16384)
    bias, row, _ = scorer._bytes(3072, 64)
    inputs = [jax.ShapeDtypeStruct((2, 3072), dtype) for dtype in (np.int32, bool)]
    used = stand_in_s_temporaries(encoder_program(scorer.module), family.param_shapes, *inputs)
    assert (bias + 2 * row) / 4 < used < bias + 2 * row


HLO = """
%sliced (p: f32[4,8], i: s32[]) -> f32[1,8] {
  %p = f32[4,8]{1,0} parameter(0)
  ROOT %s = f32[1,8]{1,0} dynamic-slice(%p, %i), dynamic_slice_sizes={1,8}
}

%written (p: f32[4,8], r: f32[1,8]) -> f32[4,8] {
  ROOT %u = f32[4,8]{1,0} dynamic-update-slice(%p, %r, %i)
}

%body (state: (s32[], f32[4,8])) -> (s32[], f32[4,8]) {
  %i = s32[] get-tuple-element(%state), index=0
  %all = f32[4,8]{1,0} get-tuple-element(%state), index=1
  %row = f32[1,8]{1,0} fusion(%all, %i), kind=kLoop, calls=%sliced
  ROOT %new = f32[4,8]{1,0} fusion(%all, %row), kind=kLoop, calls=%written
}

ENTRY %main (x: bf16[4,8]) -> f32[4,8] {
  %x = bf16[4,8]{1,0} parameter(0)
  %y = (f32[4,8]{1,0}, u8[0]{0}) custom-call(%x, %x), custom_call_target="product"
  ROOT %loop = (s32[], f32[4,8]{1,0}) while(%y), body=%body, backend_config={"known_trip_count":{"n":"4"}}
}
"""


def test_the_bytes_moved_count_a_loop_s_turns_and_only_the_slices_that_it_touches():
    assert bytes_moved(HLO) == (64 + 64 + 128) + 4 * ((32 + 4 + 32) + (32 + 32))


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
