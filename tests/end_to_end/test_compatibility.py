"""What earlier releases stored still opens, and what was written against them still runs."""

import json
import shutil
from pathlib import Path

import numpy as np
import public_api
import pytest
import stored_samples
import support

import coat_jax
from coat_jax.data.store import TokenStore
from coat_jax.errors import CoatError
from coat_jax.models.loading import load_model
from coat_jax.study.conduct import claim
from coat_jax.study.design import Design
from coat_jax.study.spec import load_study


@pytest.fixture(params=sorted(support.ROOT.glob("tests/stored/v*")), ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    monkeypatch.setenv("COAT_CACHE_DIR", "cache")
    return request.param


def test_a_run_resumes_from_its_checkpoint(stored, coat):
    status, _, err = coat(*stored_samples.TRAIN.split(), "--steps", 3)
    assert (status, "Resuming at update 2" in err) == (0, True), err
    *kept, new = support.read_jsonl("run/metrics.jsonl")
    assert (kept, new["step"]) == (support.read_jsonl(stored / "run/metrics.jsonl"), 3)


def test_a_cache_holds_its_examples(stored):
    template = coat_jax.Template(tokenizer=(tokenizer := load_model("run").tokenizer))
    stores = sorted((TokenStore(folder, "", template) for folder in Path("cache/stores").iterdir()), key=len)
    example = stores[-1].example(4)
    assert (len(stores[-1]), example.targets[0]) == (12, support.read_jsonl("train.jsonl")[4]["answer"])
    assert tokenizer.decode(stores[-1].demonstration(4)) == f"Input: {example.input} Prediction: {example.targets[0]}"


def test_an_evaluation_is_compared_and_its_checkpoint_gives_its_answers(stored, coat):
    assert "3 of 3 prompts are answered already" in coat(*stored_samples.EVAL.split())[2]
    assert coat(*stored_samples.EVAL.split(), "--out", "again")[0] == 0
    # These answers fill their eight tokens, which the stored samples are too old to say.
    marked = [sample | {"cut": True} for sample in support.read_jsonl(stored / "evaluation/samples.jsonl")]
    assert support.read_jsonl("again/samples.jsonl") == marked
    assert "[" in coat("compare", "again", stored / "evaluation")[1]


def test_a_pet_run_resumes_and_predicts(stored, coat):
    status, _, err = coat(*stored_samples.PET.split())
    assert (status, "classifier-r0 is already finished" in err) == (0, True), err
    predicted = map(json.loads, coat("pet", "predict", "--model", "pet", "topics.jsonl")[1].splitlines())
    chances = [
        [list(row["probabilities"].values()) for row in rows]
        for rows in (predicted, support.read_jsonl(stored / "pet/predictions.jsonl"))
    ]
    np.testing.assert_allclose(*chances, atol=1e-4)


def test_a_study_file_gives_its_runs_and_its_folder_holds_them_to_their_schedule(stored):
    design = Design(load_study("study.yaml"), "study")
    assert [one.name for one in design.replicates] == ["random-1", "coat-1"]
    shutil.copytree("run", "study/runs/coat-1/only")
    claim(design)
    with pytest.raises(CoatError, match="TRAIN_STEPS of the stage only was 2"):
        claim(Design(design.study, "study", bindings=["TRAIN_STEPS=3"]))


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("run/run.json", stored_samples.TRAIN),
        ("evaluation/results.json", "compare evaluation"),
        ("pet/pet.json", stored_samples.PET),
        ("study/study.json", "study study.yaml --out study"),
    ],
    ids=["run", "evaluation", "pet", "study"],
)
def test_a_later_format_is_refused_and_left_alone(stored, coat, file, command):
    Path(file).write_text(later := json.dumps(json.loads(Path(file).read_text()) | {"format_version": 99}))
    status, _, err = coat(*command.split())
    assert (status, "Upgrade coat_jax" in err, Path(file).read_text()) == (2, True, later)


