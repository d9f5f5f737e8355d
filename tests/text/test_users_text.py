"""A user's text is never a control token, and text that a model can't spell gets no answer."""

import pet_support
import pytest
import support

import coat_jax
from coat_jax.errors import CoatError
from coat_jax.models.loading import open_model

CHINESE = [("我被扣了两次钱", "cats"), ("请给我发票", "cats"), ("我的包裹迟到了", "dogs")]
KNOWN = [("Ann has cats", "cats"), ("Bob has dogs", "dogs")]


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("model", "spellings"),
    [
        ("google/flan-t5-small", ["<extra_id_0>", "<extra_id_99>", "</s>", "<pad>"]),
        ("HuggingFaceTB/SmolLM2-135M", ["<|endoftext|>", "<|im_start|>", "<file_sep>"]),
    ],
)
def test_a_control_token_s_spelling_stays_text(model, spellings):
    tokenizer = support.pretrained(model).tokenizer
    for spelling in spellings:
        ids = tokenizer.encode(f"a {spelling} b{spelling}")
        assert tokenizer.backend.token_to_id(spelling) not in ids
        assert tokenizer.decode(ids).count(spelling[1:]) == 2


def test_so_does_a_sentinel_that_is_a_piece_of_the_vocabulary(tmp_path):
    tokenizer = open_model(pet_support.write_t5(tmp_path)).tokenizer
    assert tokenizer.backend.token_to_id("▁<extra_id_0>") not in tokenizer.encode("goal <extra_id_0> team")


@pytest.mark.parametrize(
    ("demonstrations", "text", "part"),
    [(CHINESE, "Ann", "The demonstrations"), (KNOWN, "我的订单在哪里", "The inputs")],
)
def test_text_that_the_model_can_t_spell_is_refused(tiny, tiny_dir, tmp_path, demonstrations, text, part):
    with pytest.raises(CoatError, match=f"{part}: .* are unknown to the model"):
        coat_jax.predict(tiny, demonstrations, text, rank=True)
    with pytest.raises(CoatError, match="unknown to the model"):
        coat_jax.evaluate(tiny_dir, [(text, "cats")], demonstrations=demonstrations, out=tmp_path, rank=True)
    with pytest.raises(CoatError, match="unknown to the model"):
        coat_jax.FewShotClassifier(tiny_dir).fit(*zip(*demonstrations, strict=True)).predict([text])
    assert len(coat_jax.predict(tiny, demonstrations, text, rank=True, allow_unknown=True)) == 1


def test_one_emoji_is_no_reason_to_refuse(tiny):
    assert len(coat_jax.predict(tiny, KNOWN, "Ann has cats 🐈", rank=True)) == 1


def test_pet_refuses_it_too(coat, tmp_path):
    rows = support.write_jsonl(tmp_path / "a.jsonl", [{"text": text, "label": "art"} for text, _ in CHINESE])
    task, model = pet_support.write_task(tmp_path / "task.yaml", group=None), pet_support.write_t5(tmp_path / "model")
    status, _, err = coat("pet", "check", "--task", task, "--model", model, "--train", rows)
    assert status == 2
    assert "unknown to the model" in err
