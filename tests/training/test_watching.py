"""The callback, the trackers on their local stores, and a run's room on disk."""

import json
import logging
import shutil
import signal

import jax
import numpy as np
import pytest
import support

from coat_jax.errors import CoatError, Interrupted
from coat_jax.models.loading import load_model, open_model
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training import disk, trackers
from coat_jax.training.embedded import train
from coat_jax.training.recipe import Recipe


@pytest.fixture
def recipe(tiny_dir, qa_file, tmp_path):
    def build(**changes):
        small = support.small_run(tiny_dir, qa_file) | {"strategy": "info", "validation_prompts": 4}
        return Recipe.from_settings(small | {"model_dir": str(tmp_path / "run"), "train_steps": 2, **changes})

    return build


@pytest.fixture
def local_stores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    places = {f"WANDB_{name}": tmp_path for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR")}
    places |= {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db", "MLFLOW_DISABLE_TELEMETRY": "true"}
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_CONSOLE": "off"}
    for name, value in (places | offline).items():
        monkeypatch.setenv(name, str(value))


def wandb_history(folder):
    """Each run's id with its logged rows, from the files that `wandb sync` would send."""
    from wandb.proto.wandb_internal_pb2 import Record

    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        content, start, piece = file.read_bytes(), 7, b""
        while start + 7 <= len(content):  # LevelDB's log: a checksum, a length and a kind before each piece.
            length, kind = int.from_bytes(content[start + 4 : start + 6], "little"), content[start + 6]
            piece, start = piece + content[start + 7 : start + 7 + length], start + 7 + length
            if kind in (1, 4):
                items, piece = Record.FromString(piece).history.item, b""
                yield file.stem, {one.key or one.nested_key[0]: json.loads(one.value_json) for one in items}


def test_both_trackers_and_the_callback_get_a_resumed_run_s_figures(recipe, local_stores, tmp_path):
    mlflow, wandb = pytest.importorskip("mlflow"), pytest.importorskip("wandb")
    tracked, seen = recipe(trackers=["wandb", "mlflow"], train_steps=3), []

    def stop(row):
        seen.append(row)
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(Interrupted):
        train(tracked, on_update=stop)
    assert [run.info.status for run in mlflow.MlflowClient().search_runs(["0"])] == ["KILLED"]
    outcome = train(tracked, on_update=seen.append)
    wandb.teardown()
    losses = {row["step"]: row["loss"] for row in support.read_jsonl(tmp_path / "run/metrics.jsonl")}
    assert {row["step"]: row["loss"] for row in seen} == losses
    assert [row.get("validation_loss") for row in seen] == [None, None, outcome.validation[3]]

    (run,) = mlflow.MlflowClient().search_runs(["0"])
    assert (run.info.status, run.info.run_name, run.data.params["batch_size"]) == ("FINISHED", "run", "5")
    history = list(wandb_history(tmp_path))
    assert len({run_id for run_id, _ in history}) == 1
    for name, expected in {"loss": losses, "validation_loss": outcome.validation}.items():
        assert {
            one.step: one.value for one in mlflow.MlflowClient().get_metric_history(run.info.run_id, name)
        } == expected
        assert {row["update"]: row[name] for _, row in history if name in row} == expected


def test_mlflow_gets_the_figures_of_sources_that_are_paths(recipe, local_stores, qa_file, tmp_path):
    mlflow = pytest.importorskip("mlflow")
    support.write_jsonl(tmp_path / "b (1).jsonl", support.qa_rows(120)[60:])
    train(recipe(trackers="mlflow", mixture_or_task_name=[str(qa_file), "./b (1).jsonl"]))
    (run,) = mlflow.MlflowClient().search_runs(["0"])
    losses = [one["loss"] for one in support.read_jsonl(tmp_path / "run/validation.jsonl")[-1]["sources"].values()]
    assert sorted(value for name, value in run.data.metrics.items() if "_loss/" in name) == sorted(losses)


def test_a_tracker_that_fails_does_not_stop_training(recipe, monkeypatch, caplog):
    class Failing:
        run_id = "one"

        def __init__(self, *arguments):
            pass

        def add(self, step, scalars):
            raise ConnectionError("gone away")

        def close(self, error):
            pass

    monkeypatch.setattr(trackers, "_KINDS", {"mlflow": Failing})
    monkeypatch.setattr(trackers, "require_installed", lambda names: None)
    assert train(recipe(trackers="mlflow")).step == 2
    assert caplog.text.count("mlflow failed, and gets no more figures: gone away") == 1


def test_a_missing_tracker_is_named_before_any_work(recipe, monkeypatch, tmp_path):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(CoatError, match="`wandb` extra"):
        train(recipe(trackers="wandb"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_final_weights_are_the_best_checkpoint_s(recipe, tmp_path, lora_rank, caplog, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: type("Usage", (), {"free": 10}))
    settings, folder = {"lora_rank": lora_rank, "eval_period": 1}, RunFolder(tmp_path / "run")
    with caplog.at_level(logging.INFO, "coat_jax"):
        outcome = train(recipe(**settings))
    assert "Checkpoints will take up to" in caplog.text
    assert "has only 1 MB free" in caplog.text
    best = load_model(folder.path)
    assert train(recipe(**settings), final_weights_only=True) == outcome
    assert folder.steps() == []
    kept = load_model(folder.path)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), kept.params, best.params)
    assert kept.history == best.history
    assert (folder.final / "adapter_config.json").exists() == bool(lora_rank)
    assert train(recipe(**settings)) == outcome
    with pytest.raises(CoatError, match="kept only its final weights after update 2"):
        train(recipe(**settings, train_steps=3))
    with pytest.raises(CoatError, match="BATCH_SIZE was 5"):
        train(recipe(**settings, batch_size=4))


@pytest.mark.parametrize(
    ("steps", "save", "validate", "checkpoints"), [(8, 25, 5, 2), (6, 3, 6, 2), (300_000, 25, 100, 5)]
)
def test_the_room_for_checkpoints(recipe, tiny, tiny_dir, steps, save, validate, checkpoints):
    weights = sum(leaf.size for leaf in jax.tree.leaves(tiny.params))
    planned = recipe(train_steps=steps, save_period=save, eval_period=validate)
    assert disk.most_bytes(planned, open_model(tiny_dir).family) == checkpoints * 12 * weights
