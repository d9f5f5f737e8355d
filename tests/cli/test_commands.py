import json

import numpy as np
import numpy_t5
import pytest
import support

from coat_jax.models.loading import load_model
from coat_jax.selection import picking

FAST = ["--k", "2", "--candidates", "4", "--max-prompt-tokens", "128", "--max-target-tokens", "8"]


def test_from_a_user_s_file_to_answers(coat, tiny_dir, tmp_path):
    rows = [row for i, row in enumerate(support.qa_rows(12)) if i % 3 < 2]
    data, run = support.write_jsonl(tmp_path / "eight.jsonl", rows), tmp_path / "run"
    training = ["--steps=400", "--batch-size=8", "--microbatch-size=2", "--lr=0.003", "--eval-every=400"]
    training += ["--save-every=400", "--gin.DROPOUT_RATE=0", "--gin.DECAY_STEPS=400"]
    selection = ["--strategy=random", "--prompt-format=authors", "--k=1"]
    validation = support.write_jsonl(tmp_path / "others.jsonl", support.qa_rows(18)[12:])
    status, out, err = coat(
        "train", "--data", data, "--validation", validation, "--model", tiny_dir, "--out", run, *training, *selection
    )
    assert (status, "warm-up 1," in err, "coat export" in out) == (0, True, True), err

    assert coat("export", run, "--out", tmp_path / "exported")[0] == 0
    assert load_model(tmp_path / "exported").prompt_format.target_prefix == "Answer:"
    status, out, _ = coat("predict", "--model", tmp_path / "exported", "--demos", data, "--k", 1, data)
    answers = [json.loads(line) for line in out.splitlines()]
    assert [(one["id"], one["prediction"]) for one in answers] == [(row["id"], row["answer"]) for row in rows]
    assert [one["demonstrations"] for one in answers] == [["q0"]] * 8


def test_predict_takes_texts_and_keeps_demonstrations_whole(coat, tiny_dir, qa_file, tmp_path):
    (tmp_path / "inputs.txt").write_text("Who is far?\n\nWhere is Ann?\n")
    common = ["predict", "--model", tiny_dir, "--demos", qa_file, "--max-target-tokens", 8, "--max-prompt-tokens"]
    _, from_file, err = coat(*common, 100, tmp_path / "inputs.txt", "--batch-size", 1)
    _, from_texts, _ = coat(*common, 100, "Who is far?", "Where is Ann?")
    assert "2 of 2 prompts had room for only some" in err
    assert [json.loads(line)["prediction"] for line in from_file.splitlines()] == [
        json.loads(line)["prediction"] for line in from_texts.splitlines()
    ]
    status, _, err = coat(*common, 3, "Who is far?")
    assert (status, "is never cut" in err) == (2, True)


def test_construct_writes_the_documented_fields(coat, tiny, tiny_dir, qa_file, tmp_path):
    def construct(*flags):
        assert (
            coat("construct", qa_file, "--model", tiny_dir, "--out", tmp_path / "a.jsonl", "--limit", 6, *FAST, *flags)[
                0
            ]
            == 0
        )
        return support.read_jsonl(tmp_path / "a.jsonl")

    hardest, plain, scored = construct(), construct("--strategy", "info"), construct("--strategy", "info", "--scores")
    assert list(hardest[0]) == ["id", "concept", "inputs", "targets", "demonstrations", "scores"]
    assert plain == [{key: value for key, value in row.items() if key != "scores"} for row in scored]
    assert [row["concept"] for row in hardest] == ["who", "where", "how"] * 2
    for ours, control in zip(hardest, scored, strict=True):
        assert (ours["id"], ours["scores"][0] <= control["scores"][0]) == (control["id"], True)
        ids = ([*tiny.tokenizer.encode(control[key]), 1] for key in ("inputs", "targets"))
        expected = np.exp(numpy_t5.log_probs(support.MT5, support.random_tensors(support.MT5), *ids)).mean()
        assert control["scores"][-1] == pytest.approx(expected, rel=1e-4)


