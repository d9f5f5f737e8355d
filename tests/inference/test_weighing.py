"""What the labelled rows choose for the few-shot classifier, and the confidence that follows."""

import csv
import json
import logging

import numpy as np
import pet_support
import pytest
import support
from scipy.special import log_softmax, softmax
from sklearn.kernel_ridge import KernelRidge

import coat_jax
from coat_jax.errors import CoatError
from coat_jax.evaluation.results import confidence_figures
from coat_jax.inference import confidence, embedders, ranking, weighing
from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.sentences import SentenceEmbedder, unit_length

TICKETS, TEST = (support.ROOT / "examples" / name for name in ("tickets.csv", "tickets_test.csv"))
GERMAN = ["Mein Paket ist verspätet.", "Die Lieferung fehlt noch.", "Die Rechnung stimmt nicht.", "Doppelt abgebucht."]
CHINESE = ["我的包裹迟到了。", "快递还没有送到。", "账单金额不对。", "我被重复扣款了。"]


def table(file):
    rows = list(csv.DictReader(file.read_text(encoding="utf-8").splitlines()))
    return [row["text"] for row in rows], [row["label"] for row in rows]


@pytest.fixture(scope="module")
def minilm():
    try:
        return SentenceEmbedder(DEFAULT_EMBEDDER)
    except CoatError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return str(pet_support.write_roberta(tmp_path_factory.mktemp("roberta")))


@pytest.fixture
def asked(monkeypatch, tmp_path):
    """The prompts that the language model gets. It knows the `answers`, and is otherwise misled."""
    prompts, answers = [], {}

    def scores(self, questions):
        for one in questions:
            prompts.append(one.prompt)
            text = one.prompt.rpartition("Input: ")[2].removesuffix(" Prediction:")
            yield np.array([0 if label == answers.get(text, one.ranked[-1]) else -6.0 for label in one.ranked])

    monkeypatch.setattr(ranking.Ranker, "_scores", lambda *given: list(scores(*given)))
    monkeypatch.setenv("COAT_CACHE_DIR", str(tmp_path / "cache"))
    return prompts, answers


