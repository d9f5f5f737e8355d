"""Ranking labels and choosing demonstrations, in `predict` and `eval`."""

import collections
import json
import math

import decoders
import labelled
import numpy as np
import pytest
import sentencepiece
import support
from sklearn import metrics

import coat_jax
from coat_jax.data.example import Example
from coat_jax.errors import CoatError
from coat_jax.evaluation import results
from coat_jax.evaluation.task import LABEL_METRICS
from coat_jax.inference.prediction import predict
from coat_jax.inference.ranking import Question, calibrated, ranking_of
from coat_jax.inference.similarity import Bm25
from coat_jax.models.loading import load_model
from coat_jax.sources import read_demonstrations

# Two share their first tokens, one starts another, and their lengths differ.
LABELS = ["in Oslo", "in Rome", "in", "Ann has cats"]
DEMOS = [Example(row["id"], row["text"], row["label"]) for row in labelled.rows(20, classes=5)]
TICKETS = "tickets", "tickets_test"
TEXTS = [row["text"] for row in labelled.rows(5, classes=5, start=50)]


def labels_shown(record):
    return collections.Counter(DEMOS[int(name[1:])].targets[0] for name in record["demonstrations"])


@pytest.mark.torch
@pytest.mark.parametrize("folder", ["tiny_dir", "llama_dir"])
def test_ranking_equals_a_plain_pytorch_loop(folder, request):
    import torch
    import transformers

    folder = request.getfixturevalue(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=support.spiece())
    is_t5 = "t5" in json.loads((folder / "config.json").read_text())["model_type"]
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder).eval() if is_t5 else decoders.load(folder)
    demos = [Example(one.id, one.input, label) for one, label in zip(DEMOS, LABELS, strict=False)]
    shown = "".join(f"Input: {one.input} Prediction: {one.targets[0]}\n" for one in demos)

    @torch.no_grad()
    def score(prompt, label):
        if is_t5:
            ids, target = (torch.tensor([pieces.encode(text, add_eos=True)]) for text in (prompt, label))
            return -theirs(ids, labels=target).loss.item() * target.numel()
        ids = tokenizer(prompt).input_ids
        return decoders.target_log_probs(theirs, ids, tokenizer(f"{prompt} {label}\n").input_ids[len(ids) :]).sum()

    scores_NC = torch.tensor([[score(f"{shown}Input: {text} Prediction:", one) for one in LABELS] for text in TEXTS])
    plain_NC = scores_NC.log_softmax(1)
    for calibrate, expected_NC in ((False, plain_NC), (True, (plain_NC - plain_NC.mean(0)).log_softmax(1))):
        found = predict(load_model(folder), demos, TEXTS, rank=True, choose="first", calibrate=calibrate)
        for record, expected_C in zip(found, expected_NC, strict=True):
            assert np.log([record["probabilities"][one] for one in LABELS]) == pytest.approx(expected_C, abs=2e-4)
            assert record["prediction"] == LABELS[expected_C.argmax()]
            assert record["confidence"] == max(record["probabilities"].values())


def test_calibration_keeps_the_order_of_labels_that_never_recur():
    questions = [Question("", (f"a{i}", f"b{i}"), (f"a{i}", f"b{i}")) for i in range(30)]
    shifted = calibrated(questions, [np.array([-3.0, -1.0])] * 30)
    assert all(1.5 < second - first < 2 for first, second in shifted)


@pytest.mark.parametrize(("answer", "label"), [("a", "A"), ("1", "1.0"), ("yes", "yes!")])
def test_a_ranked_label_is_right_only_as_it_is_written(answer, label):
    record = {"metrics": LABEL_METRICS, "references": [label]}
    assert (results.score(record, answer), results.score(record, label)) == (0, 1)


def test_bm25_equals_its_formula():
    texts = ["the cat sat", "the cat and the dog", "a dog", "Cat, cat; CAT!", "黑豹 cat"]
    bags = [text.lower().translate(str.maketrans("", "", ",;!")).replace("黑", "黑 ").split() for text in texts]
    mean = np.mean([len(bag) for bag in bags])

    def score(bag, word):
        having, count = sum(word in one for one in bags), bag.count(word)
        return (
            math.log(1 + (5 - having + 0.5) / (having + 0.5))
            * count
            * 2.2
            / (count + 1.2 * (0.25 + 0.75 * len(bag) / mean))
        )

    found, unknown = Bm25(texts).compare(["The cat? 豹", "nothing known"])
    assert found == pytest.approx([sum(score(bag, word) for word in ("the", "cat", "豹")) for bag in bags])
    assert unknown.tolist() == [0] * 5


