"""Concepts for data that has none."""

import collections
import json

import jax
import numpy as np
import pytest
import support

from coat_jax.data import concepts
from coat_jax.data.concept_functions import FunctionConcepts
from coat_jax.data.concepts import answer_type
from coat_jax.data.store import open_store
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.inference import clusters
from coat_jax.models.t5.network import T5, apply
from coat_jax.sources import open_source

ROWS = [
    {
        "question": "How many cats?",
        "context": "Who knows.",
        "answer": "12",
        "Topic Tags": "pets; maths",
        "clusters": "a",
    },
    {
        "question": "HOW OLD is Ann?",
        "context": "How odd.",
        "answer": "Ann",
        "Topic Tags": "['age', 'maths']",
        "clusters": "b",
    },
    {
        "question": "Is it far?",
        "context": "How far it is!",
        "answer": "no",
        "Topic Tags": ["maps|roads"],
        "clusters": "a",
    },
]


@pytest.fixture
def file(tmp_path):
    return support.write_jsonl(tmp_path / "rows.jsonl", ROWS)


def concepts_of(path, concept, split="train", model=None, **options):
    source = open_source(path, options=DataOptions(concept=concept, **options), model=model)
    return [example.concepts for example in source.examples(split)]


@pytest.mark.parametrize(
    ("concept", "expected"),
    [
        ("field:clusters", [("a",), ("b",), ("a",)]),
        ("tags:topic tags", [("pets", "maths"), ("age", "maths"), ("maps", "roads")]),
        ("first-word", [("how",), ("how",), ("is",)]),
        ("answer-type", [("number",), ("name",), ("yes/no",)]),
        (r"regex:how \w+", [("how many",), ("how old",), ("(no match)",)]),
        (r"regex:^how (\w+)|(far)", [("many",), ("old",), ("far",)]),
    ],
)
def test_rules(file, concept, expected):
    assert concepts_of(file, concept) == expected


def test_rows_that_a_pattern_misses_are_counted(file, caplog):
    concepts_of(file, "regex:cats")
    assert "line 2: no match for the pattern. 2 of 3 rows" in caplog.text


def test_a_pattern_cannot_hang_the_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(concepts, "_MATCH_SECONDS", 0.05)
    path = support.write_jsonl(tmp_path / "a.jsonl", [{"input": "a" * 80 + "!", "target": "b"}])
    with pytest.raises(CoatError, match="line 1: the concept's pattern takes too long"):
        concepts_of(path, "regex:^(a|aa)+$")


@pytest.mark.parametrize(
    ("concept", "message"),
    [
        ("regex:(", "isn't a regular expression"),
        ("regex:dogs", "matches no input"),
        ("regex:", "incomplete"),
        ("tags:topic_tag", "Did you mean 'topic_tags'"),
        ("answer_type", "no concept field called 'answer_type'.*answer-type"),
        ("clusters:1", "2 or more"),
        ("clusters:2", "need a model"),
        ("python:len", "must name a file or module and a function"),
        ("python:nowhere.py:f", "There is no file nowhere.py"),
        ("python:no_such_module:f", "can't be imported"),
        ("python:json:dumsp", "no function 'dumsp'. Did you mean 'dump"),
        ("python:json:loads", "id 1: the concept function raised TypeError"),
        ("python:dataclasses:asdict", "id 1: the concept function gave {"),
    ],
)
def test_mistakes_are_named(file, concept, message):
    with pytest.raises(CoatError, match=message):
        concepts_of(file, concept)


@pytest.mark.parametrize(
    ("kind", "answers"),
    [
        ("yes/no", ["Yes", "no.", "nein", "是"]),
        ("date", ["1943", "May 3, 1999", "12. Mai 1705", "the 1960s", "19th century", "2004-02-27", "2016年10月"]),
        ("number", ["39", "$4.5 million", "about 40%", "three", "16.000 Arten", "-2", "四次", "1,943"]),
        ("name", ["Marlee Matlin", "Kraków", "the University of Chicago", "Theresa May", "约翰·埃尔维"]),
        ("span", ["by boat", "one of the most common kinds", "nobody", "it may rain", "美国手语", "tenants"]),
    ],
)
def test_answer_types(kind, answers):
    assert {answer: answer_type(answer) for answer in answers} == dict.fromkeys(answers, kind)


def test_text_without_spaces_is_grouped_by_question_word_and_says_so(tmp_path, caplog):
    questions = [
        "谁赢了比赛？",
        "NFL 的最有价值球员是谁？",
        "比赛是什么时候开始的？",
        "请说出球队。",
        "What is 大元通制?",
    ]
    path = support.write_jsonl(tmp_path / "zh.jsonl", [{"question": text, "answer": "x"} for text in questions])
    assert concepts_of(path, None) == [("谁",), ("谁",), ("什么时候",), ("请",), ("what",)]
    assert "line 1: this input has no spaces between words (4 of 5 rows)" in caplog.text


