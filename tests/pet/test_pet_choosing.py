"""What the rows choose for a PET run, and its confidence."""

import csv
import json

import numpy as np
import pet_support
import pytest
import support
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge

from coat_jax.errors import CoatError
from coat_jax.inference import embedders
from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.pet import choosing, settings
from coat_jax.pet.estimator import PetClassifier
from coat_jax.pet.general_task import with_general_words, wordless_task
from coat_jax.pet.modelling import heads, verbalizers
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.pet.rows import Row
from coat_jax.pet.splits import Data
from coat_jax.pet.stages.embedding import Probe
from coat_jax.pet.stages.ensemble import Vote

pytestmark = pytest.mark.usefixtures("pet_on_one_device")

GERMAN = ["Mein Paket ist verspätet.", "Die Rechnung stimmt nicht.", "Die Lieferung fehlt noch.", "Doppelt abgebucht."]
ROWS = [Row(str(i), (f"{GERMAN[i % 4]} {i}",), i % 2) for i in range(12)]
TASK = wordless_task("mine", ["sport", "food"], ["text"])


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return str(pet_support.write_roberta(tmp_path_factory.mktemp("roberta")))


@pytest.fixture(scope="module")
def _minilm():
    try:
        SentenceEmbedder(DEFAULT_EMBEDDER)
    except CoatError as error:
        pytest.skip(str(error))


@pytest.mark.pretrained
@pytest.mark.usefixtures("_minilm")
def test_other_languages_get_multilingual_models_unless_some_are_named(roberta, monkeypatch):
    monkeypatch.setattr(embedders, "MULTILINGUAL", (roberta, roberta))
    model, chosen = choosing.chosen_for(TASK, Data(ROWS), None, settings.make_settings("table"), None, False)
    assert (model, chosen.embedder) == ("FacebookAI/xlm-roberta-base", (roberta,))
    named = settings.make_settings("table", embedder="mine")
    assert choosing.chosen_for(TASK, Data(ROWS), "own", named, None, False) == ("own", named)


def test_a_model_that_cannot_read_the_text_finds_no_words(roberta, caplog):
    for labels, words in ((["sport", "food"], (("food",), ("sport",))), (["7", "9"], (("7",), ("9",)))):
        task = wordless_task("mine", labels, ["text"])
        task = with_general_words(task, open_language_model(roberta), ROWS, settings.make_settings("table"))
        assert (task.pairs[0].words, task.found_words) == (words, 0)
    assert "doesn't read this text well" in caplog.text


@pytest.mark.parametrize(("telling", "kept"), [(("goal", "soup"), True), (("sport", "food"), False)])
def test_found_words_are_kept_only_if_they_help_on_other_rows(roberta, telling, kept, monkeypatch):
    model, labels = open_language_model(roberta).load(), np.repeat([0, 1], 8)
    log_probs = np.random.default_rng(0).normal(size=(16, 400))
    for label, word in enumerate(telling):
        log_probs[labels == label, model.tokenizer.piece(word)[0]] += 8
    monkeypatch.setattr(verbalizers, "_word_scores", lambda *_: (log_probs, labels))
    words = verbalizers.found_words(model, [], [], (("sport",), ("food",)), 1, check=True)
    assert words == ((("sport", "goal"), ("food", "soup")) if kept else (("sport",), ("food",)))


