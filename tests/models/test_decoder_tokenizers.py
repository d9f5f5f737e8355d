"""A prompt that is joined from stored pieces has the ids that Transformers gives its whole text."""

import functools

import decoders
import pytest
import support
from model_folders import auto_tokenizer

from coat_jax.data.example import Example
from coat_jax.data.prompt import FORMATS, Template
from coat_jax.data.store import TokenStore, write_store
from coat_jax.errors import CoatError
from coat_jax.models.loading import open_model
from coat_jax.selection.episode import StoredRow
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.rules import Rules

# Each answer, and its target.
ANSWERS = {
    "Oslo": "Oslo",
    "It is far.": "It is far.",
    "far ": "far",
    "far\n": "far",
    "one.\n\n two\r\nthree": "one. two three",
    "12 345": "12 345",
    "'s (é) 黑豹": "'s (é) 黑豹",
    " indented": "indented",
}
INPUTS = ["Who?", "Two\nlines", "far.", "a space ", f"{decoders.END} inside", "!", "it's", "1"]
PUBLIC = [pytest.param(name, marks=pytest.mark.pretrained) for name in decoders.PUBLIC]


@pytest.fixture(scope="module", params=["llama", "qwen2", "gpt2", "llama 2", *PUBLIC])
def files(request, tmp_path_factory):
    if "/" in request.param:
        return support.pretrained(request.param)
    folder = tmp_path_factory.mktemp("model")
    return open_model(decoders.write_llama_2(folder) if " " in request.param else decoders.write(folder, request.param))


@pytest.fixture(scope="module")
def theirs(files):
    return functools.partial(auto_tokenizer(files.name), split_special_tokens=True)


@pytest.mark.parametrize("instruction", ["", "Answer.", "Answer.\n", "Answer "])
@pytest.mark.parametrize("words", FORMATS.values())
def test_joined_pieces_equal_the_whole(files, theirs, instruction, words, tmp_path):
    ours = files.tokenizer
    ours.check_pieces(words.query("a"))
    rows = [Example(str(i), INPUTS[i], (answer,), ("c",)) for i, answer in enumerate(ANSWERS)]
    write_store(tmp_path, rows, template := Template(words, instruction, ours), "rows")
    episodes = Episodes(TokenStore(tmp_path, "rows", template), Rules())
    for sample, target in enumerate(ANSWERS.values()):
        for steps in ([], [7], [1, 3, 4]):
            shown = [StoredRow(episodes.pool, (sample + step) % len(rows)) for step in steps]
            request, text = episodes.draw(sample).request(shown), episodes.draw(sample).text(shown)
            assert request.prompt.tolist() == theirs(text).input_ids
            assert [*request.prompt, *request.targets[0]] == theirs(f"{text} {target}\n").input_ids
            assert ours.decode(request.targets[0]) == target
            assert episodes.samples.target_lengths[sample] == len(request.targets[0])
        assert episodes.draw(sample).room == Rules.max_prompt_tokens - episodes.draw(sample).request([]).length


def test_a_blank_target_is_refused_though_it_would_have_tokens(files, tmp_path):
    with pytest.raises(CoatError, match="the target is empty"):
        write_store(tmp_path, [Example("1", "Who?", (" ",), ("c",))], Template(tokenizer=files.tokenizer), "rows")


def test_the_small_tokenizers_have_the_real_ones_traps(tmp_path):
    assert auto_tokenizer(decoders.write(tmp_path, "qwen2")).tokenize("far.\n")[-1] == ".Ċ"
    assert auto_tokenizer(decoders.write(tmp_path, "gpt2")).tokenize("far \n")[-1] == "ĠĊ"
    llama_2 = auto_tokenizer(decoders.write_llama_2(tmp_path))
    assert llama_2.tokenize("Input") != llama_2.tokenize("a\nInput")[2:]


def test_an_answer_ends_at_a_line_break_or_the_end_token(files):
    tokenizer = files.tokenizer
    yes, no = tokenizer.encode_answer("yes")[:-1], tokenizer.encode_answer("no")
    assert tokenizer.decode([*yes, *tokenizer.end_ids, *no]) == "yes"
    assert tokenizer.decode([*tokenizer.encode_answer("yes."), *no]) == "yes."
    assert {tokenizer.encode_answer("yes.")[-1], no[-1], *tokenizer.end_ids} <= set(tokenizer.answer_ends)
    assert not set(yes) & set(tokenizer.answer_ends)