@pytest.mark.parametrize("true", [0.0, 0.4, 2.0])
def test_a_weight_is_found_from_labels_that_were_drawn_under_it(true):
    rng = np.random.default_rng(0)
    scores = 2 * rng.normal(size=(3000, 4))
    labels = (true * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    weights = weighing.OF_NEIGHBOURS
    assert weights.mean(weights.log_posterior(scores, labels)) == pytest.approx(true, rel=0.1, abs=0.01)


@pytest.mark.parametrize(("rows", "right", "expected"), [(2000, 0.6, 0.6), (20, 0.6, 0.71), (2000, 0.9, 0.8)])
def test_confidence_falls_towards_the_accuracy_as_far_as_the_rows_show_it_and_never_rises(rows, right, expected):
    # With 20 rows, 0.08**2 / (0.08**2 + 0.8 * 0.2 / 20) of the gap is closed, which is 44%.
    scores, labels = np.tile(np.log([0.8, 0.2]), (rows, 1)), (np.arange(rows) >= right * rows).astype(int)
    factor = confidence.damping(lambda one: log_softmax(one * scores, axis=1), labels)
    assert softmax(factor * scores[0])[0] == pytest.approx(expected, abs=0.01)


def test_the_calibration_error_and_the_accuracy_of_the_surest():
    rows = [(0.95, 1), (0.95, 1), (0.95, 0), (0.95, 1), (0.65, 1), (0.61, 0), (0.3, 0), (1.0, 1)]
    found = confidence_figures([{"confidence": sure, "score": right} for sure, right in rows])
    assert found["calibration_error"] == pytest.approx((abs(4.8 - 4) + abs(1.26 - 1) + 0.3) / 8)
    assert [list(point.values()) for point in found["coverage"]] == [
        [1, 0.3, 5 / 8],
        [7 / 8, 0.61, 5 / 7],
        [5 / 8, 0.95, 4 / 5],
    ]


def test_the_accuracy_to_expect_is_that_of_scikit_learn_with_each_row_left_out(llama_dir, roberta):
    rows = [*{row["text"]: row for row in pet_support.topic_rows(30)}.values()][:18]
    texts, labels = [row["text"] for row in rows], np.array([row["label"] for row in rows])
    fitted = coat_jax.FewShotClassifier(llama_dir, embedder=roberta, model_weight=0).fit(texts, labels)
    classes, chosen, embedder = fitted.classes_, fitted.chosen_, SentenceEmbedder(roberta)
    vectors = unit_length(embedder.embed([*texts, *classes, "the goal"]))
    vectors *= (0.7 / vectors[:18].var(axis=0).sum()) ** 0.5
    targets, counts = np.append(labels, classes)[:, None] == classes, np.array([1] * 18 + [4 * chosen["names"]] * 3)

    def votes(row):
        kept = np.flatnonzero((np.arange(21) != row) & (counts > 0))
        ridge = KernelRidge(alpha=0.2, kernel="rbf", gamma=1).fit(vectors[kept], targets[kept], counts[kept])
        return ridge.predict(vectors[[row]])[0]

    assert (len({*texts}), chosen["rows_left_out"], chosen["embedders"]) == (18, 18, (roberta,))
    assert chosen["accuracy"] == np.mean([classes[votes(row).argmax()] == labels[row] for row in range(18)])
    expected = softmax(15 * chosen["neighbours_weight"] * votes(21))
    assert fitted.predict_proba(["the goal"])[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.pretrained
def test_the_better_embedder_is_chosen_unless_one_is_named(minilm, roberta, llama_dir, monkeypatch):
    monkeypatch.setattr(embedders, "ENGLISH", (roberta, DEFAULT_EMBEDDER))
    chosen, named = (
        coat_jax.FewShotClassifier(llama_dir, embedder=name, model_weight=0).fit(*table(TICKETS)).chosen_
        for name in (None, roberta)
    )
    assert (chosen["embedders"], named["embedders"]) == ((DEFAULT_EMBEDDER,), (roberta,))
    assert chosen["accuracy"] > named["accuracy"] + 0.3


@pytest.mark.pretrained
def test_a_model_that_adds_nothing_is_not_run_unless_it_is_given_a_weight(minilm, llama_dir, asked, caplog):
    caplog.set_level(logging.INFO, "coat_jax")
    (prompts, _), fitted = asked, coat_jax.FewShotClassifier(llama_dir).fit(*table(TICKETS))
    assert "The language model isn't run" in caplog.text
    assert (fitted.score(*table(TEST)) > 0.75, len(prompts)) == (True, 32)
    fitted.set_params(model_weight=2).predict(["Where is it?"])
    # The cache has the rows that were left out.
    assert (fitted.chosen_["model_weight"], len(prompts)) == (2, 33)


def test_a_model_that_knows_counts_where_the_neighbours_do_not(roberta, llama_dir, asked):
    (texts, labels), (new, right) = table(TICKETS), table(TEST)
    asked[1].update(zip([*texts, *new], [*labels, *right], strict=True))
    fitted = coat_jax.FewShotClassifier(llama_dir, embedder=roberta).fit(texts, labels)
    assert (fitted.chosen_["accuracy"], fitted.score(new, right)) == (1, 1)
    assert fitted.predict_proba(new).max(axis=1).mean() > 0.9


@pytest.mark.parametrize(("is_foreign", "gain", "is_run"), [(False, 0, True), (True, 0, False), (True, 1, True)])
def test_the_model_has_the_benefit_of_the_doubt_in_english_alone(
    roberta, llama_dir, asked, monkeypatch, is_foreign, gain, is_run
):
    monkeypatch.setattr(weighing._Trial, "gain", gain)
    if is_foreign:
        monkeypatch.setattr(embedders, "MULTILINGUAL", (roberta, roberta))
    chosen = coat_jax.FewShotClassifier(llama_dir, embedder=roberta).fit(*table(TICKETS)).chosen_
    assert (chosen["model_weight"] > 0) == is_run


@pytest.mark.parametrize("is_learner", [False, True])
def test_only_a_label_learner_may_compare_a_long_label_with_short_ones(
    roberta, llama_dir, asked, monkeypatch, tmp_path, is_learner
):
    monkeypatch.setattr(weighing, "ranks_by_default", lambda history: is_learner)
    (texts, labels), (new, right) = table(TICKETS), table(TEST)
    long = {labels[0]: "a label that goes on for a good many words"}
    labels, right = ([long.get(label, label) for label in some] for some in (labels, right))
    asked[1].update(zip([*texts, *new], [*labels, *right], strict=True))
    coat_jax.FewShotClassifier(llama_dir, embedder=roberta, model_weight=3).fit(texts, labels).save(tmp_path / "saved")
    loaded = coat_jax.FewShotClassifier.load(tmp_path / "saved")
    assert loaded.chosen_["by_length"] != is_learner
    assert (loaded.score(new, right) == 1) == is_learner


@pytest.mark.pretrained
def test_labels_that_nothing_can_tell_get_a_guess_s_confidence(minilm, llama_dir):
    texts, labels = table(TEST)[0], np.random.default_rng(0).permutation(["x", "y"] * 20)
    fitted = coat_jax.FewShotClassifier(llama_dir).fit(texts, labels)
    assert fitted.predict_proba(table(TICKETS)[0]).max(axis=1).mean() < 0.6


@pytest.mark.pretrained
def test_english_is_told_from_other_languages(minilm):
    english = [["Wireless mouse, black", "Steel water bottle"], table(TICKETS)[0]]
    others = [GERMAN, CHINESE, ["Où est mon colis ?", "La facture est erronée."], ["Где моя посылка?"]]
    assert [embedders.is_english(texts) for texts in (*english, *others)] == [True] * 2 + [False] * 4


@pytest.mark.pretrained
def test_text_that_the_model_cannot_spell_is_left_to_a_multilingual_embedder(minilm, tiny_dir, roberta, monkeypatch):
    monkeypatch.setattr(embedders, "MULTILINGUAL", (roberta, roberta))
    texts, labels = [f"{text}{i}" for i in range(3) for text in CHINESE], ["delivery"] * 2 + ["billing"] * 2
    chosen = coat_jax.FewShotClassifier(tiny_dir).fit(texts, labels * 3).chosen_
    assert (chosen["embedders"], chosen["model_weight"]) == ((roberta,), 0)
    with pytest.raises(CoatError, match="unknown to the model"):
        coat_jax.FewShotClassifier(tiny_dir, model_weight=1).fit(texts, labels * 3)


@pytest.mark.pretrained
def test_none_of_these(minilm, llama_dir, coat, tmp_path):
    texts = ["Which planet has the largest moons?", "My parcel hasn't been delivered."]
    fitted = coat_jax.FewShotClassifier(llama_dir, model_weight=0).fit(*table(TICKETS))
    assert None not in fitted.predict(texts).tolist()
    assert fitted.set_params(abstain=True).predict(texts).tolist() == [None, "delivery"]
    fitted.set_params(abstain=False).save(tmp_path / "saved")
    for given in (["--model", tmp_path / "saved"], ["--model", llama_dir, "--demos", TICKETS, "--model-weight=0"]):
        printed = coat("predict", *given, "--abstain", "--min-confidence=1", *texts)[1]
        assert [(row["prediction"], row["abstained"]) for row in map(json.loads, printed.splitlines())] == [
            (None, "unlike the labelled rows"),
            (None, "too doubtful"),
        ]


def test_pairs_are_read_as_a_table_s_and_by_their_names(llama_dir, roberta, tmp_path):
    rows = [{"premise": row["text"], "hypothesis": f"the {i}"} for i, row in enumerate(pet_support.topic_rows(15))]
    labels, new = ["yes", "no", "maybe"] * 5, {"premise": "a goal", "hypothesis": "the soup"}
    coat_jax.FewShotClassifier(llama_dir, embedder=roberta).fit(rows, labels).save(tmp_path / "saved")
    fitted, table_rows = (
        coat_jax.FewShotClassifier.load(tmp_path / "saved"),
        [row | {"label": one} for row, one in zip(rows, labels, strict=True)],
    )
    (record,) = coat_jax.predict(llama_dir, table_rows, [new], embedder=roberta)
    expected = [record["probabilities"][label] for label in fitted.classes_]
    for X in ([new], [dict(reversed(new.items()))], [tuple(new.values())]):
        assert fitted.predict_proba(X)[0] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(CoatError, match=r"X\[0\] must be a pair of texts"):
        fitted.predict(["a goal"])


@pytest.mark.parametrize("names", [("question", "sentence"), ("question", "comment"), ("claim", "evidence")])
def test_inputs_without_labels_keep_both_texts_of_the_labelled_pairs(llama_dir, roberta, coat, tmp_path, names):
    pairs, labels = [(f"the {i}", row["text"]) for i, row in enumerate(pet_support.topic_rows(6))], ["yes", "no"] * 3
    rows, new = [dict(zip(names, pair, strict=True)) for pair in pairs], tmp_path / "new.csv"
    new.write_text(f"{names[0]},{names[1]}\nthe goal,a soup\n")
    for name, X in (("named", rows), ("unnamed", pairs)):
        coat_jax.FewShotClassifier(llama_dir, embedder=roberta).fit(X, labels).save(tmp_path / name)
    assert coat_jax.predict(tmp_path / "named", None, new)[0]["input"] == "the goal Context: a soup"
    status, _, message = coat("predict", "--model", tmp_path / "unnamed", "the goal")
    assert status == 2
    assert "takes pairs of texts" in message
    if names[0] == "question":
        shown = [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
        assert coat_jax.predict(llama_dir, shown, new, embedder=roberta)[0]["input"] == "the goal Context: a soup"


def stances(questions, seed):
    """Comments on tickets, so that a pair's vector shows its topic and hardly its stance."""
    comments = {
        "favor": ["I am all for it.", "Yes, I support that.", "A good idea.", "I like this.", "That has my vote."],
        "against": ["I oppose it.", "No, never.", "This must be stopped.", "I reject that.", "I object to this."],
    }
    rng, labels = np.random.default_rng(seed), [*comments] * (len(questions) // 2)
    return [(one, str(rng.choice(comments[label]))) for one, label in zip(questions, labels, strict=True)], labels


@pytest.mark.pretrained
def test_pairs_whose_neighbours_tell_nothing_go_by_the_labels_names(minilm, llama_dir, tmp_path):
    # Each question has both stances, so that a row's nearest neighbour misleads.
    few, new = stances(np.repeat(table(TICKETS)[0][:8], 2).tolist(), 0), stances(table(TEST)[0], 1)
    given = {"embedder": DEFAULT_EMBEDDER, "model_weight": 0}
    coat_jax.FewShotClassifier(llama_dir, **given).fit(*few).save(tmp_path / "saved")
    fitted = coat_jax.FewShotClassifier.load(tmp_path / "saved")
    assert fitted.chosen_["neighbours_weight"] < 0.01

    def vectors(texts):
        return unit_length(minilm.embed(texts))

    spread = 0.7 / vectors([" Context: ".join(pair) for pair in few[0]]).var(axis=0).sum()
    usual, comments = (vectors([comment for _, comment in pairs]) for pairs, _ in (few, new))
    expected = softmax(5 * spread * (comments - usual.mean(axis=0)) @ vectors(fitted.classes_.tolist()).T, axis=1)
    assert fitted.predict_proba(new[0]) == pytest.approx(expected, abs=0.01)

    shown, asked = (
        [{"question": q, "comment": c, "label": y} for (q, c), y in zip(*one, strict=True)] for one in (few, new)
    )
    results = coat_jax.evaluate(llama_dir, asked, demonstrations=shown, out=tmp_path / "scored", **given)
    assert results["mean_confidence"] == pytest.approx(expected.max(axis=1).mean(), abs=0.01)

    unlabelled = [{"question": question, "comment": comment} for question, comment in new[0]]
    sure = [record["confidence"] for record in coat_jax.predict(llama_dir, shown, unlabelled, **given)]
    assert sure == pytest.approx(expected.max(axis=1), abs=0.01)


@pytest.mark.pretrained
def test_the_names_get_no_weight_of_their_own_for_single_texts_or_telling_neighbours(minilm, llama_dir):
    classifier = coat_jax.FewShotClassifier(llama_dir, embedder=DEFAULT_EMBEDDER, model_weight=0)
    texts, labels = table(TICKETS)
    assert classifier.fit([(text, "Please help.") for text in texts], labels).chosen_["names_weight"] == 0
    assert classifier.fit(texts, np.random.default_rng(0).permutation(labels)).chosen_["names_weight"] == 0


def test_a_classifier_of_version_1_keeps_the_fixed_settings(llama_dir, roberta, tmp_path):
    rows = pet_support.topic_rows(15)
    parameters = {"model": str(llama_dir), "k": None, "choose": None, "embedder": roberta, "max_labels": 4}
    saved = {"format_version": 1, "parameters": parameters | {"instruction": None, "seed": 0}}
    saved |= {"texts": [row["text"] for row in rows], "labels": [row["label"] for row in rows]}
    (tmp_path / "few_shot.json").write_text(json.dumps(saved))
    loaded = coat_jax.FewShotClassifier.load(tmp_path)
    assert loaded.predict_proba(["a goal"]).sum() == pytest.approx(1)
    assert [loaded.chosen_[name] for name in ("neighbours_weight", "model_weight", "names")] == [1, None, False]


def test_an_evaluation_has_the_choice_and_the_confidence_of_predict(llama_dir, roberta, coat, tmp_path):
    given = ["--model", llama_dir, "--demos", TICKETS, "--embedder", roberta]
    status, printed, _ = coat("eval", *given, "--tasks", TEST, "--out", tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    sure = [json.loads(line)["confidence"] for line in coat("predict", *given, TEST)[1].splitlines()]
    assert (status, results["chosen"]["tickets_test"]["rows_left_out"]) == (0, 32)
    assert results["mean_confidence"] == pytest.approx(np.mean(sure), abs=1e-4)
    assert ("Calibration error" in printed, "% answered" in printed) == (True, True)
