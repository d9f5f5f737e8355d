"""`predict` and `answer`."""

import json

import numpy as np
import pytest
from answers import answering
from letter_family import LetterTokenizer

from coat_jax.data.example import Example
from coat_jax.data.unknown_tokens import fault_of
from coat_jax.errors import CoatError
from coat_jax.inference.answering import CutAnswer
from coat_jax.inference.prediction import answer, predict
from coat_jax.models.t5.family import T5Family

DEMOS = [Example("a", "Who is far?", ("Ann",)), Example("b", "Who lives in Oslo?", ("Bob",))]


@pytest.fixture
def asked(monkeypatch):
    return answering(monkeypatch, lambda prompt: "Ann")


@pytest.mark.parametrize("inputs", ["Hi?", Example("1", "Hi?")])
def test_an_input_alone_is_one_input(tiny, asked, inputs):
    assert [record["input"] for record in predict(tiny, DEMOS, inputs)] == ["Hi?"]


def test_a_prompt_alone_is_one_prompt(tiny, asked):
    list(answer(tiny, "Hi?"))
    assert asked == ["Hi?"]


@pytest.mark.parametrize(
    ("demonstrations", "k", "message"),
    [
        ("demos.jsonl", None, "is an Example, not 'demos.jsonl'"),
        ([Example("a", "Who?")], None, "a has no target"),
        (DEMOS, -1, "k can't be -1: it must be at least 0"),
    ],
)
def test_a_wrong_argument_is_named(tiny, demonstrations, k, message):
    with pytest.raises(CoatError, match=message):
        predict(tiny, demonstrations, ["Hi?"], k=k)


def test_fewer_demonstrations_than_k_are_counted(tiny, asked, caplog):
    predict(tiny, DEMOS, ["Who is far?", "Who is Ann?"], k=3)
    assert "2 of 2 prompts have fewer than 3 demonstrations" in caplog.text


def test_a_target_that_the_model_can_t_write_is_counted(tiny, asked, caplog):
    predict(tiny, [*DEMOS, Example("c", "Who?", ("Ann\u200cBob",))], "Who is Ann?")
    assert "1 targets of demonstrations are changed by the model's tokenizer" in caplog.text


def test_a_family_s_own_end_of_an_answer_changes_no_target():
    assert fault_of("Ann", LetterTokenizer({}), 8) is None


def writing(monkeypatch, tokens):
    """Makes the network answer every prompt with these tokens."""

    def answerer(*_):
        return lambda params, prompts: enumerate([np.array(tokens)] * len(prompts))

    monkeypatch.setattr(T5Family, "answerer", answerer)


@pytest.mark.parametrize(
    ("tokens", "cut"),
    [([9, 9, 9], True), ([2, 2, 2], True), ([9, 9, 1], False), ([9, 1, 0], False), ([1, 0, 0], False)],
)
def test_an_answer_is_cut_if_it_has_no_end(tiny, monkeypatch, tokens, cut):
    writing(monkeypatch, tokens)
    assert isinstance(next(answer(tiny, ["Hi?"], max_target_tokens=3)), CutAnswer) == cut


def test_the_command_marks_a_cut_answer_and_warns(coat, tiny_dir, monkeypatch):
    writing(monkeypatch, [9] * 64)
    _, out, err = coat("predict", "--model", tiny_dir, "Who is far?")
    assert json.loads(out)["cut"] is True
    assert "1 of 1 answers are cut at 64 tokens" in err
