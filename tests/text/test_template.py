"""A user's template gives training, prediction and evaluation the same prompts."""

import pytest
import support

import coat_jax
from coat_jax.inference.answering import Answerer

TEMPLATE = coat_jax.Template("Who {input} is {target}", "Ann lives.")
ROWS = [{"id": name, "question": f"Is {name} far?", "answer": "Oslo"} for name in ("Ann", "Bob")]
PROMPT = "Ann lives.\nWho Is Bob far? is Oslo\nWho Is Ann far? is"


def test_every_call_renders_it_alike(tiny_dir, tmp_path, monkeypatch):
    assert coat_jax.construct(ROWS, k=1, strategy="info", template=TEMPLATE)[0]["inputs"] == PROMPT
    coat_jax.evaluate(tiny_dir, ROWS, out=tmp_path, k=1, template=TEMPLATE, max_target_tokens=8, allow_unknown=True)
    assert PROMPT in [one["prompt"] for one in support.read_jsonl(tmp_path / "samples.jsonl")]
    monkeypatch.setattr(Answerer, "in_order", lambda _, prompts: prompts)
    (echo,) = coat_jax.predict(tiny_dir, ROWS[1:], "Is Ann far?", template=TEMPLATE, allow_unknown=True)
    assert echo["prediction"] == PROMPT


def test_a_run_keeps_the_template_that_it_was_trained_with(tiny_dir, qa_file, tmp_path):
    settings = support.small_run(tiny_dir, qa_file) | {"steps": 1, "strategy": "info"}
    coat_jax.train(model=tiny_dir, out=tmp_path, template=TEMPLATE, **settings)
    assert support.read_jsonl(tmp_path / "prompts.jsonl")[0]["inputs"].startswith("Ann lives.\nWho ")
    model = coat_jax.open_model(tmp_path)
    assert model.prompt_format == TEMPLATE.words
    assert model.history.instruction == TEMPLATE.instruction


@pytest.mark.parametrize("pattern", ["{input}", "Q: {target} A: {input}", "papr"])
def test_a_pattern_needs_both_places_in_order(pattern):
    with pytest.raises(coat_jax.CoatError, match="or a pattern such as"):
        coat_jax.Template(pattern)
