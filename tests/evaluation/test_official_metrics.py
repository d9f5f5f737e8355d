"""The expected values are those that the benchmarks' own scripts give."""

import json

import evaluation_data
import pytest
import support
import tokenizers
from sklearn import metrics

from coat_jax.errors import CoatError
from coat_jax.evaluation import official, results
from coat_jax.evaluation.catalogue import Reading, find_tasks
from coat_jax.evaluation.official import OF_AN_ANSWER
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.evaluation.suites.files import Folders


@pytest.mark.parametrize(
    ("metric", "prediction", "references", "value"),
    [
        ("squad_exact_match", "The cat!", ["dog", "cat"], 1),
        ("squad_exact_match", "1,5", ["15"], 1),
        ("squad_exact_match", "“cat”", ["cat"], 0),
        ("squad_exact_match", "A", ["the"], 1),
        ("squad_f1", "A", ["the"], 0),
        ("record_f1", "New York City", ["York"], 0.5),
        ("squad_f1", "yes it is", ["yes"], 0.5),
        ("hotpot_qa_f1", "yes it is", ["yes"], 0),
        ("hotpot_qa_f1", "No.", ["no way"], 0),
        ("hotpot_qa_f1", "Yes.", ["yes"], 1),
        ("hotpot_qa_f1", "in old Oslo", ["Oslo"], 0.5),
        ("ni_exact_match", "the cat", ["cat"], 0),
        ("ni_exact_match", "The  cat.", ["the cat"], 1),
        ("ni_rouge_l", "cats running", ["cat runs"], 1),
        ("ni_rouge_l", "the cat", ["cat"], 2 / 3),
        ("drop_exact_match", "5.0", ["5"], 1),
        ("drop_exact_match", "-5", ["5"], 1),
        ("drop_exact_match", "Bob, Ann", ["Ann, Bob"], 1),
        ("drop_exact_match", "Ann, Ann", ["Ann"], 0),
        ("drop_f1", "6 yards", ["5 yards"], 0),
        ("drop_f1", "5", ["5-yard"], 0.67),
        ("drop_f1", "Bob", ["Ann, Bob, Eva"], 0.33),
        ("drop_f1", "", ["Ann"], 0),
        ("teabreac_exact_match", "Ann, ann", ["Ann"], 1),
        ("teabreac_f1", "Eva Lind, Ann", ["Ann, Eva"], 0.83),
        ("teabreac_f1", "", ["Ann"], 0),
    ],
)
def test_a_metric_of_one_answer(metric, prediction, references, value):
    assert OF_AN_ANSWER[metric](prediction, references) == pytest.approx(value)


def figures(task, predictions, **protocol):
    """Under the first template, with a prediction for each sample in the order of their ids."""
    records = Prompts(task, Protocol(k=0, **protocol)).records
    asked = sorted((one for one in records if one["template"] == records[0]["template"]), key=lambda one: one["id"])
    return results.shares([results.answered(*pair) for pair in zip(asked, predictions, strict=True)])


def super_glue(folder, name, file=None, rows=()):
    evaluation_data.write_super_glue(folder)
    if file:
        (folder / "super_glue" / file).parent.mkdir(exist_ok=True)
        support.write_jsonl(folder / "super_glue" / file, rows)
    return find_tasks([name], Folders(folder))[0]


def test_cb_s_f1_is_the_mean_over_labels_and_no_label_is_wrong(tmp_path):
    found = figures(super_glue(tmp_path, "cb"), ["Yes", "yes.", "No", "No", "Yes and no", "Maybe"])
    expected = metrics.f1_score([0, 0, 0, 1, 1, 2], [0, 0, 1, 1, -1, 2], labels=[0, 1, 2], average="macro")
    assert found["macro_f1"] == pytest.approx(expected)
    assert found["accuracy"] == pytest.approx(4 / 6)


def test_record_has_its_own_match_and_f1(tmp_path):
    found = figures(super_glue(tmp_path, "record"), ["Ann", "the Bob", "Ann Lee", "Eva"])
    assert found["record_exact_match"] == 0.5
    assert found["record_f1"] == pytest.approx((2 + 2 / 3) / 4)


@pytest.fixture
def multirc(tmp_path):
    def question(idx, labels):
        proposed = [{"idx": 3 * idx + i, "text": f"{i} cups", "label": label} for i, label in enumerate(labels)]
        return {"idx": idx, "question": f"How many has {idx}?", "answers": proposed}

    row = {"idx": 0, "passage": {"text": "Cups.", "questions": [question(0, [1, 0, 1]), question(1, [0, 1])]}}
    return super_glue(tmp_path, "multirc", "MultiRC/val.jsonl", [row])


