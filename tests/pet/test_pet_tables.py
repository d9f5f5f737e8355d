"""PET from a table alone: its task, its words, and the embedder beside the patterns."""

import json
import pickle
import shutil

import numpy as np
import pet_support
import pytest
import support
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.pet.estimator import PetClassifier
from coat_jax.pet.general_task import as_yaml, task_of_table, with_general_words, wordless_task
from coat_jax.pet.modelling import scoring, verbalizers
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.pet.rows import Row
from coat_jax.pet.settings import make_settings
from coat_jax.pet.splits import Data
from coat_jax.pet.stages import embedding, ensemble, plan
from coat_jax.pet.stages.check import make_clozes
from coat_jax.pet.stages.embedding import Probe
from coat_jax.pet.stages.plan import RunPlan
from coat_jax.pet.task import load_task, make_task

pytestmark = pytest.mark.usefixtures("pet_on_one_device")

SMALL = {"steps": 50, "epochs": 99, "batch_size": 6, "learning_rate": 5e-3, "batch_tokens": 128, "dtype": "float32"}
SMALL |= {"best_patterns": 1}


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return pet_support.write_roberta(tmp_path_factory.mktemp("roberta"))


@pytest.fixture
def train(coat, roberta, tmp_path):
    def run(rows, *more, out="run"):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
        files = ["--train", support.write_jsonl(tmp_path / "few.jsonl", rows), "--out", tmp_path / out]
        return coat("pet", "train", "--model", roberta, "--embedder", roberta, *files, *flags, *more)

    return run


def chances(rows):
    return np.array([list(row["probabilities"].values()) for row in rows])


def assert_predict_repeats_the_run(coat, run, file):
    printed = map(json.loads, coat("pet", "predict", "--model", run, file)[1].splitlines())
    np.testing.assert_allclose(chances(printed), chances(support.read_jsonl(run / "predictions.jsonl")), atol=1e-4)


@pytest.mark.parametrize("names", [("sport", "food", "art"), ("10", "2", "3")], ids=["words", "numbers"])
def test_a_table_alone_gives_a_classifier_and_its_task_file(coat, train, tmp_path, names):
    def rows(count, seed):
        renamed = dict(zip(pet_support.TOPICS, names, strict=True))
        return [{"text": row["text"], "label": renamed[row["label"]]} for row in pet_support.topic_rows(count, seed)]

    test, run = support.write_jsonl(tmp_path / "test.jsonl", rows(30, 1)), tmp_path / "run"
    status, _, errors = train(rows(12, 0), "--test", test)
    results, task = json.loads((run / "results.json").read_text()), load_task(run / "task.yaml")
    assert (status, results["accuracy"] >= 0.9) == (0, True), errors
    assert results["embedder_weight"] + sum(one["weight"] for one in results["patterns"]) == pytest.approx(1)
    expected = (
        {"art": ("art",), "food": ("food",), "sport": ("sport",)} if "art" in names else {"2": (), "3": (), "10": ()}
    )
    assert list(zip(task.label_names, task.given_words(task.pairs[0]), strict=True)) == list(expected.items())
    assert task.found_words > 0
    assert_predict_repeats_the_run(coat, run, test)
    last = json.loads(coat("pet", "predict", "--model", run, test, "a goal")[1].splitlines()[-1])
    assert (last["id"], last["input"]) == ("31", "a goal")
    assert "Classification" in coat("compare", run)[1]

    again = train(rows(12, 0), "--test", test, "--task", run / "task.yaml", "--reuse", run, out="again")
    assert again[2].count("is already finished") == len(list((run / "scores").iterdir()))
    edited = (run / "task.yaml").read_text().replace("{mask}", "so {mask}")
    (run / "task.yaml").write_text(edited)
    assert "the task changed" in train(rows(12, 0), "--test", test)[2]
    assert (run / "task.yaml").read_text() == edited


