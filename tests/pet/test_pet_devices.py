"""PET on several devices."""

import jax
import numpy as np
import pet_support
import pytest

from coat_jax.devices.layout import MeshLayout
from coat_jax.models.cloze import Query
from coat_jax.pet.learning import training
from coat_jax.pet.learning.updates import Trainer
from coat_jax.pet.modelling import heads, scoring
from coat_jax.pet.modelling.language_models import LanguageModel, open_language_model
from coat_jax.pet.rows import Row
from coat_jax.pet.settings import make_settings
from coat_jax.pet.stages.check import make_clozes
from coat_jax.pet.task import make_task

ONE = MeshLayout.data_parallel(tuple(jax.devices()[:1]))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return open_language_model(pet_support.write_roberta(tmp_path_factory.mktemp("roberta")))


def test_each_device_does_its_share_of_a_batch(files):
    model, rng = files.load(batch_tokens=512), np.random.default_rng(0)
    (batch,) = model.batches([Query(tuple(rng.integers(5, 400, 100)), (2,)) for _ in range(7)])
    flops = []
    for layout in (model.layout, ONE):
        given = model.params, *batch.arrays.dealt(layout.shards), np.array([[7], [9]])
        program = scoring.reading_program(model.family, heads.one_token_scores, layout).lower(*given).compile()
        flops.append(program.cost_analysis()["flops"])
    assert flops[0] < flops[1] / 3


def test_four_devices_train_and_score_as_one_does(files, monkeypatch):
    cloze = make_clozes(make_task({"name": "topics", **pet_support.TASK}), files, 64)[0]
    rows = [Row(str(i), (row["text"] * 9,), i % 3) for i, row in enumerate(pet_support.topic_rows(6))]
    plan = training.pattern_plan(make_settings("quick", steps=3, batch_size=6, learning_rate=1e-3), cloze)

    def losses_and_scores():
        trainer = Trainer(files.load(), plan, np.random.default_rng(0))
        model, losses = training.train_pattern_model(trainer, cloze, rows, ())
        return np.append(losses, scoring.pattern_scores(model, cloze, rows))

    on_four = losses_and_scores()
    monkeypatch.setattr(LanguageModel, "layout", ONE)
    np.testing.assert_allclose(on_four, losses_and_scores(), atol=1e-3)
