"""Whole runs with tiny models, through the commands and the estimator."""

import json
import os
import pickle
import signal

import numpy as np
import pet_support
import pytest
import support
from sklearn.base import clone

import coat_jax
from coat_jax.cli.main import main
from coat_jax.errors import CoatError
from coat_jax.pet.estimator import PetClassifier
from coat_jax.pet.learning import training, updates
from coat_jax.pet.learning.updates import Snapshot

pytestmark = pytest.mark.usefixtures("pet_on_one_device")

# Every batch fits one row, and all models share one schedule, so that little is compiled.
SMALL = {"steps": 50, "batch_size": 6, "learning_rate": 5e-3, "batch_tokens": 128, "unlabeled_per_label": 30}
SMALL |= {"classifier_steps": 50, "classifier_batch_size": 6, "classifier_learning_rate": 5e-3, "dtype": "float32"}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
COMPARED = ["--baseline", "--untrained", "--classifier-runs", "2", "--pattern-test-rows", "20"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pet")
    pet_support.write_roberta(folder / "roberta")
    for seed, (split, count) in enumerate({"train": 9, "unlabeled": 90, "test": 30}.items()):
        support.write_jsonl(folder / f"{split}.jsonl", pet_support.topic_rows(count, seed, split == "test"))
    splits = {split: f"{split}.jsonl" for split in ("train", "unlabeled", "test")}
    pet_support.write_task(folder / "topics.yaml", splits=splits)
    pet_support.write_task(folder / "long.yaml", splits=splits, verbalizers=pet_support.LONG_WORDS)
    return folder


def train(home, out, *more, task="topics.yaml", model="roberta"):
    return ["pet", "train", "--task", home / task, "--model", home / model, "--out", out, *FLAGS, *more]


def results_in(folder):
    return json.loads((folder / "results.json").read_text())


def chances_in(path):
    return np.array([list(row["probabilities"].values()) for row in support.read_jsonl(path)])


@pytest.fixture(scope="module")
def run(home):
    assert main(list(map(str, train(home, home / "run", *COMPARED)))) == 0
    return home / "run"


@pytest.fixture
def trained_on(monkeypatch):
    """The labelled rows of each pattern model that is trained."""
    seen, real = [], training.train_pattern_model
    monkeypatch.setattr(training, "train_pattern_model", lambda *given: seen.append(given[2]) or real(*given))
    return seen


def test_pet_learns_and_reports_it(run):
    results, predictions = results_in(run), support.read_jsonl(run / "predictions.jsonl")
    systems = results["systems"]
    assert systems["untrained_mean"]["accuracy"] < 0.6 < 0.9 <= results["accuracy"] == systems["classifier"]["accuracy"]
    assert [(p["pattern"], p["rows"]) for p in results["patterns"]] == [(p, 20) for p in pet_support.TASK["patterns"]]
    assert all(0.8 <= p["accuracy"] <= 1 and p["weight"] == p["accuracy_before_training"] for p in results["patterns"])
    hits = [row["prediction"] == row["reference"] for row in predictions]
    assert systems["classifier"]["accuracies"][0] == np.mean(hits)
    assert results["gain_over_supervised"]["value"] == results["accuracy"] - systems["supervised"]["accuracy"]
    assert list(systems["classifier"]["groups"]) == ["de", "fr"]
    assert len(support.read_jsonl(run / "unlabeled.jsonl")) == 90
    assert all(part in (run / "report.html").read_text() for part in ("Confusion matrix", "by group", "baseline"))


def test_a_stopped_run_resumes_to_the_same_end(coat, home, run, tmp_path, monkeypatch, trained_on):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "train_classifier", interrupt)
        status, _, errors = coat(*train(home, tmp_path, *COMPARED))
    assert (status, "The same command resumes" in errors) == (130, True)
    assert "isn't finished" in coat("pet", "predict", "--model", tmp_path, "goal")[2]
    (tmp_path / "scores" / "g0-p1-r0.npz").write_bytes(b"PK cut short")
    assert coat(*train(home, tmp_path, *COMPARED))[0] == 0
    assert len(trained_on) == 3
    for name in ("results.json", "predictions.jsonl", "classifier/model.safetensors"):
        assert (tmp_path / name).read_bytes() == (run / name).read_bytes(), name


