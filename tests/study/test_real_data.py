"""Studies of real data: tasks of Natural-Instructions, and a user's own file."""

import json
import re

import numpy as np
import pytest
import support
import yaml
from rouge_score.rouge_scorer import RougeScorer

from coat_jax.data.copies import copy_key
from coat_jax.errors import CoatError
from coat_jax.evaluation.statistics import Interval
from coat_jax.evaluation.suites import own
from coat_jax.evaluation.suites.files import Folders
from coat_jax.study import findings, short_tasks
from coat_jax.study.design import Design
from coat_jax.study.spec import Collection, load_study
from coat_jax.training.data import training_sources
from coat_jax.training.recipe import Recipe

COLLECTION = {"train": [1, 2, 3, 4], "test": [5, "006"], "rows_a_task": 9, "max_input_words": 6, "max_target_words": 2}
COLLECTION |= {"copied_rows": 2, "copies": 5}


@pytest.fixture
def data_dir(tmp_path):
    (folder := tmp_path / "data/natural_instructions/tasks").mkdir(parents=True)
    for number in range(1, 7):
        rows = [{"input": f"Who has {number} {i} cats?", "output": [f"in {10 + i}"]} for i in range(12)]
        rows[3]["input"], rows[4]["output"] = "far " * 7, ["far far far"]
        task = {"Definition": ["Secret."], "Instances": rows}
        (folder / f"task{number:03}_cats.json").write_text(json.dumps(task))
    return tmp_path / "data"


def test_near_copies_keep_their_answers_and_pass_the_check_of_copies(data_dir, tmp_path):
    collection = Collection(**COLLECTION)
    short_tasks.make_training_files(collection, Folders(data_dir), tmp_path)
    plain, more = (support.read_jsonl(tmp_path / name) for name in (short_tasks.TRAIN, short_tasks.WITH_COPIES))
    wanted = [f"Who has {number} {i} cats?" for number in (1, 2, 3, 4) for i in (0, 1, 2, 5, 6, 7, 8)]
    assert ([row["input"] for row in plain], more[:28], len(more)) == (wanted, plain, 28 + 4 * 2 * 5)
    originals = {row["id"]: row for row in plain}
    for copy in more[28:]:
        original = originals[copy["id"].rpartition("-")[0]]
        assert (copy["target"], {*copy["input"].split()}) == (original["target"], {*original["input"].split()})
        assert copy_key(copy["input"]) != copy_key(original["input"])
    with pytest.raises(CoatError, match="other `collection` settings"):
        short_tasks.make_training_files(collection.model_copy(update={"copies": 6}), Folders(data_dir), tmp_path)


def test_a_study_of_tasks(coat, tiny_dir, data_dir, tmp_path):
    settings = support.small_run(tiny_dir, None) | {"train_steps": 2, "warmup_steps": 0, "validation_prompts": 2}
    del settings["mixture_or_task_name"]
    arms = {"random": {"strategy": "random"}, "copies": {"strategy": "info", "near_copies": True}}
    study = {"seeds": 1, "collection": COLLECTION, "settings": settings, "stages": {"one": {}}, "arms": arms}
    study |= {"control": ["copies", "random"], "evaluation": {"max_target_tokens": 8, "k": 2}}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    out = tmp_path / "out"
    status, printed, err = coat(
        "study", tmp_path / "mine.yaml", "--out", out, "--data-dir", data_dir, "--allow-unknown"
    )
    assert (status, "The control fails" in printed, "harsh" in err) == (0, True, False), err
    trained = {arm: (out / f"runs/{arm}-1/one/prompts.jsonl").read_text() for arm in arms}
    assert ["-copy" in text for text in trained.values()] == [False, True]
    asked = support.read_jsonl(out / "evaluations/copies-1/samples.jsonl")
    assert "Secret" not in str([trained, asked])
    shown = {(row["task"], *re.findall(r"Who has (\d)", row["prompt"])) for row in asked}
    assert (shown, len(asked)) == ({("ni_task005", *"555"), ("ni_task006", *"666")}, 14)
    rouge = RougeScorer(["rougeL"], use_stemmer=True)
    scores = [rouge.score(row["references"][0], row["prediction"])["rougeL"].fmeasure for row in asked]
    results = json.loads((out / "results.json").read_text())
    assert {row["metrics"][0] for row in asked} == {"ni_rouge_l"}
    assert "natural_instructions,ni_task005,copies-1,,ROUGE-L," in (out / "report.tables.csv").read_text()
    assert results["scores"]["all NI tasks"]["copies"]["random"]["value"] == pytest.approx(np.mean(scores))
    assert (results["uninformative"], len(results["verdicts"]), (out / "tasks.png").exists()) == (True, 1, True)