def test_patterns_that_get_no_vote_are_not_trained_and_unlabelled_rows_teach_the_embedder(
    coat, train, tmp_path, monkeypatch
):
    monkeypatch.setattr(ensemble, "patterns_share", lambda *_: 0.0)
    test = support.write_jsonl(tmp_path / "test.jsonl", pet_support.topic_rows(30, 1))
    learnt, tune = [], embedding.tune_embedder
    monkeypatch.setattr(embedding, "tune_embedder", lambda *given: learnt.append(set(given[2])) or tune(*given))
    assert train(pet_support.topic_rows(12), "--test", test)[0] == 0
    whole, first_fold, second_fold = learnt
    assert (len(whole), first_fold) == (12, whole - second_fold)
    assert [folder.name for folder in (tmp_path / "run" / "models").iterdir()] == ["embedder"]
    assert "outweighed by the embedder" in (tmp_path / "run" / "report.html").read_text()
    assert_predict_repeats_the_run(coat, tmp_path / "run", test)
    more = ["--unlabeled", test, "--distill", "--student=embedder"]
    assert train(pet_support.topic_rows(12), "--test", test, *more, out="student")[0] == 0
    assert json.loads((tmp_path / "student" / "results.json").read_text())["final"] == "classifier"
    assert_predict_repeats_the_run(coat, tmp_path / "student", test)
    alone, taught = (chances(support.read_jsonl(tmp_path / name / "predictions.jsonl")) for name in ("run", "student"))
    assert taught.max(axis=1).mean() > alone.max(axis=1).mean()


def test_the_estimator_needs_only_texts_and_labels(roberta, tmp_path):
    rows, settings = pet_support.topic_rows(12), SMALL | {"embedder": str(roberta)}
    pairs, numbers = [(row["text"], "the a") for row in rows], [5 * (i % 3) for i in range(12)]
    fitted = PetClassifier(model=roberta, settings=settings, out=tmp_path / "run").fit(pairs, numbers)
    assert pickle.loads(pickle.dumps(fitted)).predict(pairs).tolist() == numbers
    fitted.save(tmp_path / "saved")
    shutil.rmtree(tmp_path / "run")
    assert PetClassifier.load(tmp_path / "saved").predict(pairs).tolist() == numbers
    assert load_task(tmp_path / "saved" / "task.yaml").patterns[0] == "{a}? || {mask}, {b}"


def test_a_single_row_of_a_label_is_warned_of_and_a_new_test_label_refused(coat, roberta, tmp_path):
    few = support.write_jsonl(tmp_path / "few.jsonl", pet_support.topic_rows(5))
    status, _, errors = coat("pet", "check", "--train", few, "--model", roberta)
    assert (status, "art: one labelled row" in errors) == (0, True)
    test = support.write_jsonl(tmp_path / "test.jsonl", [{"text": "goal", "label": "news"}])
    errors = coat("pet", "check", "--train", few, "--test", test, "--model", roberta)[2]
    assert "line 1: 'news' isn't one of the task's labels: art, food, sport" in errors


@pytest.mark.parametrize(
    ("table", "named", "expected"),
    [
        ("id,Text,language,Category\n1,a,de,B\n2,b,fr,a\n3,c,fr,b ", {}, (["text"], "category", ("a", "B", "b"))),
        ("tweet,label\na,1.0\nb,\nc,0.0", {}, (["tweet"], "label", ("0.0", "1.0"))),
        ("text,verdict\na,-1\nb,1", {}, (["text"], "verdict", ("-1", "1"))),
        ("text,label,label_text\na,0,bad\nb,1,good", {}, (["text"], "label", ("bad", "good"))),
        ("premise,hypothesis,label\na,b,x\nc,d,y", {}, (["premise", "hypothesis"], "label", ("x", "y"))),
        (
            "mask,b,c\nq,r,-1\ns,t,0\nu,v,1",
            {"input_field": "Mask", "target_field": "c"},
            (["mask"], "c", ("-1", "0", "1")),
        ),
        ("text,label\na,-1\nb,0\nc,1", {}, "line 2: the label -1 may be a class"),
        ("a,b,label\nx,y,z", {}, "which field holds the text"),
        ("text,a,b\nx,y,z", {}, "which field holds the label"),
        ("text,label\na,x\nb,x ", {}, "only the label 'x'"),
        ("text,label\na,x", {"target_field": "lable"}, "no field 'lable'"),
    ],
)
def test_a_table_s_fields_and_labels(tmp_path, table, named, expected):
    (tmp_path / "table.csv").write_text(table)
    if isinstance(expected, str):
        with pytest.raises(CoatError, match=expected):
            task_of_table(tmp_path / "table.csv", DataOptions(**named))
    else:
        task = task_of_table(tmp_path / "table.csv", DataOptions(**named))
        assert ([field for (field,) in task.text_fields.values()], task.label, task.label_names) == expected


