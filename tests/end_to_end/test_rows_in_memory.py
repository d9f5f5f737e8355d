"""What Python users pass as rows, and what is kept of it."""

import stat
import types

import labelled
import pytest
import support
from data_files import TEXT, classes, described_table

import coat_jax
from coat_jax.sources import read_demonstrations

ROWS = [row | {"email": "private@example.com"} for row in support.qa_rows(30)]
SHORT = {"max_target_tokens": 8}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COAT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_with(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def test_only_a_run_keeps_rows_and_only_what_it_reads_for_their_owner(cache, tiny, tiny_dir, tmp_path):
    coat_jax.predict(tiny, ROWS[:2], ROWS[2:3], **SHORT)
    coat_jax.construct(ROWS, strategy="info", limit=1)
    coat_jax.evaluate(tiny_dir, ROWS[:4], out=tmp_path / "evaluation", limit=1, **SHORT)
    assert files_with(cache, "lives in") == []

    settings = {"k_max": 2, "max_prompt_tokens": 128, "batch_size": 4, "validation_prompts": 1, "strategy": "info"}
    coat_jax.train(ROWS, model=tiny_dir, out=tmp_path / "run", train_steps=1, **settings, **SHORT)
    assert files_with(tmp_path, "private@") == []
    assert {stat.S_IMODE(path.stat().st_mode) for path in files_with(cache, "lives in")} == {0o600}
    assert coat_jax.train(ROWS, model=tiny_dir, out=tmp_path / "run", train_steps=2, **settings, **SHORT).step == 2


@pytest.mark.parametrize(
    ("inputs", "read"),
    [
        ({"text": ["Ann", "Bob"]}, ["Ann", "Bob"]),
        ([("Who?", "Ann has cats.")], ["Who? Context: Ann has cats."]),
        ([("Ann", "in Oslo"), ("Bob", "in Rome")], ["Ann", "Bob"]),
    ],
    ids=["columns", "two texts", "like the demonstrations"],
)
def test_inputs_are_read_whole(tiny, inputs, read):
    assert [one["input"] for one in coat_jax.predict(tiny, labelled.rows(4), inputs)] == read


def test_a_single_row_isn_t_taken_for_columns(tiny):
    with pytest.raises(coat_jax.CoatError, match="Put a single row in a list"):
        coat_jax.predict(tiny, labelled.rows(4), {"text": "Ann"})


def test_an_iterable_dataset_s_classes_have_their_names():
    rows = [{"text": "Ann", "label": 2}, {"text": "Bob", "label": 0}]
    schema = described_table(rows, {"text": TEXT, "label": classes("cats", "dogs", "hats")}).schema
    dataset = types.SimpleNamespace(features=types.SimpleNamespace(arrow_schema=schema), with_format=lambda _: rows)
    assert [one.targets for one in read_demonstrations(dataset)[0]] == [("hats",), ("cats",)]


def test_so_do_those_of_the_real_library():
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["cats", "dogs"]))
    dataset = datasets.Dataset.from_dict({"text": ["Ann"], "label": [1]}, features).to_iterable_dataset()
    assert read_demonstrations(dataset)[0][0].targets == ("dogs",)