def test_sigterm_saves_the_model_in_training(coat, home, run, tmp_path, monkeypatch):
    made, real = [], updates.take_step

    def counted(*given):
        made.append(None)
        if len(made) == 70:
            os.kill(os.getpid(), signal.SIGTERM)
        return real(*given)

    monkeypatch.setattr(updates, "take_step", counted)
    status, _, errors = coat(*train(home, tmp_path, *COMPARED))
    assert (status, "after update 20 of a model" in errors) == (143, True)
    assert coat(*train(home, tmp_path, *COMPARED))[0] == 0
    assert (len(made), (tmp_path / "snapshot.npz").exists()) == (6 * 50, False)
    for name in ("results.json", "unlabeled.jsonl", "classifier/model.safetensors"):
        assert (tmp_path / name).read_bytes() == (run / name).read_bytes(), name


def test_a_finished_model_s_snapshot_isn_t_taken_for_its_next_repetition(coat, home, tmp_path, monkeypatch):
    def stop(_snapshot):
        if list(tmp_path.glob("scores/g0-*.npz")):
            raise KeyboardInterrupt

    command = train(home, tmp_path, "--repetitions=2")
    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "is_due", lambda _snapshot, last_update: last_update)
        patch.setattr(Snapshot, "remove", stop)
        assert coat(*command)[0] == 130
    assert (tmp_path / "snapshot.npz").exists()
    assert coat(*command)[0] == 0
    first, second = (np.load(tmp_path / f"scores/g0-p0-r{number}.npz")["losses"] for number in (0, 1))
    assert not np.array_equal(first, second)


def test_other_settings_need_another_folder_and_reuse_what_they_share(coat, home, run, tmp_path, trained_on):
    changed = [*COMPARED, "--weighting", "uniform", "--method", "ipet", "--generations", "1"]
    before = (run / "results.json").read_bytes()
    status, _, errors = coat(*train(home, run, *changed))
    assert (status, "method was pet, not ipet" in errors, (run / "results.json").read_bytes()) == (2, True, before)
    assert coat(*train(home, tmp_path, *changed, "--reuse", run))[0] == 0
    results = results_in(tmp_path)
    assert [(g["generation"], g["examples"]) for g in results["generations"]] == [(0, 9), (1, 45)]
    assert [np.bincount([row.label for row in rows]).tolist() for rows in trained_on] == [[15, 15, 15]] * 2
    assert trained_on[0][:9] == trained_on[1][:9]
    assert trained_on[0][9:] != trained_on[1][9:]
    assert {pattern["weight"] for pattern in results["patterns"]} == {1}
    assert results["accuracy"] >= 0.9
    assert "<svg" in (tmp_path / "report.html").read_text()


def test_only_the_best_patterns_are_trained(coat, home, run, tmp_path, trained_on):
    assert coat(*train(home, tmp_path, "--best-patterns", 1, "--no-distill"))[0] == 0
    before, patterns = [pattern["weight"] for pattern in results_in(run)["patterns"]], results_in(tmp_path)["patterns"]
    assert (len(trained_on), [p["id"] for p in patterns if p["used"]]) == (1, [np.argmax(before)])
    assert [(p["weight"], p["scored_on"], p["accuracy"]) for p in patterns if not p["used"]] == [
        (0, "train", min(before))
    ]


def test_coat_predict_takes_a_run_and_its_classifier(coat, home, run):
    expected = support.read_jsonl(run / "predictions.jsonl")
    for model in (run, run / "classifier"):
        records = [json.loads(line) for line in coat("predict", "--model", model, home / "test.jsonl")[1].splitlines()]
        assert list(records[0]) == ["id", "input", "prediction", "confidence", "probabilities"]
        assert [one["prediction"] for one in records] == [one["prediction"] for one in expected]
    assert "Leave out k" in coat("predict", "--model", run, "--k", 2, "soup")[2]