def test_any_label_survives_its_task_file(tmp_path):
    task = wordless_task("a: b.csv", ["no", "null", "1e3", "007", "é #{x}", "[a]", "two\nlines"], ["on"])
    (tmp_path / "task.yaml").write_text(as_yaml(task), encoding="utf-8")
    assert load_task(tmp_path / "task.yaml") == task


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["very_good", "FOOD"], (("very good",), ("food",))),
        *((names, None) for names in (["0", "1"], ["art_1", "art_2"], ["good art", "art good"], ["XQZ", "art"])),
    ],
)
def test_names_serve_as_words_only_if_they_are_words(roberta, names, words):
    assert verbalizers.named_words(names, open_language_model(roberta).tokenizer) == words


def test_found_words_are_those_that_set_a_label_s_rows_apart(roberta, monkeypatch):
    files = open_language_model(roberta)
    model, (cloze, _) = files.load(), make_clozes(make_task({"name": "t", **pet_support.TASK}), files, 64)
    log_probs = np.full((3, 400), -9.0)
    log_probs[:, model.tokenizer.piece("the")] = -1
    for row, word in enumerate(["goal", "soup", "poem"]):
        log_probs[row, model.tokenizer.piece(word)] = -2
        log_probs[row, model.tokenizer.piece(".")] += 8 * (row == 0)
    monkeypatch.setattr(verbalizers, "vocabulary_scores", lambda *_: log_probs)
    words = verbalizers.found_words(model, [cloze], [Row(str(i), ("a",), i) for i in range(3)], ((),) * 3, 4)
    assert [first for first, *_ in words] == ["goal", "soup", "poem"]
    assert len(set(sum(words, ()))) == len(sum(words, ()))


def test_names_get_no_found_words_from_two_rows_a_label(roberta):
    task, rows = wordless_task("t", pet_support.TOPICS, ["text"]), [Row(str(i), ("a",), i % 3) for i in range(6)]
    task = with_general_words(task, open_language_model(roberta), rows, make_settings("table"))
    assert task.pairs[0].words == (("art",), ("food",), ("sport",))


def test_patterns_are_ranked_without_their_liking_for_a_word(roberta, monkeypatch):
    files, rows = open_language_model(roberta), [Row(str(i), ("a",), i) for i in range(3)]
    clozes = make_clozes(make_task({"name": "t", **pet_support.TASK}), files, 64)
    one_right, right_but_biased = np.eye(3)[[0, 2, 1]], np.eye(3) + np.array([9, 0, 0])
    scores = dict(zip(pet_support.TASK["patterns"], [one_right, right_but_biased], strict=True))
    monkeypatch.setattr(verbalizers, "pattern_scores", lambda model, cloze, rows: scores[cloze.pair.pattern])
    assert verbalizers.best_patterns(None, clozes, rows, 1) == pet_support.TASK["patterns"][1:]


def test_at_one_mask_a_phrase_scores_the_mean_of_its_tokens_in_one_pass(roberta):
    files, rows = open_language_model(roberta), [Row("1", ("goal team",), 0), Row("2", ("soup",), 1)]
    task = make_task({"name": "t", **pet_support.TASK, "verbalizers": pet_support.LONG_WORDS})
    model, (one, several) = files.load(), (make_clozes(task, files, 64, least)[0] for least in (3, 4))
    log_probs = scoring.vocabulary_scores(model, one, rows)
    means = np.array([log_probs[:, word].mean(axis=1) for (word,) in one.word_ids]).T
    np.testing.assert_allclose(softmax(scoring.pattern_scores(model, one, rows), 1), softmax(means, 1), atol=1e-5)
    untrained = make_settings("paper", method="untrained")
    flops = [plan.run_flops(RunPlan([cloze], Data(test=rows), untrained), model.family) for cloze in (one, several)]
    lengths = [np.mean([len(cloze.encode(row).tokens) for row in rows]) for cloze in (one, several)]
    assert flops[1] / flops[0] == pytest.approx((3 + 2 + 1) * lengths[1] / lengths[0])


