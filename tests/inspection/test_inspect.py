"""`coat data inspect`, on files whose faults are planted."""

import json

import matplotlib.image
import numpy as np
import numpy_t5
import pytest
import support

from coat_jax.errors import CoatError
from coat_jax.inspection import files, text
from coat_jax.inspection.gain import Gain, measure_gain
from coat_jax.inspection.survey import Survey
from coat_jax.selection.rules import Rules
from coat_jax.sources import open_source


def row(name, words, target, concept):
    return {"id": name, "input": words, "target": target, "concept": concept}


ROWS = [
    *(row(f"a{i}", f"red {i} x", f"t{i}", "big") for i in range(6)),
    row("twin", "red 0 x", "t0", "big"),
    row("rival", "red  1 x", "other", "big"),
    row("long", "word " * 90, "t", "big"),
    row("wordy", "red 9 x", "t " * 20, "big"),
    row("b0", "blue 0", "t", "pair"),
    row("b1", "blue 1", "t", "pair"),
    row("c0", "green", "t", "谁"),
]


@pytest.fixture
def task(tmp_path):
    support.write_jsonl(tmp_path / "train.jsonl", ROWS)
    support.write_jsonl(tmp_path / "dev.jsonl", [row("d0", "green", "t", "big"), row("d1", "pink", "t", "big")])
    (tmp_path / "task.yaml").write_text("name: a\nsplits: {train: train.jsonl, dev: dev.jsonl, test: absent.jsonl}\n")
    return tmp_path / "task.yaml"


def inspect(coat, folder, *arguments):
    status, out, err = coat("data", "inspect", *arguments, "--out", folder)
    assert status == 0, err
    return json.loads((folder / "inspection.json").read_text(encoding="utf-8")), out


def test_it_finds_what_was_planted(coat, task, tmp_path):
    limits = ["--max-prompt-tokens", 60, "--max-target-tokens", 10, "--k", 2]
    found, out = inspect(coat, tmp_path / "out", task, *limits)
    assert (found["examples"], found["concepts"], found["alone"]) == (13, {"big": 10, "pair": 2, "谁": 1}, 1)
    assert {reason: one["ids"] for reason, one in found["left_out"].items()} == {
        "target_too_long": ["wordy"],
        "too_few_of_its_concept": ["b0", "b1", "c0"],
        "prompt_too_long": ["long"],
    }
    assert found["duplicates"] == {
        "repeated_inputs": 2,
        "conflicting_inputs": 1,
        "ids": ["a1", "rival"],
        "also_in": {"dev": 1, "test": None},
    }
    # "Input:" and "Prediction:" are two words each.
    assert (found["unit"], found["lengths"]["input"]) == ("words", {"min": 5, "median": 7, "p95": 94, "max": 94})
    assert "Training would predict 8 of the 13 examples" in out
    assert "3 left out: fewer than 2 other inputs share their concept" in out
    assert "gain" not in found
    assert matplotlib.image.imread(tmp_path / "out" / "inspection.png").std() > 0.1


def test_the_plot_shows_the_sizes(task):
    survey = Survey(open_source(task))
    (stairs,) = files.plot(survey, survey.findings()).axes[0].patches
    assert stairs.get_data().values.tolist() == [10, 2, 1]


def test_a_useless_concept_is_reported_and_not_refused(coat, task, tiny_dir, tmp_path):
    found, out = inspect(coat, tmp_path, task, "--concept", "id", "--model", tiny_dir)
    assert (found["usable"], found["alone"], "gain" in found) == (0, 13, False)
    assert "Nothing could be trained on" in out
    assert "Choose a broader concept" in out


