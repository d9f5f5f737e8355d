"""Runs of real, unmodified T5X, in processes of their own."""

import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys

import jax
import labelled
import numpy as np
import pytest
import support

import coat_jax
from coat_jax.inference.prediction import answer
from coat_jax.models.loading import load_model
from coat_jax.storage.run_folder import RunFolder
from coat_jax.training.embedded import train
from coat_jax.training.gin_files import load_recipe
from coat_jax.training.recipe import Recipe

pytestmark = pytest.mark.t5x

STAGE_1 = "--gin_file=gin/coat_stage1.gin"


@pytest.fixture(scope="module")
def settings(tiny_dir, qa_file):
    schedule = {"train_steps": 10, "eval_period": 5, "save_period": 1, "infer_eval_period": 0}
    return support.small_run(tiny_dir, qa_file) | schedule | {"dropout_rate": 0.0}


@pytest.fixture(scope="module")
def embedded(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedded")
    train(Recipe.from_settings(settings | {"model_dir": str(folder)}))
    return folder


def t5x_train(settings, folder, *, processes=1, devices=1, fault=None, expect=0, flags=()):
    """Trains, and returns the first process's output."""
    module = "fault_injection" if fault else None
    command = [
        sys.executable,
        "-m",
        "t5x.train",
        STAGE_1,
        *flags,
        *support.gin_flags({"mixture_or_task_module": module} | settings, model_dir=str(folder)),
    ]
    if processes > 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        command += ["--multiprocess_gpu", f"--coordinator_address={address}", f"--process_count={processes}"]
    logs = [folder.with_name(f"{folder.name}-{i}.log") for i in range(processes)]
    with contextlib.ExitStack() as stack:
        running = []
        for i, log in enumerate(logs):
            own = [*command, f"--process_index={i}"] if processes > 1 else command
            env, out = support.environment(devices, FAULT=fault or ""), stack.enter_context(log.open("w"))
            running.append(
                stack.enter_context(subprocess.Popen(own, env=env, cwd=support.ROOT, stdout=out, stderr=out))
            )
            stack.callback(running[-1].kill)
        statuses = [process.wait(timeout=400) for process in running]
    assert statuses == [expect] * processes, "\n".join(log.read_text()[-3000:] for log in logs)
    return logs[0].read_text()


def assert_same_training(folder, other):
    picks, other_picks = (
        [(row["step"], row["id"], row["demonstrations"]) for row in support.read_jsonl(f / "prompts.jsonl")]
        for f in (folder, other)
    )
    assert picks == other_picks, "the picks differ"
    for log in ("metrics.jsonl", "validation.jsonl"):
        losses, other_losses = ([row["loss"] for row in support.read_jsonl(f / log)] for f in (folder, other))
        assert losses == pytest.approx(other_losses, abs=1e-4)


@pytest.fixture(scope="module")
def single(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("single") / "run"
    t5x_train(settings | {"infer_eval_period": 5}, folder)
    return folder


def test_both_engines_make_the_same_picks_and_losses(single, embedded):
    assert len(support.read_jsonl(single / "prompts.jsonl")) == 50
    assert_same_training(single, embedded)


def test_the_manual_s_rule_trains_as_on_the_embedded_engine(settings, embedded, tmp_path, monkeypatch):
    (tmp_path / "unsure.py").write_text(support.doc_blocks("how-to/rule", "python")[0])
    (tmp_path / "rule.gin").write_text(
        "from __gin__ import dynamic_registration\nimport unsure\nSTRATEGY = @unsure.unsure\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    t5x_train(settings, tmp_path / "t5x", flags=[f"--gin_file={tmp_path / 'rule.gin'}"])
    train(Recipe(**settings, model_dir=tmp_path / "own", strategy=f"python:{tmp_path / 'unsure.py'}:unsure"))
    assert_same_training(tmp_path / "t5x", tmp_path / "own")
    with pytest.raises(AssertionError, match="the picks differ"):
        assert_same_training(tmp_path / "t5x", embedded)


SHOUTING = """
import seqio, tensorflow as tf
import coat_jax.tasks

@seqio.map_over_dataset
def shout(row):
    return row | {"inputs": tf.strings.join(["Say: ", row["inputs"]])}

ours = seqio.TaskRegistry.get("adversarial_qa")
seqio.TaskRegistry.remove("adversarial_qa")
seqio.TaskRegistry.add("adversarial_qa", ours.source, ours.output_features, [shout, *ours.preprocessors])
"""


def test_a_user_s_preprocessor_on_a_built_in_task_changes_what_is_trained_on(settings, tmp_path, monkeypatch):
    (tmp_path / "adversarial_qa").mkdir()
    for name, rows in (("train", support.qa_rows(60)[:45]), ("validation", support.qa_rows(60)[45:])):
        rows = [row | {"answers": {"text": [row.pop("answer")]}} for row in rows]
        support.write_jsonl(tmp_path / "adversarial_qa" / f"{name}.jsonl", rows)
    (tmp_path / "shouting.py").write_text(SHOUTING)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    changed = settings | {"mixture_or_task_name": "adversarial_qa", "data_dir": str(tmp_path), "train_steps": 3}
    changed |= {"mixture_or_task_module": "shouting"}
    t5x_train(changed, tmp_path / "t5x")
    for row in support.read_jsonl(tmp_path / "t5x" / "prompts.jsonl"):
        assert row["inputs"].count("Input: Say: ") == len(row["demonstrations"]) + 1
    result = support.run_python(
        "-m", "coat_jax", "train", STAGE_1, *support.gin_flags(changed, model_dir=str(tmp_path / "own"))
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert_same_training(tmp_path / "t5x", tmp_path / "own")


STOCK_MODEL = """
from __gin__ import dynamic_registration
import seqio
from t5x.examples.t5 import network
include 't5x/examples/t5/mt5/small.gin'
VOCABULARY = @seqio.SentencePieceVocabulary()
seqio.SentencePieceVocabulary.sentencepiece_model_file = '{folder}/spiece.model'
network.T5Config:
  vocab_size = 208
  emb_dim = 24
  mlp_dim = 40
  head_dim = 7
  num_heads = 2
  num_encoder_layers = 2
  num_decoder_layers = 1
"""
STOCK_RUN = """
from __gin__ import dynamic_registration
import __main__ as train_script
from t5x import utils
train_script.train.eval_period = 20
train_script.train.stats_period = 10
utils.create_learning_rate_scheduler.base_learning_rate = 0.02
"""


def test_stock_t5x_learns_from_the_prompts_that_construct_writes(tiny_dir, tmp_path):
    import seqio
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    from coat_jax import tasks

    support.write_jsonl(tmp_path / "train.jsonl", support.qa_rows(60)[:45])
    support.write_jsonl(tmp_path / "dev.jsonl", support.qa_rows(60)[45:])
    (task := tmp_path / "task.yaml").write_text("name: mine\nsplits: {train: train.jsonl, validation: dev.jsonl}\n")
    (tmp_path / "model.gin").write_text(STOCK_MODEL.format(folder=tiny_dir))
    (tmp_path / "run.gin").write_text(STOCK_RUN)
    picking, lengths = {"k": 2, "candidates": 4, "tokenizer": str(tiny_dir)}, {"inputs": 128, "targets": 8}
    start = str(tmp_path / "start" / "checkpoint_1")
    macros = {"data": str(task), "picking": picking, "task_feature_lengths": lengths, "batch_size": 8, "eval_steps": 1}
    files = [f"--gin_file={file}" for file in (tmp_path / "model.gin", "gin/stock_t5x.gin", tmp_path / "run.gin")]
    # The first run only leaves a checkpoint of T5X's own, from which the second starts and under which it picks.
    from_scratch = {"train_steps": 1, "picking_model": str(tiny_dir), "initial_checkpoint_path": []}
    for folder, more in (("start", from_scratch), ("run", {"train_steps": 41, "initial_checkpoint_path": start})):
        flags = support.gin_flags(macros | more, model_dir=str(tmp_path / folder))
        result = support.run_python("-m", "t5x.train", *files, *flags)
        assert result.returncode == 0, result.stderr[-3000:]
    events = EventAccumulator(str(tmp_path / "run" / "train"), {"tensors": 0}).Reload()
    losses = [float(make_ndarray(event.tensor_proto)) for event in events.Tensors("loss_per_nonpadding_target_token")]
    assert losses[-1] < 0.7 * losses[0]

    vocabulary = seqio.SentencePieceVocabulary(str(tiny_dir / "spiece.model"))
    name = tasks.register_picked_task(str(task), start, vocabulary, lengths, picking)
    assert name in result.stderr
    fed = seqio.get_mixture_or_task(name).get_dataset(lengths, "train", shuffle=False).as_numpy_iterator()
    written = coat_jax.construct(task, model=start, max_prompt_tokens=128, max_target_tokens=8, **picking)
    expected = [[[*vocabulary.encode(row[part]), 1] for part in lengths] for row in written]
    assert [[row[part].tolist() for part in lengths] for row in fed] == expected


def test_that_comparison_fails_with_the_scorer_s_weights_frozen(settings, embedded, tmp_path):
    t5x_train(settings, tmp_path / "run", fault="frozen_scorer")
    with pytest.raises(AssertionError, match="the picks differ"):
        assert_same_training(tmp_path / "run", embedded)


def test_two_processes_with_five_samples_in_two_microbatches(settings, embedded, tmp_path):
    # One process alone gets SIGTERM on the way, and both must stop at the same update.
    changed = settings | {"microbatch_size": 2, "infer_eval_period": 10}
    t5x_train(changed, tmp_path / "run", processes=2, fault="terminate:3", expect=128 + signal.SIGTERM)
    assert "Process 0 of 2 uses 1 x cpu" in t5x_train(changed, tmp_path / "run", processes=2)
    assert "Process 1 of 2 uses 1 x cpu" in (tmp_path / "run-1.log").read_text()
    assert_same_training(tmp_path / "run", embedded)


def test_two_processes_of_two_devices_with_split_weights(settings, embedded, tmp_path):
    t5x_train(
        settings | {"num_partitions": 2, "split_weights_over_data": True}, tmp_path / "run", processes=2, devices=2
    )
    assert_same_training(tmp_path / "run", embedded)
    (line, *_) = [
        line for line in (tmp_path / "run" / "model-info.txt").read_text().splitlines() if "mlp/wo/kernel" in line
    ]
    assert "('model', 'data')" in line
    split, whole = (load_model(folder).params for folder in (tmp_path / "run", embedded))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), split, whole)


def test_the_paper_s_batch_of_30_on_eight_devices(settings, tmp_path):
    changed = settings | {"batch_size": 30, "train_steps": 3}
    t5x_train(changed, tmp_path / "t5x", devices=8)
    train(Recipe.from_settings(changed | {"model_dir": str(tmp_path / "embedded")}))
    assert_same_training(tmp_path / "t5x", tmp_path / "embedded")


def test_a_killed_run_ends_as_the_unbroken_one_and_stops_early(settings, tmp_path):
    changed = settings | support.OVERFITS | {"dropout_rate": 0.1, "save_period": 3}
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    verdict = [line for line in t5x_train(changed, whole).splitlines() if line.startswith("Stopped early")]
    last = RunFolder(whole).steps()[-1]
    assert (len(verdict), last < changed["train_steps"]) == (1, True)
    t5x_train(changed, broken, fault="kill_before_validation:4", expect=-signal.SIGKILL)
    t5x_train(changed, broken, fault="terminate:5", expect=128 + signal.SIGTERM)
    assert RunFolder(broken).steps()[-1] == 5
    t5x_train(changed, broken, fault="kill_after_save:6", expect=-signal.SIGKILL)
    t5x_train(changed, broken, fault=f"kill_before_save:{last}", expect=-signal.SIGKILL)
    assert verdict[0] in t5x_train(changed, broken)
    assert support.run_record(broken) == support.run_record(whole)
    assert RunFolder(broken).best_checkpoint().name == RunFolder(whole).best_checkpoint().name
    assert verdict[0] in t5x_train(changed, broken)
    assert RunFolder(broken).steps()[-1] == last


def test_each_engine_resumes_the_other_s_run(settings, single, embedded, tmp_path):
    longer = settings | {"train_steps": 13}
    from_t5x, from_embedded = (shutil.copytree(run, tmp_path / name) for run, name in ((single, "a"), (embedded, "b")))
    train(Recipe.from_settings(longer | {"model_dir": str(from_t5x)}))
    t5x_train(longer, from_embedded)
    assert RunFolder(from_t5x).steps()[-1] == 13
    assert_same_training(from_t5x, from_embedded)


def test_tensorboard_and_seqio_evaluation_during_training(single):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    events = EventAccumulator(str(single / "train"), {"tensors": 0}).Reload()
    rates = [float(make_ndarray(event.tensor_proto)) for event in events.Tensors("learning_rate")]
    assert rates[:4] == pytest.approx([0, 5e-3, 1e-2, 1e-2], rel=1e-4)
    assert {"selection_seconds", "likelihood", "info_likelihood", "left_out/prompt_too_long", "validation_loss"} <= set(
        events.Tags()["tensors"]
    )
    scores = support.read_jsonl(single / "inference_eval" / "coat_validation-metrics.jsonl")
    assert [row["step"] for row in scores] == [5, 10]


def test_a_tracker_gets_a_t5x_run_s_figures(settings, tmp_path, monkeypatch):
    mlflow = pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    tracked = settings | {"train_steps": 2, "trackers": ["mlflow"]}
    t5x_train(tracked, tmp_path / "run", fault="terminate:1", expect=128 + signal.SIGTERM)
    assert [run.info.status for run in mlflow.MlflowClient().search_runs(["0"])] == ["KILLED"]
    t5x_train(tracked, tmp_path / "run")
    (run,) = mlflow.MlflowClient().search_runs(["0"])
    assert run.info.status == "FINISHED"
    assert run.data.metrics["loss"] == support.read_jsonl(tmp_path / "run/metrics.jsonl")[-1]["loss"]


def test_t5x_eval_gives_our_answers(single, qa_file, tmp_path):
    (tmp_path / "task.yaml").write_text(f"name: mine\nsplits: {{train: {qa_file}}}\n")
    macros = {
        "checkpoint_path": str(single),
        "eval_output_dir": str(tmp_path),
        "mixture_or_task_name": str(tmp_path / "task.yaml"),
    }
    result = support.run_python("-m", "t5x.eval", "--gin_file=gin/coat_eval.gin", *support.gin_flags(macros), devices=2)
    assert result.returncode == 0, result.stderr[-3000:]
    rows = support.read_jsonl(tmp_path / "inference_eval" / "mine_few_shot-000010.jsonl")
    assert len(rows) == 6
    assert [row["prediction"] for row in rows] == list(
        answer(load_model(single), [row["input"]["inputs_pretokenized"] for row in rows])
    )


def test_a_t5x_run_is_read_where_t5x_is_absent(single, tmp_path):
    result = support.run_python(
        "-m", "coat_jax", "export", single, "--out", tmp_path / "out", PYTHONPATH=str(support.ROOT)
    )
    assert result.returncode == 0, result.stderr
    assert load_model(tmp_path / "out").identity().key == load_model(single).identity().key


def test_mistakes_get_one_message(tmp_path):
    for flag, message in (
        ("--gin.TRAIN_STEP=5", "Did you mean 'TRAIN_STEPS'"),
        (f"--gin.DATA_DIR='{tmp_path}'", "gin/data/generated.gin"),
        ("--gin.train.random_seed=3", "train.random_seed has no effect here"),
    ):
        result = support.run_python("-m", "t5x.train", STAGE_1, flag, f"--gin.MODEL_DIR='{tmp_path}/run'")
        assert (result.returncode, "Traceback" in result.stderr) == (2, False), result.stderr[-3000:]
        assert message in result.stderr.splitlines()[-1]


def test_every_gin_file_parses_to_the_recipe_that_the_embedded_engine_builds():
    files = [[f"gin/coat_stage{stage}.gin"] for stage in (1, 2)]
    files += [["gin/coat_stage2.gin", str(path)] for path in sorted(support.ROOT.glob("gin/*/*.gin"))]
    script = f"""
import gin, json
from t5x.train import train
from coat_jax.t5x_engine.train_arguments import parsed_recipe
for files in {files!r}:
    gin.clear_config()
    gin.parse_config_files_and_bindings(files, [])
    print(json.dumps(parsed_recipe().settings()))
"""
    result = support.run_python("-c", script)
    assert result.returncode == 0, result.stderr[-3000:]
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        load_recipe(group).settings() for group in files
    ]


def test_a_damaged_checkpoint_gets_one_message(settings, embedded, tmp_path):
    folder = shutil.copytree(embedded, tmp_path / "run")
    for file in (folder / "checkpoint_10").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:10])
    output = t5x_train(settings | {"train_steps": 12}, folder, expect=2)
    assert ("checkpoint_10 can't be read" in output, "Traceback" in output) == (True, False)


