import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import filelock
import jax
import numpy as np
import numpy_t5
import pytest
import support
import torch_reference

from coat_jax.errors import CoatError, TrainingDiverged
from coat_jax.models.loading import load_model
from coat_jax.models.t5.hf_names import params_to_hugging_face
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training import step as step_module
from coat_jax.training.embedded import EmbeddedEngine, train
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.job import prepare
from coat_jax.training.recipe import Recipe


@pytest.fixture(scope="module")
def recipe(tiny_dir, qa_file):
    def build(folder, **changes):
        small = support.small_run(tiny_dir, qa_file) | {"train_steps": 8, "eval_period": 4, "save_period": 2}
        return Recipe.from_settings(small | {"model_dir": str(folder), **changes})

    return build


@pytest.fixture(scope="module")
def finished(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return folder, train(recipe(folder))


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def plain_log_probs(checkpoint, pairs):
    model = load_model(checkpoint)
    return [
        numpy_t5.log_probs(support.MT5, params_to_hugging_face(model.config, model.params), *pair) for pair in pairs
    ]


def test_a_run_learns_and_leaves_its_records(finished, recipe):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder, outcome = finished
    metrics = support.read_jsonl(folder / "metrics.jsonl")
    assert [row["step"] for row in metrics] == list(range(1, 9))
    assert [row["learning_rate"] for row in metrics[:3]] == pytest.approx([0, 5e-3, 1e-2])
    assert outcome.validation[8] < outcome.validation[4] < outcome.validation[0]
    assert np.mean([row["likelihood"] - row["info_likelihood"] for row in metrics]) < 0
    events = EventAccumulator(str(folder / "train")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([row["loss"] for row in metrics])
    assert load_recipe([folder / "operative_config.gin"]) == prepare(recipe(folder)).recipe
    (validated,) = prepare(recipe(folder)).validation
    plain = plain_log_probs(folder, [(one.prompt, *one.targets) for one in validated.requests])
    assert outcome.validation[8] == pytest.approx(-np.mean([tokens.mean() for tokens in plain]), abs=1e-4)


def test_picks_are_scored_under_the_weights_of_the_moment(recipe, tiny, tiny_dir, tmp_path):
    train(recipe(tmp_path, train_steps=5, save_period=1))
    record = support.read_jsonl(tmp_path / "prompts.jsonl")[-1]
    pair = [[*tiny.tokenizer.encode(record[key]), 1] for key in ("inputs", "targets")]
    live, initial = (
        np.exp(plain_log_probs(model, [pair])[0]).mean() for model in (tmp_path / "checkpoint_4", tiny_dir)
    )
    assert record["step"] == 5
    assert record["scores"][-1] == pytest.approx(live, rel=1e-4)
    assert record["scores"][-1] != pytest.approx(initial, rel=1e-2)


def test_validation_prompts_are_the_same_for_every_strategy_and_seed(recipe, tmp_path):
    first, second = (
        prepare(recipe(tmp_path / s, strategy=s, random_seed=i)).validation for i, s in enumerate(["coat", "random"])
    )
    jax.tree.map(np.testing.assert_array_equal, first[0].requests, second[0].requests)


def test_killed_and_resumed_equals_unbroken_bit_for_bit(tiny_dir, qa_file, tmp_path):
    # 54 samples at 5 an update: the run crosses two epochs' ends.
    settings = support.small_run(tiny_dir, qa_file) | {"train_steps": 26, "eval_period": 6, "save_period": 4}
    assert Recipe.from_settings(settings | {"model_dir": "-"}).dropout_rate == 0.1

    def command(folder):
        return [
            "-m",
            "coat_jax",
            "train",
            "--gin_file=gin/coat_stage1.gin",
            *support.gin_flags(settings, model_dir=str(folder)),
        ]

    def faulty(fault):
        return support.run_python(*command(broken), "--gin.MIXTURE_OR_TASK_MODULE=fault_injection", FAULT=fault)

    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert support.run_python(*command(whole)).returncode == 0

    with subprocess.Popen([sys.executable, *command(broken)], env=support.environment(), cwd=support.ROOT) as process:
        while process.poll() is None and not list(broken.glob("checkpoint_6*")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert faulty("kill_before_save:12").returncode == -signal.SIGKILL
    stopped = faulty("terminate:19")
    assert (stopped.returncode, "Traceback" in stopped.stderr) == (128 + signal.SIGTERM, False)
    assert RunFolder(broken).steps()[-1] == 19
    assert support.run_python(*command(broken)).returncode == 0

    assert support.run_record(broken) == support.run_record(whole)
    assert sorted(path.name for path in broken.glob("checkpoint*")) == sorted(
        path.name for path in whole.glob("checkpoint*")
    )


def test_early_stopping_keeps_the_best_and_stage_two_starts_from_it(recipe, tmp_path):
    first = recipe(tmp_path / "one", **support.OVERFITS)
    outcome = train(first)
    assert outcome.stopped_early
    assert outcome.best_step == min(set(outcome.validation) - {0}, key=outcome.validation.get) == outcome.step - 6
    assert RunFolder(first.model_dir).steps() == [outcome.best_step, outcome.step - 2, outcome.step]
    assert train(first) == outcome

    second = train(recipe(tmp_path / "two", initial_checkpoint_path=first.model_dir, train_steps=1))
    assert second.validation[0] == outcome.validation[outcome.best_step]
    state = support.checkpoint_arrays(tmp_path / "two" / "checkpoint_1")
    assert {int(value) for name, value in state.items() if "count" in name or "step" in name} == {1}


def test_a_loss_that_isn_t_finite_stops_the_run_and_spares_its_checkpoint(recipe, copied, monkeypatch):
    before, honest, updates = support.run_record(copied), step_module.loss_and_gradient, itertools.count(8)

    def poisoned(layout, params, *more):
        return honest(layout, jax.tree.map(lambda x: x * np.nan, params) if next(updates) == 9 else params, *more)

    monkeypatch.setattr(step_module, "loss_and_gradient", poisoned)
    with pytest.raises(TrainingDiverged, match=r"after update 9\. The loss is nan.*update 8 is intact"):
        train(recipe(copied, train_steps=12))
    assert RunFolder(copied).steps()[-1] == 8
    assert train(recipe(copied)).step == 8
    assert support.run_record(copied) == before


def test_resuming_with_other_settings_or_data_is_refused(recipe, copied, tmp_path):
    before = support.run_record(copied), (copied / "run.json").read_text()
    with pytest.raises(CoatError, match=r"LEARNING_RATE was 0\.01 and is now 0\.02"):
        train(recipe(copied, learning_rate=0.02))
    other = support.write_jsonl(tmp_path / "other.jsonl", support.qa_rows(60, seed=1))
    with pytest.raises(CoatError, match="run on other data"):
        train(recipe(copied, mixture_or_task_name=str(other)))
    with filelock.FileLock(copied / ".lock"), pytest.raises(CoatError, match="Another process"):
        train(recipe(copied))
    assert (support.run_record(copied), (copied / "run.json").read_text()) == before
    moved = support.write_jsonl(tmp_path / "moved.jsonl", support.qa_rows(60))
    assert train(recipe(copied, mixture_or_task_name=str(moved), train_steps=9)).step == 9


def test_a_damaged_checkpoint_is_named_and_the_one_before_it_serves(recipe, copied, tmp_path):
    before = support.run_record(copied)
    for file in (copied / "checkpoint_8").rglob("d/*"):
        os.truncate(file, 10)
    with pytest.raises(CoatError, match=r"checkpoint_8 can't be read.*move it out"):
        train(recipe(copied))
    result = support.run_python("-m", "coat_jax", "export", copied / "checkpoint_8", "--out", tmp_path / "model")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1), result.stderr
    shutil.move(copied / "checkpoint_8", tmp_path)
    train(recipe(copied))
    assert support.run_record(copied) == before


def test_a_changed_bit_in_a_checkpoint_is_noticed(recipe, copied):
    arrays = support.checkpoint_arrays(copied / "checkpoint_8")
    # The start of the end token's row: a table is stored in pieces, one for each device.
    tables = {name: value[1, :4].tobytes() for name, value in arrays.items() if name.endswith("['embedding']")}
    for name, table in tables.items():
        (file,) = [one for one in (copied / "checkpoint_8").rglob("d/*") if table in one.read_bytes()]
        whole = file.read_bytes()
        file.write_bytes(whole.replace(table, bytes([table[0] ^ 1]) + table[1:]))
        with pytest.raises(CoatError, match=f"checksum of its {'weights' if 'target' in name else 'optimizer'}"):
            load_model(copied / "checkpoint_8") if "target" in name else train(recipe(copied))
        file.write_bytes(whole)
    assert (len(tables), train(recipe(copied)).step) == (3, 8)


def test_starting_from_a_doubtful_stage_warns(recipe, copied, tmp_path, caplog):
    prepare(recipe(tmp_path / "a", initial_checkpoint_path=str(copied)))
    assert [record for record in caplog.records if record.levelname == "WARNING"] == []
    shutil.rmtree(copied / "checkpoint_8")
    prepare(recipe(tmp_path / "b", initial_checkpoint_path=str(copied), strategy="random", pretrained_model="other"))
    assert all(text in caplog.text for text in ("update 6 of 8", "a coat run", "other is ignored"))


def test_in_a_bucket_a_checkpoint_without_its_marker_is_cleared_away(copied, monkeypatch):
    monkeypatch.setattr("coat_jax.storage.run_folder.is_local", lambda path: False)
    (copied / "checkpoint_6" / "commit_success.txt").touch()
    (copied / "checkpoint_8" / "commit_success.txt").unlink(missing_ok=True)
    RunFolder(copied).remove_unfinished()
    assert (RunFolder(copied).steps()[-1], (copied / "checkpoint_8").exists()) == (6, False)


def test_the_tiny_recipe_starts_from_seeded_random_weights(tiny, tiny_dir, qa_file, tmp_path):
    def table(seed):
        settings = support.small_run(tiny_dir, qa_file) | {"model_dir": str(tmp_path), "random_seed": seed}
        job = prepare(load_recipe(["gin/coat_stage1.gin", "gin/models/tiny.gin"], overrides=settings))
        return job.initial_params["token_embedder"]["embedding"]

    assert table(0).shape == (tiny.tokenizer.size, 32)
    assert table(0).tobytes() == table(0).tobytes() != table(1).tobytes()


def test_another_s_folder_is_left_alone(recipe, tmp_path):
    (tmp_path / "metrics.jsonl").write_text("mine\n")
    with pytest.raises(CoatError, match="Name a new folder"):
        train(recipe(tmp_path))
    assert (tmp_path / "metrics.jsonl").read_text() == "mine\n"


def test_a_resumed_run_keeps_its_microbatches_unless_others_are_asked_for(recipe, copied):
    def resumed(**settings):
        return prepare(recipe(copied, **settings)).recipe.microbatch_size

    assert resumed(microbatch_size=1) == 1
    assert resumed() == 1
    assert resumed(microbatch_tokens=512) is None


def test_a_newer_run_folder_is_refused(copied):
    (copied / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(CoatError, match="Upgrade"):
        load_model(copied)


@pytest.mark.torch
def test_a_trained_and_exported_model_gives_our_likelihoods_in_pytorch(finished, coat, tmp_path):
    assert coat("export", finished[0], "--out", tmp_path / "out")[0] == 0
    pairs, reference = support.reference_pairs(), torch_reference.load(tmp_path / "out")
    for (prompt, target), ours in zip(pairs, plain_log_probs(finished[0], pairs), strict=True):
        theirs = torch_reference.log_probs(reference, prompt, target)[np.arange(len(target)), target]
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_split_weights_train_and_resume_as_whole_ones_do(tiny_dir, qa_file, tmp_path):
    settings = support.small_run(tiny_dir, qa_file) | {"dropout_rate": 0.0, "train_steps": 4}
    split = settings | {"model_dir": str(tmp_path / "split"), "num_partitions": 2, "split_weights_over_data": True}
    train(Recipe.from_settings(settings | {"model_dir": str(tmp_path / "whole")}))
    train(Recipe.from_settings(split | {"train_steps": 2}))
    engine = EmbeddedEngine(prepare(Recipe.from_settings(split)))
    largest = max(
        jax.tree.leaves((engine.params, engine.optimizer_state)), key=lambda leaf: leaf.addressable_data(0).size
    )
    assert largest.addressable_data(0).size == 208 * 24 // 4
    train(Recipe.from_settings(split))
    rows = [support.read_jsonl(tmp_path / name / "metrics.jsonl") for name in ("whole", "split")]
    for name in ("loss", "likelihood"):
        np.testing.assert_allclose(*([row[name] for row in run] for run in rows), atol=1e-4)


def test_a_fast_run_audits_its_shortlist_against_exact_picks(tiny_dir, qa_file, tmp_path):
    def metrics(name, steps, **more):
        settings = support.small_run(tiny_dir, qa_file) | {"model_dir": str(tmp_path / name), "train_steps": steps}
        train(Recipe.from_settings(settings | {"candidates": 8, "audit_period": 2, "audit_episodes": 5} | more))
        return support.read_jsonl(tmp_path / name / "metrics.jsonl")

    (exact,), (first, second) = metrics("exact", 1), metrics("fast", 2, shortlist=1)
    exact_gain, fast_gain = (row["info_likelihood"] - row["likelihood"] for row in (exact, first))
    assert first["gain_kept"] == pytest.approx(fast_gain / exact_gain) != 1
    assert not {"gain_kept"} & {*exact, *second}
    resumed = metrics("fast", 3, shortlist=1)
    pooled = [resumed[0][name] + resumed[2][name] for name in ("audit_gain", "audit_exact_gain")]
    assert resumed[2]["gain_kept"] == pytest.approx(pooled[0] / pooled[1])
    (once,) = metrics("once", 1, one_round=True)
    assert once["gain_kept"] == pytest.approx((once["info_likelihood"] - once["likelihood"]) / exact_gain, rel=1e-3)


def test_a_run_resumes_in_the_type_that_it_began_in(tiny_dir, qa_file, tmp_path):
    settings = support.small_run(tiny_dir, qa_file) | {"model_dir": str(tmp_path), "strategy": "info"}
    train(Recipe.from_settings(settings | {"train_steps": 1}))
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest.pop("dtype") == "float32"
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"devices": ["NVIDIA A100"]}))
    for _ in ("by its device", "by what the first resumption wrote"):
        assert prepare(Recipe.from_settings(settings)).family.config.dtype == "bfloat16"
    assert prepare(Recipe.from_settings(settings | {"dtype": "float32"})).family.config.dtype == "float32"
