"""The tokenizer's files in the ways that fine-tunes have them, and the keys that stored work depends on."""

import hashlib
import json

import model_folders
import pet_support
import pytest
import sentencepiece
import support
import tokenizers
from model_folders import add_tokens, auto_tokenizer, edit

from coat_jax.data.example import Example
from coat_jax.data.store import open_store
from coat_jax.errors import CoatError
from coat_jax.inference.prediction import predict
from coat_jax.models.export import export_model
from coat_jax.models.loading import load_model, open_model
from coat_jax.pet.modelling.language_models import open_language_model
from coat_jax.sources import open_source
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training.embedded import train
from coat_jax.training.job import prepare
from coat_jax.training.recipe import Recipe


@pytest.fixture
def t5_dir(tmp_path):
    return model_folders.write_t5(tmp_path / "t5")


def hash_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("label", ["[SPAM]", "not spam"])
def test_an_added_token_is_one_id_and_can_be_the_answer(t5_dir, label):
    (added,) = add_tokens(t5_dir, label)
    edit(t5_dir / "generation_config.json", sequence_bias=[[[0, added], 99.0], [[added, 1], 99.0]], eos_token_id=1)
    model = load_model(t5_dir)
    assert model.tokenizer.encode(label) == [added]
    (record,) = predict(model, [Example("1", "Ann", (label,))], ["Bob"], max_target_tokens=4)
    assert record["prediction"] == label


def test_added_tokens_count_without_a_tokenizer_json(tmp_path):
    support.write_model(tmp_path, model_folders.T5)
    (tmp_path / "spiece.model").write_bytes(model_folders.unigram())
    edit(tmp_path / "added_tokens.json", **{"[SPAM]": (added := len(auto_tokenizer(tmp_path)))})
    assert open_model(tmp_path).tokenizer.encode("[SPAM]") == [added]


def test_a_run_folder_and_its_export_keep_added_tokens_and_generation_settings(t5_dir, qa_file, tmp_path):
    (added,) = add_tokens(t5_dir, "lives in")
    settings = {"no_repeat_ngram_size": 2, "bad_words_ids": [[7, 8]], "num_beams": 4, "max_length": 9}
    edit(t5_dir / "config.json", **settings)
    small = {"model_dir": str(tmp_path / "run"), "train_steps": 1, "strategy": "random", "validation_prompts": 2}
    train(Recipe.from_settings(support.small_run(t5_dir, qa_file) | small))
    trained = load_model(tmp_path / "run")
    assert trained.config == load_model(t5_dir).config
    exported = export_model(trained, tmp_path / "exported")
    assert auto_tokenizer(exported)("lives in").input_ids == [added, 1]
    assert json.loads((exported / "generation_config.json").read_text()).items() >= settings.items()


def test_a_run_that_began_with_sentencepiece_s_own_ids_resumes_without_its_cache(t5_dir, tmp_path, monkeypatch):
    rows = [row | {"context": f"{row['context']} <extra_id_0>"} for row in support.qa_rows(60)]
    data = support.write_jsonl(tmp_path / "rows.jsonl", rows)
    recipe = Recipe.from_settings(
        support.small_run(t5_dir, data) | {"model_dir": str(tmp_path / "run"), "max_prompt_tokens": 512}
    )
    files, pieces = open_model(t5_dir), sentencepiece.SentencePieceProcessor(model_proto=model_folders.unigram())
    assert next(files.tokenizer.earlier_readings()).encode("<extra_id_0>") != pieces.encode("<extra_id_0>")
    with monkeypatch.context() as release:
        release.setenv("COAT_CACHE_DIR", str(tmp_path / "lost"))
        release.setattr(type(files.tokenizer), "encode", lambda _, text: pieces.encode(text))
        began = prepare(recipe)
    manifest = tmp_path / "run" / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"edition_of_defaults": 1}))
    (tmp_path / "run" / "checkpoint_1" / "state").mkdir(parents=True)
    resumed, first = (job.validation[0].requests[0].prompt.tolist() for job in (prepare(recipe), began))
    assert resumed == first


def test_mt5_s_former_tokenizer_class_is_t5_s(tmp_path):
    support.write_model(tmp_path, model_folders.T5 | {"model_type": "mt5"})
    (tmp_path / "spiece.model").write_bytes(model_folders.unigram())
    expected = auto_tokenizer(tmp_path)("Who lives in Oslo?").input_ids
    edit(tmp_path / "tokenizer_config.json", tokenizer_class="MT5Tokenizer")
    assert open_model(tmp_path).tokenizer.encode_prompt("Who lives in Oslo?") == expected


def test_a_run_folder_drops_the_tokenizer_of_an_earlier_start(tmp_path):
    RunFolder(tmp_path).write_tokenizer({"spiece.model": b"a", "added_tokens.json": b"{}"})
    RunFolder(tmp_path).write_tokenizer({"spiece.model": b"b"})
    assert [path.name for path in (tmp_path / "tokenizer").iterdir()] == ["spiece.model"]


