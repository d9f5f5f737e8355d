import os
from pathlib import Path

import pet_support
import pytest
import support

from coat_jax.data import field_names
from coat_jax.data.prompt import FORMATS
from coat_jax.data.store import open_store, write_store
from coat_jax.errors import CoatError
from coat_jax.models.t5.tokenizer import T5Tokenizer
from coat_jax.sources import open_source


@pytest.fixture
def store_of(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("COAT_CACHE_DIR", str(tmp_path / "cache"))

    def build(rows, prompt_format="paper", **settings):
        source = open_source(support.write_jsonl(tmp_path / "rows.jsonl", rows))
        return open_store(source, "train", tiny.tokenizer, FORMATS[prompt_format], **settings)

    return build


def test_a_split_is_tokenised_once_until_something_changes(store_of, monkeypatch):
    writes, write, rows = [], write_store, support.qa_rows(9)
    monkeypatch.setattr("coat_jax.data.store.write_store", lambda *arguments: writes.append(write(*arguments)))
    first, second = store_of(rows), store_of(rows)
    assert (len(writes), first.digest) == (1, second.digest)
    rows[3]["answer"] = "Rome"
    assert len({first.digest, store_of(rows).digest, store_of(rows, "authors").digest}) == len(writes) == 3


def test_another_tokenizer_gets_a_store_of_its_own(tiny, qa_file):
    other = T5Tokenizer({"spiece.model": pet_support.mt5_spiece()})
    for tokenizer in (tiny.tokenizer, other):
        store = open_store(open_source(qa_file), "train", tokenizer, FORMATS["paper"], allow_unknown=True)
        assert store.target(0).tolist() == [*tokenizer.encode(store.example(0).targets[0]), 1]
    assert other.encode(store.example(0).targets[0]) != tiny.tokenizer.encode(store.example(0).targets[0])


def test_a_cut_cache_is_built_again(store_of):
    rows = support.qa_rows(9)
    last = store_of(rows).demonstration(8).tolist()
    (tokens,) = Path(os.environ["COAT_CACHE_DIR"]).rglob("tokens")
    os.truncate(tokens, 40)
    assert store_of(rows).demonstration(8).tolist() == last


def test_unknown_tokens_warn_and_then_stop(store_of, caplog):
    rows = support.qa_rows(9)
    store_of(rows)
    assert "can neither read" not in caplog.text
    store_of([*rows, {"question": "Who?", "context": "ř " * 3, "answer": "Ann"}])
    assert "can neither read" in caplog.text
    with pytest.raises(CoatError, match="of the targets' tokens are unknown"):
        store_of([row | {"context": "It is far. " * 60, "answer": "是"} for row in rows])
    ruined = [row | {"context": "žluťoučký kůň " * 5} for row in rows]
    with pytest.raises(CoatError, match=r"unknown to the model, as in žluťoučký.*--allow-unknown"):
        store_of(ruined)
    assert store_of(ruined, allow_unknown=True).unknown.overall > 0.1


def test_an_id_names_one_example(store_of):
    rows = support.qa_rows(5)
    with pytest.raises(CoatError, match="examples 2 and 6 both have the id 'q1'"):
        store_of([*rows, rows[1]])


def test_a_target_that_tokenises_to_nothing_is_empty(store_of):
    with pytest.raises(CoatError, match="id q0: the target is empty"):
        store_of([support.qa_rows(1)[0] | {"answer": "\x01"}])


def test_a_later_start_is_warned_of_what_reading_left_out(store_of, caplog):
    rows = [*support.qa_rows(9), {"question": "Who?", "context": "It is far.", "answer": []}]
    store_of(rows)
    store_of(rows)
    assert caplog.text.count("1 of 10 rows are left out") == 2


def test_a_store_that_an_earlier_reader_got_wrong_is_made_anew(store_of, monkeypatch):
    rows = [{"input": "Who?", "label": 1, "label_text": "Ann", "concept": "a"}]
    with monkeypatch.context() as earlier:
        earlier.setattr(field_names, "name_field", lambda *_: None)
        earlier.setattr("coat_jax.data.store.READER_VERSION", 1)
        assert store_of(rows, allow_unknown=True).example(0).targets == ("1",)
    assert store_of(rows, allow_unknown=True).example(0).targets == ("Ann",)
