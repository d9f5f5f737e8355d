"""One record of a prediction, in the format that the name of `--out` says."""

import csv
import gzip
import json

import labelled
import pyarrow.parquet
import pytest
import python_calamine

import coat_jax
from coat_jax.data.predictions import labelled_record, predictions_file

RECORDS = [labelled_record("1", '=1+1, "é"\nnext', {"a": 0.25, "b": 0.75}), labelled_record("2", "x", {"a": 1.0})]
HEADER = ["id", "input", "prediction", "confidence", "probabilities.a", "probabilities.b"]


def written(path):
    for _ in range(2):  # Its own earlier file is no obstacle.
        with predictions_file(path) as write:
            write(iter(RECORDS))
    return path


def test_json_holds_the_records(tmp_path):
    assert json.loads(written(tmp_path / "a.json").read_text()) == RECORDS
    assert list(map(json.loads, written(tmp_path / "a.jsonl").read_text().splitlines())) == RECORDS
    assert list(map(json.loads, gzip.decompress(written(tmp_path / "a.jsonl.gz").read_bytes()).splitlines())) == RECORDS


def test_parquet_holds_the_records(tmp_path):
    assert pyarrow.parquet.read_table(written(tmp_path / "a.parquet")).to_pylist()[0] == RECORDS[0]


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.TSV", "\t")])
def test_a_table_has_a_column_for_each_label_and_no_formula(tmp_path, name, delimiter):
    with written(tmp_path / name).open(newline="", encoding="utf-8") as file:
        header, first, second = csv.reader(file, delimiter=delimiter)
    assert header == HEADER
    assert first == ["1", "'" + RECORDS[0]["input"], "b", "0.75", "0.25", "0.75"]
    assert second == ["2", "x", "a", "1.0", "1.0", ""]


def test_a_workbook_keeps_text_as_text(tmp_path):
    header, first, _ = python_calamine.load_workbook(written(tmp_path / "a.xlsx")).get_sheet_by_index(0).to_python()
    assert header == HEADER
    assert first == ["1", RECORDS[0]["input"], "b", 0.75, 0.25, 0.75]


def test_a_format_that_can_t_be_written_is_refused(tmp_path):
    with pytest.raises(coat_jax.CoatError, match=r"\.ods files can't be written"):
        written(tmp_path / "a.ods")
    assert list(tmp_path.iterdir()) == []


def test_the_command_takes_a_saved_few_shot_classifier(coat, tiny_dir, tmp_path):
    rows = labelled.rows(4, classes=2)
    texts, labels = [row["text"] for row in rows], [row["label"] for row in rows]
    classifier = coat_jax.FewShotClassifier(tiny_dir, embedder="bm25").fit(texts, labels)
    classifier.save(tmp_path / "saved")
    assert coat("predict", "--model", tmp_path / "saved", *texts, "--out", tmp_path / "a.json")[0] == 0
    records = json.loads((tmp_path / "a.json").read_text())
    assert [one["prediction"] for one in records] == list(classifier.predict(texts))
    assert [one["confidence"] for one in records] == pytest.approx(classifier.predict_proba(texts).max(axis=1))