def test_chinese_xquad_has_few_groups_of_one(data_dir):
    if not (path := data_dir / "xquad" / "xquad.zh.json").exists():
        pytest.skip(f"there is no {path}")
    sizes = collections.Counter(concepts_of(path, "first-word"))
    assert list(sizes.values()).count(1) < 0.05 * sizes.total()
    assert max(sizes.values()) < 0.5 * sizes.total()


def test_groups_of_one_are_reported_even_from_the_cache(tiny, qa_file, caplog):
    for concept, warns in (("id", True), ("id", True), ("first-word", False)):
        caplog.clear()
        open_store(
            open_source(qa_file, options=DataOptions(concept=concept)), "train", tiny.tokenizer, tiny.prompt_format
        )
        assert ("60 of 60 examples share their concept with no other" in caplog.text) == warns


def test_a_function_gives_concepts_and_editing_it_renews_the_store(tiny, file, tmp_path):
    def stored(body):
        (tmp_path / "mine.py").write_text(f"def concept_of(example):\n    return {body}\n")
        source = open_source(file, options=DataOptions(concept=f"python:{tmp_path / 'mine.py'}:concept_of"))
        store = open_store(source, "train", tiny.tokenizer, tiny.prompt_format, allow_unknown=True)
        return [store.example(i).concepts for i in range(len(store))]

    assert stored("len(example.targets[0])") == [("2",), ("3",), ("2",)]
    assert stored("{example.context[0], 'all'}") == [("W", "all"), ("H", "all"), ("H", "all")]
    direct = FunctionConcepts(open_source(file), lambda example: example.id)
    assert [example.concepts for example in direct.examples("train")] == [("1",), ("2",), ("3",)]


def test_neither_a_task_file_nor_a_row_can_run_code(file, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\nf = str\n")
    concept = f"python:{tmp_path / 'mine.py'}:f"
    (tmp_path / "task.yaml").write_text(f"name: a\nsplits: {{train: rows.jsonl}}\nconcept: '{concept}'\n")
    with pytest.raises(CoatError, match="a task file can't run code"):
        open_source(tmp_path / "task.yaml")
    assert concepts_of(support.write_jsonl(tmp_path / "b.jsonl", [ROWS[0] | {"concept": concept}]), None) == [
        (concept,)
    ]
    assert not (tmp_path / "ran").exists()
    concepts_of(file, concept)
    assert (tmp_path / "ran").exists()


def test_an_embedding_is_the_mean_state_whatever_the_padding(tiny):
    texts = ["Who lives in Oslo? " * 9, "Ann"]
    encode = jax.jit(lambda ids_BL: apply(T5(tiny.config), tiny.params, "encode", ids_BL, ids_BL > 0))
    expected = [encode(np.array([[*tiny.tokenizer.encode(text), 1]]))[0].mean(axis=0) for text in texts]
    np.testing.assert_allclose(clusters.embed(tiny, texts), expected, atol=1e-4)


def test_clusters_find_the_kinds_of_question_in_every_split(tiny_dir, tmp_path, monkeypatch):
    kinds = ["Who lives in Oslo? " * 4, "It is far. " * 4, "How many cats has " * 4]
    rows = [{"question": f"{kinds[i % 3]}{i}", "context": kinds[i % 2] * 5, "answer": "a"} for i in range(42)]
    train = support.write_jsonl(tmp_path / "train.jsonl", rows[:36])
    options = {"validation_file": str(support.write_jsonl(tmp_path / "validation.jsonl", rows[36:]))}
    found = concepts_of(train, "clusters:3", model=str(tiny_dir), **options)
    assert (len(set(found)), found) == (3, found[:3] * 12)
    assert concepts_of(train, f"clusters:3:{tiny_dir}", "validation", **options) == found[:6]
    with pytest.raises(CoatError, match="36 different inputs, too few for 50 clusters"):
        concepts_of(train, f"clusters:50:{tiny_dir}")
    monkeypatch.delattr(clusters, "embed")
    assert concepts_of(train, f"clusters:3:{tiny_dir}") == found


def test_a_model_that_cannot_read_the_text_makes_no_clusters(tiny_dir, tmp_path):
    path = support.write_jsonl(tmp_path / "zh.jsonl", [{"input": f"谁赢了 {i}", "target": "a"} for i in range(9)])
    with pytest.raises(CoatError, match="tokens are unknown"):
        concepts_of(path, f"clusters::{tiny_dir}")


def test_a_run_clusters_with_its_starting_model(tiny_dir, qa_file, tmp_path):
    from coat_jax.training.job import prepare
    from coat_jax.training.recipe import Recipe

    settings = support.small_run(tiny_dir, qa_file) | {"model_dir": str(tmp_path / "run"), "concept": "clusters:3"}
    job = prepare(Recipe.from_settings(settings))
    assert sorted(job.episodes.samples.concept_names) == ["cluster 1", "cluster 2", "cluster 3"]
    assert json.loads((tmp_path / "run" / "run.json").read_text())["recipe"]["concept"] == "clusters:3"
