"""Tuning a sentence embedder, on four devices."""

import numpy as np
import pet_support
import pytest

from coat_jax.errors import CoatError
from coat_jax.inference.sentences import SentenceEmbedder, unit_length
from coat_jax.pet.learning import training
from coat_jax.pet.learning.updates import Trainer
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.pet.rows import Row
from coat_jax.pet.settings import make_settings
from coat_jax.pet.stages import embedding


def test_a_label_s_rows_come_together_and_the_labels_part(tmp_path):
    folder, texts = pet_support.write_roberta(tmp_path / "roberta"), [row["text"] for row in pet_support.topic_rows(6)]
    rows, labels = [Row(str(i), (text,), i % 3) for i, text in enumerate(texts)], np.arange(6) % 3
    embedder, like = SentenceEmbedder(folder), open_language_model(folder).load("float32", 128)
    before = unit_length(embedder.embed(texts))
    plan = training.embedder_plan(make_settings("table", epochs=40, batch_size=6, embedder_learning_rate=5e-3), 6)
    model, losses = embedding.tune_embedder(Trainer(like, plan, np.random.default_rng(0)), embedder, rows)
    targets = embedding.label_vectors(before, labels)
    assert losses[0] == pytest.approx(np.mean(1 - (before * targets).sum(axis=1)), abs=1e-5)

    embedding.save_tuned(model, tmp_path / "tuned")
    after = unit_length(embedding.with_tuned_weights(embedder, tmp_path / "tuned").embed(texts))
    same_label = labels[:, None] == labels
    assert np.abs(after @ after.T - same_label).max() < 0.15 < np.abs(before @ before.T - same_label).max()
    np.testing.assert_array_equal(unit_length(embedder.embed(texts)), before)

    (weights,) = (tmp_path / "tuned").iterdir()
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(CoatError, match="is damaged"):
        embedding.with_tuned_weights(embedder, tmp_path / "tuned")