def test_construct_needs_a_model_only_to_score(coat, tiny_dir, qa_file, tmp_path):
    given = ["construct", qa_file, "--k", 2, "--out"]
    assert coat(*given, tmp_path / "with.jsonl", "--strategy", "info", "--model", tiny_dir)[0] == 0
    assert coat(*given, tmp_path / "without.jsonl", "--strategy", "info")[0] == 0
    assert support.read_jsonl(tmp_path / "without.jsonl") == support.read_jsonl(tmp_path / "with.jsonl")
    for more in ([], ["--strategy", "info", "--scores"]):
        assert "needs a model" in coat(*given, tmp_path / "none.jsonl", *more)[2]


def test_columns_of_the_user_s_own_are_grouped_by_their_first_word(coat, tmp_path):
    rows = [{"Quiz": row["question"], "Solution": row["answer"]} for row in support.qa_rows(60)]
    given = [support.write_jsonl(tmp_path / "quiz.jsonl", rows), "--input-field", "Quiz", "--target-field", "Solution"]
    assert coat("construct", *given, "--strategy", "info", "--out", tmp_path / "out.jsonl")[0] == 0
    assert {row["concept"] for row in support.read_jsonl(tmp_path / "out.jsonl")} == {"who", "where", "how"}


def test_construct_resumes_but_never_from_another_model_s_lines(coat, tiny_dir, qa_file, tmp_path, monkeypatch):
    def construct(model, name):
        return coat("construct", qa_file, "--model", model, "--out", tmp_path / name, "--limit", 20, *FAST)

    def interrupting(picks, record=picking.Picks.record):
        if picks.episode.sample.number == 11:
            raise KeyboardInterrupt
        return record(picks)

    construct(tiny_dir, "whole.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(picking.Picks, "record", interrupting)
        assert construct(tiny_dir, "broken.jsonl")[0] == 130
    (partial,) = tmp_path.glob("*.partial")
    partial.write_bytes(partial.read_bytes()[:-9])
    other = support.write_model(tmp_path / "other", support.MT5, support.random_tensors(support.MT5, seed=1))
    assert "Resuming" not in construct(other, "broken.jsonl")[2]
    assert "Resuming after 10 prompts" in construct(tiny_dir, "broken.jsonl")[2]
    assert (tmp_path / "broken.jsonl").read_bytes() == (tmp_path / "whole.jsonl").read_bytes()


ROWS = support.qa_rows(30)
MISTAKES = {
    "missing file": (None, support.MT5, "There is no file"),
    "misnamed field": ([{"qestion": "a", "answer": "b"}], support.MT5, "line 1: there is no input field"),
    "empty target": ([*ROWS, ROWS[0] | {"answer": ""}], support.MT5, "line 31: the target ('answer') is empty"),
    "unknown model": (ROWS, {"model_type": "mamba"}, "isn't a T5 or mT5, Llama, Qwen 2, Qwen 3 or GPT-2 model"),
    "small concepts": ([row | {"concept": i // 2} for i, row in enumerate(ROWS)], support.MT5, "No concept has enough"),
}


@pytest.mark.parametrize("command", ["train", "construct"])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_one_message_before_anything_compiles(coat, tmp_path, compilations, command, mistake):
    rows, config, message = MISTAKES[mistake]
    data = support.write_jsonl(tmp_path / "a.jsonl", rows) if rows else tmp_path / "a.jsonl"
    model = support.write_model(tmp_path / "model", config, support.random_tensors(support.MT5))
    status, out, err = coat(
        command, *["--data"] * (command == "train"), data, "--model", model, "--out", tmp_path / "out"
    )
    assert (status, out, err.count("error:"), compilations) == (2, "", 1, [])
    assert message in err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_an_output_never_replaces_an_input_or_lands_in_a_folder_named_like_a_url(coat, tiny_dir, tmp_path):
    data = support.write_jsonl(tmp_path / "a.jsonl", ROWS)
    for command in ("construct", "predict"):
        assert "is an input" in coat(command, data, "--model", tiny_dir, "--out", data)[2]
    assert (
        "is never cut"
        in coat("predict", "Who?", "--model", tiny_dir, "--out", data, "--overwrite", "--max-prompt-tokens", 2)[2]
    )
    assert support.read_jsonl(data) == ROWS
    assert "isn't a local path" in coat("export", tiny_dir, "--out", "scheme://bucket/model")[2]


def test_the_recipes_say_what_they_lack(coat, tmp_path, monkeypatch, qa_file):
    monkeypatch.chdir(tmp_path)
    status, _, err = coat("train", "--gin_file", "gin/coat_stage1.gin", "--data-dir", tmp_path)
    assert status == 2
    assert "coat data fetch teabreac" in err
    assert "gin/data/generated.gin" in err
    status, _, err = coat("train", "--gin_file", "gin/coat_stage2.gin", "--data", qa_file)
    assert (status, "Train stage 1 first" in err) == (2, True)


def test_the_demo_runs_both_stages(coat, tiny_dir, tmp_path, monkeypatch):
    from coat_jax.cli import demo
    from coat_jax.data.task_file import builtin_tasks

    # The tiny vocabulary spells most words out, so it needs more room than the demo's model.
    room = {"allow_unknown": True, "max_prompt_tokens": 384, "max_target_tokens": 16}
    few = "{generated: 90, generator: {chain_count: 3, max_facts: 4}}"
    (tmp_path / "few.yaml").write_text(f"name: few\nsplits: {{train: {few}, validation: {few}}}")
    room["mixture_or_task_name"] = str(tmp_path / "few.yaml")
    assert demo._SMALL["mixture_or_task_name"] in builtin_tasks()
    monkeypatch.setattr(
        demo, "_SMALL", demo._SMALL | room | {"batch_size": 1, "candidates": 2, "validation_prompts": 2}
    )
    status, out, err = coat("demo", "--model", tiny_dir, "--out", tmp_path)
    assert status == 0, err
    assert "The demo will leave up to" in err
    assert (out.count("Validation loss"), out.count(" * "), str(tmp_path / "stage2") in out) == (2, 2, True)
    assert json.loads((tmp_path / "stage2" / "run.json").read_text())["started_from"].startswith(
        str(tmp_path / "stage1")
    )


def test_doctor_names_what_is_there_and_what_isn_t(coat, tmp_path):
    status, out, _ = coat("doctor", "--data-dir", tmp_path)
    lines = {line.split("  ")[0]: line for line in out.splitlines()}
    assert (status, "4 x cpu" in lines["devices"], "absent" in lines["data: teabreac"]) == (0, True, True)


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("cli.main", "jax numpy tensorflow gin"),
        ("data.store data.task_source", "jax tensorflow seqio gin"),
        ("selection.construct models.export inference.prediction", "tensorflow seqio gin torch transformers"),
        ("training.embedded", "tensorflow t5x torch"),
    ],
)
def test_layers_import_only_what_they_need(modules, unwanted):
    imports = "; ".join(f"import coat_jax.{module}" for module in modules.split())
    result = support.run_python("-c", f"import sys; {imports}; print(sys.modules.keys() & {unwanted.split()})")
    assert result.stdout.strip() == "set()", result.stderr


def test_a_prompt_over_the_limit_is_refused_before_anything_is_answered(coat, tiny_dir, tmp_path, compilations):
    data = support.write_jsonl(tmp_path / "a.jsonl", [*ROWS, ROWS[0] | {"id": "long", "context": "far " * 2**15}])
    status, _, err = coat("eval", "--model", tiny_dir, "--tasks", data, "--out", tmp_path / "out")
    assert (status, "over the limit of 32,768" in err, compilations) == (2, True, [])
    assert "the limit is 32768" in coat("construct", data, "--model", "a", "--out", "b", "--max-prompt-tokens=40000")[2]


def test_tensorflow_says_nothing(monkeypatch):
    for name in ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS"):
        monkeypatch.delenv(name, raising=False)
    result = support.run_python("-m", "coat_jax", "construct", "teabraec", "--model", "a", "--out", "b")
    (message,) = result.stderr.splitlines()
    assert "Did you mean 'teabreac'" in message