def test_stored_pieces_equal_the_whole_prompt_with_a_token_of_two_words(t5_dir, qa_file):
    add_tokens(t5_dir, "lives in")
    files = open_model(t5_dir)
    store = open_store(open_source(qa_file), "train", files.tokenizer, files.prompt_format)
    shown = [f"Input: {store.example(i).input} Prediction: {store.example(i).targets[0]}" for i in (0, 1)]
    joined = [*store.demonstration(0), *store.demonstration(1), 1]
    assert joined == auto_tokenizer(t5_dir)("\n".join(shown)).input_ids


def test_a_token_for_the_line_break_is_refused_where_prompts_are_joined(t5_dir, qa_file):
    add_tokens(t5_dir, tokenizers.AddedToken("\n", normalized=False))
    files = open_model(t5_dir)
    with pytest.raises(CoatError, match=r"the added token '\\n'"):
        open_store(open_source(qa_file), "train", files.tokenizer, files.prompt_format)


def test_a_text_can_t_end_or_pad_its_prompt(t5_dir):
    add_tokens(t5_dir, "New York")
    assert not {0, 1} & set(open_model(t5_dir).tokenizer.encode("a </s> b <pad>"))


def test_a_sentinel_without_a_row_is_plain_text(tmp_path):
    support.write_model(tmp_path, model_folders.T5 | {"vocab_size": 130})
    (tmp_path / "spiece.model").write_bytes(model_folders.unigram())
    assert max(load_model(tmp_path).tokenizer.encode("<extra_id_0>")) < 130


def test_a_fingerprint_is_its_file_s_hash_until_another_file_changes_the_ids(t5_dir):
    def fingerprint():
        return open_model(t5_dir).tokenizer.fingerprint

    edit(t5_dir / "tokenizer_config.json", model_max_length=7)
    assert fingerprint() == hash_of(t5_dir / "spiece.model")
    add_tokens(t5_dir, "[SPAM]")
    assert fingerprint() != hash_of(t5_dir / "spiece.model")
    (t5_dir / "spiece.model").unlink()
    assert fingerprint() == hash_of(t5_dir / "tokenizer.json")
    add_tokens(t5_dir, "New York")
    assert fingerprint() != hash_of(t5_dir / "tokenizer.json")


def test_roberta_s_fingerprint_follows_its_settings(tmp_path):
    folder = model_folders.write_roberta(tmp_path)
    assert open_language_model(folder).tokenizer.fingerprint == hash_of(folder / "tokenizer.json")
    edit(folder / "tokenizer_config.json", add_prefix_space=True)
    assert open_language_model(folder).tokenizer.fingerprint != hash_of(folder / "tokenizer.json")


def test_settings_that_change_no_greedy_answer_keep_a_model_s_key(t5_dir):
    before = load_model(t5_dir).identity().key
    edit(t5_dir / "generation_config.json", do_sample=True, top_p=0.9, num_beams=4, max_length=9, eos_token_id=1)
    assert load_model(t5_dir).identity().key == before
    edit(t5_dir / "generation_config.json", repetition_penalty=1.2)
    assert load_model(t5_dir).identity().key != before


def test_an_added_token_is_a_label_word_of_one_token(tmp_path):
    (added,) = add_tokens(model_folders.write_roberta(tmp_path), "[SPAM]", special=True)
    assert open_language_model(tmp_path).tokenizer.piece("[SPAM]") == (added,)


def test_roberta_reads_its_older_files(tmp_path):
    whole = tokenizers.Tokenizer.from_str(pet_support.tokenizer_json())
    (pet_support.write_roberta(tmp_path) / "tokenizer.json").unlink()
    whole.model.save(str(tmp_path))
    assert open_language_model(tmp_path).tokenizer.encode("very good") == whole.encode("very good").ids[1:-1]


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
def test_byt5_is_said_to_be_unsupported(tmp_path, file):
    (support.write_model(tmp_path, model_folders.T5) / "spiece.model").unlink()
    edit(tmp_path / file, tokenizer_class="ByT5Tokenizer")
    with pytest.raises(CoatError, match="ByT5Tokenizer, which isn't supported"):
        open_model(tmp_path)


def test_an_export_warns_where_transformers_would_misread_the_pieces(tiny, tmp_path, caplog):
    export_model(tiny, tmp_path / "out")
    assert "isn't a unigram model" in caplog.text


@pytest.mark.pretrained
def test_flan_t5_keeps_its_fingerprint():
    assert support.pretrained("google/flan-t5-small").tokenizer.fingerprint.startswith("d60acb128c")


@pytest.mark.torch
def test_opening_a_model_leaves_pytorch_alone_and_transformers_whole(tiny_dir):
    code = f"""import sys
from coat_jax.models.loading import load_model
load_model({str(tiny_dir)!r})
print("torch" in sys.modules)
import transformers
print(transformers.is_torch_available())"""
    assert support.run_python("-c", code).stdout.split() == ["False", "True"]
