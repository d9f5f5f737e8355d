"""What every command does about repeated flags, bad places, closed pipes and users' text."""

import errno
import json
import os
import signal

import pet_support
import pytest
import support

from coat_jax.cli import train
from coat_jax.cli.main import _parser, main
from coat_jax.errors import exit_report
from coat_jax.training.job import prepare

SHORT = ["--max-prompt-tokens=128", "--max-target-tokens=8"]
ESCAPES = "\x1b[31mred\x1b]0;title\x07\x9b2J"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    support.write_jsonl(tmp_path / "qa.jsonl", support.qa_rows(30))
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "train --model a --model b",
        "predict Who? --model m --k 1 --k=2",
        "data inspect a --concept x --concept y",
        "pet train --task t --model m --out o --unlabeled a --unlabeled b",
        "pet train --task t --model m --out o --distill --no-distill",
    ],
)
def test_two_values_for_one_flag_are_refused(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert "is given twice" in capsys.readouterr().err


def test_lists_add_up_and_an_equal_value_may_be_repeated():
    args = _parser().parse_args(["eval", "--model=m", "--out=o", "--tasks", "a", "b", "--k=1", "--tasks", "c", "--k=1"])
    assert args.tasks == ["a", "b", "c"]
    assert args.k == "1"
    assert _parser().parse_args(["pet", "train", "--task=t", "--model=m", "--out=o", "--no-distill"]).distill is False


@pytest.mark.parametrize(
    ("flags", "warmup", "warns"),
    [
        ("--gin_file gin/hardware/a100.gin", 1, False),
        ("--gin_file gin/coat_stage1.gin", 1, False),
        ("--gin_file gin/hardware/cpu.gin", 5, False),
        ("--gin.FIT_TO_DATA=False", 1000, True),
    ],
)
def test_a_user_s_data_gets_a_fitted_schedule(folder, coat, tiny_dir, monkeypatch, flags, warmup, warns):
    def only_prepare(recipe, final_weights_only):
        raise train.CoatError(f"warm-up {prepare(recipe).recipe.warmup_steps}.")

    monkeypatch.setattr(train, "train_with_progress", only_prepare)
    err = coat("train", "--data=qa.jsonl", "--model", tiny_dir, "--out=run", "--steps=200", *flags.split())[2]
    assert f"warm-up {warmup}." in err
    assert ("never reaches its learning rate" in err) == warns


@pytest.mark.parametrize(
    "command",
    [
        "data inspect odd.jsonl",
        "data inspect odd.jsonl --input-field absent",
        "data inspect {escapes}.jsonl",
        "pet check --task pet.yaml --model roberta --train topics.jsonl --unlabeled topics.jsonl",
        "pet check --task pet.yaml --model roberta --train odd_labels.jsonl --unlabeled topics.jsonl",
    ],
)
def test_users_text_can_t_steer_the_terminal(folder, coat, command):
    rows = [{"input": f"Who {i} {ESCAPES}", "target": "x", "concept": ESCAPES, ESCAPES: "y"} for i in range(4)]
    support.write_jsonl(folder / "odd.jsonl", rows)
    pet_support.write_roberta(folder / "roberta")
    pet_support.write_task(folder / "pet.yaml", patterns=[f"{{mask}} {ESCAPES} {{text}}"])
    support.write_jsonl(folder / "topics.jsonl", pet_support.topic_rows(6))
    support.write_jsonl(folder / "odd_labels.jsonl", [{"text": "a", "label": ESCAPES}])
    _, out, err = coat(*command.format(escapes=ESCAPES).split())
    assert "[31mred" in out + err
    assert set(out + err).isdisjoint("\x1b\x07\x9b")


def test_a_printed_answer_is_safe_and_keeps_its_value(folder, coat, tiny_dir):
    out = coat("predict", f"Who {ESCAPES}?", "--model", tiny_dir, "--allow-unknown", *SHORT)[1]
    assert set(out).isdisjoint("\x1b\x07\x9b")
    assert json.loads(out)["input"] == f"Who {ESCAPES}?"


def test_a_cache_that_can_t_be_written_names_its_variable(folder, coat, monkeypatch):
    monkeypatch.setenv("COAT_CACHE_DIR", "qa.jsonl/cache")
    status, _, err = coat("data", "inspect", "qa.jsonl")
    assert status == 2
    assert "Set COAT_CACHE_DIR" in err


def test_the_folders_of_an_output_are_made(folder, coat, tiny_dir):
    assert coat("predict", "Who?", "--model", tiny_dir, *SHORT, "--out", "new/er/answers.jsonl")[0] == 0
    assert len(support.read_jsonl("new/er/answers.jsonl")) == 1


@pytest.mark.parametrize("command", ["predict Who? --model {}", "construct qa.jsonl --model {}", "data generate"])
def test_a_file_in_the_way_of_an_output_is_named(folder, coat, tiny_dir, command):
    status, _, err = coat(*command.format(tiny_dir).split(), "--out", "qa.jsonl/out.jsonl")
    assert status == 2
    assert "qa.jsonl" in err.splitlines()[-1]
    assert "with --out" in err


def test_a_refusal_of_the_system_names_the_file_and_the_mend():
    message, _ = exit_report(PermissionError(errno.EACCES, "Permission denied", "runs/a"))
    assert message == "error: runs/a can't be used (Permission denied). Mend its permissions, or name another place."


@pytest.mark.parametrize(
    "command", ["eval --model {} --tasks qa.jsonl --limit 2 --max-target-tokens 8 --out ev", "data list"]
)
def test_a_closed_pipe_ends_a_command_quietly(folder, coat, tiny_dir, monkeypatch, command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        assert main(command.format(tiny_dir).split()) == 128 + signal.SIGPIPE


@pytest.mark.parametrize(
    ("command", "mend"),
    [
        (
            "construct qa.jsonl --model {} --out o --scorer-memory-mb 1",
            "Raise --scorer-memory-mb, or lower --max-prompt-tokens.",
        ),
        ("data inspect qa.jsonl --max-context-chars 1", "Raise --max-context-chars."),
        ("train --data qa.jsonl --model {} --out run --gin.MAX_CONTEXT_CHARS=1", "Raise MAX_CONTEXT_CHARS."),
        ("data inspect max_context_chars.csv", "no file max_context_chars.csv"),
    ],
)
def test_a_mend_is_given_in_the_command_s_own_flags(folder, coat, tiny_dir, command, mend):
    assert mend in coat(*command.format(tiny_dir).split())[2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("construct qa.jsonl --model m --out o --k 999999999999", "--k-max can't be"),
        ("data inspect qa.jsonl --k 2-999999999999", "--k-max can't be"),
        ("plan --gin.K_MAX=999999999999 --gin_file gin/coat_stage1.gin", "K_MAX can't be"),
        ("train --data qa.jsonl --model m --out o --batch-size 999999999999", "--batch-size can't be"),
    ],
)
def test_a_huge_number_gets_a_message(folder, coat, command, message):
    status, _, err = coat(*command.split())
    assert status == 2
    assert message in err


def test_a_huge_k_shows_all_demonstrations_that_there_are(folder, coat, tiny_dir):
    support.write_jsonl(folder / "two.jsonl", support.qa_rows(2))
    out = coat("predict", "Who?", "--model", tiny_dir, *SHORT, "--demos=two.jsonl", "--k=999999999999")[1]
    assert json.loads(out)["demonstrations"] == ["q0", "q1"]
