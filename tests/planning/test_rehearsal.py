"""The main recipes, compiled for an A100 by XLA's own compiler, with no card. `make rehearse` runs these."""

import json

import pytest
import support

pytestmark = pytest.mark.cuda

ONE, EIGHT, XL = "hardware/a100", "hardware/a100_x8", "models/mt5_xl"


def compiled(folder, recipes, *flags, **variables):
    files = [f"--gin_file=gin/{name}.gin" for name in ("coat_stage1", *recipes)]
    words = ["plan", "--device=a100", "--example-tokens=200", "--out", folder, *files, *flags]
    result = support.run_python("-m", "coat_jax", *words, XLA_FLAGS="", JAX_PLATFORMS="", **variables)
    assert result.returncode == 0, result.stdout + result.stderr[-3000:]
    plan = json.loads((folder / "plan.json").read_text())
    assert plan["compiler"] == "cuda"
    assert plan["peak_bytes"] < plan["device_bytes"]
    return plan


def plan_of(folder, recipes, *flags):
    plan = compiled(folder, recipes, *flags)
    for program in plan["programs"]:
        text = (folder / program["hlo"]).read_text()
        if program["kind"] in ("score", "step"):
            assert "__cudnn$fmha" in text, f"{program['hlo']} has lost its kernel"
        if program["kind"] == "step":
            assert "SoftmaxBackward" in text, f"{program['hlo']} has lost its gradient's kernel"
    return plan


def megabytes_a_token(plan, kind):
    """The most of the programs that serve a prompt of 1,280 tokens."""
    serving = [one for one in plan["programs"] if one["kind"] == kind and one["length"] >= 1280]
    shortest = min(one["length"] for one in serving)
    return max(one["bytes_moved"] / one["tokens"] for one in serving if one["length"] == shortest) / 1e6


def test_every_program_of_stage_1_compiles_and_moves_few_bytes(tmp_path):
    plan = plan_of(tmp_path, [ONE])
    assert plan["complete"]
    assert len(plan["programs"]) < 50
    assert megabytes_a_token(plan, "step") <= 20
    assert megabytes_a_token(plan, "score") <= 3
    assert plan["peak_bytes"] < 30e9


# The first two tests share a worker, so a short one follows the longest.
def test_qwen_fits_with_lora_s_small_state(tmp_path):
    plan = plan_of(tmp_path, [ONE, "models/qwen2_5_1_5b"], "--largest")
    assert plan["memory"]["gradient"] < plan["memory"]["state"] / 50
    assert plan["peak_bytes"] < 25e9


def test_mt5_xl_fits_one_card(tmp_path):
    assert not plan_of(tmp_path, [ONE, XL], "--largest")["memory"]["split"]


def test_mt5_xl_is_split_over_two_hosts(tmp_path):
    plan = plan_of(tmp_path, [EIGHT, XL], "--largest", "--devices=16")
    assert plan["memory"]["state"] == pytest.approx(12 * plan["parameters"] / 16, rel=0.01)
    assert plan["peak_bytes"] < 15e9


def test_the_plain_fallback_compiles_too(tmp_path):
    plan = compiled(tmp_path, [ONE, "models/qwen2_5_1_5b"], "--largest", COAT_FUSED_ATTENTION="0")
    assert not any(one["fused_attention"] for one in plan["programs"])
