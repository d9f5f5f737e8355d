"""The self-test passes on a bare image, and each of its checks goes red when the thing that it checks is broken."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import support
from bare_image import absent_modules, run_without

from coat_jax.devices.layout import MeshLayout, PmapLayout
from coat_jax.models import layers
from coat_jax.models.attention import kernels
from coat_jax.models.families import KNOWN_MODELS
from coat_jax.models.t5.inference import T5Scorer
from coat_jax.planning.duration import sample_flops
from coat_jax.selftest import capacity, training, trial
from coat_jax.selftest.run import PARTS
from coat_jax.training import state_files, step
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.optimizer import OptaxLearner
from coat_jax.training.workload import Workload

SHORT = "--max-prompt-tokens=128"


@pytest.fixture(scope="module")
def bare_run(tmp_path_factory):
    absent = absent_modules(["jax", "jaxlib", "flax", "optax", "numpy"], without={"orbax-checkpoint", "tensorstore"})
    assert {"tensorflow", "gin", "pydantic", "orbax", "etils", "filelock", "sentencepiece"} <= set(absent)
    out = tmp_path_factory.mktemp("bare") / "report.json"
    code = "from coat_jax.models import families; families.SMALL = families.TOY"
    code += "; runpy.run_module('coat_jax', run_name='__main__')"
    result = run_without(absent, code, "selftest", SHORT, "--out", out, devices=4)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
    return out, result.stdout


def test_it_passes_on_a_bare_image_and_skips_what_needs_orbax(bare_run):
    report = json.loads(bare_run[0].read_text())
    every = [check.__name__ for checks in PARTS.values() for check in checks]
    skipped = ["gradient_step_with_the_kernel", "checkpoint_round_trip"]
    assert [one["name"] for one in report["checks"] if one["passed"]] == [name for name in every if name not in skipped]
    assert [one["name"] for one in report["skipped"]] == skipped
    assert "skipped  it needs Orbax" in bare_run[1]


def test_the_hours_follow_from_the_measured_rates(bare_run):
    speed = json.loads(bare_run[0].read_text())["speed"]
    selection, gradient = sample_flops(Workload(), KNOWN_MODELS["google/mt5-large"], 200)
    # Four devices pad the 30 samples to 32.
    seconds = (30 * selection / speed["scoring_flops"] + 32 * gradient / speed["training_flops"]) / 4
    assert speed["projection"]["exact_hours"] == pytest.approx(6600 * seconds / 3600)
    assert speed["projection"]["fast_hours"] < speed["projection"]["exact_hours"]


@pytest.fixture
def selftest(coat, tiny_dir, tmp_path, monkeypatch):
    monkeypatch.setattr("coat_jax.planning.devices.matmul_rate", lambda: 1e11)

    def run(*names, model=tiny_dir):
        status, out, _ = coat("selftest", "--model", model, SHORT, "--only", *names, "--out", tmp_path / "report.json")
        report = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
        return status, {check["name"]: check["passed"] for check in report["checks"]}, out

    return run


def wrap(patch, owner, name, changed):
    """`changed` takes the real function, and then its arguments."""
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments: changed(real, *arguments))


def devices_answer_out_of_order(patch):
    wrap(patch, PmapLayout, "fetch_rows", lambda real, layout, rows: real(layout, np.asarray(rows)[::-1]))


def scores_are_not_numbers(patch):
    wrap(patch, PmapLayout, "fetch_rows", lambda real, layout, rows: real(layout, rows) * np.nan)


def the_kernel_loses_its_bias(patch):
    wrap(
        patch,
        kernels,
        "tiled_attention",
        lambda real, *given: real(*given[:4], jax.tree.map(lambda x: 0 * x, given[4])),
    )


def accumulation_forgets(patch):
    def forgetful(real, *program):
        return jax.jit(lambda params, total, *rows: real(*program)(params, jax.tree.map(jnp.zeros_like, total), *rows))

    wrap(patch, step, "adding_program", forgetful)


def updates_do_nothing(patch):
    patch.setattr(OptaxLearner, "apply_gradient", lambda *_: None)


def a_split_mesh_gets_the_first_row_everywhere(patch):
    def put_rows(real, layout, rows):
        return real(layout, np.repeat(rows[:1], len(rows), axis=0) if "model" in layout.mesh.shape else rows)

    wrap(patch, MeshLayout, "put_rows", put_rows)


def the_moments_are_saved_as_zeros(patch):
    def state_tree(real, params, state, updates):
        return real(params, jax.tree.map(lambda x: 0 * x if isinstance(x, jax.Array) else x, state), updates)

    wrap(patch, state_files, "_state_tree", state_tree)


def the_scorer_runs_out_of_memory(patch):
    patch.setattr(T5Scorer, "_calls", lambda *_: jnp.zeros((2**24, 2**24)).block_until_ready())


def the_device_is_small(patch):
    wrap(patch, trial, "find_device", lambda real, name: dataclasses.replace(real(name), memory=1e6))


BREAKS = [
    ("scorer_on_all_devices", devices_answer_out_of_order, "error of a log-probability"),
    ("scorer_on_all_devices", scores_are_not_numbers, "log-probability nan"),
    ("fused_attention", the_kernel_loses_its_bias, "error of tiles"),
    ("gradient_step", accumulation_forgets, "the gradient"),
    ("gradient_step", updates_do_nothing, "the update 1.0e+00"),
    ("gradient_step_with_split_weights", a_split_mesh_gets_the_first_row_everywhere, "error of the loss"),
    ("loss_falls", updates_do_nothing, "in 40 updates"),
    ("checkpoint_round_trip", the_moments_are_saved_as_zeros, "tensors changed"),
    ("longest_prompt_fits", the_scorer_runs_out_of_memory, "Memory ran out while scoring"),
    ("longest_prompt_fits", the_device_is_small, "GB of 0.0"),
]


@pytest.mark.parametrize(("check", "fault", "detail"), BREAKS, ids=[f"{row[0]}-{row[1].__name__}" for row in BREAKS])
def test_a_check_fails_when_its_subject_is_broken(selftest, monkeypatch, check, fault, detail):
    fault(monkeypatch)
    status, passed, table = selftest(check)
    assert passed == {check: False}
    assert status == 1
    assert detail in table


def test_the_bfloat16_check_fails_when_products_lose_bits(selftest, monkeypatch, tmp_path):
    def coarse(real, dtype, out_dtype, x, kernel):
        return real(dtype, out_dtype, jax.lax.reduce_precision(x, 8, 1) if x.dtype == jnp.bfloat16 else x, kernel)

    wrap(monkeypatch, layers, "product", coarse)
    # Sizes of its own, so that no other test gets the broken programs.
    model = support.write_model(tmp_path / "model", support.MT5 | {"d_ff": 41}, tensors={})
    status, passed, table = selftest("scorer_in_bfloat16", model=model)
    assert passed == {"scorer_in_bfloat16": False}
    assert status == 1
    assert "error of a log-probability" in table


def test_the_step_with_a_kernel_is_checked_on_split_weights(selftest, monkeypatch, cudnn_s_reference):
    real = training._as_trained
    monkeypatch.setattr(training, "_as_trained", lambda *given: real(*given).with_execution(kernel="cudnn"))
    assert selftest("gradient_step_with_the_kernel")[1] == {"gradient_step_with_the_kernel": True}
    assert cudnn_s_reference


def test_a_crash_stops_no_later_check(selftest, monkeypatch):
    monkeypatch.setattr(capacity, "_Bench", lambda _: 1 / 0)
    _, passed, table = selftest("memory", "checkpoint_round_trip", "speed")
    assert passed == {"longest_prompt_fits": False, "checkpoint_round_trip": True, "speed": False}
    assert "ZeroDivisionError" in table


def test_one_device_can_t_split_weights(selftest, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices()[:1])
    status, passed, table = selftest("gradient_step_with_split_weights")
    assert (status, passed) == (0, {})
    assert "can't be split over 1 device" in table


@pytest.mark.parametrize(("platform", "devices"), [("cpu", 1), ("gpu", 1), ("gpu", 8), ("tpu", 4)])
def test_the_hardware_s_recipe_means_what_it_means_to_gin(platform, devices):
    name = trial.hardware_recipe(platform, devices)
    assert trial.read_workload(name, {}) == load_recipe(["gin/coat_stage1.gin", f"gin/{name}"]).workload


def test_an_accelerator_gets_the_paper_s_model(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: [type("Card", (), {"platform": "gpu"})()])
    assert trial.make_trial(None, {}).family == KNOWN_MODELS["google/mt5-large"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--only", "memroy"], "Did you mean 'memory'?"), (["--model", "some/model"], "downloads nothing")],
)
def test_a_mistake_is_named_before_any_work(coat, tmp_path, flags, message):
    status, _, err = coat("selftest", *flags, "--out", tmp_path / "report.json")
    assert status == 2
    assert message in err
    assert not (tmp_path / "report.json").exists()


def test_a_plan_takes_the_measured_rates(bare_run, coat, tiny_dir, qa_file, tmp_path):
    report, texts = json.loads(bare_run[0].read_text()), []
    flags = support.gin_flags(support.small_run(tiny_dir, qa_file))
    for rate in (1e6, 1e5):
        report["speed"] |= {"scoring_flops": rate, "training_flops": 1e12}
        (tmp_path / "report.json").write_text(json.dumps(report))
        texts.append(coat("plan", "--selftest", tmp_path / "report.json", *flags)[1])
    assert "the self-test's measured 1e-06 TFLOP/s in scoring and 1 in training" in texts[0]
    assert "on 4 x cpu" in texts[0]
    fast, slow = (float(text.split("of which selection ")[1].split()[0]) for text in texts)
    assert slow == pytest.approx(10 * fast, rel=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda report: {"accuracy": 1}, "isn't a self-test's file"),
        (lambda report: {name: part for name, part in report.items() if name != "speed"}, "no measured rates"),
        (lambda report: report | {"speed": report["speed"] | {"scoring_flops": 0}}, "isn't above 0"),
        (lambda report: report | {"devices": {}}, "is damaged"),
    ],
)
def test_a_plan_refuses_a_file_without_rates(bare_run, coat, tmp_path, change, message):
    (tmp_path / "report.json").write_text(json.dumps(change(json.loads(bare_run[0].read_text()))))
    status, _, err = coat("plan", "--selftest", tmp_path / "report.json")
    assert status == 2
    assert message in err
