import json

import labelled
import numpy as np
import pet_support
import pytest
from scipy.special import log_softmax
from sklearn.kernel_ridge import KernelRidge

from coat_jax.data.example import Example
from coat_jax.errors import CoatError
from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.prediction import predict
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.inference.similarity import Neighbours
from coat_jax.models.hf_files import Repository

TEXTS = [
    "Where is my card?",
    "a",
    "Zoë paid €1,905 [SEP] twice!\nWhy?",
    "黑豹 won",
    "sport and food " * 120,
    "  SPORT ",
]


def theirs(name, texts):
    return pytest.importorskip("sentence_transformers").SentenceTransformer(str(name), device="cpu").encode(texts)


def write_modules(folder, pooling, *more):
    kinds = [("Transformer", ""), ("Pooling", "1_Pooling"), *((kind, f"2_{kind}") for kind in more)]
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(kinds)
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 40, "do_lower_case": True}))
    (folder / "1_Pooling").mkdir()
    flags = {"pooling_mode_mean_tokens": False, f"pooling_mode_{pooling}": True}
    settings = {"word_embedding_dimension": pet_support.ROBERTA["hidden_size"], **flags}
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.pretrained
def test_minilm_s_vectors_equal_sentence_transformers():
    try:
        Repository(DEFAULT_EMBEDDER).require("config.json")
    except CoatError as error:
        pytest.skip(str(error))
    np.testing.assert_allclose(
        SentenceEmbedder(DEFAULT_EMBEDDER).embed(TEXTS), theirs(DEFAULT_EMBEDDER, TEXTS), atol=1e-4
    )


@pytest.mark.parametrize("modules", [("cls_token",), ("mean_tokens", "Normalize")])
def test_a_small_roberta_s_vectors_equal_theirs(tmp_path, modules):
    folder = write_modules(pet_support.write_roberta(tmp_path), *modules)
    np.testing.assert_allclose(SentenceEmbedder(folder).embed(TEXTS), theirs(folder, TEXTS), atol=1e-4)


def test_a_small_mpnet_s_vectors_equal_theirs(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    pieces = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", "where", "is", "my", "card", "a", "sport", "and", "food"]
    transformers.MPNetTokenizer({piece: i for i, piece in enumerate(pieces)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
    torch.manual_seed(0)
    config = transformers.MPNetConfig(vocab_size=20, max_position_embeddings=514, initializer_range=0.5, **sizes)
    transformers.MPNetModel(config).save_pretrained(tmp_path)
    np.testing.assert_allclose(SentenceEmbedder(tmp_path).embed(TEXTS), theirs(tmp_path, TEXTS), atol=1e-4)


@pytest.mark.parametrize(("modules", "message"), [(("max_tokens",), "mean or cls"), (("cls_token", "Dense"), "Dense")])
def test_what_would_be_misread_is_refused(tmp_path, modules, message):
    with pytest.raises(CoatError, match=message):
        SentenceEmbedder(write_modules(pet_support.write_roberta(tmp_path), *modules))


TRANSFORMER, MODEL = "sentence_bert_config.json", "config_sentence_transformers.json"


def with_settings(folder, file, settings):
    write_modules(pet_support.write_roberta(folder), "mean_tokens", "Normalize")
    if file.startswith("sentence_"):
        (folder / TRANSFORMER).unlink()
    (folder / file).write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        (MODEL, {"truncate_dim": 8}),
        ("sentence_roberta_config.json", {"max_seq_length": 6, "do_lower_case": True}),
        (TRANSFORMER, {"max_seq_length": 30, "processing_kwargs": {"text": {"max_length": 6}}}),
        (TRANSFORMER, {"processing_kwargs": {"text": {"max_length": 6}, "common": {"max_length": 9}}}),
    ],
)
def test_a_setting_that_changes_their_vectors_changes_ours(tmp_path, file, settings):
    folder = with_settings(tmp_path, file, settings)
    np.testing.assert_allclose(SentenceEmbedder(folder).embed(TEXTS), theirs(folder, TEXTS), atol=1e-4)


@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        (MODEL, {"model_type": "SparseEncoder"}, "model_type"),
        (MODEL, {"default_prompt_name": "query"}, "default_prompt_name"),
        (TRANSFORMER, {"processing_kwargs": {"text": {"add_special_tokens": False}}}, "add_special_tokens"),
        (TRANSFORMER, {"config_args": {"num_hidden_layers": 1}}, "config_args"),
        (TRANSFORMER, {"transformer_task": "fill-mask"}, "transformer_task"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        ("adapter_config.json", {}, "adapter_config.json"),
    ],
)
def test_any_other_is_refused_by_name(tmp_path, file, settings, named):
    with pytest.raises(CoatError, match=named):
        SentenceEmbedder(with_settings(tmp_path, file, settings))


def test_a_language_model_is_no_embedder(tiny_dir):
    with pytest.raises(CoatError, match="must be a BERT"):
        SentenceEmbedder(tiny_dir)


def test_the_nearest_rows_are_shown_last_and_the_labels_follow_scikit_learn_s_kernel_ridge(tiny, tmp_path):
    folder, rows = pet_support.write_roberta(tmp_path), pet_support.topic_rows(10)
    embedder, texts = SentenceEmbedder(folder), [row["text"] for row in rows]
    vectors = embedder.embed(texts)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    demos = [Example(str(i), text, labelled.PLACES[i % 3]) for i, text in enumerate(texts[:9])]
    (record,) = predict(tiny, demos, texts[9], embedder=str(folder), k=3, max_target_tokens=8)
    assert record["demonstrations"] == list(map(str, np.argsort(vectors[:9] @ vectors[9])[-3:]))
    neighbours, by_label = Neighbours(demos).changed(embedders=[str(folder)]), [np.arange(c, 9, 3) for c in range(3)]
    found = neighbours.log_probs(next(neighbours.measure.compare(texts[9:])), by_label)
    ridge = KernelRidge(alpha=0.2, kernel="rbf", gamma=1).fit(vectors[:9], np.eye(3)[np.arange(9) % 3])
    assert found == pytest.approx(log_softmax(15 * ridge.predict(vectors[9:])[0]), abs=1e-3)
    without_first = neighbours.log_probs(next(neighbours.measure.compare(texts[:1])), [by_label[0][1:], *by_label[1:]])
    ridge.fit(vectors[1:9], np.eye(3)[np.arange(1, 9) % 3])
    assert without_first == pytest.approx(log_softmax(15 * ridge.predict(vectors[:1])[0]), abs=1e-3)
