"""No command writes over one of its inputs."""

import argparse
import os
import shutil
from pathlib import Path

import pet_support
import pytest
import support

from coat_jax.cli import overwrites
from coat_jax.cli.main import _parser
from coat_jax.errors import CoatError
from coat_jax.models.loading import open_model
from coat_jax.selection.construct import Construction
from coat_jax.sources import open_source


@pytest.fixture
def folder(tmp_path, monkeypatch, tiny_dir):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COAT_DATA_DIR", "store")
    shutil.copytree(tiny_dir, "model")
    files = "data.jsonl tasks/train.jsonl tasks/test.jsonl store/adversarial_qa/train.jsonl store/far.jsonl"
    files += " ev/answers.jsonl ev/results.json out/inspection.json out/unlabeled.jsonl out/checksums.jsonl"
    for name in [*files.split(), "x.jsonl.partial", "mine.py", "chains.txt"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        support.write_jsonl(Path(name), support.qa_rows(9))
    Path("tasks/task.yaml").write_text("name: qa\nsplits: {train: train.jsonl, test: test.jsonl, far: far.jsonl}\n")
    pet_support.write_task(Path("pet.yaml"))
    os.link("data.jsonl", "hard.jsonl")
    os.link("ev/results.json", "report.tables.csv")
    os.symlink("data.jsonl", "soft.jsonl")
    os.symlink("tasks", "linked")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict Who? --model model --demos tasks/task.yaml --out tasks/train.jsonl",
        "predict Who? --model model --demos tasks/task.yaml --out linked/test.jsonl",
        "predict Who? --model model --demos tasks/task.yaml --out store/far.jsonl",
        "predict Who? --model model --demos tasks/task.yaml --out tasks/task.yaml",
        "predict Who? --model model --demos adversarial_qa --out store/adversarial_qa/train.jsonl",
        "predict data.jsonl --model model --out hard.jsonl",
        "predict soft.jsonl --model model --out ./tasks/../data.jsonl",
        "predict Who? --model model --out model/config.json",
        "construct hard.jsonl --model model --out soft.jsonl",
        "construct data.jsonl --model model --out model/model.safetensors",
        "construct data.jsonl --model model --concept python:mine.py:kind --out mine.py",
        "construct data.jsonl --model other --concept clusters:2:model --out model/spiece.model",
        "construct x.jsonl.partial --model model --out x.jsonl",
        "eval --model model --tasks ev/answers.jsonl --out ev",
        "eval --model model --tasks data.jsonl --demos ev/results.json --out ev/",
        "compare ev --out report.html",
        "data inspect out/inspection.json --out out",
        "data generate --chains chains.txt --out chains.txt",
        "pet train --task pet.yaml --model model --train data.jsonl --unlabeled out/unlabeled.jsonl --out out",
        "train --data out/checksums.jsonl --model model --out out",
        "train --gin_file gin/coat_stage1.gin --gin.VALIDATION_FILE=out/checksums.jsonl --gin.MODEL_DIR=out",
        "study small --tasks ev/results.json --out ev",
        "selftest --model model --out model/config.json",
    ],
)
def test_an_input_is_refused_as_an_output(folder, coat, command):
    before = contents(folder)
    status, _, err = coat(*command.split())
    assert "is an input" in err
    assert status == 2
    assert contents(folder) == before


def test_standard_input_counts(folder):
    command = ["-m", "coat_jax", "predict", "-", "--model=model", "--out=hard.jsonl"]
    with open("data.jsonl") as file:
        result = support.run_python(*command, cwd=folder, stdin=file)
    assert "is an input" in result.stderr


def test_a_construction_in_python_refuses_a_hard_link(folder):
    with pytest.raises(CoatError, match="is an input"):
        Construction(open_source("data.jsonl"), open_model("model")).write("hard.jsonl")


def test_an_earlier_output_beside_the_inputs_may_be_replaced(folder):
    for out in ("model/answers.json", "tasks/answers.jsonl"):
        Path(out).touch()
        assert overwrites.refuse_overwriting({"out": out, "model": "model", "demos": "tasks/task.yaml"}) is None


def test_every_flag_that_names_a_file_is_checked():
    def actions(parser):
        for action in parser._actions:
            is_group = isinstance(action, argparse._SubParsersAction)
            yield from (one for sub in action.choices.values() for one in actions(sub)) if is_group else [action]

    naming = {one.dest for one in actions(_parser()) if one.metavar in ("F", "FILE", "NAME_OR_FILE", "INPUTS", "MODEL")}
    # No command writes a gin file but `train`, whose `operative_config.gin` is meant to be given back to it.
    assert naming - {*overwrites.DATA, *overwrites.FOLDERS} == {"gin_file", "out"}


def test_an_evaluation_leaves_a_user_s_file_of_its_own_name(folder, coat):
    Path("out/answers.jsonl").write_text('{"answer": "mine"}')
    assert "wasn't written by `coat eval`" in coat("eval", "--model=model", "--tasks=data.jsonl", "--out=out")[2]
    assert Path("out/answers.jsonl").read_text() == '{"answer": "mine"}'
