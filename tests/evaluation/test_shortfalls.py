"""What was cut, left out or unwritable is counted and shown, and scores of different metrics are never mixed."""

import dataclasses

import evaluation_data
import pytest
import support
from answers import answering

from coat_jax.data.example import Example
from coat_jax.errors import CoatError
from coat_jax.evaluation.catalogue import find_tasks
from coat_jax.evaluation.folder import EvaluationFolder
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.run import evaluate
from coat_jax.evaluation.shortfalls import count_unwritable
from coat_jax.evaluation.suites.own import from_examples
from coat_jax.evaluation.task import as_written
from coat_jax.inference.answering import CutAnswer
from coat_jax.models.loading import open_model


def task_of(*targets, name="t"):
    return from_examples(name, [Example(str(i), f"Who is {i}?", (target,)) for i, target in enumerate(targets)])


@pytest.fixture
def run(tiny_dir, tmp_path, monkeypatch):
    def evaluated(task, answer, out="out", **settings):
        answering(monkeypatch, lambda prompt: answer)
        return evaluate(open_model(tiny_dir), task, tmp_path / out, Protocol(k=1), name=out, **settings)

    return evaluated


@pytest.mark.parametrize(
    ("reference", "fault"),
    [
        ("Ann\u200cBob", "changed_by_tokenizer"),
        ("Ann\u200bBob", "changed_by_tokenizer"),
        ("10²", "changed_by_tokenizer"),
        ("да", "unknown_tokens"),
        ("far " * 65, "too_long"),
    ],
)
def test_a_reference_that_the_model_can_t_write_is_counted(run, caplog, reference, fault):
    assert run(task_of(reference, "Ann"), "Ann")["shortfalls"] == {"t": {fault: 1}}
    assert "t: 1 references" in caplog.text


@pytest.mark.pretrained
def test_a_zero_width_joiner_that_flan_t5_makes_a_space_is_warned_of(caplog):
    records = Prompts(task_of("green\u200dhouse", "Ann"), Protocol(k=1)).records
    count_unwritable("t", records, support.pretrained("google/flan-t5-small").tokenizer, 64)
    assert "1 references are changed by the model's tokenizer, so it can't write them" in caplog.text


def test_a_change_that_costs_no_score_isn_t_counted(run):
    assert run(task_of("Ann\u00a0 Bob", "１０"), "Ann")["shortfalls"] == {}


def test_cut_answers_are_marked_counted_and_shown_after_resuming_too(run, coat, tmp_path, caplog):
    run(task_of("Ann", "Bob"), CutAnswer("far far"))
    caplog.clear()
    assert run(task_of("Ann", "Bob"), "never asked")["shortfalls"] == {"t": {"cut_answers": 2}}
    assert "2 of 2 answers are cut at 64 tokens" in caplog.text
    assert [one["cut"] for one in support.read_jsonl(tmp_path / "out/samples.jsonl")] == [True, True]
    assert "answers are cut at --max-target-tokens" in coat("compare", tmp_path / "out")[1]


def test_a_stored_answer_without_a_mark_is_cut_if_it_fills_the_limit(run, tmp_path):
    run(task_of("Ann", "Bob"), "Ann", max_target_tokens=2)
    head, first, second = support.read_jsonl(tmp_path / "out/answers.jsonl")
    older = [{"prompt": first["prompt"], "answer": "far far"}, {"prompt": second["prompt"], "answer": "far"}]
    support.write_jsonl(tmp_path / "out/answers.jsonl", [head, *older])
    assert run(task_of("Ann", "Bob"), "Ann", max_target_tokens=2)["shortfalls"]["t"]["cut_answers"] == 1


def test_prompts_that_a_template_skips_are_counted():
    def only_ann(fields, condition):
        return as_written(fields, condition) if fields["references"] == ("Ann",) else None

    task = dataclasses.replace(task_of("Ann", "Bob", "Eva"), templates={"only_ann": only_ann})
    assert +Prompts(task, Protocol(k=0)).counts == {"template_does_not_apply": 2}


def as_first_version(folder, **fields):
    """Makes an evaluation as it would be from before the metrics had a version."""
    summary, samples = EvaluationFolder(folder).read()
    for later in ("metrics_version", "shortfalls"):
        del summary[later]
    EvaluationFolder(folder).write(summary, [one | fields for one in samples])


def scores(comparison):
    return {model: {one["score"] for one in rows} for model, rows in comparison.samples.items()}


def test_an_older_evaluation_is_scored_again_before_it_is_compared(run, tmp_path, caplog):
    for out in ("old", "new"):
        run(task_of("15", "15"), "1,5", out)
    as_first_version(tmp_path / "old", score=1.0)
    assert scores(Comparison([tmp_path / "old", tmp_path / "new"])) == {"old": {0}, "new": {0}}
    assert "scored again here. 2 of 2 scores change" in caplog.text


def test_an_older_evaluation_takes_on_the_official_metric(run, coat, tmp_path):
    (task,) = find_tasks([evaluation_data.write_instruction_task(tmp_path / "mine.json", ("cat", "cat"))])
    for out in ("old", "new"):
        run(task, "the cat", out)
    as_first_version(tmp_path / "old", score=1.0, metrics=["exact_match", "token_f1"])
    assert scores(Comparison([tmp_path / "old", tmp_path / "new"])) == {"old": {0}, "new": {0}}
    shown = [line.split() for line in coat("compare", tmp_path / "old", tmp_path / "new")[1].splitlines()]
    assert ["mine", "old", "ni_rouge_l", "66.7"] in shown


def test_a_metric_of_a_later_release_is_refused(run, tmp_path):
    run(task_of("Ann", "Bob"), "Ann")
    as_first_version(tmp_path / "out", metrics=["future"])
    with pytest.raises(CoatError, match="the metric 'future'"):
        Comparison([tmp_path / "out"])


def test_an_older_evaluation_with_other_demonstrations_is_refused(run, tmp_path):
    for out in ("old", "new"):
        run(task_of("Ann", "Bob", "Eva", name="concepts_glue_diagnostics"), "Ann", out)
    as_first_version(tmp_path / "old")
    first, *others = support.read_jsonl(tmp_path / "old/samples.jsonl")
    support.write_jsonl(tmp_path / "old/samples.jsonl", [first | {"prompt": "another"}, *others])
    with pytest.raises(CoatError, match="their prompts differ"):
        Comparison([tmp_path / "old", tmp_path / "new"])


def test_a_name_alone_is_one_name_and_not_its_letters(run, qa_file, tmp_path):
    assert [task.name for task in find_tasks(str(qa_file))] == ["qa"]
    for out in ("first", "second"):
        run(task_of("Ann", "Bob"), "Ann", out)
    assert Comparison(str(tmp_path / "first")).models == ["first"]
    assert Comparison([tmp_path / "first", tmp_path / "second"], reference="second").pairs == [("second", "first")]
    with pytest.raises(CoatError, match="not their names"):
        run("cb", "Ann")
