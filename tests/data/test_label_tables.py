"""A table of labels is trained on and answered as one, with no flag."""

import json

import labelled
import pytest
import support
from data_files import written

import coat_jax
from coat_jax.data.example import has_labels
from coat_jax.sources import open_source
from coat_jax.training.job import prepare
from coat_jax.training.recipe import Recipe

ONE_EACH = {"My parcel is late.": "delivery", "I was charged twice.": "billing", "I forgot my password.": "account"}
ONE_EACH |= {"The screen is cracked.": "faulty", "Please cancel my subscription.": "cancel"}


@pytest.mark.parametrize(
    ("header", "targets", "expected"),
    [
        ("text,label", "abcd", True),
        ("utterance,intent", "abab", True),
        ("question,label", "abab", True),
        ("text,target", "abab", True),
        ("text,target", "abcd", False),
        ("question,answer", "abab", False),
    ],
)
def test_which_tables_hold_labels(tmp_path, header, targets, expected):
    content = header + "".join(f"\nrow {number},{target}" for number, target in enumerate(targets))
    assert has_labels(open_source(written(tmp_path / "a.csv", content))) == expected


def test_construct_uses_every_row_and_needs_no_model():
    records = coat_jax.construct(labelled.rows(24))
    assert len(records) == 24
    for record in records:
        assert record["targets"] in [label for _, label in labelled.lines_of(record["inputs"])[0]]


def test_only_the_questions_of_a_mixture_get_the_hardest_rows(tiny_dir, qa_file, tmp_path):
    names = [str(labelled.write(tmp_path / "labels.jsonl")), str(qa_file)]
    settings = support.small_run(tiny_dir, "") | {"model_dir": str(tmp_path / "run"), "allow_unknown": True}
    episodes = prepare(Recipe.from_settings(settings | {"mixture_or_task_name": names})).episodes
    rules = {one.source: one.rules.strategy for one in map(episodes.at, range(4))}
    assert rules == {names[0]: "info", names[1]: "coat"}
    assert prepare(Recipe.from_settings(settings | {"mixture_or_task_name": names[0]})).recipe.rules.strategy == "info"


def test_predict_and_eval_answer_with_a_label_unless_told_not_to(coat, tiny_dir, tmp_path):
    demos, tests = labelled.write(tmp_path / "demos.jsonl", 8), labelled.write(tmp_path / "tests.jsonl", 2, start=20)
    common = "--model", tiny_dir, "--demos", demos, "--max-target-tokens=8"
    ranked = json.loads(coat("predict", "Ann", *common)[1])
    assert ranked["probabilities"].keys() == {row["label"] for row in labelled.rows(4)}
    assert "probabilities" not in json.loads(coat("predict", "Ann", "--no-rank", *common)[1])
    assert coat("eval", "--tasks", tests, "--out", tmp_path / "e", *common)[0] == 0
    assert support.read_jsonl(tmp_path / "e/samples.jsonl")[0]["prediction"] in ranked["probabilities"]


def test_rows_with_several_labels_get_no_accuracy(coat, tiny_dir, tmp_path):
    rows = [row | {"label": [row["label"], "far"]} for row in labelled.rows(4)]
    tests = support.write_jsonl(tmp_path / "tests.jsonl", rows)
    status, _, err = coat("eval", "--model", tiny_dir, "--tasks", tests, "--rank", "--out", tmp_path / "e")
    assert status == 2
    assert "4 rows have several labels" in err


@pytest.mark.pretrained
def test_a_classifier_gets_its_own_rows_right():
    support.pretrained("google/flan-t5-small")
    classifier = coat_jax.FewShotClassifier("google/flan-t5-small").fit(list(ONE_EACH), list(ONE_EACH.values()))
    assert classifier.predict(list(ONE_EACH)).tolist() == list(ONE_EACH.values())