def test_each_way_of_choosing(tiny):
    def shown(**settings):
        return list(predict(tiny, DEMOS, TEXTS, max_target_tokens=8, **settings))

    assert shown(choose="first", k=3)[0]["demonstrations"] == ["r0", "r1", "r2"]
    drawn = [shown(choose="random", k=6, seed=seed)[0]["demonstrations"] for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert set(labels_shown(shown(choose="balanced")[0]).values()) == {2}
    assert sorted(labels_shown(shown(choose="balanced", k=7)[0]).values()) == [1, 1, 1, 2, 2]
    for text, record in zip(TEXTS, shown(choose="similar", embedder="bm25", k=3), strict=True):
        assert record["demonstrations"] == [
            f"r{i}" for i in np.argsort(-next(Bm25([d.input for d in DEMOS]).compare([text])), kind="stable")[2::-1]
        ]


def test_the_neighbours_narrow_the_labels_and_the_rest_keep_a_probability(tiny):
    settings = {"rank": True, "embedder": "bm25", "max_labels": 2}
    found = list(predict(tiny, DEMOS, [f"in {place}" for place in labelled.PLACES], **settings))
    for record in found:
        assert record["input"] in labels_shown(record)
        assert list(labels_shown(record).values()) == [2, 2]
        assert record["prediction"] in labels_shown(record)
        assert (len(record["probabilities"]), sum(record["probabilities"].values())) == (5, pytest.approx(1))
    (alone,) = predict(tiny, DEMOS, "in Lima", **settings)
    assert alone["probabilities"] == pytest.approx(found[2]["probabilities"], abs=1e-5)


def test_the_neighbours_evidence_counts_beside_the_model_s():
    question = Question("", ("a", "b", "c"), ("b", "a"), np.log([0.6, 0.3, 0.1]))
    odds = 2 / 16**0.5
    expected = {"a": 0.9 * odds / (1 + odds), "b": 0.9 / (1 + odds), "c": 0.1}
    assert ranking_of(question, np.log([0.16, 0.01])) == pytest.approx(expected)
    of_all = Question("", ("a", "b"), ("b", "a"), np.log([2 / 3, 1 / 3]))
    assert ranking_of(of_all, np.log([0.16, 0.01])) == pytest.approx({"a": 1 / 9, "b": 8 / 9})


@pytest.mark.parametrize("choose", ["first", "random", "balanced", "similar"])
def test_a_row_that_equals_the_input_counts_in_a_prediction_but_not_in_a_score(tiny, tiny_dir, tmp_path, choose):
    demos = [*DEMOS[:4], Example("own", "Kim has hats", "in Riga")]
    settings = {"rank": True, "choose": choose, "embedder": "bm25" if choose == "similar" else None}
    (record,) = predict(tiny, demos, "Kim has hats", **settings)
    assert "own" in record["demonstrations"]
    assert record["probabilities"]["in Riga"] > 0
    coat_jax.evaluate(tiny_dir, [("kim has hats.", "in Riga")], demonstrations=demos, out=tmp_path, **settings)
    (sample,) = support.read_jsonl(tmp_path / "samples.jsonl")
    assert sorted(sample["demonstrations"]) == ["r0", "r1", "r2", "r3"]
    assert (sample["probabilities"]["in Riga"] == 0) == (choose == "similar")


def test_the_neighbours_decide_between_long_and_short_labels():
    question = Question("", ("a", "b", "long"), ("a", "b", "long"), np.log([0.3, 0.2, 0.5]), (2, 2, 12))
    found = ranking_of(question, np.log([0.01, 0.06, 1e-9]))
    assert found == pytest.approx({"long": 0.5 / 0.875, "b": 0.3 / 0.875, "a": 0.075 / 0.875})


@pytest.mark.pretrained
@pytest.mark.parametrize("choose", [None, "balanced"])
def test_a_label_that_is_a_description_keeps_its_recall(choose):
    model, long = support.pretrained("google/flan-t5-small").load(), "a problem with the shipping or arrival of parcels"
    demos, tests = (read_demonstrations(support.ROOT / "examples" / f"{name}.csv")[0] for name in TICKETS)
    renamed = [Example(one.id, one.input, long if one.targets == ("delivery",) else one.targets) for one in demos]
    asked = [one for one in tests if one.targets == ("delivery",)]
    assert [one["prediction"] for one in predict(model, renamed, asked, rank=True, choose=choose)].count(long) >= 8


@pytest.mark.parametrize(
    ("demos", "settings", "message"),
    [
        ([], {"rank": True}, "there are none"),
        (DEMOS, {"calibrate": True}, "needs --rank"),
        (DEMOS[:2], {"rank": True, "calibrate": True}, "needs several"),
        (DEMOS, {"choose": "nearest"}, "one of first, random"),
        (DEMOS, {"choose": "first", "embedder": "bm25"}, "doesn't show"),
        (
            [Example("1", "a", "黑"), Example("2", "b", "豹")],
            {"rank": True, "allow_unknown": True},
            "can't tell them apart",
        ),
    ],
)
def test_mistakes_are_named(tiny, demos, settings, message):
    with pytest.raises(CoatError, match=message):
        predict(tiny, demos, "Ann", **settings)


@pytest.mark.parametrize(
    ("folder", "flags"),
    [
        ("tiny_dir", ["--rank", "--embedder=bm25", "--max-labels=3", "--calibrate"]),
        ("tiny_dir", ["--choose=random", "--k=2", "--seed=3"]),
        ("tiny_dir", ["--no-rank", "--k=2"]),
        ("llama_dir", ["--rank", "--choose=balanced", "--k=5"]),
    ],
)
def test_eval_scores_just_what_predict_answers(coat, tmp_path, request, folder, flags):
    demos = labelled.write(tmp_path / "demos.jsonl", 15, classes=5)
    rows = labelled.rows(13, classes=5, start=50)
    asked = support.write_jsonl(tmp_path / "asked.jsonl", rows)
    common = "--model", request.getfixturevalue(folder), "--demos", demos, "--max-target-tokens=8", *flags
    answers = {one["id"]: one for one in map(json.loads, coat("predict", asked, *common)[1].splitlines())}
    status, out, err = coat("eval", "--tasks", asked, "--out", tmp_path / "out", *common)
    assert status == 0, err
    samples = support.read_jsonl(tmp_path / "out" / "samples.jsonl")
    assert len(samples) == 13
    for sample in samples:
        answer = answers[sample["id"]]
        assert (sample["prediction"], sample["demonstrations"]) == (answer["prediction"], answer["demonstrations"])
        assert sample.get("probabilities", {}) == pytest.approx(answer.get("probabilities", {}), abs=1e-5)

    true, predicted = [row["label"] for row in rows], [answers[row["id"]]["prediction"] for row in rows]
    found = json.loads((tmp_path / "out" / "results.json").read_text())["tasks"]["asked"]["conditions"]["random"]
    classes, labels = found["classes"], sorted(set(true))
    assert found["score"] == pytest.approx(metrics.accuracy_score(true, predicted))
    assert classes["macro_f1"] == pytest.approx(metrics.f1_score(true, predicted, labels=labels, average="macro"))
    counts = [row[:-1] for row in classes["confusion"]["counts"]]
    assert counts == metrics.confusion_matrix(true, predicted, labels=labels).tolist()
    assert (classes["chance"], classes["majority"]) == pytest.approx((1 / 5, 3 / 13))
    assert "Confusion matrix" in out
    assert (
        "13 of 13 prompts are answered already" in coat("eval", "--tasks", asked, "--out", tmp_path / "out", *common)[2]
    )
    assert support.read_jsonl(tmp_path / "out" / "samples.jsonl") == samples


def test_a_label_stays_text_in_the_report_and_a_new_one_counts_as_wrong(coat, tiny_dir, tmp_path):
    labels = ["=cats", "<b>dogs", "Model"]
    demos = support.write_jsonl(
        tmp_path / "d.jsonl", [{"text": f"{i} hats", "label": one} for i, one in enumerate(labels)]
    )
    asked = support.write_jsonl(tmp_path / "a.jsonl", [{"text": "Ann", "label": "pens"}])
    _, out, err = coat(
        "eval", "--model", tiny_dir, "--tasks", asked, "--demos", demos, "--allow-unknown", "--out", tmp_path / "e"
    )
    assert "1 samples count as wrong" in err
    assert out.count("Model") == 2
    assert coat("compare", tmp_path / "e", "--out", tmp_path / "r.html")[0] == 0
    assert "<b>dogs" not in (tmp_path / "r.html").read_text()
    assert ",=cats" not in (tmp_path / "r.tables.csv").read_text()


def test_a_few_rows_that_are_each_other_s_demonstrations_get_a_warning(coat, tiny_dir, tmp_path):
    rows = labelled.write(tmp_path / "rows.jsonl", 8)
    assert "shown least" in coat("eval", "--model", tiny_dir, "--tasks", rows, "--rank", "--out", tmp_path / "e")[2]