@pytest.mark.parametrize("lora_rank", [None, 3])
def test_a_decoder_trains_and_answers_as_on_the_embedded_engine(settings, llama_dir, lora_rank, tmp_path):
    changed = settings | {
        "pretrained_model": str(llama_dir),
        "lora_rank": lora_rank,
        "train_steps": 6,
        "eval_period": 2,
    }
    train(Recipe.from_settings(changed | {"model_dir": str(tmp_path / "embedded")}))
    # Each engine goes on from the other's checkpoint, and T5X from its own, with the weights split.
    t5x_train(changed | {"train_steps": 2}, tmp_path / "run")
    train(Recipe.from_settings(changed | {"model_dir": str(tmp_path / "run"), "train_steps": 4}))
    split = {"num_partitions": 2, "split_weights_over_data": True, "infer_eval_period": 6}
    t5x_train(changed | split, tmp_path / "run", processes=2, devices=2)
    assert_same_training(tmp_path / "run", tmp_path / "embedded")
    ours, theirs = (support.checkpoint_arrays(tmp_path / name / "checkpoint_6") for name in ("embedded", "run"))
    assert ours.keys() == theirs.keys()

    rows = support.read_jsonl(tmp_path / "run/inference_eval/coat_validation-000006.jsonl")
    prompts = [row["input"]["inputs_pretokenized"] for row in rows]
    model = load_model(tmp_path / "run/checkpoint_6")
    assert [row["prediction"] for row in rows] == list(answer(model, prompts, max_target_tokens=8))


def test_both_engines_train_a_decoder_alike_on_a_mixture_of_labels(settings, llama_dir, tmp_path):
    tables = [str(labelled.write(tmp_path / f"{start}.jsonl", 80, start=start)) for start in (0, 100)]
    changed = settings | {"pretrained_model": str(llama_dir), "mixture_or_task_name": tables, "rates": [2, 1]}
    changed |= {"concept": "label-mapping", "k_min": 4, "k_max": 4, "candidates": 8, "max_prompt_tokens": 300}
    changed |= {"train_steps": 5, "infer_eval_period": 5, "infer_eval_examples": 4}
    t5x_train(changed, tmp_path / "t5x")
    train(Recipe.from_settings(changed | {"model_dir": str(tmp_path / "embedded")}))
    assert_same_training(tmp_path / "t5x", tmp_path / "embedded")
    assert list(support.read_jsonl(tmp_path / "t5x" / "validation.jsonl")[-1]["sources"]) == tables