def test_scores_at_one_mask_are_not_reused_for_several(coat, roberta, tmp_path):
    task = pet_support.write_task(
        tmp_path / "long.yaml", verbalizers=pet_support.LONG_WORDS, patterns=["{mask}: {text}"]
    )
    rows = support.write_jsonl(tmp_path / "rows.jsonl", pet_support.topic_rows(3))
    given = ["pet", "train", "--task", task, "--model", roberta, "--test", rows, "--method=untrained"]
    assert coat(*given, "--out", tmp_path / "one", "--one-mask-from=2")[0] == 0
    for name, least, reused in (("same", 3, True), ("several", 4, False)):
        errors = coat(*given, "--out", tmp_path / name, f"--one-mask-from={least}", "--reuse", tmp_path / "one")[2]
        assert ("is already finished" in errors) == reused


def test_a_costly_run_says_how_long_it_takes(coat, roberta, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "matmul_rate", lambda: 1e6)
    few = support.write_jsonl(tmp_path / "few.jsonl", pet_support.topic_rows(9))
    said = [
        coat("pet", "check", "--train", few, "--model", roberta, *more)[1]
        for more in ([], ["--epochs=99999", "--steps=99999"])
    ]
    assert ["hours here" in text for text in said] == [False, True]


def test_the_probe_is_scikit_learn_s_logistic_regression():
    rng = np.random.default_rng(0)
    features, labels, importance = rng.normal(1, 0.3, (30, 5)), np.arange(30) % 3, rng.uniform(1, 4, 30)
    theirs = LogisticRegression(C=10, tol=1e-8, max_iter=999).fit(features, labels, importance)
    ours = Probe.fit(features, np.eye(3)[labels], importance).scores(features)
    np.testing.assert_allclose(softmax(ours / 3, axis=1), theirs.predict_proba(features), atol=1e-3)


def test_folds_are_even_and_keep_a_label_s_only_row():
    labels = np.array([0] * 4 + [1] * 6 + [2])
    folds = ensemble.fold_numbers([Row("", ("",), label) for label in labels], 0)
    assert [sorted(folds[labels == label]) for label in range(3)] == [[0, 0, 1, 1], [0, 0, 0, 1, 1, 1], [-1]]


def test_the_better_teacher_leads_and_the_more_so_the_more_rows_show_it():
    def share(rows, of_patterns, of_embedder):
        rng, labels = np.random.default_rng(0), np.arange(rows) % 4
        scores = (skill * np.eye(4)[labels] + rng.normal(size=(rows, 4)) for skill in (of_patterns, of_embedder))
        return ensemble.patterns_share(*scores, labels)

    assert share(400, 0, 2) == 0 < share(12, 0, 2) < 0.5 < share(12, 2, 0) < share(400, 2, 0)


@pytest.mark.parametrize(("rows", "labels"), [(300, 300), (10_000, 10_000), (3000, 1500)])
def test_too_many_labels_are_refused_before_a_model_is_read(coat, tmp_path, rows, labels):
    table = support.write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "label": f"n{i % labels}"} for i in range(rows)])
    assert "PET takes at most 1,000" in coat("pet", "check", "--train", table, "--model", tmp_path / "absent")[2]


@pytest.mark.parametrize(
    ("preset", "given", "steps"), [("quick", {}, 63), ("quick", {"steps": 5}, 5), ("paper", {}, 250)]
)
def test_a_pattern_model_sees_every_labelled_row_unless_its_updates_are_given(preset, given, steps):
    assert make_settings(preset, **given).for_rows(500).steps == steps