def test_a_run_is_compared_with_an_evaluation_of_its_test_file(coat, home, run, tiny_dir, tmp_path):
    table = {"demonstrations": home / "train.jsonl", "allow_unknown": True, "embedder": "bm25", "name": "few-shot"}
    results = coat_jax.evaluate(tiny_dir, home / "test.jsonl", out=tmp_path / "eval", **table)
    comparison = coat_jax.Comparison([run, tmp_path / "eval"])
    scores = [comparison.score(model, "test").value for model in comparison.models]
    assert scores == pytest.approx([results_in(run)["systems"]["classifier"]["accuracies"][0], results["accuracy"]])
    assert coat("compare", run, tmp_path / "eval", "--out", tmp_path / "both.html")[0] == 0
    coat_jax.evaluate(tiny_dir, home / "unlabeled.jsonl", out=tmp_path / "other", limit=5, **table)
    assert "can't be compared" in coat("compare", run, tmp_path / "other")[2]


def test_predict_repeats_the_runs_predictions(coat, home, run, tmp_path):
    assert (
        coat("pet", "predict", "--model", run / "classifier", "--test", home / "test.jsonl", "--out", tmp_path)[0] == 0
    )
    np.testing.assert_allclose(*(chances_in(folder / "predictions.jsonl") for folder in (tmp_path, run)), atol=1e-5)
    assert results_in(tmp_path)["accuracy"] == results_in(run)["systems"]["classifier"]["accuracies"][0]
    printed = coat("pet", "predict", "--model", run, "soup salt bread", "poem song paint")[1]
    assert [json.loads(line)["prediction"] for line in printed.splitlines()] == ["food", "art"]
    for arguments, message in [
        (["rows.csv"], "There is no file rows.csv"),
        ([], "nothing to label"),
        (["goal", "--out", run], "already holds predictions.jsonl"),
        (["goal", "--task", "mnli"], "other labels"),
    ]:
        status, _, errors = coat("pet", "predict", "--model", run, *arguments)
        assert (status, message in errors) == (2, True), errors


@pytest.mark.torch
def test_transformers_pipeline_loads_the_classifier(home, run):
    import transformers

    classify = transformers.pipeline("text-classification", str(run / "classifier"), top_k=None, device="cpu")
    answers = classify([row["text"] for row in support.read_jsonl(home / "test.jsonl")], truncation=True)
    for answer, ours in zip(answers, support.read_jsonl(run / "predictions.jsonl"), strict=True):
        assert {each["label"]: each["score"] for each in answer} == pytest.approx(ours["probabilities"], abs=1e-4)
    assert classify.tokenizer.model_max_length == 256


def test_zero_shot_shows_the_task_and_scores_each_pattern(coat, home, tmp_path):
    given = ["--task", home / "topics.yaml", "--model", home / "roberta", "--batch-tokens", 128]
    status, _, errors = coat("pet", "zero-shot", *given, "--out", tmp_path / "zero")
    assert (status, "tokens  <s> <mask> Ġ:" in errors, "0 of 30 rows are cut" in errors) == (0, True, True)
    assert coat("pet", "predict", *given, "--out", tmp_path / "again")[0] == 0
    first, again = results_in(tmp_path / "zero"), results_in(tmp_path / "again")
    assert (first["patterns"], first["systems"]) == (again["patterns"], again["systems"])
    assert first["systems"]["untrained_best"]["accuracy"] == max(pattern["accuracy"] for pattern in first["patterns"])
    checked = coat("pet", "check", *given, "--max-length", 10)[1]
    assert "129 of 129 rows are cut" not in checked.split("Pattern 1")[0]
    assert "are cut to 10, losing 0.0%" not in checked.split("Pattern 1")[1]


