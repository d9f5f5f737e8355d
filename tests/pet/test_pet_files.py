"""PET's rows from files as other tools write them."""

import io
import json

import pytest
from data_files import TEXT, classes, exported, workbook, written

from coat_jax.errors import CoatError
from coat_jax.pet.predict import rows_to_label
from coat_jax.pet.rows import Row, read_rows
from coat_jax.pet.splits import Files
from coat_jax.pet.task import load_task, make_task


def task_of(*labels, **settings):
    verbalizer = dict(zip(labels, ("bad", "good"), strict=True))
    return make_task({"name": "t", "patterns": "{text} {mask}", "verbalizers": verbalizer, **settings})


MOODS = task_of("bad", "good")
EXPECTED = [Row("1", ("Fine soup",), 1), Row("2", ("Cold soup",), 0)]
TABS = "text\tlabel\r\nFine soup\tgood\r\nCold soup\tbad\r\n"
NUMBERED = [{"text": "Fine soup", "label": 1}, {"text": "Cold soup", "label": 0}]
EXPORT = exported(NUMBERED, {"text": TEXT, "label": classes("bad", "good")})
FORMS = {
    "tabs.txt": TABS.encode(),
    "unicode_text.txt": TABS.encode("utf-16"),
    "book.xlsx": workbook({"Soups": [line.split("\t") for line in TABS.splitlines()]}),
    "export.parquet": EXPORT,
    "setfit.jsonl": json.dumps([row | {"label_text": ["bad", "good"][row["label"]]} for row in NUMBERED]).encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_rows_from_a_file_or_standard_input(tmp_path, monkeypatch, name):
    assert read_rows(MOODS, written(tmp_path / name, FORMS[name])) == EXPECTED
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMS[name])))
    assert Files(train="-").read(MOODS, "train") == EXPECTED


def test_lines_from_standard_input_are_texts_to_label(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"Fine soup\nCold soup\n")))
    assert [row.texts for row in rows_to_label(MOODS, ["-"], Files())] == [row.texts for row in EXPECTED]


@pytest.mark.parametrize("task", [task_of("0", "1"), task_of("bad", "fine", labels={"0": "bad", "1": "fine"})])
def test_a_task_may_know_an_export_s_classes_by_their_numbers(tmp_path, task):
    assert read_rows(task, written(tmp_path / "a.parquet", EXPORT)) == EXPECTED


def test_a_class_s_name_counts_where_the_task_numbers_it_otherwise(tmp_path):
    task, row = load_task("ag_news"), {"title": "Goal", "description": "A win.", "label": 1}
    path = written(tmp_path / "a.parquet", exported([row], {"label": classes("World", "Sports", "Business", "IT")}))
    assert task.label_names[read_rows(task, path)[0].label] == "Sports"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", exported([{"text": "Soup", "label": -1}], {"label": classes("bad", "good")})),
        ("a.csv", "text,label\nSoup,-1\n"),
    ],
    ids=["export", "table"],
)
def test_minus_one_is_no_label(tmp_path, name, content):
    assert read_rows(MOODS, written(tmp_path / name, content)) == [Row("1", ("Soup",))]


def test_minus_one_is_a_label_of_a_task_that_has_it(tmp_path):
    assert read_rows(task_of("-1", "1"), written(tmp_path / "a.csv", "text,label\nSoup,-1\n"))[0].label == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "2\tGoal\tA win.\n"), ("a.xlsx", workbook({"News": [[2, "Goal", "A win."]]}))],
    ids=["text", "workbook"],
)
def test_a_spreadsheet_may_lack_its_header(tmp_path, name, content):
    assert read_rows(load_task("ag_news"), written(tmp_path / name, content)) == [Row("1", ("Goal", "A win."), 1)]


def test_several_missing_fields_make_one_message(tmp_path):
    with pytest.raises(CoatError, match="no field called 'title' or 'description'"):
        read_rows(load_task("ag_news"), written(tmp_path / "a.jsonl", '{"text": "Goal"}'))
