"""A family that the source has never heard of is trained, asked, planned for and exported."""

import letter_family
import numpy as np
import pytest
import support
from letter_family import LETTERS, LetterFamily, LetterTokenizer

from coat_jax.data.example import Example
from coat_jax.inference.clusters import embed
from coat_jax.inference.prediction import predict
from coat_jax.models import families
from coat_jax.models.export import export_model
from coat_jax.models.loading import load_model, random_model
from coat_jax.planning.plan import make_plan
from coat_jax.training.embedded import train
from coat_jax.training.recipe import Recipe


@pytest.fixture
def letters(tmp_path, monkeypatch):
    monkeypatch.setitem(families.FAMILIES, "letters", LetterFamily)
    model = random_model(LetterFamily, LetterTokenizer({}), {"model_type": "letters"}, seed=0).load()
    return export_model(model, tmp_path / "letters")


@pytest.fixture
def recipe(letters, qa_file, tmp_path):
    lengths = {"max_prompt_tokens": letter_family.LONGEST_PROMPT, "max_target_tokens": letter_family.LONGEST_TARGET}
    settings = support.small_run(letters, qa_file) | lengths | {"instruction": "Answer.", "train_steps": 6}
    return Recipe.from_settings(settings | {"model_dir": str(tmp_path / "run"), "learning_rate": 0.1})


def ids_of(text):
    return [LETTERS.index(letter) for letter in text]


def test_selection_and_the_loss_see_the_whole_text_as_the_tokenizer_frames_it(letters, recipe, tmp_path):
    start, outcome = load_model(letters), train(recipe)
    first = [row for row in support.read_jsonl(tmp_path / "run" / "prompts.jsonl") if row["step"] == 1]
    plain = [
        letter_family.plain_log_probs(start.params, ids_of(f"^{row['inputs']}"), ids_of(f" {row['targets']}\n"))
        for row in first
    ]
    assert [row["scores"][-1] for row in first] == pytest.approx([np.exp(one).mean() for one in plain], rel=1e-4)
    loss = support.read_jsonl(tmp_path / "run" / "metrics.jsonl")[0]["loss"]
    assert loss == pytest.approx(-np.mean([one.mean() for one in plain]), rel=1e-5)
    assert outcome.validation[6] < outcome.validation[0]
    exported = load_model(export_model(load_model(tmp_path / "run"), tmp_path / "out"))
    assert exported.identity().key != start.identity().key


def test_it_answers_and_embeds(letters):
    model, answer = load_model(letters), []
    prompt = ids_of("^Input: a b Prediction: c\nInput: d e Prediction:")
    for _ in range(4):
        chances = [letter_family.plain_log_probs(model.params, prompt, [*answer, i])[-1] for i in range(len(LETTERS))]
        answer.append(int(np.argmax(chances)))
    (record,) = predict(model, [Example("1", "a b", ("c",))], ["d e"], max_target_tokens=4)
    assert record["prediction"] == model.tokenizer.decode(answer) != ""
    np.testing.assert_allclose(embed(model, ["a  b"])[0], model.params["table"][ids_of("^a  b")].mean(0), atol=1e-6)


def test_it_is_planned_for(recipe):
    assert make_plan(recipe, "a100").rehearsal.memory.gradient == 4 * 2 * len(LETTERS) * 6