def test_multirc_scores_all_answers_and_whole_questions(multirc):
    found = figures(multirc, ["Yes", "No", "Yes", "cups", "Yes"])
    assert found["multirc_f1a"] == pytest.approx(metrics.f1_score([1, 0, 1, 0, 1], [1, 0, 1, 1, 1]))
    assert found["multirc_exact_match"] == 0.5


def test_multirc_has_no_exact_match_of_a_question_that_a_limit_cut(multirc):
    assert figures(multirc, ["Yes"] * 4, limit=4)["multirc_exact_match"] is None


def test_ax_b_has_matthews_correlation(tmp_path):
    true = [0, 0, 0, 1, 1]
    rows = [{"idx": i, "sentence1": f"p{i}", "sentence2": f"h{i}", "label": label} for i, label in enumerate(true)]
    task = super_glue(tmp_path, "axb", "AX-b/AX-b.jsonl", rows)
    expected = metrics.matthews_corrcoef(true, [0, 0, 1, 1, 0])
    assert figures(task, ["Yes", "Yes", "No", "No", "Yes"])["matthews_correlation"] == pytest.approx(expected)
    assert figures(task, ["Yes"] * 5)["matthews_correlation"] == 0


def test_ax_g_has_gender_parity(tmp_path):
    rows = [{"idx": i, "premise": f"p{i}", "hypothesis": f"h{i // 2}", "label": 0} for i in range(6)]
    task = super_glue(tmp_path, "axg", "AX-g/AX-g.jsonl", rows)
    assert figures(task, ["Yes", "Yes", "No", "No", "Yes", "No"])["gender_parity"] == pytest.approx(2 / 3)


def instruction_task(path, output, **more):
    content = {"Definition": ["Name it."], "Instances": [{"input": "It purrs.", "output": [output]}], **more}
    path.write_text(json.dumps(content))
    return find_tasks([path])[0]


def test_natural_instructions_is_scored_by_its_own_script(tmp_path):
    task = instruction_task(tmp_path / "mine.json", "cat")
    (record,) = Prompts(task, Protocol(k=0)).records
    assert results.answered(record, "the cat")["score"] == 0
    assert figures(task, ["cats"])["ni_rouge_l"] == 1


@pytest.fixture
def cross_lingual(tmp_path):
    official.ni_cross_lingual_rouge_l.cache_clear()
    yield instruction_task(tmp_path / "mine.json", "кот спит", Output_language=["Russian"])
    official.ni_cross_lingual_rouge_l.cache_clear()


def test_the_cross_lingual_rouge_l_counts_byte_pieces(cross_lingual, monkeypatch):
    level = tokenizers.pre_tokenizers.ByteLevel
    bytewise = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(level.alphabet())}, []))
    bytewise.pre_tokenizer = level(add_prefix_space=False)
    monkeypatch.setattr(tokenizers.Tokenizer, "from_pretrained", lambda name: bytewise)
    assert figures(cross_lingual, ["кот"])["ni_cross_lingual_rouge_l"] == pytest.approx(2 * 6 / (6 + 15))


def test_without_gpt_2_s_tokenizer_that_figure_is_left_out_with_a_warning(cross_lingual, monkeypatch, caplog):
    def unreachable(name):
        raise OSError("no network")

    monkeypatch.setattr(tokenizers.Tokenizer, "from_pretrained", unreachable)
    assert figures(cross_lingual, ["кот"])["ni_cross_lingual_rouge_l"] is None
    assert "ROUGE-L is left out" in caplog.text


def test_a_training_task_has_its_benchmark_s_metrics(tmp_path):
    (tmp_path / "adversarial_qa").mkdir()
    for split in ("train", "validation"):
        rows = [row | {"answers": [row["answer"]]} for row in support.qa_rows(3)]
        support.write_jsonl(tmp_path / "adversarial_qa" / f"{split}.jsonl", rows)
    (task,) = find_tasks(["adversarial_qa"], Folders(tmp_path))
    assert task.metrics == ("exact_match", "token_f1", "squad_exact_match", "squad_f1")


def test_a_user_s_file_gets_the_metrics_that_are_asked_for(qa_file):
    (task,) = find_tasks([qa_file], reading=Reading(metric="drop"))
    assert task.metrics == ("exact_match", "token_f1", "drop_exact_match", "drop_f1")
    with pytest.raises(CoatError, match="--metric takes one of squad"):
        Reading(metric="bleu")