def test_a_vote_s_confidence_follows_the_rows_held_out():
    rng = np.random.default_rng(0)
    scores = 3 * rng.normal(size=(2000, 3))
    labels = (0.3 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    vote = Vote.of(None, scores, labels, calibrate=True)
    assert softmax(vote.scale * scores, axis=1).max(axis=1).mean() == pytest.approx(vote.accuracy, abs=0.03)
    assert Vote.of(None, scores[:11], labels[:11], calibrate=True).scale == 1


def test_the_contrastive_loss_equals_a_plain_loop_and_ignores_padding():
    vectors, labels = np.random.default_rng(0).normal(size=(8, 5)), [0, 0, 0, 1, 1, 2]
    units, expected = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 0
    for i, label in enumerate(labels[:5]):
        chances = {j: np.exp(units[i] @ units[j] / 0.07) for j in range(6) if j != i}
        expected -= np.mean([np.log(one / sum(chances.values())) for j, one in chances.items() if labels[j] == label])
    one_hot = np.pad(np.eye(3)[labels], ((0, 2), (0, 0)))
    assert heads.contrast(vectors, one_hot) == pytest.approx(expected, rel=1e-4)


def test_many_labels_tune_the_embedder_by_contrast(roberta, tmp_path):
    texts, labels = zip(*((row["text"], row["label"]) for row in pet_support.topic_rows(24)), strict=True)
    small = {
        "contrast_from": 3,
        "pattern_models": False,
        "epochs": 99,
        "embedder_learning_rate": 3e-3,
        "max_length": 64,
    }
    PetClassifier(model=roberta, embedder=roberta, steps=20, settings=small, out=tmp_path).fit(texts, labels)
    losses, new = np.load(tmp_path / "scores/embedder.npz")["losses"], pet_support.topic_rows(30, 1)
    assert losses[-3:].mean() < 0.8 * losses[:3].mean()
    assert PetClassifier.load(tmp_path).score([row["text"] for row in new], [row["label"] for row in new]) > 0.8


def test_the_kernel_probe_equals_scikit_learn_s():
    rng = np.random.default_rng(0)
    features, targets, counts = (
        rng.normal(size=(30, 5)),
        softmax(rng.normal(size=(20, 3)), axis=1),
        rng.integers(1, 5, 20),
    )
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    theirs = KernelRidge(alpha=0.2, kernel="rbf", gamma=1).fit(features[:20], targets, counts).predict(features[20:])
    np.testing.assert_allclose(
        Probe.fit_kernel(features[:20], targets, counts).scores(features[20:]), 15 * theirs, atol=1e-4
    )


@pytest.mark.pretrained
@pytest.mark.usefixtures("_minilm")
def test_where_the_embedder_suffices_nothing_is_trained_and_strange_texts_get_no_label(
    roberta, coat, tmp_path, monkeypatch
):
    monkeypatch.setattr(choosing, "DEFAULT_MODEL", roberta)
    monkeypatch.setitem(
        settings.PRESETS, "table", settings.PRESETS["table"] | {"embedder": (DEFAULT_EMBEDDER,), "max_length": 64}
    )
    things = {
        "weather": "rain snow wind fog frost hail sun storms",
        "music": "jazz rock opera blues pop soul folk punk",
    }
    frames = {"weather": "Will there be {} tomorrow?", "music": "Play me some {} songs."}
    rows = [(frames[label].format(one), label) for label, some in things.items() for one in some.split()]
    with (tmp_path / "few.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    support.write_jsonl(tmp_path / "test.jsonl", [{"text": "Will there be snow today?", "label": "weather"}])
    command = [
        "pet",
        "train",
        "--train",
        tmp_path / "few.csv",
        "--test",
        tmp_path / "test.jsonl",
        "--out",
        tmp_path / "run",
    ]
    status, _, errors = coat(*command)
    assert (status, "In all: 0 models to train" in errors) == (0, True), errors
    assert "embedder is already finished" in coat(*command)[2]
    results, texts = (
        json.loads((tmp_path / "run/results.json").read_text()),
        ["Will there be snow today?", "Feed the cat."],
    )
    assert (results["chosen"]["accuracy"], results["chosen"]["scale"] != 1) == (1, True)
    for predict in (["predict"], ["pet", "predict"]):
        printed = coat(*predict, "--model", tmp_path / "run", "--abstain", *texts)[1]
        near, far = map(json.loads, printed.splitlines())
        assert (near["prediction"], far["prediction"]) == ("weather", None)
        assert near["confidence"] == pytest.approx(results["mean_confidence"], abs=1e-4)
    assert PetClassifier.load(tmp_path / "run").set_params(abstain=True).predict(texts).tolist() == ["weather", None]