def without(file, section, setting):
    """Makes a stored file as it would be from before the setting existed."""
    content = json.loads(Path(file).read_text())
    del content[section][setting]
    Path(file).write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("forgotten", "command", "flag", "refusal"),
    [
        (("run/run.json", "recipe", "likelihood"), stored_samples.TRAIN, "--likelihood=joint", "LIKELIHOOD was 'mean'"),
        (("pet/pet.json", "settings", "temperature"), stored_samples.PET, "--temperature=3", "temperature was 2.0"),
    ],
    ids=["run", "pet"],
)
def test_a_setting_that_a_folder_doesn_t_know_had_its_default(stored, coat, forgotten, command, flag, refusal):
    without(*forgotten)
    assert refusal in coat(*command.split(), flag)[2]
    assert coat(*command.split())[0] == 0


def test_a_setting_that_an_evaluation_doesn_t_know_had_its_default(stored, coat):
    shutil.copytree("evaluation", "older")
    without("older/results.json", "protocol", "max_prompt_chars")
    assert coat("compare", "evaluation", "older")[0] == 0
    assert coat(*stored_samples.EVAL.split(), "--max-prompt-chars=50")[0] == 0
    assert "another --max-prompt-chars." in coat("compare", "evaluation", "older")[2]


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    for name in ("v1", "stopped_v1"):
        shutil.copytree(support.ROOT / "tests" / "stored" / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COAT_CACHE_DIR", "cache")


def test_a_pet_run_goes_on_in_the_middle_of_a_model(stopped, coat):
    status, _, err = coat(*stored_samples.PET_ON_T5.split())
    assert status == 0, err
    assert "pretraining is already finished" in err
    assert "Resuming a model after update 1." in err


def test_a_construction_goes_on(stopped, coat):
    assert "Resuming after 2 prompts." in coat(*stored_samples.CONSTRUCT.split())[2]
    assert len(support.read_jsonl("prompts.jsonl")) == 4


def test_an_earlier_cache_of_clusters_is_no_obstacle(stopped, coat):
    status, _, err = coat(*stored_samples.CLUSTERS.split())
    assert status == 0, err


def test_a_decoder_s_run_with_lora_resumes_and_is_exported(tmp_path, monkeypatch, coat):
    monkeypatch.chdir(shutil.copytree(support.ROOT / "tests/stored/lora_v1", tmp_path / "stored"))
    status, _, err = coat(*stored_samples.LORA.split(), "--steps", 3)
    assert status == 0, err
    assert "Resuming at update 2" in err
    assert coat("export", "run/checkpoint_2", "--adapter", "--out", "adapter")[0] == 0
    assert load_model("adapter").history.updates == 2


def test_work_goes_on_under_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(support.ROOT / "tests/stored/first_defaults_v1", tmp_path / "stored"))
    shutil.copytree(support.ROOT / "tests/stored/v2/model", "model")
    coat_jax.train("table.jsonl", train_steps=3, **stored_samples.ON_LABELS)
    ours, theirs = (support.read_jsonl(name)[2] for name in ("run/metrics.jsonl", "resumed_metrics.jsonl"))
    for figure in ("loss", "learning_rate", "likelihood", "prompt_tokens"):
        assert ours[figure] == pytest.approx(theirs[figure], rel=1e-4)
    written = support.read_jsonl("evaluation/samples.jsonl")
    coat_jax.evaluate("model", "table.jsonl", out="evaluation", limit=2, max_target_tokens=8, allow_unknown=True)
    assert support.read_jsonl("evaluation/samples.jsonl") == written


def test_the_public_api_keeps_its_names_and_arguments():
    recorded, now = json.loads(public_api.RECORD.read_text()), public_api.current()
    assert [name for name in recorded if name not in now or public_api.breaks(recorded[name], now[name])] == []
    assert now == recorded, "Record the additions with `python tests/support/public_api.py`."


def test_what_counts_as_a_break():
    old = ["a", "b=", "*c="]
    assert not any(public_api.breaks(old, new) for new in (old, ["a=", "b=", "d=", "*c=", "*e="], ["a", "b=", "c="]))
    broken = (["a", "b="], ["b=", "a", "*c="], ["a", "b", "*c="], ["a", "*b=", "*c="], [*old, "*d"])
    assert all(public_api.breaks(old, new) for new in broken)
