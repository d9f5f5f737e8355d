"""A row's copies, however they are spelt, raise no score."""

import json

import labelled
import pet_support
import pytest
import support

from coat_jax.data.copies import copy_key
from coat_jax.data.holdout import PassageHoldout
from coat_jax.errors import CoatError
from coat_jax.sources import open_source
from coat_jax.training.job import prepare
from coat_jax.training.recipe import Recipe


@pytest.mark.parametrize(
    "copy",
    [
        "WHERE'S THE CAFÉ, THEN?",
        "where’s the cafe then",
        "Where's  the\tcafe\u0301, then ?!",
        "Ｗｈｅｒｅ's the café, then?",
        "Where's the ca\u00adfé, then?\u200b",
        "“Where's the café — then?”",
    ],
)
def test_a_copy_may_be_spelt_otherwise(copy):
    assert copy_key(copy) == copy_key("Where's the café, then?")


@pytest.mark.parametrize(("a", "b"), [("1.5", "15"), ("-3", "3"), ("2 + 2", "2 - 2"), ("C++", "C"), ("?", "!")])
def test_marks_that_mean_something_tell_texts_apart(a, b):
    assert copy_key(a) != copy_key(b)


def shouted(rows, field):
    return [row | {"id": f"copy of {row['id']}", field: row[field].upper()} for row in rows]


@pytest.fixture
def job(tiny_dir, tmp_path):
    def make(data, **settings):
        settings |= {"mixture_or_task_name": data, "model_dir": str(tmp_path / "run"), "allow_unknown": True}
        return prepare(Recipe.from_settings(support.small_run(tiny_dir, "") | settings))

    return make


def test_validating_on_the_training_file_is_refused(job, qa_file):
    with pytest.raises(CoatError, match=r"All 60 rows .* are also training rows"):
        job(str(qa_file), validation_file=str(qa_file))


def test_copies_are_left_out_of_validation_and_counted(job, qa_file, tmp_path):
    rows = [*shouted(support.qa_rows(5), "context"), *support.qa_rows(66)[60:]]
    made = job(str(qa_file), validation_file=str(support.write_jsonl(tmp_path / "validation.jsonl", rows)))
    assert len(made.validation[0].requests) == 6
    assert json.loads((tmp_path / "run/run.json").read_text())["validation_copies"] == 5


def test_a_source_isn_t_validated_on_what_another_trains_on(job, tmp_path):
    rows = support.qa_rows(45)
    for name, some in {"a": rows[:30], "a_dev": rows[40:], "b": rows[30:42], "b_dev": rows[28:30] + rows[44:]}.items():
        support.write_jsonl(tmp_path / f"{name}.jsonl", some)
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(
            f"name: {name}\nsplits: {{train: {name}.jsonl, validation: {name}_dev.jsonl}}"
        )
    made = job([str(tmp_path / "a.yaml"), str(tmp_path / "b.yaml")])
    assert [len(one.requests) for one in made.validation] == [3, 1]


def test_the_held_out_tenth_takes_a_row_with_its_copies(tmp_path):
    rows = labelled.rows(40)
    source = PassageHoldout(open_source(support.write_jsonl(tmp_path / "a.jsonl", rows + shouted(rows, "text"))))
    train, validation = ({one.input.lower() for one in source.examples(split)} for split in source.splits)
    assert len(validation) == 4
    assert train.isdisjoint(validation)


@pytest.mark.parametrize("flag", ["--no-rank", "--choose=first", "--embedder=bm25"])
def test_eval_never_shows_a_row_its_copy(coat, tiny_dir, tmp_path, flag):
    rows = labelled.rows(6)
    demos = support.write_jsonl(tmp_path / "demos.jsonl", rows)
    tests = support.write_jsonl(tmp_path / "tests.jsonl", [row | {"text": row["text"].lower()[:-1]} for row in rows])
    flags = "--k=6", "--max-target-tokens=8", "--allow-unknown", flag
    assert (
        coat("eval", "--model", tiny_dir, "--tasks", tests, "--demos", demos, "--out", tmp_path / "e", *flags)[0] == 0
    )
    for sample in support.read_jsonl(tmp_path / "e/samples.jsonl"):
        assert {*sample["demonstrations"]} == {row["id"] for row in rows} - {sample["id"]}


@pytest.mark.usefixtures("pet_on_one_device")
def test_pet_labels_the_copies_of_its_training_rows_but_doesn_t_score_them(coat, tmp_path):
    rows, model = pet_support.topic_rows(6), pet_support.write_roberta(tmp_path / "model")
    tests = [row | {"text": row["text"].title() + "!"} for row in rows[:4]] + pet_support.topic_rows(3, for_tests=True)
    train, test = support.write_jsonl(tmp_path / "a.jsonl", rows), support.write_jsonl(tmp_path / "b.jsonl", tests)
    flags = "--model", model, "--embedder", model, "--train", train, "--test", test, "--steps=1", "--batch-tokens=128"
    assert "4 of 7 test rows aren't scored" in coat("pet", "check", *flags)[2]
    assert coat("pet", "train", *flags, "--weighting=uniform", "--best-patterns=1", "--out", tmp_path / "run")[0] == 0
    assert coat("pet", "predict", "--model", tmp_path / "run", "--test", test, "--out", tmp_path / "again")[0] == 0
    for folder in ("run", "again"):
        results = json.loads((tmp_path / folder / "results.json").read_text())
        assert results["systems"][results["final"]]["rows"] == 3
        assert len(support.read_jsonl(tmp_path / folder / "predictions.jsonl")) == 7