def test_a_data_file_stands_for_a_study_of_picking(coat, tiny_dir, qa_file, tmp_path):
    flags = ["--model", tiny_dir, "--seeds", 1, "--steps", 2, "--batch-size", 5, "--k", "2-3"]
    flags += ["--candidates", 4, "--max-prompt-tokens", 128, "--max-target-tokens", 8, "--limit", 3]
    status, _, err = coat("study", qa_file, "--out", tmp_path, "--eval-every", 1, *flags)
    assert status == 2
    assert "Leave out --eval-every" in err
    status, printed, err = coat("study", qa_file, "--out", tmp_path, "--gin.EVAL_PERIOD=1", *flags)
    assert status == 0, err
    runs = {arm: tmp_path / f"runs/{arm}-1/tuning" for arm in ("info", "coat")}
    updates = {arm: support.read_jsonl(run / "metrics.jsonl") for arm, run in runs.items()}
    assert ["likelihood" in rows[0] for rows in updates.values()] == [False, True]
    seconds = {arm: sum(row["selection_seconds"] + row["step_seconds"] for row in updates[arm]) for arm in runs}
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["training_seconds"] == pytest.approx(seconds)
    (verdict,) = results["verdicts"]
    assert "one seed can't tell coat from info" in verdict
    assert verdict.endswith(f"{seconds['coat'] / 60:.1f} minutes with coat, and {seconds['info'] / 60:.1f} with info.")
    assert verdict in " ".join(printed.split())
    # The rows that are scored neither train the model nor choose its checkpoint.
    assert [row["step"] for row in support.read_jsonl(runs["coat"] / "validation.jsonl")] == [0, 2]
    (rated,) = training_sources(Recipe(model_dir="-", mixture_or_task_name=str(qa_file)))
    trained = {one.id for one in rated.source.examples("train")}
    asked = support.read_jsonl(tmp_path / "evaluations/coat-1/samples.jsonl")
    assert {(row["id"] in trained, trained.issuperset(row["demonstrations"])) for row in asked} == {(False, True)}


@pytest.mark.parametrize(
    ("extra", "conditions"),
    [
        (lambda i: {"task": f"t{i % 6}", "target": f"answer {i}"}, ("random", "concept")),
        (lambda i: {"label": "abc"[i % 3]}, ("random", "nonsense", "flipped")),
    ],
)
def test_held_out_tasks_and_labels_are_asked_in_their_own_ways(tmp_path, extra, conditions):
    path = support.write_jsonl(tmp_path / "a.jsonl", [{"input": f"text {i}", **extra(i)} for i in range(60)])
    (rated,) = training_sources(Recipe(model_dir="-", mixture_or_task_name=str(path)))
    task, trained = own.held_out("a", rated.source), {one.id for one in rated.source.examples("train")}
    assert (task.conditions, trained & {row.id for row in task.samples}) == (conditions, set())


@pytest.mark.parametrize(
    ("over_samples", "over_seeds", "words"),
    [
        ((0.02, 0.01, 0.03), (0.02, 0.01, 0.03), "a is better than b: +2.0 points [+1.0, +3.0]."),
        ((-0.02, -0.03, -0.01), (-0.02, -0.03, -0.01), "a is worse than b: -2.0 points"),
        ((0.02, 0.01, 0.03), (0.02, -0.01, 0.05), "no clear difference between a and b: +2.0 points [+1.0, +3.0], wh"),
        ((0.02, -0.01, 0.05), (0.02, 0.01, 0.03), "no clear difference between a and b: +2.0 points [-1.0, +5.0]."),
    ],
)
def test_a_verdict_needs_both_intervals(over_samples, over_seeds, words):
    assert words in findings.in_words("a", "b", findings.Estimate(Interval(*over_samples), Interval(*over_seeds), ()))


def test_the_preset_s_arms_differ_only_in_their_rule_and_their_data(tmp_path):
    settings = [one.recipes[0].settings() for one in Design(load_study("tasks"), tmp_path).replicates]
    differing = {name for one in settings for name in one if one[name] != settings[0][name]}
    assert differing == {"strategy", "mixture_or_task_name", "random_seed", "model_dir"}


def test_mistakes_are_named(coat, qa_file, tmp_path):
    assert "Name the model" in coat("study", qa_file, "--out", tmp_path)[2]
    with pytest.raises(CoatError, match="task 4 is named twice"):
        load_study("tasks", collection=COLLECTION | {"test": [4]})
    with pytest.raises(CoatError, match="made of a `collection`"):
        load_study("tasks", collection=None)