def test_zero_shot_ipet_with_several_tokens_keeps_a_usable_ensemble(coat, home, tmp_path, trained_on):
    more = ["--examples", 0, "--method", "ipet", "--generations", 3, "--skip-generations", 2, "--no-distill"]
    status, _, errors = coat(*train(home, tmp_path, *more, "--batch-size", 3, "--limit", 6, task="long.yaml"))
    assert (status, "several tokens" in errors) == (0, True), errors
    assert [len(rows) for rows in trained_on] == [10, 10, 250, 250]
    results = results_in(tmp_path)
    assert (results["final"], [g["generation"] for g in results["generations"]]) == ("pattern_ensemble", [0, 1, 3])
    again = tmp_path / "again"
    assert (
        coat("pet", "predict", "--model", tmp_path, "--test", home / "test.jsonl", "--limit", 6, "--out", again)[0] == 0
    )
    np.testing.assert_allclose(*(chances_in(folder / "predictions.jsonl") for folder in (again, tmp_path)), atol=1e-4)


def test_in_domain_pretraining_comes_before_the_patterns(coat, home, run, tmp_path):
    assert coat(*train(home, tmp_path, "--pretrain-steps", 50, "--no-distill", "--reuse", run))[0] == 0
    losses = np.load(tmp_path / "scores" / "pretraining.npz")["losses"]
    assert losses[-10:].mean() < losses[:10].mean() - 1
    before, after = (np.load(folder / "scores" / "weight-p0.npz")["labeled"] for folder in (run, tmp_path))
    assert np.abs(before - after).max() > 0.1


def test_a_t5_learns_as_a_pattern_model(coat, home, tmp_path):
    pet_support.write_t5(home / "t5")
    status, _, errors = coat(
        *train(home, tmp_path, "--no-distill", "--batch-size", 4, "--batch-tokens", 256, model="t5")
    )
    assert status == 0, errors
    assert results_in(tmp_path)["accuracy"] >= 0.8


def test_the_estimator_speaks_in_the_callers_labels(home):
    numbers = {"sport": 30, "food": 10, "art": 20}
    rows, test = pet_support.topic_rows(90), pet_support.topic_rows(30, seed=2)
    verbalizer = {number: word for word, number in numbers.items()}
    estimator = clone(PetClassifier(patterns=["{mask}: {text}"], verbalizer=verbalizer, model=home / "roberta"))
    labels = [numbers[row["label"]] if i < 30 else None for i, row in enumerate(rows)]
    estimator.set_params(settings=SMALL).fit([row["text"] for row in rows], labels)
    assert estimator.classes_.tolist() == [10, 20, 30]
    assert estimator.score(test, [numbers[row["label"]] for row in test]) >= 0.9
    chances = estimator.predict_proba(test)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert estimator.classes_[chances.argmax(axis=1)].tolist() == estimator.predict(test).tolist()
    assert estimator.predict([]).shape == (0,)
    with pytest.raises(CoatError, match="fit with out="):
        pickle.dumps(estimator)
    with pytest.raises(CoatError, match=r"y\[1\]: '40' isn't one of the task's labels"):
        estimator.fit(["goal", "soup"], [30, 40])


def test_the_estimator_opens_a_finished_run(run):
    estimator = PetClassifier.load(run)
    assert estimator.predict(["team coach goal"]).tolist() == ["sport"]
    assert pickle.loads(pickle.dumps(estimator)).predict([("soup salt bread",)]).tolist() == ["food"]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--task", "agnews"], "Did you mean 'ag_news'"),
        (["--max-length", 300], "takes 256 tokens at most"),
        (["--examples", 0, "--baseline"], "needs labelled rows"),
        (["--method", "ipet", "--generations", 1, "--skip-generations", 1], "only earlier ones can be skipped"),
        (["--test", "absent.jsonl"], "There is no file absent.jsonl"),
        (["--reuse", "absent"], "nothing in it can be reused"),
        (["--steps", "many"], "steps can't be 'many': input should be a valid integer"),
    ],
)
def test_a_mistake_stops_the_command_before_it_writes(coat, home, tmp_path, more, message):
    status, printed, errors = coat(*train(home, tmp_path / "out", *more))
    assert (status, printed, message in errors, (tmp_path / "out").exists()) == (2, "", True, False), errors


def test_a_folder_that_holds_other_things_is_left_alone(coat, home, tmp_path):
    (tmp_path / "classifier").mkdir()
    status, _, errors = coat(*train(home, tmp_path))
    assert (status, "Name a new folder" in errors, [p.name for p in tmp_path.iterdir()]) == (2, True, ["classifier"])
