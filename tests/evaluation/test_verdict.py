"""What a report says first."""

import re

import pytest
from answers import answering

import coat_jax
from coat_jax.evaluation.folder import EvaluationFolder
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.report.page import write_report
from coat_jax.evaluation.report.verdict import verdict

ROWS = [{"text": f"row {i} <b>", "label": ["even", "odd"][i % 2]} for i in range(40)]


@pytest.fixture(scope="module")
def folders(tiny_dir, tmp_path_factory):
    """Models that are right on the first so many rows."""
    folder = tmp_path_factory.mktemp("verdict")
    for name, right in (("best", 40), ("near", 39), ("close", 35), ("poor", 20)):

        def answer(prompt, right=right):
            number = int(re.findall(r"row (\d+)", prompt)[-1])
            return ["even", "odd"][(number + (number >= right)) % 2]

        with pytest.MonkeyPatch.context() as patch:
            answering(patch, answer)
            coat_jax.evaluate(tiny_dir, ROWS, out=folder / name, name=name, rank=False, allow_unknown=True)
    return folder


@pytest.mark.parametrize(
    ("models", "said"),
    [
        (["poor", "best"], "best is better than poor on data. best scores 100.0 and poor 50.0, a lead of 50.0"),
        (["near", "best"], "Neither model is clearly better on data. best scores 100.0 and near 97.5"),
        (["close", "best"], "best may be better than close"),
        (["best"], "That is better than guessing, which scores 50.0."),
        (["poor"], "That is not clearly better than guessing"),
    ],
)
def test_the_verdict(folders, models, said):
    (sentence,) = verdict(Comparison([folders / name for name in models]))
    assert said in sentence


def test_a_row_that_a_template_skips_doesn_t_count_as_differing(folders, tmp_path):
    for name in ("close", "best"):
        summary, samples = EvaluationFolder(folders / name).read()
        samples += [one | {"template": "second"} for one in samples if int(one["id"]) > 10]
        (tmp_path / name).mkdir()
        EvaluationFolder(tmp_path / name).write(summary | {"prompts": len(samples)}, samples)
    (sentence,) = verdict(Comparison([tmp_path / "close", tmp_path / "best"]))
    assert "they differ on only 5 rows" in sentence


def test_the_verdict_gives_the_score_with_a_concept_too(tiny_dir, tmp_path, monkeypatch):
    answering(monkeypatch, lambda prompt: re.findall(r"Prediction: (\w+)", prompt)[-1])
    coat_jax.evaluate(
        tiny_dir, [row | {"kind": row["label"]} for row in ROWS], out=tmp_path, name="copier", concept="kind"
    )
    assert verdict(Comparison([tmp_path]))[-1].endswith("own concept, copier scores 100.0.")


def test_the_page_goes_from_the_verdict_to_the_rows_that_differ(folders, tmp_path):
    page = write_report(Comparison([folders / "near", folders / "best"]), tmp_path / "report.html")[0].read_text()
    parts = [
        "Neither model",
        "dashed: guessing, 50.0",
        "Confusion matrix",
        "differently on 1 prompt.",
        "row 39 &lt;b&gt;",
    ]
    places = [page.index(part) for part in parts]
    assert places == sorted(places)
    assert page.count("<svg") == 1
    assert "gap marker" not in page


def test_the_page_counts_the_demonstrations_that_were_shown(tiny_dir, tmp_path):
    coat_jax.evaluate(tiny_dir, ROWS[:2], demonstrations=ROWS[2:7], out=tmp_path / "one", allow_unknown=True)
    assert "with 5 demonstrations" in write_report(Comparison([tmp_path / "one"]), tmp_path / "a.html")[0].read_text()