def test_a_concept_that_gives_the_target_away_is_flagged(coat, tmp_path):
    rows = [{"input": f"text {i}", "target": f"class {i % 10}", "kind": i // 25} for i in range(50)]
    path = support.write_jsonl(tmp_path / "a.jsonl", [one | {"copy": one["target"], "all": "x"} for one in rows])
    outs = {name: inspect(coat, tmp_path, path, "--concept", name, "--k", 2)[1] for name in ("copy", "kind", "all")}
    assert [name for name, out in outs.items() if "gives the target away" in out] == ["copy"]
    assert [name for name, out in outs.items() if "nearly random" in out] == ["all"]


@pytest.mark.parametrize(
    ("text", "target", "near_copies", "reason"),
    [
        (lambda i: f"a b c d e f g h {i}", lambda i: "same", 1, "100% of the prompts show a near copy"),
        (lambda i: f"a b c d e f g {i} {i}x", lambda i: "same", 0, "Targets recur here"),
        (lambda i: f"a b c d e f g h {i}", str, 0, "seldom give the answer away"),
    ],
)
def test_the_advice_on_rules_and_their_costs(coat, tmp_path, text, target, near_copies, reason):
    path = support.write_jsonl(tmp_path / "a.jsonl", [row(f"r{i}", text(i), target(i), "one") for i in range(12)])
    found, out = inspect(coat, tmp_path, path, "--k", 2, "--candidates", 6, "--concept", "concept")
    assert (found["near_copy_shown"], reason in " ".join(out.split())) == (near_copies, True)
    # Every prompt with one demonstration is as long as every other, and so is every one with two.
    two = found["lengths"]["prompt"]["max"]
    one = two - found["lengths"]["input"]["max"] - found["lengths"]["target"]["max"]
    scored = {"one_round": 6 * one, "shortlist_3": 6 * one + 3 * two, "coat": 6 * one + 5 * two}
    assert found["rule_costs"] == {name: round(1 + tokens / (3 * two), 1) for name, tokens in scored.items()}


def test_the_likelihoods_are_those_of_construct_s_prompts_under_another_t5(coat, qa_file, tiny, tiny_dir, tmp_path):
    flags = [qa_file, "--model", tiny_dir, "--k", "2-3", "--max-prompt-tokens", 128, "--seed", 4]
    found, out = inspect(coat, tmp_path, *flags, "--limit", 20)
    tensors, scores, expected = support.random_tensors(support.MT5), found["gain"]["scores"], {}
    for arm, strategy in (("shared", "info"), ("random", "random")):
        assert coat("construct", *flags, "--strategy", strategy, "--out", tmp_path / "prompts.jsonl")[0] == 0
        records = {one["id"]: one for one in support.read_jsonl(tmp_path / "prompts.jsonl")}
        pairs = [[[*tiny.tokenizer.encode(records[s["id"]][k]), 1] for k in ("inputs", "targets")] for s in scores]
        expected[arm] = np.array([np.exp(numpy_t5.log_probs(support.MT5, tensors, *pair)).mean() for pair in pairs])
        np.testing.assert_allclose([one[arm] for one in scores], expected[arm], rtol=1e-3)
    difference = found["gain"]["difference"]
    assert difference["value"] == pytest.approx((expected["shared"] - expected["random"]).mean(), abs=1e-6)
    assert difference["low"] < difference["value"] < difference["high"]
    assert (found["unit"], len(scores), "on 20 samples" in out) == ("tokens", 20, True)


@pytest.mark.parametrize(
    ("shift", "count", "verdict"),
    [(0.02, 60, "more than random"), (-0.02, 60, "less than random"), (0, 60, "No difference"), (0.2, 4, "too few")],
)
def test_the_verdict_follows_the_paired_interval(task, shift, count, verdict):
    random_N = np.linspace(0.25, 0.75, count)
    gain = Gain(list(map(str, range(count))), random_N + shift + np.resize([0.01, -0.01], count), random_N)
    findings = Survey(open_source(task)).findings() | {"samples": count, "gain": gain.findings()}
    assert verdict in text.describe(findings).splitlines()[-1]


def test_a_survey_in_words_is_never_scored(task, tiny):
    with pytest.raises(CoatError, match="this model's tokenizer"):
        measure_gain(Survey(open_source(task), rules=Rules(k_max=2)), tiny)


def test_a_file_in_the_way_is_kept(coat, task):
    mine = support.write_jsonl(task.parent / "mine.jsonl", [{}, {}])
    status, _, err = coat("data", "inspect", task, "--out", mine)
    assert (status, "a file is in the way" in err, len(support.read_jsonl(mine))) == (2, True, 2)
